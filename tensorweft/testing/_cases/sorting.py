from collections.abc import Iterator

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.testing._case import ANY, EITHER_ZERO, EXACT, Case, Row
from tensorweft.testing._data import Array, Data, widened


def _sorts(label: str, name: str, x: Array) -> Iterator[Case]:
    if name == names.TopK:
        for k in sorted({min(x.shape[-1], 5), x.shape[-1] // 3}):
            yield Case(f"{label}, k = {k}", {"x": x}, {"k": k})
    elif name in (names.ArgSort, names.Sort):
        yield Case(label, {"x": x}, {"descending": False})
        yield Case(f"{label}, descending", {"x": x}, {"descending": True})
    elif x.size:
        places = (x.shape[-1] // 3, x.shape[-1] - 1)

        def of_values(result: Array) -> dict[str, Array]:
            runs = np.split(result, [places[0], places[0] + 1, max(places[1], places[0] + 1)], -1)
            return {"the runs between the places, each sorted": np.concatenate([np.sort(run) for run in runs], -1)}

        def of_positions(result: Array) -> dict[str, Array]:
            ranks = np.unique(widened(x), return_inverse=True)[1].reshape(x.shape)
            return {"the positions, sorted": np.sort(result), **of_values(np.take_along_axis(ranks, result, -1))}

        comparison = (EITHER_ZERO, of_values) if name == names.Partition else (EXACT, of_positions)
        yield Case(label, {"x": x}, {"places": places}, *comparison)


def _sort_values(name: str, data: Data) -> Iterator[Case]:
    yield from _sorts("edge values", name, data.with_non_finite(data.picks(6, 41)))
    yield from _sorts("ties", name, data.ties(6, 41))


def _sort_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from next(_sorts("3 axes", name, data.picks(3, 5, 9))).as_views()
    yield from _sorts("long rows of edge values", name, data.picks(3, 2503))
    yield from _sorts("long", name, data.random(70_001))
    yield from _sorts("rows of 1", name, data.random(5, 1))
    yield from _sorts("no rows", name, data.random(0, 3))
    yield from _sorts("empty rows", name, data.random(3, 0))
    yield from _sorts("a broadcast view", name, np.broadcast_to(data.random(5, 1), (5, 9)))


def _searches(label: str, table: Array, values: Array) -> Iterator[Case]:
    ordered = table[np.argsort(widened(table))]
    for side in ("left", "right"):
        yield Case(f"{label}, {side}", {"table": ordered, "values": values}, {"side": side}, EXACT)


def _search_values(name: str, data: Data) -> Iterator[Case]:
    yield from _searches("edge values", data.picks(90), data.edges(finite=data.kind == "c"))


def _search_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from next(_searches("a matrix", data.ties(20), data.ties(5, 7))).as_views()
    yield from _searches("long", data.random(70_001), data.random(1031))
    yield from _searches("0-d", data.random(1), data.random())
    yield from _searches("an empty table", data.random(0), data.random(3))
    yield from _searches("no values", data.random(3), data.random(0, 2))


ROWS = {
    **dict.fromkeys(
        (names.ArgPartition, names.ArgSort, names.Partition, names.Sort, names.TopK),
        Row(ANY, _sort_values, _sort_shapes),
    ),
    names.SearchSorted: Row(ANY, _search_values, _search_shapes),
}
