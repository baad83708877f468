"""Pairwise Euclidean distances in one fused kernel."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tensorweft.plugin import (
    ENGINE,
    DType,
    Spec,
    Tensor,
    TensorLike,
    as_dtype,
    common_operands,
    invalid,
    op,
    register_batching,
    register_decomposition,
    register_gradient,
    register_kernel,
    register_shape,
    require_api_version,
    wgsl_kernel,
)

__all__ = ["pairwise_distances"]

require_api_version(1)

KERNEL = "PairwiseDistances"
_BLOCK = 2**18  # the differences that the cpu holds at once
_LONGEST_LOOP = 4096  # a longer sum would drift, and some drivers cut long loops short


@op
def pairwise_distances(a: TensorLike, b: TensorLike) -> Tensor:
    """From points of shapes (..., n, d) and (..., m, d), their distances (..., n, m). The leading axes broadcast."""
    a, b = common_operands({"a": a, "b": b}, _real_float).values()
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        message = f"a (shape {a.shape}) and b (shape {b.shape}) must have rows of one length."
        raise invalid(ValueError, f"{message} Put each point in a row.")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        message = f"the leading axes of a (shape {a.shape}) and b (shape {b.shape}) must broadcast."
        raise invalid(ValueError, f"{message} Reshape one.") from None
    if a.shape[:-2] != b.shape[:-2]:
        a, b = (x.__array_namespace__().broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return ENGINE.run_kernel(KERNEL, {"a": a, "b": b}, {})


def _real_float(dtype: DType) -> DType:
    if dtype.kind == "c":
        raise invalid(TypeError, f"points must be real, but got {dtype}. Give each part a coordinate.")
    return dtype if dtype.kind == "f" else as_dtype(float)


@register_shape(KERNEL)
def _shape(a: Spec, b: Spec) -> tuple[tuple[int, ...], DType]:
    return (*a.shape[:-1], b.shape[-2]), a.dtype


@register_kernel(KERNEL, "cpu")
def _on_cpu(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.empty((*a.shape[:-1], b.shape[-2]), a.dtype)
    wide, step = np.promote_types(a.dtype, np.float32), max(1, _BLOCK // max(1, b.size))
    for row in range(0, a.shape[-2], step):
        differences = np.subtract(a[..., row : row + step, None, :], b[..., None, :, :], dtype=wide)
        out[..., row : row + step, :] = np.sqrt(np.einsum("...d,...d->...", differences, differences))
    return out


_shader = wgsl_kernel(
    Path(__file__).with_name("distances.wgsl"),
    inputs={"a": "f32", "b": "f32"},
    outputs={"out": ("f32", _shape)},
    uniforms={
        "rows": ("u32", lambda a: a.shape[-2]),
        "columns": ("u32", lambda b: b.shape[-2]),
        "depth": ("u32", lambda a: a.shape[-1]),
    },
    grid=lambda a, b: (math.ceil(b.shape[-2] / 32), math.ceil(a.shape[-2] / 32), math.prod(a.shape[:-2])),
)


@register_kernel(KERNEL, "webgpu")
def _on_gpu(a: Any, b: Any) -> Any:
    return _shader(a=a, b=b) if a.shape[-1] <= _LONGEST_LOOP else NotImplemented


@register_decomposition(KERNEL)
def _in_ops(a: Tensor, b: Tensor) -> Tensor:
    wide = "float32" if a.itemsize < 4 else a.dtype
    differences = a.astype(wide)[..., None, :] - b.astype(wide)[..., None, :, :]
    return ((differences * differences).sum(-1) ** 0.5).astype(a.dtype)


@register_gradient(KERNEL)
def _gradient(dy: Tensor, y: Tensor, /, a: Tensor, b: Tensor) -> dict[str, Callable[[], Tensor]]:
    def weights() -> Tensor:
        return (y != 0) * dy / (y + (y == 0))

    def pull(weights: Tensor, points: Tensor, others: Tensor) -> Tensor:
        return weights.sum(-1, keepdims=True) * points - weights @ others

    return {"a": lambda: pull(weights(), a, b), "b": lambda: pull(weights().mT, b, a)}


@register_batching(KERNEL)
def _batched(batched: frozenset[str], /, a: Tensor, b: Tensor) -> Tensor:
    return pairwise_distances(a, b)  # an input without the extra axis broadcasts along it
