"""What the cases of several families use."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.registry import KERNELS
from tensorweft.engine.shapes import Shape
from tensorweft.testing._case import ANY, Case, Row, Tolerance
from tensorweft.testing._data import Array, Data

_POSITIONS = "indices", "segments", "rows", "columns"


def tolerance_of_sums(name: str) -> Tolerance:
    """Terms may cancel, so the error is measured in ULPs of the same sum over absolute values."""

    def scale(result: Array, /, **arguments: Any) -> Any:
        for key, x in arguments.items():
            if isinstance(x, np.ndarray) and x.dtype.kind != "b" and key not in _POSITIONS:
                counted = name == names.DenseBincount and key == "x"
                arguments[key] = x if counted else np.abs(x.astype(np.result_type(x, np.float64)))
        kernel: Any = KERNELS["cpu"].built_in(name)
        return np.abs(kernel(**arguments))

    return Tolerance(8, scale, signed_zeros=False)


Calls: TypeAlias = list[tuple[str, Shape, dict[str, Any]]]
"""Calls of a kernel that has one input: for each a label, the input's shape and the attrs."""

BROADCASTS: Calls = [
    ("new and longer axes", (3, 1, 7), {"shape": (2, 3, 5, 7)}),
    ("the same shape", (5, 7), {"shape": (5, 7)}),
    ("from 0-d", (), {"shape": (1031,)}),
    ("0-d", (), {"shape": ()}),
    ("empty", (1, 3), {"shape": (0, 3)}),
]


def unary_row(calls: Calls, reference: Callable[..., Any] | None = None) -> Row:
    """The row of a kernel that only moves the elements of its one input. The first call is tried in every dtype."""
    label, shape, attrs = calls[0]

    def values(name: str, data: Data) -> Iterator[Case]:
        yield Case(label, {"x": data.rng.choice(data.edges(), shape)}, attrs)

    def shapes(name: str, data: Data) -> Iterator[Case]:
        yield from next(values(name, data)).as_views()
        for other_label, other_shape, other_attrs in calls[1:]:
            yield Case(other_label, {"x": data.random(*other_shape)}, other_attrs)
        yield Case("a broadcast view", {"x": np.broadcast_to(data.random(shape[-1]), shape)}, attrs)
        if name == names.Fill:
            yield Case("a Python number", {"x": data.of(3)[()]}, {"shape": (5, 7)})

    return Row(ANY, values, shapes, reference)
