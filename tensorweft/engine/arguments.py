"""Recognising attrs that have been seen before."""

from collections.abc import Hashable

from tensorweft.engine.dtypes import DType

_ATOMS = {bool, int, str, range, DType, type(None)}


def fingerprint(attr: object) -> Hashable:
    """Equal only for attrs that act alike: not for 1 and 1.0, nor for 0.0 and -0.0.

    Raises TypeError for anything that might change, or that a cache should not keep alive.
    """
    kind = type(attr)
    if kind in _ATOMS:
        return kind, attr
    if type(attr) is float:
        return float, attr.hex()
    if type(attr) is tuple:
        return tuple(map(fingerprint, attr))
    raise TypeError(f"a {kind.__name__} has no fingerprint")
