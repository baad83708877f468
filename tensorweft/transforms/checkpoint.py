"""`checkpoint`: saving memory by recomputing a function in the backward pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine.errors import invalid, prefixing_errors
from tensorweft.engine.tensor import Outdated, Tensor
from tensorweft.engine.tracing.interpreter import Pullback
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.scalars import same_kind
from tensorweft.ops.creation.basic import array
from tensorweft.ops.indexing.dynamic_slice import DynamicSlice
from tensorweft.transforms.control.bodies import unique_tensors
from tensorweft.transforms.modules.copies import tree_map_tensors
from tensorweft.transforms.modules.journal import Journal
from tensorweft.transforms.modules.lending import shield_from_threads
from tensorweft.transforms.pytree.tree import leaves
from tensorweft.transforms.pytree.wrappers import wraps_layers
from tensorweft.transforms.staging.call import GraphCall, call_closed_graph
from tensorweft.transforms.staging.graphs import evaluate
from tensorweft.transforms.staging.tracing import Trace, trace_with
from tensorweft.transforms.validation import check_callable


class Checkpoint(GraphCall):
    """A call of a graph whose only residuals are its inputs."""

    name = "Checkpoint"

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        return self.recomputing_vjp(xs, wanted)

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return evaluate(self.body, xs)  # each call traces a new graph, so compiling it would not pay


@wraps_layers
def checkpoint(fun: Callable[..., Any], *, static_argnums: int | Sequence[int] = ()) -> Callable[..., Any]:
    """`fun`, but differentiating it keeps only its inputs, and recomputes the rest in the backward pass.

    The recomputation draws the same random numbers, and repeats no writes or prints. `fun` is traced, so it can branch
    in Python only on Python values, and on the tensors at the positions `static_argnums`, which are constants.

    >>> tw.grad(tw.checkpoint(lambda x: tw.exp(x * x - 1)))(1.0).item()
    2.0
    """
    check_callable(fun, "checkpoint")
    with prefixing_errors("checkpoint"):
        numbers = check.whole_numbers(static_argnums, "static_argnums")

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            message = f"static_argnums ({static_argnums}) must name positional arguments, but the call has {len(args)}."
            raise invalid(ValueError, f"{message} Pass those by position.", "checkpoint")
        static = {number % len(args): x.numpy() for number in numbers if type(x := args[number]) is Tensor}

        def call() -> Any:
            given = [array(static[i], x.dtype, device=x.device) if i in static else x for i, x in enumerate(args)]
            return fun(*given, **kwargs)

        journal = Journal()
        try:
            result = _call_traced(call, journal)
        except BaseException:
            journal.undo()
            raise
        journal.commit()
        return result

    return checkpointed


def _call_traced(function: Callable[[], Any], journal: Journal) -> Any:
    """Trace `function`, and run its graph as a `Checkpoint`.

    Tracers that it leaves in modules become extra outputs of the graph, and get their real values afterwards.
    """
    trace = Trace("checkpoint")
    returned: list[Any] = []
    left: list[Tensor] = []

    def flat(_: list[Tensor]) -> list[Tensor]:
        returned.append(journal.run(function))
        tensors = journal.tensors()
        left.extend(x for x in unique_tensors([*map(views.base_of, tensors), *tensors]) if trace.owns(x._value))
        return [*(x for x in left if x._base is None), *(x for x in leaves(returned) if isinstance(x, Tensor))]

    closed = trace_with(trace, flat, [])
    ys = iter(call_closed_graph(closed, [], Checkpoint(closed.graph)))
    for tensor in left:
        if isinstance(tensor, DynamicSlice):
            tensor.settle(next(ys)._value)
        else:
            tensor._value = next(ys)._value if tensor._base is None else Outdated(tensor._value)
        shield_from_threads(tensor)
    return tree_map_tensors(lambda x: same_kind(next(ys), x), returned[0])
