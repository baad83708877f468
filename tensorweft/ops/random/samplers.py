"""Random tensors, public as `tw.random`.

Element i is a pure function of a key and i (Threefry-2x32), and only exact operations follow, so the bits are the
same on every backend.
"""

import os
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, promote
from tensorweft.engine.shapes import Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import NormalFromBits
from tensorweft.ops._shared import check
from tensorweft.ops._shared.argument_values import is_negative, refuse
from tensorweft.ops._shared.convert import (
    HostData,
    backend_of,
    cast,
    classify,
    common_operands,
    convert_to_tensor,
    host_array,
    shape_of,
)
from tensorweft.ops._shared.host_operands import as_given, is_placed
from tensorweft.ops._shared.scalars import draws_arrays
from tensorweft.ops.assertions import forbid
from tensorweft.ops.elementwise import isfinite, where
from tensorweft.ops.manipulation.shapes import broadcast_shapes
from tensorweft.ops.random.numpy_arguments import also_numpys
from tensorweft.ops.random.streams import STREAM, Draw, bits_of, key_of

_TWO_DEVIATIONS = 97_712_000  # 2**32 times the tail beyond 2, and a little more for the error of the quantiles
_LOCATIONS = ("loc", "low", "high")
_FRACTION_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}


def _source(seed: int | None) -> Draw:
    return STREAM.get().draw if seed is None else lambda shape, backend: bits_of(key_of(seed, backend), shape)


def layout(size: ShapeLike | None, **parameters: Any) -> tuple[Shape, Backend]:
    """The result's shape, which the parameters broadcast to, and its backend."""
    shapes = {name: shape_of(each, name) for name, each in parameters.items()}
    shape = broadcast_shapes(*shapes.values()) if size is None else check.shape(size)
    for name, each in shapes.items():
        check.broadcasts_to(each, shape, name)
    return shape, backend_of(parameters.values()) or find_backend(None)


def float_dtype(**parameters: Any) -> DType:
    """The dtype to draw in, given these parameters. Tensors and NumPy arrays promote as operands do.

    So does a NumPy float64 scalar as `loc`, `low` or `high`, since it may be a timestamp, unless there is a float
    tensor among the parameters.
    """
    kept = [each for each in parameters.values() if is_placed(each) or isinstance(as_given(each), np.ndarray)]
    if not any(is_placed(each) and each.dtype.kind == "f" for each in kept):
        kept += [x for name, x in parameters.items() if name in _LOCATIONS and type(as_given(x)) is np.float64]
    return inexact(promote(classify(each, "each parameter").dtype for each in kept))


def _prepare(
    shape: ShapeLike | None, dtype: DTypeLike | None, device: DeviceLike | None, parameters: dict[str, Any]
) -> tuple[Shape, DType, Backend, list[Tensor]]:
    lengths = layout(None, **parameters)[0] if shape is None else check.shape(shape)
    wanted = as_dtype(float if dtype is None else dtype)
    if dtype is None and any(type(each) not in (int, float) for each in parameters.values()):
        wanted = promote([wanted, float_dtype(**parameters)])
    check.kind(wanted, "f", "a float dtype", "dtype")
    backend = (device is None and backend_of(parameters.values())) or find_backend(device)
    tensors = common_operands(parameters, lambda _: wanted, backend)
    for name, tensor in tensors.items():
        check.broadcasts_to(tensor.shape, lengths, name)
    return lengths, wanted, backend, list(tensors.values())


def known_numbers(x: Any, name: str) -> Any:
    """A parameter's values as a NumPy array.

    For a tensor it is an empty array, which passes every check on the host.
    """
    source = classify(x, name)
    return host_array(source, name, dtypes.float64) if isinstance(source, HostData) else np.empty(0)


def _check_bounds(bounds: dict[str, Any], tensors: list[Tensor]) -> None:
    (first, minval), (second, maxval) = bounds.items()
    low, high = known_numbers(minval, first), known_numbers(maxval, second)
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        message = f"the bounds must be finite, but got {brief(minval)} and {brief(maxval)}."
        raise invalid(OverflowError, f"{message} Pass ordinary numbers.")
    if low.size and high.size and (low > high).any():
        least, most = (brief(np.asarray(each).tolist()) for each in (minval, maxval))
        raise invalid(ValueError, f"{first} ({least}) must not be above {second} ({most}). Swap them.")
    if not (low.size and high.size):
        start, stop = tensors
        for name, known, bound in ((first, low, start), (second, high, stop)):
            if not known.size:
                message = f"{name} must be finite, but got {{value}}. Pass ordinary numbers."
                forbid(~isfinite(bound), OverflowError, message, bound)
        forbid(start > stop, ValueError, f"{first} ({{value}}) must not be above {second}. Swap them.", start)


def _given(**synonyms: Any) -> dict[str, Any]:
    """Choose between a parameter's NumPy name and ours, so that errors use the name that the caller used."""
    (numpys, given), (ours, default) = synonyms.items()
    return {ours: default} if given is None else {numpys: given}


def _is_standard(parameters: dict[str, Any]) -> bool:
    first, second = parameters.values()
    return isinstance(first, int | float) and isinstance(second, int | float) and (first, second) == (0, 1)


@op
def seed(seed: int | None = None) -> None:
    """Restart the global stream, which every call without a ``seed=`` of its own draws from.

    With no seed it starts from the system's entropy.

    >>> tw.random.seed(1)
    >>> first = tw.random.uniform(3).tolist()
    >>> tw.random.seed(1)
    >>> tw.random.uniform(3).tolist() == first
    True
    """
    STREAM.get().restart(key_of(int.from_bytes(os.urandom(8)) if seed is None else seed, find_backend("cpu")))


