"""Branches and loops. They are plain Python where they can be, and else routines over traced graphs.

A routine's rule for a transform is the same construct again, around the transformed graphs.
"""

from tensorweft.transforms.control.branches import case, cond
from tensorweft.transforms.control.loops import while_loop
from tensorweft.transforms.control.scans import scan

__all__ = ["case", "cond", "scan", "while_loop"]
