"""`checkpoint`: time for memory."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.engine.errors import invalid, signing
from tensorweft.engine.tensor import Tensor
from tensorweft.ops import check
from tensorweft.ops.creation import array
from tensorweft.ops.scalars import same_kind
from tensorweft.transforms.reverse import _check_callable
from tensorweft.transforms.staging import evaluate, trace
from tensorweft.transforms.staging.call import Call, call_closure
from tensorweft.transforms.tree import leaves, tree_map


class Checkpoint(Call):
    name = "Checkpoint"
    record = Call.record_inputs

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return evaluate(self.body, xs)  # each call has a new graph, so compiling would not pay


def checkpoint(fun: Callable[..., Any], *, static_argnums: int | Sequence[int] = ()) -> Callable[..., Any]:
    """`fun`, but differentiating it keeps only its inputs, and computes the rest again on the way back.

    That repeats its random numbers, and none of its writes or prints. `fun` is traced, so it can branch in Python on
    Python values, and on the tensors at the positions `static_argnums`, which are constants.

    >>> tw.grad(tw.checkpoint(lambda x: tw.exp(x * x - 1)))(1.0).item()
    2.0
    """
    _check_callable(fun, "checkpoint")
    with signing("checkpoint"):
        numbers = check.whole_numbers(static_argnums, "static_argnums")

    @functools.wraps(fun, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            message = f"static_argnums ({static_argnums}) must name positional arguments, but the call has {len(args)}."
            raise invalid(ValueError, f"{message} Pass those by position.", "checkpoint")
        static = {number % len(args): x.numpy() for number in numbers if type(x := args[number]) is Tensor}
        returned = []

        def flat(_: list[Tensor]) -> list[Tensor]:
            given = [array(static[i], x.dtype, device=x.device) if i in static else x for i, x in enumerate(args)]
            returned.append(fun(*given, **kwargs))
            return [leaf for leaf in leaves(returned) if isinstance(leaf, Tensor)]

        closure = trace(flat, [], "checkpoint")
        ys = iter(call_closure(closure, [], Checkpoint(closure.graph)))
        return tree_map(lambda leaf: same_kind(next(ys), leaf) if isinstance(leaf, Tensor) else leaf, returned[0])

    return checkpointed
