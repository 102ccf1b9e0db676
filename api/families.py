"""Which models `convert` takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FamilyInfo:
    name: str
    """What `--as` takes."""
    classes: tuple[str, ...]
    """As in the `architectures` of a config.json."""
    components: tuple[str, ...]
    """Among `text`, `vision`, `audio` and `draft`."""


def list_families() -> tuple[FamilyInfo, ...]:
    from .convert.families import catalogue  # slow to import

    return tuple(FamilyInfo(name, tuple(classes), tuple(components)) for name, classes, components in catalogue())
