"""Dropout, and encodings of classes and positions."""

from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.argument_values import is_no_probability, refuse
from tensorweft.ops._shared.convert import backend_of, cast, convert_to_tensor
from tensorweft.ops.activation import floating
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import cos, sin, where
from tensorweft.ops.indexing.bounds import check_within
from tensorweft.ops.indexing.parsing import on_host_or_device
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.manipulation.reshaping import expand_dims, flip, part, reshaped
from tensorweft.ops.random.samplers import known_numbers, uniform


@op
def dropout(x: TensorLike, p: float = 0.5, training: bool = True, key: int | None = None) -> Tensor:
    """In `training`, zero each element with probability `p`, and divide the others by ``1 - p``.

    Each call draws from the global stream, also under `jit`. A `key` is a seed, which always drops the same elements.

    >>> sorted(set(tw.nn.dropout(tw.ones(100), 0.75, key=0).tolist()))
    [0.0, 4.0]
    """
    x, known = floating(x), known_numbers(p, "p")
    refuse(p, "p", is_no_probability, "must be from 0 to 1", "Use 0 for no dropout.", x)
    if not training or (known.size and not known.any()):
        return x._snapshot()
    kept = uniform(x.shape, dtype=dtypes.float32, seed=key, device=x.device) >= p
    return cast(where(kept, cast(x, working_dtype(x.dtype)) / (1 - p + (p == 1)), 0), x.dtype)


@op
def one_hot(
    indices: TensorLike, num_classes: int = -1, *, dtype: DTypeLike = dtypes.int32, mode: str = "raise"
) -> Tensor:
    """A new last axis, with 1 at each index and 0 elsewhere.

    An index that is negative or too large is an IndexError, or with ``mode="fill"`` gives only zeros.
    Without `num_classes` the largest index is read back to find it.

    >>> tw.nn.one_hot([2, 0, -1], 3, mode="fill").tolist()
    [[0, 0, 1], [1, 0, 0], [0, 0, 0]]
    """
    check.one_of(mode, ("raise", "fill"), "mode")
    given, indices = indices, convert_to_tensor(indices, "indices")
    check.integer(indices=indices)
    if check.whole_number(num_classes, "num_classes") == -1:
        num_classes = max(int(indices.max()) + 1, 0) if indices.size else 0
    classes = arange(check.length(num_classes, "num_classes"), dtype=dtypes.int32, device=indices.device)
    if mode == "raise":
        remedy = "Raise num_classes, or pass mode='fill' for a row of zeros."
        message = f"index {{value}} is out of range for {len(classes)} classes. {remedy}"
        check_within(on_host_or_device(given, "indices"), 0, len(classes) - 1, message)
    return cast(indices[..., None] == classes, as_dtype(dtype))


@op
def rotary_embedding(
    x: TensorLike,
    positions: TensorLike | None = None,
    base: float = 10000.0,
    *,
    interleaved: bool = False,
    rotary_size: int | None = None,
    frequencies: TensorLike | None = None,
) -> Tensor:
    """Turn pair i of each vector of `x` (..., length, size) by the angle ``position * base ** (-2 * i / size)``.

    Pair i is elements i and ``i + size / 2``, as in Llama's checkpoints, or if `interleaved` 2i and 2i + 1.
    `positions` broadcasts to (..., length), and by default counts from 0. Only the first `rotary_size` elements turn.
    `frequencies` has one for each pair, and replaces the powers of `base`.

    >>> tw.nn.rotary_embedding([[1.0, 0.0]], [tw.pi / 2])[0, 1].item()
    1.0
    """
    x = floating(x, backend=backend_of([positions, frequencies]))
    check.rank(x=x, at_least=2 if positions is None else 1)
    size = x.shape[-1] if rotary_size is None else check.length(rotary_size, "rotary_size")
    if size % 2 or size > x.shape[-1]:
        message = f"the {size} elements that turn must be pairs within the last axis of x (shape {x.shape})."
        raise invalid(ValueError, f"{message} Pass an even rotary_size.")
    wide, half = working_dtype(x.dtype), size // 2

    def beside(data: Any, name: str) -> Tensor:
        return convert_to_tensor(data, name, dtype=wide, backend=x.device)

    positions = beside(arange(x.shape[-2], device=x.device) if positions is None else positions, "positions")
    check.broadcasts_to(positions.shape, x.shape[:-1], "positions")
    if frequencies is None:
        frequencies = check.real_number(base, "base") ** -(np.arange(half) / max(half, 1))
    if (frequencies := beside(frequencies, "frequencies")).shape != (half,):
        message = f"frequencies must have shape ({half},), but has {frequencies.shape}."
        raise invalid(ValueError, f"{message} Give one for each pair.")
    # Each element's partner comes from a flipped view, so that jit fuses the whole op into one shader.
    pair, other = (-1, -2) if interleaved else (-2, -1)
    angles = expand_dims(positions[..., None] * frequencies, pair)
    signs = expand_dims(beside(arange(-1, 2, 2, device=x.device), "signs"), other)
    front = part(x, x.ndim - 1, slice(size))
    pairs = reshaped(cast(front, wide), x.shape[:-1] + ((half, 2) if interleaved else (2, half)))
    turned = cast(reshaped(pairs * cos(angles) + flip(pairs, pair) * signs * sin(angles), front.shape), x.dtype)
    return turned if size == x.shape[-1] else concatenate([turned, x[..., size:]], -1)
