"""Random tensors, from the global generator. The numbers are not onnxruntime's. With `seed`, every call is alike."""

from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import TensorOrArray, array_dtype, operator, scalar
from tensorweft.onnx._types import dtype_of
from tensorweft.ops._shared.convert import cast


def _options(
    like: TensorOrArray | None, shape: Any, dtype: int, seed: float | None, backend: Backend
) -> dict[str, Any]:
    return {
        "shape": tuple(shape) if like is None else like.shape,
        "dtype": dtype_of(dtype or 1) if dtype or like is None else array_dtype(like),
        "seed": seed if seed is None else int(np.float32(seed).view(np.uint32)),
        "device": backend.device,
    }


@operator("RandomNormal RandomNormalLike", raw="like")
def normal(
    like: Any = None,
    *,
    shape: Any = (),
    dtype: int = 0,
    seed: Any = None,
    mean: float = 0,
    scale: float = 1,
    backend: Any,
) -> Tensor:
    return tw.random.normal(mean=mean, stddev=scale, **_options(like, shape, dtype, seed, backend))


@operator("RandomUniform RandomUniformLike", raw="like")
def uniform(
    like: Any = None,
    *,
    shape: Any = (),
    dtype: int = 0,
    seed: Any = None,
    low: float = 0,
    high: float = 1,
    backend: Any,
) -> Tensor:
    return tw.random.uniform(minval=low, maxval=high, **_options(like, shape, dtype, seed, backend))


@operator("Bernoulli", folds=False)
def bernoulli(p: Tensor, *, dtype: int = 0, seed: Any = None, backend: Backend) -> Tensor:
    return cast(uniform(p, dtype=1, seed=seed, backend=backend) < p, dtype_of(dtype) if dtype else p.dtype)


@operator("Multinomial", folds=False)
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: Any = None, backend: Backend) -> Tensor:
    noise = uniform(shape=(len(logits), sample_size, logits.shape[1]), seed=seed, backend=backend)
    return cast(tw.argmax(logits[:, None] - tw.log(-tw.log(noise)), -1), dtype_of(dtype))


@operator("Dropout", static="ratio training", folds=False, selects=True)
def dropout(
    x: Tensor, ratio: Any = None, training: Any = None, *, seed: Any = None, opset: int, backend: Backend
) -> tuple[TensorOrArray, TensorOrArray]:
    if not (scalar(training) and (ratio := 0.5 if ratio is None else scalar(ratio))):
        return x, np.broadcast_to(np.ones((), x.dtype if opset < 10 else bool), x.shape)
    kept = uniform(x, dtype=1, seed=seed, backend=backend) >= ratio
    return tw.where(kept, x / (1 - ratio), 0), kept
