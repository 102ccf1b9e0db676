"""Importing only what a command needs, so that start-up does not grow with the package."""

import pkgutil
from collections.abc import Collection, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType


def attribute(name: str, homes: Mapping[str, str], package: str) -> object:
    """For a module's `__getattr__`. `homes` gives, for each module of `package`, its names between spaces."""
    for module, names in homes.items():
        if name in names.split():
            return getattr(import_module(f".{module}", package), name)
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


def modules_of(package: str, mentioning: Collection[str] | None = None) -> Iterator[ModuleType]:
    """Imports a package's modules: all, or those whose source holds one of these texts."""
    for folder in import_module(package).__path__:
        for _, name, is_package in pkgutil.iter_modules([folder]):
            source = Path(folder, name, "__init__.py") if is_package else Path(folder, f"{name}.py")
            if mentioning is None or _may_mention(source, mentioning):
                yield import_module(f"{package}.{name}")


def _may_mention(source: Path, texts: Collection[str]) -> bool:
    try:
        content = source.read_text("utf-8")
    except OSError:  # installed without its source
        return True
    return any(text in content for text in texts)
