"""A row for each of the projectors. Every module here has some, as `CASES`, and is found by being here."""

import pkgutil
from importlib import import_module

_MODULES = [import_module(f".{module.name}", __name__) for module in pkgutil.iter_modules(__path__)]
CASES = {name: case for module in _MODULES for name, case in module.CASES.items()}
