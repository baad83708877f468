"""Python callbacks that read tensors. Under jit they run on every call, and under vmap once for each example."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorweft.engine.dtypes import PYTHON_DEFAULTS
from tensorweft.engine.errors import prefixing_errors
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import HigherOrderPrimitive
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.ops._shared.host_operands import as_given

_WIDEST = {int: "int64", float: "float64", complex: "complex128"}


class Callback(HigherOrderPrimitive):
    """Calls `function` with its inputs.

    If `guarded`, the first input is a flag, and the call is made only if it is set.
    """

    has_effects = True

    def __init__(
        self, name: str, function: Callable[[list[Tensor]], None], guarded: bool, batches: Sequence[Any] = ()
    ) -> None:
        self.name, self.function, self.guarded = name, function, guarded
        self.batches = batches
        """For each vmap, from the outermost: its size, and which inputs have its axis."""

    def without_effects(self) -> None:
        return None

    def results(self, xs: list[Tensor]) -> list[Any]:
        return []

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        if self.guarded and (xs[0].device == "meta" or not np.any(flags := xs[0].numpy())):
            return []
        for example in itertools.product(*(range(size) for size, _ in self.batches)):
            keys = [tuple(itertools.compress(example, [has[i] for _, has in self.batches])) for i in range(len(xs))]
            if not self.guarded or flags[keys[0]]:
                with prefixing_errors(self.name):
                    self.function([x[key] if key else x for x, key in zip(xs, keys, strict=True)][self.guarded :])
        return []

    def pull_back(self, xs: list[Tensor], ys: list[Tensor], dys: Any, wanted: list[bool]) -> list[None]:
        return [None] * len(xs)

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        return Callback(self.name, self.function, self.guarded, [(size, batched), *self.batches])(xs), []


def call_back(name: str, function: Callable[..., None], *arguments: Any, when: Tensor | None = None) -> None:
    """Call ``function(*arguments)`` once the tensors among them can be read, and only if the 0-d `when` is true."""
    xs: list[Tensor] = []
    remake = _taken_apart(arguments, xs)
    Callback(name, lambda given: function(*remake(given)), when is not None)(xs if when is None else [when, *xs])


def _taken_apart(thing: Any, xs: list[Tensor]) -> Callable[[list[Tensor]], Any]:
    """Append the tensors in `thing` to `xs`, and return a function that rebuilds `thing` from such a list."""
    kind, position = type(thing), len(xs)
    if kind is dict:
        items = _taken_apart(list(thing.items()), xs)
        return lambda given: dict(items(given))
    if isinstance(thing, list | tuple):
        parts = [_taken_apart(part, xs) for part in thing]
        return lambda given: getattr(kind, "_make", kind)(part(given) for part in parts)
    if not isinstance(thing, Tensor):
        return lambda _: thing
    if (number := type(as_given(thing))) in PYTHON_DEFAULTS:
        xs.append(convert_to_tensor(thing, "a number", dtype=_WIDEST.get(number), backend="cpu"))
        return lambda given: given[position].item()
    xs.append(detached(thing) if thing._transform() else thing)
    return lambda given: given[position]
