"""What the rules share."""

from typing import Any, TypeAlias

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import Kernel
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import SIGNATURES, BroadcastTo
from tensorweft.ops.manipulation.reshaping import reshaped

Names: TypeAlias = frozenset[str]
"""Of the inputs that have the batch's axis."""


def repeated(x: Tensor, size: int) -> Tensor:
    """The batch in which every example is `x`. It copies nothing."""
    return ENGINE.run_kernel(BroadcastTo, {"x": x}, {"shape": (size, *x.shape)})


def all_batched(batched: Names, **inputs: Tensor) -> list[Tensor]:
    size = next(len(x) for key, x in inputs.items() if key in batched)
    return [x if key in batched else repeated(x, size) for key, x in inputs.items()]


def with_rank(batch: Tensor, rank: int) -> Tensor:
    """The batch, with axes of length 1 in front of each example until that has `rank` axes."""
    return reshaped(batch, (len(batch), *[1] * (rank + 1 - batch.ndim), *batch.shape[1:]))


def aligned(batched: Names, **inputs: Tensor) -> dict[str, Tensor]:
    """Operands that broadcast as their examples do."""
    rank = max(x.ndim - (key in batched) for key, x in inputs.items())
    return {key: with_rank(x, rank) if key in batched else x for key, x in inputs.items()}


def one_axis_later(name: str) -> Kernel:
    """The rule of a kernel of `x` alone, which leaves alone the axes in front of those that it works on."""

    def rule(batched: Names, /, x: Tensor, **attrs: Any) -> Tensor:
        if "axis" in attrs:
            attrs["axis"] += 1
        if "axes" in attrs:
            attrs["axes"] = tuple(axis + 1 for axis in attrs["axes"])
        return ENGINE.run_kernel(name, {"x": x}, attrs)

    return rule


def broadcasting(name: str) -> Kernel:
    """The rule of an elementwise kernel."""
    keys, attrs = SIGNATURES[name]

    def rule(batched: Names, /, **given: Any) -> Tensor:
        inputs = aligned(batched, **{key: given[key] for key in keys})
        return ENGINE.run_kernel(name, inputs, {key: given[key] for key in attrs})

    return rule


def to_shape(name: str) -> Kernel:
    """The rule of a kernel that broadcasts `x` to `shape`."""

    def rule(batched: Names, /, x: Tensor, shape: Shape) -> Tensor:
        return ENGINE.run_kernel(name, {"x": with_rank(x, len(shape))}, {"shape": (len(x), *shape)})

    return rule
