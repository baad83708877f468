"""Making, reshaping, joining and cutting tensors. Operators with `raw` inputs leave a host value on the host."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft.engine.backends import host
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import Ints, TensorOrArray, array_dtype, numbers, operator, positions, scalar
from tensorweft.onnx._types import dtype_of
from tensorweft.ops._shared import check

operator("Identity", raw="x", selects=True)(lambda x: x)
operator("Shape", raw="x", selects=True)(lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64))
operator("Size", raw="x", selects=True)(lambda x: np.array(x.size, np.int64))
operator("Tile", static="repeats", selects=True)(lambda x, repeats: tw.tile(x, repeats))
operator("Transpose", raw="x", selects=True)(lambda x, *, perm=None: x.transpose(perm or tuple(range(x.ndim))[::-1]))
operator("Flatten", raw="x", selects=True)(lambda x, *, axis=1: flattened(x, axis))


def flattened(x: Any, axis: int) -> Any:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Concat", selects=True)
def concatenated(*xs: Tensor, axis: int = 1) -> Tensor:
    """An input that is empty along `axis`, or empty and of another rank, is ignored: it is a cache yet to be filled."""
    rank = max(xs, key=lambda x: (x.size > 0, x.ndim)).ndim
    axis, ranked = check.axis(axis, rank), [x for x in xs if x.size or x.ndim == rank]
    return tw.concatenate([x for x in ranked if x.size or x.shape[axis]] or ranked[:1], axis)


@operator("Constant")
def constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> NDArray[Any]:
    forms = {None: (value, sparse_value), "f4": (value_float, value_floats), "i8": (value_int, value_ints)}
    (array,) = (np.asarray(each, dtype) for dtype, given in forms.items() for each in given if each is not None)
    return array


@operator("ConstantOfShape", static="shape")
def constant_of_shape(shape: Ints, *, value: Any = None) -> NDArray[Any]:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@operator("Range", raw="start", static="limit delta")
def arange(start: TensorOrArray, limit: Any, delta: Any) -> NDArray[Any]:
    first, limit, delta = map(scalar, (numbers(start, "start"), limit, delta))
    count = -((first - limit) // delta) if type(first) is int else math.ceil((limit - first) / delta)
    return host.cast(first + np.arange(count, dtype=np.int64) * delta, array_dtype(start))


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    return tw.eye(x.shape[0], x.shape[1], k, dtype_of(dtype) if dtype else x.dtype, device=x.device)


@operator("Reshape", raw="x", static="shape", selects=True)
def reshape(x: TensorOrArray, shape: Ints, *, allowzero: int = 0) -> TensorOrArray:
    return x.reshape([length if length or allowzero else x.shape[i] for i, length in enumerate(shape)])


@operator("Squeeze", raw="x", static="axes", selects=True)
def squeeze(x: TensorOrArray, axes: Any = None) -> TensorOrArray:
    return x.squeeze(None if axes is None or axes == [] else tuple(np.ravel(axes).tolist()))


@operator("Unsqueeze", raw="x", static="axes", selects=True)
def unsqueeze(x: TensorOrArray, axes: Any) -> TensorOrArray:
    expand: Any = tw.expand_dims if isinstance(x, Tensor) else np.expand_dims
    result: TensorOrArray = expand(x, tuple(axes) if isinstance(axes, list) else axes)
    return result


@operator("Expand", raw="x", static="shape", selects=True)
def expand(x: TensorOrArray, shape: Ints) -> TensorOrArray:
    wanted = tw.broadcast_shapes(x.shape, tuple(shape))
    return tw.broadcast_to(x, wanted) if isinstance(x, Tensor) else np.broadcast_to(x, wanted)


@operator("Slice", raw="x", static="starts ends axes steps", selects=True)
def sliced(
    x: TensorOrArray, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> TensorOrArray:
    key: list[Any] = [slice(None)] * x.ndim + [...]
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        length = x.shape[check.axis(axis, x.ndim)]
        # Clamped here, since Pyodide's indices have 32 bits. With a negative step, ONNX clamps the start to 0.
        key[axis % x.ndim] = slice(min(max(start, -length), length), min(max(end, -length - 1), length), step)
    return x[tuple(key)]


@operator("Split", static="split", selects=True)
def split(x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, declared_outputs: int) -> Any:
    if split:
        return tuple(tw.split_sizes(x, split, axis))
    size = -(-x.shape[axis] // (count := num_outputs or declared_outputs))
    return tuple(tw.split(x, [size * i for i in range(1, count)], axis))


@operator("Pad", static="pads axes", selects=True)
def pad(x: Tensor, pads: Ints, value: Any = None, axes: Ints | None = None, *, mode: str = "constant") -> Tensor:
    widths = [(0, 0)] * x.ndim
    for axis, pair in zip(range(x.ndim) if axes is None else axes, pad_pairs(pads), strict=True):
        widths[axis] = pair
    if mode != "constant":  # the other modes repeat only what is left after cropping
        x = _cropped(x, widths)
    if isinstance(value, Tensor):
        value = value.reshape(()) if value.size else None
    y = tw.pad(x, [(max(a, 0), max(b, 0)) for a, b in widths], mode, value if mode == "constant" else None)
    return _cropped(y, widths) if mode == "constant" else y


def _cropped(x: Tensor, widths: list[tuple[int, int]]) -> Tensor:
    return x[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in widths)]


def pad_pairs(pads: list[Any]) -> list[tuple[Any, Any]]:
    """A (begin, end) pair for each axis, from ONNX's list of all the begins followed by all the ends."""
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


@operator("CenterCropPad", static="shape", selects=True)
def center_crop_pad(x: Tensor, shape: Ints, *, axes: Ints | None = None) -> Tensor:
    gaps = [length - x.shape[axis] for axis, length in zip(axes or range(x.ndim), shape, strict=True)]
    return pad(x, [int(gap / 2) for gap in gaps] + [gap - int(gap / 2) for gap in gaps], None, axes)


@operator("Trilu", selects=True)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offsets = positions(x.shape[-1], x) - positions(x.shape[-2], x)[:, None]
    limit = 0 if k is None else k.reshape(())
    return tw.where(offsets >= limit if upper else offsets <= limit, x, False)


@operator("DepthToSpace", selects=True)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return (tw.nn.depth_to_space if mode == "DCR" else tw.nn.pixel_shuffle)(x, blocksize)


@operator("SpaceToDepth", selects=True)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return (tw.nn.space_to_depth if mode == "DCR" else tw.nn.pixel_unshuffle)(x, blocksize)
