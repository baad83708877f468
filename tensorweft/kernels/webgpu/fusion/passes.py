"""Dividing the values of a loop among its passes over a row, and writing the assignments of each pass in WGSL.

A value either *varies* along the row or holds for all of it. It is computed in the first pass that needs it. If a later
pass needs it too, it is kept in workgroup memory where there is room, and is otherwise computed again.
"""

import collections
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.storage import TYPES, wgsl_type
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.fusion.emit import Operands, is_rolled
from tensorweft.kernels.webgpu.fusion.expression import ExpressionNode, nodes_of
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

Pairs: TypeAlias = tuple[tuple[str, str], ...]


class Pass(NamedTuple):
    """A row of the parameter `passes` of `rows.wgsl`."""

    number: int
    before: Pairs
    loads: tuple[str, ...]
    assignments: Pairs
    reductions: tuple[tuple[str, str, str], ...]
    stores: tuple[str, ...]
    is_run: bool = True


class Passes:
    def __init__(
        self,
        outputs: Mapping[str, ExpressionNode],
        per_row: Mapping[str, ExpressionNode],
        operands: Operands,
        row_rank: int,
        size: int,
    ) -> None:
        """`outputs` have a value for each of the loop's `size` elements, and `per_row` one for each row."""
        self._outputs, self._operands, self._size = outputs, operands, size
        self.nodes = nodes_of([*outputs.values(), *per_row.values()])
        self.names = {node: f"v{i}" for i, node in enumerate(self.nodes)}
        self.varying: set[ExpressionNode] = set()
        self._earliest: dict[ExpressionNode, int] = {}
        """The first pass that can use each node."""
        for node in self.nodes:
            self._earliest[node] = max(map(self._earliest.__getitem__, node.operands), default=0) + bool(
                node.accumulator
            )
            if any(node.array.layout.strides[-row_rank:]) if node.array else not self.varying.isdisjoint(node.operands):
                self.varying |= set() if node.accumulator else {node}
        self._reductions = [node for node in self.nodes if node.accumulator]
        self.kinds: dict[tuple[Accumulator, DType], str] = {}
        """The suffix of each kind of accumulator, which also depends on the dtype of its elements."""
        self._suffixes = {
            node: self.kinds.setdefault((node.accumulator, node.operands[0].dtype), f"_{len(self.kinds)}")
            for node in self.nodes
            if node.accumulator
        }
        needed = [*outputs.values(), *(node.operands[0] for node in self._reductions)]
        self.count = 1 + max(map(self._earliest.__getitem__, needed), default=0)

    def variables(self) -> Pairs:
        """The name and type of each value that holds for a whole row, and of each accumulator."""
        values = [(self.names[node], wgsl_type(node.dtype)) for node in self.nodes if node not in self.varying]
        return *values, *(
            (f"acc_{self.names[node]}", f"Accumulator{suffix}") for node, suffix in self._suffixes.items()
        )

    def before(self, number: int) -> Pairs:
        """The assignments between the pass of this number and the one before it."""
        found = []
        for node in self.nodes:
            name, suffix = self.names[node], self._suffixes.get(node)
            if suffix and self._earliest[node] == number + 1:
                found.append((f"acc_{name}", f"identity{suffix}()"))
            elif suffix and self._earliest[node] == number:
                found.append((name, f"result_of{suffix}(reduce_row{suffix}(acc_{name}, id))"))
            elif node not in self.varying and self._earliest[node] == number:
                found.append((name, self._operands.value(node, self.names, "{0}_load(row_origin.{0})")))
        return tuple(found)

    def planned(self, tuning: Tuning, room: int) -> tuple[tuple[Pass, ...], Pairs, bool]:
        """The passes, the arrays for what they keep, and whether they loop over the lanes of a vec4.

        `room` is the bytes of workgroup memory that there are for each element.
        """
        computed, recalled = self._divided(keeps=True)
        slots, kept = self._slots(computed, recalled)
        if sum(max(TYPES[dtype].computed_as.itemsize, 4) for dtype in kept.values()) > room:
            (computed, recalled), slots, kept = self._divided(keeps=False), {}, {}
        passes = []
        for number, (own, earlier) in enumerate(zip(computed, recalled, strict=True)):
            stores = self._stores_in(number)
            assignments = [(f"let {self.names[node]}", f"{slots[node]}[slot]") for node in earlier]
            assignments += [
                (f"let {self.names[x]}", self._operands.value(x, self.names, "{}_values[lane]")) for x in own
            ]
            assignments += [(f"{slots[node]}[slot]", self.names[node]) for node in own if node in slots]
            assignments += [(f"{name}_results[lane]", self.names[node]) for name, node in stores.items()]
            reductions = tuple(
                (f"acc_{self.names[node]}", self._suffixes[node], self.names[node.operands[0]])
                for node in self._reductions_in(number)
            )
            loads = tuple(self._operands.names[node] for node in own if node.array)
            passes.append(Pass(number, self.before(number), loads, tuple(assignments), reductions, tuple(stores)))
        operations = [node.operation for own in computed for node in own if node.operation]
        rolled = is_rolled(tuning, sum(x.cost for x in operations), sum(x.inlined for x in operations), self._size)
        return tuple(passes), tuple((name, wgsl_type(dtype)) for name, dtype in kept.items()), rolled

    def _stores_in(self, number: int) -> dict[str, ExpressionNode]:
        """An output is stored as early as it can be, but in the last pass if it overwrites an input."""
        read, last = self._operands.names.values(), self.count - 1
        return {name: x for name, x in self._outputs.items() if number == (last if name in read else self._earliest[x])}

    def _reductions_in(self, number: int) -> list[ExpressionNode]:
        return [node for node in self._reductions if self._earliest[node] == number + 1]

    def _divided(self, keeps: bool) -> tuple[list[list[ExpressionNode]], list[list[ExpressionNode]]]:
        """For each pass, the varying nodes that it computes, and those that it takes from earlier passes."""
        computed, recalled, known = [], [], set[ExpressionNode]()
        for number in range(self.count):
            needed = {node.operands[0] for node in self._reductions_in(number)}
            needed |= set(self._stores_in(number).values())
            for node in reversed(self.nodes):
                if node in needed and node in self.varying and node not in known:
                    needed.update(node.operands)
            in_order = [node for node in self.nodes if node in needed and node in self.varying]
            computed.append([node for node in in_order if node not in known])
            recalled.append([node for node in in_order if node in known])
            # An array that all rows share stays in the cache.
            known |= {node for node in in_order if keeps and not (node.array and node.array.size < self._size)}
        return computed, recalled

    @staticmethod
    def _slots(
        computed: list[list[ExpressionNode]], recalled: list[list[ExpressionNode]]
    ) -> tuple[dict[ExpressionNode, str], dict[str, DType]]:
        """The array that each node is kept in, and the dtype of each array. One array serves several nodes in turn."""
        last = {node: number for number, nodes in enumerate(recalled) for node in nodes}
        slots: dict[ExpressionNode, str] = {}
        kept: dict[str, DType] = {}
        free: dict[str, list[str]] = collections.defaultdict(list)
        for number, own in enumerate(computed):
            for node in recalled[number]:
                if last[node] == number:
                    free[wgsl_type(node.dtype)].append(slots[node])
            for node in own:
                if node in last:
                    unused = free[wgsl_type(node.dtype)]
                    slots[node] = unused.pop() if unused else f"kept_{len(kept)}"
                    kept[slots[node]] = node.dtype
        return slots, kept
