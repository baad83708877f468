"""A case of the conformance kit: one call of a kernel, and how close its result must be."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.testing._data import Array, Data

Operands: TypeAlias = Mapping[str, Any]
"""For each input an array, a list of arrays or None.

An array that NumPy has broadcast is broadcast on the device too, and a NumPy scalar is uploaded like a Python number.
"""


LAYOUTS = ("contiguous", "transposed", "reversed and strided")


class Tolerance(NamedTuple):
    ulps: float = 0
    """Units in the last place. A 16-bit float is allowed this many of float32's, plus 2 of its own."""
    scale: Callable[..., Any] | None = None
    """The magnitude whose ULP is meant, if not the result's: ``scale(result, **inputs, **attrs)``."""
    signed_zeros: bool = True
    """Whether the sign of a zero matters. In a complex result that is not exact, it never does."""


EXACT = Tolerance()
EITHER_ZERO = Tolerance(signed_zeros=False)


@dataclass(frozen=True)
class Case:
    label: str
    inputs: Operands
    attrs: Mapping[str, Any] = field(default_factory=dict)
    tolerance: Tolerance = EXACT
    invariants: Callable[..., dict[str, Array]] | None = None
    """For a kernel with several right answers, computes from its results the quantities that they all share."""
    layout: str = "contiguous"
    donate: bool = False

    def as_views(self) -> Iterator["Case"]:
        """This case, with its operands laid out in other ways."""
        for layout in LAYOUTS[1:]:
            yield replace(self, label=f"{self.label}, {layout}", layout=layout)

    def in_place(self) -> "Case":
        return replace(self, label=f"{self.label}, in place", donate=True)


CaseGenerator: TypeAlias = Callable[[str, Data], Iterator[Case]]


class Row(NamedTuple):
    """A kernel's row in a family's `ROWS`: how it is tested."""

    dtypes: tuple[DType, ...]
    """The dtypes with which the ops call it."""
    values: CaseGenerator
    """Makes the cases that run in each of those dtypes."""
    shapes: CaseGenerator | None = None
    """Makes cases of other layouts and sizes. They run in only some dtypes, since a GPU compiles a shader for each."""
    reference: Callable[..., Any] | None = None
    """A NumPy implementation, for a kernel that the cpu has only as a decomposition."""


def of_kinds(kinds: str, *, halves: bool = True) -> tuple[DType, ...]:
    return tuple(each for each in dtypes.ALL if each.kind in kinds and (halves or each.itemsize > 2))


ANY = dtypes.ALL


def largest(result: Array, /, **arguments: Any) -> Any:
    """A `Tolerance.scale` for a result in which each element's error depends on the largest element."""
    return np.abs(result[np.isfinite(result)]).max(initial=0)
