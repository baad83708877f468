"""Cotangents that are zero but for a part, as those of a slice or a gather are.

The tape adds such a part to its running total in place. Else a loop over the rows of a tensor would make a cotangent
of the whole tensor at each step, and its gradient would take quadratic time.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.shapes import Index, Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Assign, Scatter, ScatterAdd, Slice
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.indexing.gathering import unchecked_take

_FEW_ROWS = 8  # a table must be so many times as large as its rows, or adding them in place gains nothing
_LARGE_TABLE = 2**12  # elements. With fewer, finding repeated indices takes longer than a whole sum.


class Part(ABC):
    @abstractmethod
    def whole(self) -> Tensor:
        """The cotangent, with its zeros."""

    @abstractmethod
    def added_to(self, total: Tensor) -> Tensor:
        """The sum. It may overwrite `total`, which the caller must drop."""


@dataclass
class SlicePart(Part):
    shape: Shape
    index: Index
    values: Tensor

    def whole(self) -> Tensor:
        return self._written(zeros(self.shape, self.values.dtype, device=self.values.device), self.values)

    def added_to(self, total: Tensor) -> Tensor:
        return self._written(total, ENGINE.run_kernel(Slice, {"x": total}, {"index": self.index}) + self.values)

    def _written(self, x: Tensor, update: Tensor) -> Tensor:
        return ENGINE.run_kernel(Assign, {"x": x, "update": update}, {"index": self.index}, donate=True)


@dataclass
class RowsPart(Part):
    """Rows along `axis`, of which the whole has `length`. Those at one index add up."""

    length: int
    axis: int
    indices: Tensor
    values: Tensor

    def whole(self) -> Tensor:
        return self._summed(self.indices, self.length)

    def added_to(self, total: Tensor) -> Tensor:
        count, values = self.indices.size, self.values
        if not values.size or _FEW_ROWS * count > self.length or (count > 1 and total.size < _LARGE_TABLE):
            return total + self.whole()
        if count > 1:  # each row becomes the sum of those at its index, so that it does not matter which is written
            numbers, unused = (
                arange(1, count + 1, device=total.device),
                zeros(self.length, "int32", device=total.device),
            )
            slots = unchecked_take(_scattered(unused, numbers, self.indices, 0), self.indices)
            values = unchecked_take(self._summed(slots, count + 1), slots, self.axis)
        return _scattered(total, unchecked_take(total, self.indices, self.axis) + values, self.indices, self.axis)

    def _summed(self, indices: Tensor, size: int) -> Tensor:
        return ENGINE.run_kernel(
            ScatterAdd, {"updates": self.values, "indices": indices}, {"axis": self.axis, "size": size}
        )


def _scattered(x: Tensor, updates: Tensor, indices: Tensor, axis: int) -> Tensor:
    inputs = {"x": x, "updates": updates, "indices": indices}
    return ENGINE.run_kernel(Scatter, inputs, {"shape": x.shape, "axis": axis}, donate=True)
