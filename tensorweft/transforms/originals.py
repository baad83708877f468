"""Noticing that the copy of a module has used the original's tensors, by a way that `Copy` could not redirect."""

from collections.abc import Callable
from typing import Any, TypeVar

from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.views import base_of
from tensorweft.transforms.copies import Copy
from tensorweft.transforms.guards.survey import Survey
from tensorweft.transforms.lending import Lending

T = TypeVar("T")


def call_without(originals: list[Any], copy: Copy, function: Callable[[], T], name: str) -> T:
    """Call `function`, which uses `copy`. It may read the `originals` itself, but not through the modules there."""
    bases = {id(base): base for x in originals if isinstance(x, Tensor) and type(base := base_of(x)) is Tensor}
    if not bases:
        return function()
    lending = Lending(None)
    result = lending.run([(base, base._snapshot()) for base in bases.values()], function)
    if lending.read:  # which is rare, so the search can be thorough: with `vars` no attribute is ruled out
        for x in Survey((copy.modules, vars)).tensors():
            if id(base_of(x)) in lending.read:
                message = (
                    f"each call gets a copy of the module with tensors of its own, but one reaches the original's "
                    f"(shape {x.shape}) through a global, a view or another object. Reach them through self."
                )
                raise invalid(ValueError, message, name)
    return result
