"""Checking our shaders with the compilers of GPUs and platforms that are not at hand."""

from pathlib import Path
from typing import NamedTuple

from tools import ROOT

HERE = Path(__file__).resolve().parent
BUILD = ROOT / "build" / "shaders"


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
