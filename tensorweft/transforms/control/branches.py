"""`cond` and `case`, and the higher-order primitive behind them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorweft.batching._shared import repeated
from tensorweft.engine import dtypes
from tensorweft.engine.backends.graph import Graph, Node, Var, dependent_outputs
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import HigherOrderPrimitive, OptionalTensors, Pullback
from tensorweft.kernel_names import Assert, BitwiseAnd, Transfer
from tensorweft.ops._shared.callbacks import Callback
from tensorweft.ops._shared.convert import backend_of, cast, convert_together
from tensorweft.ops._shared.scalars import as_array, is_array
from tensorweft.ops.creation.basic import arange, ones
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.bounds import position_dtype
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.transforms.autodiff.forward import flat_jvp
from tensorweft.transforms.autodiff.reverse import stop_gradient
from tensorweft.transforms.autodiff.sparse_rows import SparseRows, has_sparse_lookups
from tensorweft.transforms.autodiff.tape import presence, spread
from tensorweft.transforms.control import values
from tensorweft.transforms.control.assignments import Assignments
from tensorweft.transforms.control.bodies import trace_branches
from tensorweft.transforms.modules.copies import TreeCopy, copy_with_leaves, modules_in, retie, uncopied
from tensorweft.transforms.modules.journal import call_and_undo
from tensorweft.transforms.pytree.tree import leaves, tied_leaves, tree_map, with_leaves
from tensorweft.transforms.staging.call import call_closed_graph, function_of, recompute_vjp
from tensorweft.transforms.staging.executable import execute
from tensorweft.transforms.staging.graphs import pruned
from tensorweft.transforms.validation import check_functions
from tensorweft.transforms.vmap.interpreter import flat_vmap


class Branch(HigherOrderPrimitive):
    """Runs one of its graphs. The first input is the index of that graph, and the others are the graph's inputs."""

    name = "Branch"
    takes_sparse_rows = True

    def __init__(self, graphs: Sequence[Graph]) -> None:
        self.graphs = graphs

    def without_effects(self) -> Branch:
        return Branch([pruned(graph, effects=False) for graph in self.graphs])

    def results(self, xs: list[Tensor]) -> Sequence[Var]:
        return self.graphs[0].outputs

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return execute(self.graphs[int(xs[0]) if xs[0]._readable() else 0], xs[1:])  # on meta, take the first

    def depends_on(self, followed: list[bool]) -> list[bool]:
        return list(map(any, zip(*(dependent_outputs(graph, followed[1:]) for graph in self.graphs), strict=True)))

    def _switch(self, index: Tensor, rule: Callable[[Graph], OptionalTensors]) -> list[Any]:
        """A branch on the same index, whose functions are `rule` applied to each graph."""
        return flat_switch(index, [functools.partial(rule, graph) for graph in self.graphs], "cond")

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        def pullback(dys: OptionalTensors) -> OptionalTensors:
            rule = functools.partial(recompute_vjp, xs=xs[1:], wanted=wanted[1:], dys=dys)
            if SparseRows in map(type, dys) or has_sparse_lookups(self.graphs):
                return [None, *self._backward_with_rows(xs, rule)]
            return [None, *self._switch(xs[0], rule)]

        return self(xs), pullback

    def _backward_with_rows(self, xs: list[Tensor], rule: Callable[[Graph], list[Any]]) -> list[Any]:
        """The backward pass when cotangents may be `SparseRows`.

        Branches return different numbers of rows, so they cannot share outputs. Each input gets a pair of outputs (rows
        and positions) for each branch, which the other branches fill with zeros. One more pair holds a dense cotangent,
        and a flag for whether there is one.
        """
        width = 2 * len(self.graphs) + 2

        def spaced(branch: int) -> OptionalTensors:
            results: list[Any] = []
            for dx in rule(self.graphs[branch]):
                own: list[Any] = [None] * width
                if type(dx) is SparseRows:
                    found, positions = dx.pair()
                    # Positions count from the end, so that the zeros from other branches decode to padding.
                    own[2 * branch : 2 * branch + 2] = found, math.prod(dx.shape[:-1]) - positions
                elif dx is not None:
                    own[-2:] = dx, ones((), dtypes.bool_, device=dx.device)
                results += own
            return results

        made = flat_switch(xs[0], [functools.partial(spaced, i) for i in range(len(self.graphs))], "cond")
        return [_merge_branch_rows(x, *made[i * width : (i + 1) * width]) for i, x in enumerate(xs[1:])]

    def jvp(self, xs: list[Tensor], tangents: OptionalTensors) -> tuple[list[Tensor], OptionalTensors]:
        def both(graph: Graph) -> OptionalTensors:
            ys, dys = flat_jvp("jvp", function_of(graph), xs[1:], tangents[1:])
            return [*ys, *dys]

        made = self._switch(xs[0], both)
        return made[: len(made) // 2], made[len(made) // 2 :]

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        index, *operands = xs
        if batched[0]:
            ys = run_masked(self.graphs[0], index == 0, operands, batched[1:], size)
            for position, graph in enumerate(self.graphs[1:], 1):
                taken = index == position
                made = run_masked(graph, taken, operands, batched[1:], size)
                ys = [select_examples(taken, new, y) for new, y in zip(made, ys, strict=True)]
        else:
            ys = self._switch(index, lambda graph: flat_vmap(function_of(graph), operands, batched[1:], size)[0])
        return ys, batched_flags(ys, self.graphs[0].outputs)


def _merge_branch_rows(table: Tensor, *results: Any) -> Any:
    """One input's cotangent, from its outputs in `Branch._backward_with_rows`.

    If any branch returns sparse rows, a dense cotangent is treated as sparse rows that cover the whole table.
    """
    *pairs, whole, is_whole = results
    count = math.prod(table.shape[:-1])
    parts = [(found, count - at) for found, at in zip(pairs[::2], pairs[1::2], strict=True) if found is not None]
    if parts and whole is not None:
        every = arange(count, dtype=position_dtype(count), device=table.device)
        parts.append((reshaped(whole, (count, table.shape[-1])), where(is_whole, every, count)))
    return SparseRows(table.shape, parts) if parts else whole


def batched_flags(xs: Sequence[Tensor], examples: Sequence[Var]) -> list[bool]:
    """For each of `xs`, whether it has a batch axis: one more than the corresponding Var of a single example."""
    return [x.ndim > len(example.shape) for x, example in zip(xs, examples, strict=True)]


def select_examples(taken: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The examples of `a` where `taken` is true, and those of `b` elsewhere."""
    if taken.device != a.device:
        taken = taken.to_device(a.device)
    return where(reshaped(taken, taken.shape + (1,) * (a.ndim - taken.ndim)), a, b)


def run_batched(graph: Graph, xs: list[Tensor], batched: list[bool], size: int) -> list[Tensor]:
    """Run the graph on a batch, and return every result with the batch axis."""
    ys, flags = flat_vmap(function_of(graph), xs, batched, size)
    return [y if flag else repeated(y, size) for y, flag in zip(ys, flags, strict=True)]


def run_masked(graph: Graph, taken: Tensor, xs: list[Tensor], batched: list[bool], size: int) -> list[Tensor]:
    """`run_batched`, where only the results of the examples that are `taken` matter.

    The graph may not be meant for the other examples: it could give them NaN gradients, fail a check or never end. So
    their inputs are replaced with those of an example that is taken, and pass on no gradient. If no example is taken,
    assertions are switched off, and a graph with callbacks or loops does not run at all.
    """
    if _has_debug_callbacks(graph):  # those run once for each example anyway
        Callback("cond", functools.partial(_for_effects, graph), True).batch([taken, *xs], [True, *batched], size)
        graph = pruned(graph, effects=False)
    if not size:
        return run_batched(graph, xs, batched, size)
    anyone, first = taken.any(), taken.argmax(keepdims=True)
    is_skipped = any(node.routine for node in graph.nodes)  # if none is taken

    def guarded(x: Tensor, flag: bool) -> Tensor:
        if flag:
            return select_examples(taken, x, unchecked_take(stop_gradient(x), first.to_device(x.device)))
        return select_examples(anyone, x, stop_gradient(x)) if x.dtype.kind in "fc" and not is_skipped else x

    def run() -> list[Tensor]:
        given = list(map(guarded, xs, batched))
        if any(node.kernel == Assert for node in graph.nodes):
            return run_batched(with_assertion_mask(graph, anyone), [anyone, *given], [False, *batched], size)
        return run_batched(graph, given, batched, size)

    if is_skipped:
        return flat_switch(cast(anyone, dtypes.int32), [lambda: [None] * len(graph.outputs), run], "cond")
    return run()


def with_assertion_mask(graph: Graph, like: Tensor) -> Graph:
    """The graph with an extra first input, a 0-d bool. While that is false, its assertions cannot fail."""
    switch, nodes = Var((), dtypes.bool_, like._value.backend), []

    def add(kernel: str, inputs: dict[str, Var], attrs: dict[str, Any], result: Var) -> Var:
        nodes.append(Node(kernel, inputs, attrs, tuple(inputs.values()), (result,)))
        return result

    for node in graph.nodes:
        if node.kernel == Assert:
            (x, *masks), mask = node.operands, switch
            if x.backend is not switch.backend:
                mask = add(Transfer, {"x": mask}, {"target": x.backend}, Var((), mask.dtype, x.backend))
            for own in masks:
                mask = add(BitwiseAnd, {"a": own, "b": mask}, {}, Var(own.shape, own.dtype, own.backend))
            node = node._replace(inputs={"x": x, "mask": mask}, operands=(x, mask))
        nodes.append(node)
    return Graph([switch, *graph.inputs], nodes, graph.outputs, graph.constants)


def _has_debug_callbacks(graph: Graph) -> bool:
    primitives = [node.routine for node in graph.nodes if node.routine]
    return any(
        (isinstance(each, Callback) and not each.guarded) or any(map(_has_debug_callbacks, each.graphs))
        for each in primitives
    )


def _for_effects(graph: Graph, xs: list[Tensor]) -> None:
    execute(graph, xs)


def flat_switch(index: Tensor | int, functions: Sequence[Callable[[], OptionalTensors]], name: str) -> list[Any]:
    """Trace all the functions, which return flat lists, and return the results of the one at `index`."""
    closed_graphs, likes = trace_branches(functions, name)
    if isinstance(index, int):
        made = call_closed_graph(closed_graphs[index], [])
    else:
        made = call_closed_graph(closed_graphs[0], [index], Branch([closed.graph for closed in closed_graphs]))
    pairs = zip(spread(made, presence(likes)), likes, strict=True)
    return [values.WeakScalar(y) if y is not None and isinstance(like, values.WeakScalar) else y for y, like in pairs]


class Count(HigherOrderPrimitive):
    """Checks, when the graph runs, how many of the predicates of a `case` are true."""

    name = "Count"
    has_effects = True

    def __init__(self, has_default: bool, exclusive: bool) -> None:
        self.has_default, self.exclusive = has_default, exclusive

    def check(self, fewest: int, most: int) -> None:
        if not fewest and not self.has_default:
            raise invalid(ValueError, "no predicate is true, and there is no default. Pass default=.", "case")
        if most > 1 and self.exclusive:
            message = f"with exclusive=True at most one predicate may be true, but {most} are."
            raise invalid(ValueError, f"{message} Correct them, or leave it out to take the first.", "case")

    def results(self, xs: list[Tensor]) -> list[Var]:
        return []

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        if xs[0].size and xs[0]._readable():
            counts = xs[0].numpy()
            self.check(counts.min(), counts.max())
        return []

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        return self(xs), []


def _choose(name: str, index: Tensor | int, functions: Sequence[Callable[[], Any]], beside: Sequence[Any]) -> Any:
    """The common part of `cond` and `case`: run the function at `index`. Numbers go to the device of `beside`."""
    backend = backend_of(beside)
    if isinstance(index, int) and values.can_run_eagerly([]):
        result = functions[index]()
        return copy_with_leaves(result, values.tensor_leaves(result, "a branch's result", name, backend))
    earlier: list[Any] = []

    def flat(function: Callable[[], Any]) -> list[Tensor]:
        result = function()
        result = copy_with_leaves(result, values.tensor_leaves(result, "a branch's result", name, backend))
        for other in earlier:
            found = values.aligned_leaves(other, result)
            if found is None or not all(map(values.are_compatible, leaves(other), found)):
                first, second = values.describe_trees([other, result])
                message = f"the branches must give the same structure, shapes and dtypes, but one gives {first}"
                raise invalid(TypeError, f"{message} and another {second}. Pad, cast or nest them alike.", name)
        earlier.append(result)
        return values.aligned_leaves(earlier[0], result) or []

    def attempt() -> list[Any]:
        earlier.clear()
        return flat_switch(index, branches, name)

    assignments = Assignments(name)
    branches = [
        functools.partial(call_and_undo, branch)
        if isinstance(index, int) and i != index
        else assignments.tracked(branch)
        for i, branch in enumerate(functools.partial(flat, function) for function in functions)
    ]
    ys = assignments.run(attempt)
    for result in earlier:  # if any branch gives a 0-d array, a write to it must not be lost
        for y, given in zip(ys, values.aligned_leaves(earlier[0], result) or [], strict=True):
            if is_array(given):
                as_array(y)
    if not modules_in(earlier[0]):
        return with_leaves(earlier[0], ys)
    found = [values.aligned_leaves(earlier[0], result) or [] for result in earlier]
    repeats = {
        i: first for i, first in tied_leaves(earlier[0]).items() if all(each[i] is each[first] for each in found)
    }
    return TreeCopy(earlier[0], retie(ys, repeats)).tree


@values.overridable
def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """``true_fun(*operands) if pred else false_fun(*operands)``, also where `pred` is traced or batched.

    Both must return pytrees of tensors with the same structure, shapes and dtypes.

    >>> tw.jit(lambda x: tw.cond(x > 0, tw.sqrt, tw.negative, x))(tw.array(-9.0)).item()
    9.0
    """
    check_functions("cond", true_fun=true_fun, false_fun=false_fun)
    truth = values.predicate(pred, "pred", "cond")
    index = int(not truth) if isinstance(truth, bool) or values.can_run_eagerly([truth]) else cast(~truth, dtypes.int32)

    def call(function: Callable[..., Any]) -> Any:
        """Each branch gets its own copies of the operands' lists and dicts, so it may mutate them."""
        kept = uncopied(modules_in(operands))
        return function(*(TreeCopy(operands, leaves(operands), kept).tree if kept else tree_map(lambda x: x, operands)))

    return _choose("cond", index, [lambda: call(true_fun), lambda: call(false_fun)], [pred, *operands])


@values.overridable
def case(pred_fn_pairs: Any, default: Callable[[], Any] | None = None, exclusive: bool = False) -> Any:
    """The result of the first function whose predicate is true, among pairs ``(pred, function)``, or else of `default`.

    It is a ValueError if there is neither, or with `exclusive` if several predicates are true.

    >>> x = tw.array(5)
    >>> tw.case([(x < 0, lambda: -x), (x < 10, lambda: x * 2)], default=lambda: 0).item()
    10
    """
    pairs = list(pred_fn_pairs.items()) if isinstance(pred_fn_pairs, Mapping) else pred_fn_pairs
    if not (
        isinstance(pairs, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs)
    ):
        message = f"pred_fn_pairs must be a list of pairs, but got {brief(pairs)}. Write [(pred, function), ...]."
        raise invalid(TypeError, message, "case")
    named = {f"the function of pair {i}": function for i, (_, function) in enumerate(pairs)}
    named |= {} if default is None else {"default": default}
    check_functions("case", **named)
    truths = [values.predicate(pred, f"the predicate of pair {i}", "case") for i, (pred, _) in enumerate(pairs)]
    count = Count(default is not None, exclusive)
    index: Tensor | int
    if values.can_run_eagerly(truths) or all(isinstance(each, bool) for each in truths):
        known = list(map(bool, truths))
        count.check(sum(known), sum(known))
        index = [*known, True].index(True)
    else:
        mask = stack(convert_together([*truths, default is not None]))
        if exclusive or default is None:
            count([mask[:-1].sum()])
        index = mask.argmax()
    return _choose("case", index, list(named.values()), truths)
