"""Helpers for the arguments of a kernel call: its inputs, which are tensors, and its attrs, which are all the rest."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tensorweft.engine.dtypes import DType

_ATOMS = {bool, int, str, range, DType, type(None)}


def fingerprint(attr: object) -> Hashable:
    """A cache key for an attr. Keys are equal only if the attrs act alike, unlike 1 and 1.0, or 0.0 and -0.0.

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


def map_tensors(function: Callable[[Any], Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `function` to each tensor among a kernel's inputs, keeping the lists and the Nones."""
    mapped: dict[str, Any] = {}
    for key, given in inputs.items():
        if isinstance(given, list | tuple):
            mapped[key] = [function(tensor) for tensor in given]
        else:
            mapped[key] = None if given is None else function(given)
    return mapped


def replace_tensors(inputs: Mapping[str, Any], replacements: list[Any]) -> dict[str, Any]:
    """`inputs`, with the next of `replacements` in place of each tensor.

    The tensors themselves are not read again, since another thread may have written to them meanwhile.
    """
    remaining = iter(replacements)
    return map_tensors(lambda _: next(remaining), inputs)
