"""Checking our shaders with the compilers of GPUs and platforms that are not at hand.

- `samples.py`, `gathering.py`: collecting shaders, quickly or from the tests
- `naga.py`, `direct3d.py`, `radv.py`, `fast_math.py`: the compilers; `worker.py`: running one in its own process
- `traps.py`: patterns that other platforms are known to miscompile
- `dry-gpu`: running a command on a Vulkan driver that only compiles
"""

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
    """The processor time that it took."""
