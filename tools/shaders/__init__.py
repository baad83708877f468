"""Checking our shaders with the compilers of GPUs and platforms that are not at hand."""

from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
BUILD = ROOT / "build" / "shadertools"


class Sample(NamedTuple):
    origin: str
    source: str
    parts: frozenset[str] = frozenset()
    """The templates and library functions in it, where they are known."""


class Outcome(NamedTuple):
    """What a compiler made of one shader."""

    error: str = ""
    seconds: float = 0.0
    """Of processor time."""
