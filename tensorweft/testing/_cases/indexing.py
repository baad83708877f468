from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.shapes import Index, Shape, indexed_shape, with_length
from tensorweft.testing._case import ANY, EITHER_ZERO, Case, Row, of_kinds
from tensorweft.testing._cases._shared import tolerance_of_sums, unary_row
from tensorweft.testing._data import Array, Data

_INDEXES: list[tuple[str, Shape, Index]] = [
    ("steps both ways", (4, 6, 9), (range(1, 4), range(5, -1, -2), range(2, 9, 3))),
    ("positions and new axes", (4, 6, 9), (None, 2, range(6), None, 8)),
    ("one element", (4, 6), (3, 0)),
    ("everything", (4, 6), (range(4), range(6))),
    ("0-d", (), ()),
    ("empty", (4, 6), (range(0), range(6))),
    ("long", (70_001,), (range(70_000, 2, -1),)),
]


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


_AWKWARD_INDICES = np.array([4, 0, -1, 4, 9, -9, 2, -10, 8, 4, 2**31 - 1, -(2**31), -5, 1], np.int32)


def _pick(name: str, data: Data) -> Iterator[Case]:
    yield _indexed("stray, negative and repeated indices", name, data, (3, 9, 5), 1, _AWKWARD_INDICES)
    if name == names.ScatterAdd and data.kind == "f":
        inputs = {"updates": data.with_non_finite(data.random(6, 5)), "indices": np.array([0, 2, 1, 1, 3, 0], np.int32)}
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


ROWS = {
    **dict.fromkeys(
        (names.Scatter, names.ScatterAdd, names.ScatterMax, names.ScatterMin, names.Take), Row(ANY, _pick, _picks)
    ),
    names.Assign: Row(ANY, _assignment, _assignments),
    names.NonZero: Row(of_kinds("b"), _masks),
    names.Slice: unary_row([(label, shape, {"index": index}) for label, shape, index in _INDEXES]),
}
