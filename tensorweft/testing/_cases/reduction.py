"""Cases along axes, which the scans and softmax use too."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.promotion import accumulated
from tensorweft.engine.shapes import Shape
from tensorweft.testing._case import ANY, EITHER_ZERO, Case, Row, Tolerance
from tensorweft.testing._cases._shared import tolerance_of_sums
from tensorweft.testing._data import Array, Data, widened

_SUMS = (names.Sum, names.CumSum)
_PRODUCTS = (names.Prod, names.CumProd)
_SOFTMAXES = (names.Softmax, names.LogSoftmax)
_NEED_AN_ELEMENT = (names.Max, names.Min, names.ArgMax, names.ArgMin)


def _tolerance(name: str, length: int) -> Tolerance:
    if name in _SUMS:
        return tolerance_of_sums(name)
    if name in _PRODUCTS:  # each factor adds a rounding, and those add up as a random walk
        return Tolerance(4 + 4 * math.sqrt(length), signed_zeros=False)
    if name == names.Softmax:  # the exponent is rounded
        return Tolerance(8, lambda result, **_: result * (1 - np.log(result + 1e-300)))
    if name == names.LogSoftmax:
        return Tolerance(8, lambda result, **_: 1 - result, signed_zeros=False)
    return EITHER_ZERO


def _terms(name: str, data: Data, *shape: int) -> Array:
    """Random operands. Factors neither overflow nor end at 0."""
    if name not in _PRODUCTS:
        return data.random(*shape)
    if data.kind in "fc":
        return data.of(np.exp(widened(data.random(*shape)) / 128) * data.rng.choice([-1, 1], shape))
    return data.of(data.rng.random(shape) < 0.9) if data.kind == "b" else np.asarray(data.random(*shape) | 1)


def _along(label: str, name: str, data: Data, x: Array, *axes: int) -> Case:
    known = {"axes": axes, "axis": axes[0] if axes else None, "dtype": accumulated(data.dtype)}
    attrs = {key: known[key] for key in names.SIGNATURES[name][1]}
    return Case(label, {"x": x}, attrs, _tolerance(name, math.prod(x.shape[axis] for axis in axes)))


def values_along_axes(name: str, data: Data) -> Iterator[Case]:
    rows = _along("rows", name, data, _terms(name, data, 7, 37), 1)
    yield rows
    if data.kind == "f":
        yield _along("NaN and infinities", name, data, data.with_non_finite(_terms(name, data, 7, 37)), 1)
    if name in _NEED_AN_ELEMENT:
        yield _along("edge values", name, data, data.picks(60, 5), 1)
    if name in _SOFTMAXES:
        yield _along("large values", name, data, data.of(widened(data.random(7, 37)) * 30 + 1000), 1)
    else:
        yield _along("ties and zeros", name, data, data.ties(60, 5), 1)
    if "dtype" in rows.attrs:
        others = [data.dtype] if data.kind in "biu" else [dtypes.float32] if data.dtype.itemsize == 2 else []
        if name == names.Sum and data.kind in "biu":
            others += [dtypes.float32] if data.dtype is dtypes.uint64 else [dtypes.float32, dtypes.int64]
        for dtype in others:
            if dtype is not rows.attrs["dtype"]:
                yield replace(rows, label=f"rows, in {dtype}", attrs={**rows.attrs, "dtype": dtype})


def shapes_along_axes(name: str, data: Data) -> Iterator[Case]:
    def case(label: str, shape: Shape, *axes: int) -> Case:
        return _along(label, name, data, _terms(name, data, *shape), *axes)

    yield from case("a middle axis", (3, 9, 5), 1).as_views()
    yield case("columns", (67, 131), 0)
    yield case("many short rows", (5003, 3), 1)
    yield case("long rows", (3, 5003), 1)
    yield case("long", (70_001,), 0)
    yield case("an axis of 1", (5, 1), 1)
    yield case("no rows", (0, 3), 1)
    yield _along("a broadcast view", name, data, np.broadcast_to(_terms(name, data, 5, 1), (5, 9)), 1)
    if name in _NEED_AN_ELEMENT:
        yield _along("long, with ties", name, data, data.ties(70_001), 0)
    else:
        yield case("empty rows", (3, 0), 1)
    if "axes" in names.SIGNATURES[name][1]:
        yield case("outer axes", (3, 9, 5), 0, 2)
        yield case("all axes", (3, 9, 5), 0, 1, 2)
        yield case("no axes", (3, 5))
        yield case("0-d", ())


ROWS = dict.fromkeys((names.Prod, names.Sum, *_NEED_AN_ELEMENT), Row(ANY, values_along_axes, shapes_along_axes))
