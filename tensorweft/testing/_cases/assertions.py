"""Cases for Assert. Each only just passes, and `failing_cases` derives from it those that must fail."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.deferred_errors import Failure
from tensorweft.testing._case import Case, Row, of_kinds
from tensorweft.testing._data import Array, Data

FAILURE = Failure(ValueError, "{value} is at fault")


def _case(label: str, x: Array, mask: Array | None = None) -> Case:
    counted = _counted(x, mask)
    bounds = (int(counted.min()), int(counted.max())) if counted.size else None
    return Case(label, {"x": x, "mask": mask}, {"bounds": bounds, "failure": FAILURE})


def _counted(x: Array, mask: Array | None) -> Array:
    x, mask = np.broadcast_arrays(x, True if mask is None else mask)
    counted: Array = x[mask]
    return counted


def _values(name: str, data: Data) -> Iterator[Case]:
    yield _case("any values", data.random(37))
    yield _case("edges", data.edges())
    yield _case("nothing under the mask", data.ties(5), np.zeros(5, bool))


def _shapes(name: str, data: Data) -> Iterator[Case]:
    yield _case("empty", data.random(0, 3))
    masked = _case("a mask that broadcasts", data.random(6, 7), np.arange(7) % 3 == 1)
    yield from (masked, *masked.as_views())
    yield _case("long", data.random(70_001))


def failing_cases(case: Case) -> Iterator[tuple[Case, Array]]:
    """Cases that fail, each with the elements that it may name."""
    x, mask = case.inputs["x"], case.inputs["mask"]
    if case.attrs["bounds"] is None:
        if np.size(x):
            yield replace(case, inputs={"x": x, "mask": None if mask is None else ~mask}), x
        return
    low, high = case.attrs["bounds"]
    for bounds, element in (((low + 1, high), low), ((low, high - 1), high)) if low < high else ():
        yield replace(case, attrs={**case.attrs, "bounds": bounds}), np.array([element], x.dtype)


ROWS = {names.Assert: Row(of_kinds("biu"), _values, _shapes)}
