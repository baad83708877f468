"""Looking ahead in a graph: which nodes will use each result, and whether they need it in memory."""

import collections
import math
from collections.abc import Callable, Iterable

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Graph, Node, Var
from tensorweft.kernels.webgpu.fusion.expression import FUSIBLE

COMBINERS = {names.Sum: names.Add, names.Max: names.Maximum, names.Min: names.Minimum}
"""The reductions that fuse, each with the elementwise kernel that combines two of its elements."""
MANY = 8
"""Where the count of the shaders that would compute a value stops."""

_LAZY_KERNELS = FUSIBLE | names.VIEWS | {names.Fill}
_REINTERPRETING = {names.Bitcast, names.Reshape, names.Transpose}  # these surround a write through a view
_FUSING_CONSUMERS = {*COMBINERS, names.Assert, names.Concatenate}


def use_counts(nodes: Iterable[Node], outputs: Iterable[Var]) -> collections.Counter[Var]:
    """How often each value is an operand or an output."""
    return collections.Counter([*outputs, *(var for node in nodes for var in node.operands)])


class UseAnalysis:
    def __init__(self, graph: Graph, is_built_in: Callable[[Node], bool]) -> None:
        self.outputs = frozenset(graph.outputs)
        self.stored = set(graph.outputs)
        """The values that some consumer needs in memory."""
        self.broadcast: set[Var] = set()
        """The values that some consumer broadcasts."""
        self.shaders: dict[Var, set[Var]] = collections.defaultdict(set)
        """For each value, the results (up to `MANY`) whose shaders would compute it if it were never stored."""
        self.counts = use_counts(graph.nodes, graph.outputs)
        self.origins = {var: var for var in graph.inputs}
        """Maps each input to itself, and each value that replaces an input through writes to that input."""
        for node in graph.nodes:
            if (node.donates or node.kernel in _REINTERPRETING) and node.operands[0] in self.origins:
                self.origins[node.results[0]] = self.origins[node.operands[0]]
        for node in reversed(graph.nodes):
            self._visit(node, node.kernel if is_built_in(node) else "")

    def _visit(self, node: Node, kernel: str) -> None:
        result = node.results[0]
        stays_lazy = kernel in _LAZY_KERNELS
        ends = result in self.stored or result in self.broadcast or len(self.shaders[result]) != 1
        for i, var in enumerate(node.operands):
            if len(self.shaders[var]) < MANY:
                self.shaders[var] |= self.shaders[result] if stays_lazy and not ends else {result}
            if stays_lazy and math.prod(var.shape) < math.prod(result.shape):
                self.broadcast.add(var)
            fuses = stays_lazy or kernel in _FUSING_CONSUMERS or (kernel in (names.Assign, names.Scatter) and i == 1)
            if not fuses or (kernel in names.VIEWS - {names.Slice} and result in self.stored):
                self.stored.add(var)
