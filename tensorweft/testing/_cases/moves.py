"""The kernels that make, move and pick elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.shapes import Index, Shape, indexed_shape, with_length
from tensorweft.testing._case import ANY, EITHER_ZERO, EXACT, Case, Row, Tolerance, of_kinds
from tensorweft.testing._cases.reductions import tolerance_of_sums
from tensorweft.testing._data import Array, Data

# For each kernel with one input: a label, the input's shape and the attrs. The first is tried in every dtype.
_STRETCHES: list[tuple[str, Shape, dict[str, Any]]] = [
    ("new and longer axes", (3, 1, 7), {"shape": (2, 3, 5, 7)}),
    ("the same shape", (5, 7), {"shape": (5, 7)}),
    ("from 0-d", (), {"shape": (1031,)}),
    ("0-d", (), {"shape": ()}),
    ("empty", (1, 3), {"shape": (0, 3)}),
]
_INDEXES: list[tuple[str, Shape, Index]] = [
    ("steps both ways", (4, 6, 9), (range(1, 4), range(5, -1, -2), range(2, 9, 3))),
    ("positions and new axes", (4, 6, 9), (None, 2, range(6), None, 8)),
    ("one element", (4, 6), (3, 0)),
    ("everything", (4, 6), (range(4), range(6))),
    ("0-d", (), ()),
    ("empty", (4, 6), (range(0), range(6))),
    ("long", (70_001,), (range(70_000, 2, -1),)),
]
_CALLS: dict[str, list[tuple[str, Shape, dict[str, Any]]]] = {
    names.BroadcastTo: _STRETCHES,
    names.Fill: _STRETCHES,
    names.Reshape: [
        ("other axes", (3, 4, 10), {"shape": (6, 1, 20)}),
        ("to 0-d", (1, 1), {"shape": ()}),
        ("from 0-d", (), {"shape": (1, 1)}),
        ("empty", (0, 3), {"shape": (2, 0, 5)}),
    ],
    names.Slice: [(label, shape, {"index": index}) for label, shape, index in _INDEXES],
    names.StopGradient: [("a matrix", (5, 7), {}), ("0-d", (), {}), ("empty", (0, 3), {})],
    names.Transpose: [
        ("3 axes", (3, 5, 7), {"axes": (2, 0, 1)}),
        ("several tiles", (131, 259), {"axes": (1, 0)}),
        ("6 axes", (2, 3, 2, 3, 2, 3), {"axes": (5, 3, 1, 0, 2, 4)}),
        ("0-d", (), {"axes": ()}),
        ("empty", (0, 3), {"axes": (1, 0)}),
    ],
}


def _call(name: str, data: Data) -> Iterator[Case]:
    label, shape, attrs = _CALLS[name][0]
    yield Case(label, {"x": data.rng.choice(data.edges(), shape)}, attrs)


def _calls(name: str, data: Data) -> Iterator[Case]:
    yield from next(_call(name, data)).as_views()
    for label, shape, attrs in _CALLS[name][1:]:
        yield Case(label, {"x": data.random(*shape)}, attrs)
    _, shape, attrs = _CALLS[name][0]
    yield Case("a broadcast view", {"x": np.broadcast_to(data.random(shape[-1]), shape)}, attrs)
    if name == names.Fill:
        yield Case("a Python number", {"x": data.of(3)[()]}, {"shape": (5, 7)})


def _transfers(name: str, data: Data) -> Iterator[Case]:
    yield Case("to the cpu", {"x": data.edges()}, {"target": find_backend("cpu")})


def _ranges(name: str, data: Data) -> Iterator[Case]:
    ranges: list[tuple[float, float, int]] = [(3, 2, 50), (100, -3, 30), (5, 1, 0), (7, 1, 1)]
    if data.kind in "iu":
        info = np.iinfo(data.dtype._stored)
        ranges += [(info.min, (info.max - info.min) // 9, 10), (info.max, -1, min(info.max, 70_001))]
    else:
        ranges += [(-1.5, 0.1, 40), (0.25, 0.3, 70_001)]
    tolerance = Tolerance(4, lambda result, start, **_: np.abs(result) + abs(start), signed_zeros=False)
    for start, step, size in ranges:
        yield Case(f"{size} numbers", {}, {"start": start, "step": step, "size": size, "dtype": data.dtype}, tolerance)


def _bitcasts(name: str, data: Data) -> Iterator[Case]:
    for target in of_kinds("iufc"):
        if target is not data.dtype:
            # Bytes that are valid numbers on both sides: a GPU may change the bits of a NaN or a subnormal.
            raw = data.rng.integers(0x0C, 0x3C, (3, 32), np.uint8) | data.rng.integers(0, 2, (3, 32), np.uint8) << 7
            x = data.random(3, 32) if data.kind == "b" else raw.view(data.dtype._stored)
            if data.kind != "b" or target.kind in "iu":
                yield Case(f"to {target}", {"x": x}, {"dtype": target})


def _bitcast_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from Case("to bytes", {"x": data.random(3, 8)}, {"dtype": dtypes.uint8}).as_views()
    yield from Case("to words", {"x": data.random(3, 8)}, {"dtype": dtypes.uint32}).as_views()
    yield Case("empty", {"x": data.random(0, 8)}, {"dtype": dtypes.uint32})
    if data.dtype.itemsize == 4:
        yield Case("0-d", {"x": data.random()}, {"dtype": dtypes.uint32})


def _join(name: str, data: Data) -> Iterator[Case]:
    yield Case("a middle axis", {"xs": [data.picks(3, length, 5) for length in (2, 1, 0, 4)]}, {"axis": 1})


def _joins(name: str, data: Data) -> Iterator[Case]:
    yield from next(_join(name, data)).as_views()
    yield Case("one tensor", {"xs": [data.random(3, 5)]}, {"axis": 0})
    yield Case("many tensors", {"xs": [data.random(length) for length in range(40)]}, {"axis": 0})
    yield Case("long", {"xs": [data.random(3, 20_001), data.random(3, 2)]}, {"axis": 1})
    yield Case("empty", {"xs": [data.random(0, 2), data.random(0, 3)]}, {"axis": 1})
    yield Case("a broadcast view", {"xs": [np.broadcast_to(data.random(5), (3, 5)), data.random(3, 5)]}, {"axis": 0})


def _assignment(name: str, data: Data) -> Iterator[Case]:
    label, shape, index = _INDEXES[0]
    yield Case(label, {"x": data.random(*shape), "update": data.picks(*indexed_shape(index))}, {"index": index})


def _assignments(name: str, data: Data) -> Iterator[Case]:
    first = next(_assignment(name, data))
    yield from (*first.as_views(), first.in_place())
    yield Case("broadcasting", {**first.inputs, "update": data.random(3, 1)}, first.attrs)
    yield Case("a Python number", {**first.inputs, "update": data.of(3)[()]}, first.attrs)
    for label, shape, index in _INDEXES[1:]:
        yield Case(label, {"x": data.random(*shape), "update": data.random(*indexed_shape(index))}, {"index": index})


def _indexed(label: str, name: str, data: Data, shape: Shape, axis: int, indices: Array) -> Case:
    """A call in which `indices` go along one axis of a table."""
    if name in (names.ScatterMax, names.ScatterMin):
        inputs = {"x": data.picks(shape[axis]), "updates": data.picks(len(indices)), "indices": indices}
        return Case(label, inputs, {}, EITHER_ZERO)
    updates = with_length(shape, axis, len(indices))
    if name == names.Take:
        return Case(label, {"x": data.picks(*shape), "indices": indices}, {"axis": axis})
    if name == names.Scatter:
        inputs = {"x": data.random(*shape).reshape(-1), "updates": data.picks(*updates), "indices": indices}
        return Case(label, inputs, {"shape": shape, "axis": axis})
    inputs = {"updates": data.random(*updates), "indices": indices}
    return Case(label, inputs, {"axis": axis, "size": shape[axis]}, tolerance_of_sums(name))


_STRAYS = np.array([4, 0, -1, 4, 9, -9, 2, -10, 8, 4, 2**31 - 1, -(2**31), -5, 1], np.int32)


def _pick(name: str, data: Data) -> Iterator[Case]:
    yield _indexed("stray, negative and repeated indices", name, data, (3, 9, 5), 1, _STRAYS)
    if name == names.ScatterAdd and data.kind == "f":
        inputs = {"updates": data.spoiled(data.random(6, 5)), "indices": np.array([0, 2, 1, 1, 3, 0], np.int32)}
        yield Case("NaN and infinities", inputs, {"axis": 0, "size": 5}, tolerance_of_sums(name))


def _picks(name: str, data: Data) -> Iterator[Case]:
    def within(length: int, count: int) -> Array:
        return data.rng.integers(0, length, count, np.int32)

    first = next(_pick(name, data))
    yield from first.as_views()
    if name == names.Scatter:
        yield first.in_place()
    yield _indexed("rows", name, data, (300, 33), 0, within(300, 500))
    yield _indexed("the last axis", name, data, (33, 300), 1, within(300, 500))
    yield _indexed("long", name, data, (50_000,), 0, within(50_000, 70_001))
    yield _indexed("many indices of few places", name, data, (3,), 0, within(3, 70_001))
    yield _indexed("no indices", name, data, (4, 3), 0, within(4, 0))
    if name not in (names.ScatterMax, names.ScatterMin):  # their op refuses that
        yield _indexed("an empty table", name, data, (0, 3), 0, within(4, 2))
    yield _indexed("broadcast indices", name, data, (9,), 0, np.broadcast_to(np.int32(2), (5,)))
    if data.dtype is dtypes.float32:
        for dtype in of_kinds("iu"):
            yield _indexed(f"{dtype} indices", name, data, (9,), 0, Data(dtype).edges())


def _masks(name: str, data: Data) -> Iterator[Case]:
    masks = {"random": data.random(37), "long": data.random(70_001), "empty": data.random(0)}
    for label, x in {**masks, "all true": np.ones(9, bool), "all false": np.zeros(9, bool)}.items():
        case = Case(label, {"x": x}, {"size": int(x.sum())})
        yield from (case, *case.as_views()) if label == "random" else (case,)


def _counts(name: str, data: Data) -> Iterator[Case]:
    def case(label: str, x: Array, weights: Array | None = None, size: int = 9, binary: bool = False) -> Case:
        tolerance = EXACT if weights is None else tolerance_of_sums(name)
        return Case(label, {"x": x, "weights": weights}, {"size": size, "binary_output": binary}, tolerance)

    rows = data.rng.integers(-2, 12, (3, 40), np.int32)
    yield case("weighted rows", rows, data.random(3, 40))
    if data.kind in "iu":
        yield case("stray values", data.edges())
    if data.dtype is dtypes.int32:
        yield from case("rows", rows).as_views()
        yield case("binary", rows, binary=True)
        yield case("long", data.rng.integers(0, 300, 70_001, np.int32), size=300)
        yield case("empty", rows[:, :0])
        yield case("no bins", rows, size=0)


def _random_bits(name: str, data: Data) -> Iterator[Case]:
    for shape in ((3, 5), (), (0, 2), (70_001,)):
        yield Case(f"shape {shape}", {"key": data.random(2)}, {"shape": shape})
    yield from Case("the largest key", {"key": data.edges()[-2:]}, {"shape": (9,)}).as_views()


def _normals(name: str, data: Data) -> Iterator[Case]:
    yield Case("edge and random bits", {"bits": np.concatenate([data.edges(), data.spread(1031), data.random(1031)])})
    yield from Case("a matrix", {"bits": data.random(5, 7)}).as_views()
    yield Case("0-d", {"bits": data.random()})
    yield Case("empty", {"bits": data.random(0, 3)})


ROWS = {
    **dict.fromkeys(_CALLS, Row(ANY, _call, _calls)),
    **dict.fromkeys((names.Scatter, names.ScatterMax, names.ScatterMin, names.Take), Row(ANY, _pick, _picks)),
    names.Arange: Row(of_kinds("iufc"), _ranges),
    names.Assign: Row(ANY, _assignment, _assignments),
    names.Bitcast: Row(ANY, _bitcasts, _bitcast_shapes),
    names.Concatenate: Row(ANY, _join, _joins),
    names.DenseBincount: Row(ANY, _counts),
    names.NonZero: Row(of_kinds("b"), _masks),
    names.NormalFromBits: Row((dtypes.uint32,), _normals),
    names.RandomBits: Row((dtypes.uint32,), _random_bits),
    names.ScatterAdd: Row(ANY, _pick, _picks),
    names.StopGradient: Row(ANY, _call, _calls, lambda x: x),
    names.Transfer: Row(ANY, _transfers, reference=lambda x, target: x),
}
