"""NumPy's functions that give views, or ask about them, and that have no op of their name.

Running them in NumPy would give views of a copy, and a write to those would be lost.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweft.engine.backends.value import Concrete
from tensorweft.engine.errors import invalid
from tensorweft.engine.geometry import overlap
from tensorweft.engine.late import tw


def _flipped(name: str, m: tw.Tensor, axis: int) -> tw.Tensor:
    if m.ndim <= axis:
        raise invalid(ValueError, f"m (shape {m.shape}) must have at least {axis + 1} axes. Use flip.", name)
    return tw.flip(m, axis)


def _trim_zeros(filt: tw.Tensor, *args: Any, **options: Any) -> tw.Tensor:
    mask = np.array(filt != 0, order="C")
    kept = np.trim_zeros(mask, *args, **options)
    first = kept.__array_interface__["data"][0] - mask.__array_interface__["data"][0] if kept.size else 0
    starts = np.unravel_index(first, mask.shape) if first else (0,) * mask.ndim
    return filt[(*(slice(int(start), int(start) + n) for start, n in zip(starts, kept.shape, strict=True)), ...)]


def _real_if_close(a: tw.Tensor, tol: float = 100) -> tw.Tensor:
    return a.real if a.dtype.kind != "c" or np.real_if_close(a.numpy(), tol).dtype.kind != "c" else a


def _shares_memory(a: Any, b: Any, /, *_: Any, **__: Any) -> Any:
    """Whether a write to one tensor shows in the other. Copies that merely share memory until a write do not count."""
    if not (isinstance(a, tw.Tensor) and isinstance(b, tw.Tensor)) or any(map(_is_borrowed, (a, b))):
        return NotImplemented
    views = tw.ops._shared.views
    related = bool(a.size and b.size) and views.base_of(a) is views.base_of(b)
    return related and overlap([views.geometry_of(a), views.geometry_of(b)])


def _is_borrowed(x: tw.Tensor) -> bool:
    return isinstance(value := x._current(), Concrete) and value.storage.borrowed


VIEW_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "fliplr": lambda m: _flipped("fliplr", m, 1),
    "flipud": lambda m: _flipped("flipud", m, 0),
    "may_share_memory": _shares_memory,
    "real_if_close": _real_if_close,
    "shares_memory": _shares_memory,
    "trim_zeros": _trim_zeros,
}
"""By name. A function that returns NotImplemented leaves the call to NumPy."""
