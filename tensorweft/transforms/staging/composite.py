"""The compiled form of a composite (see `ops/_shared/composite.py`)."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine.registry import GRADIENTS
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import OptionalTensors, Pullback
from tensorweft.transforms.autodiff.tape import presence, present, spread
from tensorweft.transforms.staging.call import GraphCall, recompute_vjp
from tensorweft.transforms.staging.tracing import trace_to_graph


class CompositeCall(GraphCall):
    """A call of a short graph, whose time goes into moving memory.

    So it keeps no residuals but its inputs, and its pullback is one more such graph, which computes the rest again.
    """

    takes_sparse_rows = False

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        def pull_back(dys: OptionalTensors) -> OptionalTensors:
            has_cotangent = presence(dys)

            def backward(given: list[Tensor]) -> tuple[list[Tensor], tuple[bool, ...]]:
                dxs = recompute_vjp(self.body, given[: len(xs)], wanted, spread(given[len(xs) :], has_cotangent))
                return present(dxs), presence(dxs)

            return spread(*self._transformed(("vjp", *wanted, *has_cotangent), backward, xs + present(dys)))

        return self(xs), pull_back


def traced(formula: Callable[..., Any], xs: list[Tensor], is_given: Sequence[bool]) -> Callable[[list[Tensor]], Any]:
    """`formula` as a function of tensors like `xs`. It gets None for each argument that is not given."""
    several = False

    def flat(xs: list[Tensor]) -> Sequence[Tensor]:
        nonlocal several
        made = formula(*spread(xs, is_given))
        several = type(made) is tuple
        return list(made) if several else [made]

    call = CompositeCall(trace_to_graph(flat, xs, "jit").graph)
    if any((rule := GRADIENTS.get(node.kernel)) and rule.from_plugin for node in call.body.nodes):
        return lambda xs: formula(*spread(xs, is_given))  # such a rule may read values, which a trace lacks
    return (lambda xs: tuple(call(xs))) if several else lambda xs: call(xs)[0]
