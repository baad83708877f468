"""Checking and showing values in the middle of a computation. Each function waits for the device."""

from tensorweft.ops.debug import assert_equal, check_numerics, print

__all__ = ["assert_equal", "check_numerics", "print"]