@op
def get_state() -> Tensor:
    """The state of the global stream: two uint32 words.

    >>> tw.random.get_state().shape
    (2,)
    """
    backend = find_backend(None)
    return STREAM.get().state_on(find_backend("cpu") if backend.name == "meta" else backend).to_device(backend.device)


@op
def set_state(state: TensorLike) -> None:
    """Put the global stream back to a state from `get_state`.

    >>> state = tw.random.get_state()
    >>> first = tw.random.normal(2).tolist()
    >>> tw.random.set_state(state)
    >>> tw.random.normal(2).tolist() == first
    True
    """
    words = convert_to_tensor(state, "state", dtype=dtypes.uint32)
    if words.shape != (2,):
        raise invalid(ValueError, f"state must have shape (2,), but has {words.shape}. Take it from get_state().")
    STREAM.get().restart(words)


@draws_arrays
@op
@also_numpys(("shape", "minval", "maxval"), ("low", "high", "size"))
def uniform(
    shape: ShapeLike | TensorLike | None = None,
    minval: TensorLike = 0,
    maxval: TensorLike = 1,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    *,
    low: TensorLike | None = None,
    high: TensorLike | None = None,
    size: ShapeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats spread evenly over ``[minval, maxval)``. With a `seed` the result is always the same.

    It also takes NumPy's arguments, ``(low, high, size)``, as `normal` explains.

    >>> x = tw.random.uniform((2, 3), -1, 1, seed=0)
    >>> x.shape, bool(tw.all(tw.abs(x) <= 1))
    ((2, 3), True)
    >>> tw.random.uniform(0, 10, size=4).shape
    (4,)
    """
    bounds = _given(low=low, minval=minval) | _given(high=high, maxval=maxval)
    return draw_uniform(_source(seed), shape if size is None else size, bounds, dtype, device)


def draw_uniform(
    draw: Draw, shape: Any, bounds: dict[str, Any], dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    lengths, wanted, backend, (low, high) = _prepare(shape, dtype, device, bounds)
    if not (is_standard := _is_standard(bounds)):
        _check_bounds(bounds, [low, high])
    width = _FRACTION_BITS[wanted]
    if width > 32:
        words = cast(draw((2, *lengths), backend), dtypes.uint64)
        whole = (words[0] << 32 | words[1]) >> 64 - width
    else:
        whole = draw(lengths, backend) >> 32 - width
    unit = cast(whole, wanted) * 2.0**-width
    if is_standard:
        return unit
    half = low * 0.5  # halving is exact, and the whole span may be too large for the dtype
    values = (unit * (high * 0.5 - half) + half) * 2
    return where(values == high, low, values)  # rounding can reach the open end


@draws_arrays
@op
@also_numpys(("shape", "mean", "stddev"), ("loc", "scale", "size"))
def normal(
    shape: ShapeLike | TensorLike | None = None,
    mean: TensorLike = 0,
    stddev: TensorLike = 1,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    *,
    loc: TensorLike | None = None,
    scale: TensorLike | None = None,
    size: ShapeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Normally distributed floats. Each is made from 32 random bits, so it lies within 6.4 deviations of the mean.

    It also takes NumPy's arguments, ``(loc, scale, size)``: where one of them is named, or the first argument is no
    shape. A lone integer, or a tuple of integers before plain numbers, is the shape. Any other call that suits both
    orders, such as ``normal(0, 1, 100)``, is a TypeError. With no shape or size, the parameters' shape is used.

    >>> x = tw.random.normal(10_000, mean=5, seed=0)
    >>> round(float(x.mean()), 1)
    5.0
    >>> tw.random.normal(0, 1, size=100).shape, tw.random.normal(loc=[1, 2], scale=0).tolist()
    ((100,), [1.0, 2.0])
    """
    parameters = _given(loc=loc, mean=mean) | _given(scale=scale, stddev=stddev)
    return draw_normal(_source(seed), shape if size is None else size, parameters, dtype, device)


@draws_arrays
@op
def truncated_normal(
    shape: ShapeLike,
    mean: TensorLike = 0,
    stddev: TensorLike = 1,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """`normal`, without the values that lie more than two deviations from the mean.

    >>> bool(tw.all(tw.abs(tw.random.truncated_normal(1000, seed=0)) <= 2))
    True
    """

    def draw(lengths: Shape, backend: Backend) -> Tensor:
        # The low 31 bits of a word are the probability of the tail beyond its value.
        bits = _source(seed)(lengths, backend)
        tail = (cast(bits & (2**31 - 1), dtypes.uint64) * (2**31 - _TWO_DEVIATIONS)) >> 31
        return (bits & 2**31) | (cast(tail, dtypes.uint32) + _TWO_DEVIATIONS)

    return draw_normal(draw, shape, {"mean": mean, "stddev": stddev}, dtype, device)


def draw_normal(
    draw: Draw, shape: Any, parameters: dict[str, Any], dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    lengths, wanted, backend, (centre, spread) = _prepare(shape, dtype, device, parameters)
    _, (name, stddev) = parameters.items()
    refuse(stddev, name, is_negative, "must not be negative", "Pass its absolute value.", spread)
    standard = cast(ENGINE.run_kernel(NormalFromBits, {"bits": draw(lengths, backend)}, {}), wanted)
    return standard if _is_standard(parameters) else standard * spread + centre
