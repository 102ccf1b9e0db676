"""Maps each top-level folder under the one package `ggufsmith`, and builds the kernels."""

from pathlib import Path

from setuptools import setup

LAYERS = ("quant", "formats", "convert", "analyze", "calibrate", "tools")
PACKAGES = {"ggufsmith": "api"} | {
    ".".join(("ggufsmith", *marker.parent.parts)): marker.parent.as_posix()
    for layer in LAYERS
    for marker in sorted(Path(layer).rglob("__init__.py"))
}

setup(
    packages=list(PACKAGES),
    package_dir=PACKAGES,
    package_data={"": ["py.typed", "*.pyi", "*.jinja"]},
    include_package_data=False,
)
