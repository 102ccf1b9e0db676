"""Projectors (`mmproj`), whatever their kind. `projectors` says what the kinds need."""

from .. import projectors
from ..architecture import Architecture

RECORDS = (Architecture(projectors.ARCHITECTURE, kind="projector"),)
