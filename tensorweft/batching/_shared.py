"""Helpers and generic rules that the batching rules of several families use."""

from typing import Any, TypeAlias

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import Kernel
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import SIGNATURES, BroadcastTo
from tensorweft.ops.manipulation.reshaping import reshaped

Names: TypeAlias = frozenset[str]
"""The names of the inputs that have a batch axis."""


def repeated(x: Tensor, size: int) -> Tensor:
    """A batch of `size` examples that all equal `x`. It is a broadcast, and copies nothing."""
    return ENGINE.run_kernel(BroadcastTo, {"x": x}, {"shape": (size, *x.shape)})


def all_batched(batched: Names, **inputs: Tensor) -> list[Tensor]:
    size = next(len(x) for key, x in inputs.items() if key in batched)
    return [x if key in batched else repeated(x, size) for key, x in inputs.items()]


def with_rank(batch: Tensor, rank: int) -> Tensor:
    """Insert axes of length 1 after the batch axis, until each example has `rank` axes."""
    return reshaped(batch, (len(batch), *[1] * (rank + 1 - batch.ndim), *batch.shape[1:]))


def aligned(batched: Names, **inputs: Tensor) -> dict[str, Tensor]:
    """Reshape the batched operands, so that all operands broadcast together as their examples would."""
    rank = max(x.ndim - (key in batched) for key, x in inputs.items())
    return {key: with_rank(x, rank) if key in batched else x for key, x in inputs.items()}


def one_axis_later(name: str) -> Kernel:
    """The rule for a kernel with the one input `x`: shift its `axis` or `axes` past the batch axis."""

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
