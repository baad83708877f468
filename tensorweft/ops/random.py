"""Random tensors, public as `tw.random`.

Element i is a pure function of a key and i (Threefry-2x32), and only exact operations follow, so the bits are the
same on every backend.
"""

import os
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backend import Backend
from tensorweft.engine.core import ENGINE
from tensorweft.engine.devices import DeviceLike, find_backend
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.interpreter import TRACE, Traced, Untraced
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import ShapeLike, Tensor, TensorLike
from tensorweft.engine.unwinding import call_with
from tensorweft.engine.value import Concrete, Value
from tensorweft.kernel_names import NormalFromBits, RandomBits
from tensorweft.ops import check, views
from tensorweft.ops.convert import HostData, backend_of, cast, classify, common_operands, convert_to_tensor, host_array
from tensorweft.ops.creation import array, asarray
from tensorweft.ops.elementwise import where
from tensorweft.ops.host_operands import on_host

_TWO_DEVIATIONS = 97_712_000  # 2**32 times the tail beyond 2, and a little more for the error of the quantiles
_FRACTION_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}


Draw = Callable[[Shape, Backend], Tensor]
"""A source of random uint32 words."""


class Stream:
    """A key, from which each draw derives its own key and the next state.

    The state is a cell that draws write to, so a trace captures it like any other.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.state = None if seed is None else _key(seed, find_backend("cpu"))
        self.lock = threading.RLock()

    def cell(self, backend: Backend) -> Tensor:
        """The state, moved to `backend` unless a transform has hold of it."""
        trace = TRACE.get()
        with self.lock, Untraced():
            if self.state is None or _is_lost(self.state._value):
                self.state = _key(int.from_bytes(os.urandom(8)), backend)
            while (state := self.state)._value.backend is not backend:
                if isinstance(state._value, Traced) or (trace and trace.has_captured(state)):
                    break
                moved = state.to_device(backend.device)
                if self.state is state:  # in a browser, other tasks run during the read
                    self.state = moved
            state = self.state
        if trace and self is _STREAM.get():
            trace.follow(state, lambda _: _STREAM.get().cell(backend))
        return state

    def restart(self, words: Tensor) -> None:
        with self.lock:
            if TRACE.get() is None and type(words._current()) is Concrete:
                self.state = words.to_device("cpu")
            else:
                state = self.cell(find_backend(None))
                views.replace(state, words.to_device(state.device))

    def next_key(self, backend: Backend) -> Tensor:
        if backend.name == "meta":
            return _key(0, backend)  # no data: the state could not come back from there
        with self.lock:
            state = self.cell(backend)
            with views.locked(state):
                keys = _bits(state, (2, 2))
                views.replace(state, keys[0])
        return asarray(keys[1], device=backend.device)

    def draw(self, shape: Shape, backend: Backend) -> Tensor:
        return _bits(self.next_key(backend), shape)

    def as_seed(self) -> int:
        """The seed of a stream that goes on as this one will."""
        high, low = self.cell(find_backend("cpu")).tolist()
        return int(high << 32 | low)


class _SplitStream(Stream):
    """A state for each example of a batch. It takes one key from the stream around it, at its first draw."""

    def __init__(self, size: int, wrap: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._outside = copy_context()
        self._split = lambda backend: wrap(_STREAM.get().draw((size, 2), backend))

    def cell(self, backend: Backend) -> Tensor:
        if self.state is None:
            self.state = self._outside.run(self._split, backend)
        return super().cell(backend)

    def restart(self, words: Tensor) -> None:
        state = self.cell(find_backend(None))
        views.replace(state, words.to_device(state.device))


_GLOBAL = Stream()
_STREAM: ContextVar[Stream] = ContextVar("tensorweft_stream", default=_GLOBAL)


def with_split_stream(size: int, wrap: Callable[[Tensor], Tensor], function: Callable[[], Any]) -> Any:
    """For vmap: each of `size` examples draws its own numbers. `wrap` hides the first axis of a tensor."""
    return call_with(_STREAM, _SplitStream(size, wrap), function)


def is_split() -> bool:
    """Whether a vmap is running."""
    return isinstance(_STREAM.get(), _SplitStream)


def _is_lost(value: Value) -> bool:
    return type(value) is Concrete and value.direct is not None and value.backend.has_lost(value.data)


def _key(seed: Any, backend: Backend) -> Tensor:
    if type(seed) is Tensor and seed.dtype.kind in "iu" and not seed.shape and not seed._readable():
        high = seed >> 32 if seed.itemsize == 8 else seed * 0
        return array([cast(high, dtypes.uint32), cast(seed, dtypes.uint32)], device=backend.device)
    return array(on_host(_words, seed), dtypes.uint32, device=backend.device)


def _words(seed: Any) -> Any:
    number = check.whole_number(seed, "seed")
    if not 0 <= number < 2**64:
        raise invalid(ValueError, f"seed must be from 0 to 2**64 - 1, but got {number}. Take it modulo 2**64.")
    return np.array(divmod(number, 2**32), np.uint32)


def _bits(key: Tensor, shape: Shape) -> Tensor:
    return ENGINE.run_kernel(RandomBits, {"key": key}, {"shape": shape})


def _source(seed: int | None) -> Draw:
    return _STREAM.get().draw if seed is None else lambda shape, backend: _bits(_key(seed, backend), shape)


def _prepare(
    shape: ShapeLike, dtype: DTypeLike | None, device: DeviceLike | None, **parameters: TensorLike
) -> tuple[Shape, DType, Backend, list[Tensor]]:
    lengths = check.shape(shape)
    wanted = as_dtype(float if dtype is None else dtype)
    check.kind(wanted, "f", "a float dtype", "dtype")
    backend = (device is None and backend_of(parameters.values())) or find_backend(device)
    tensors = common_operands(parameters, lambda _: wanted, backend)
    for name, tensor in tensors.items():
        check.broadcasts_to(tensor.shape, lengths, name)
    return lengths, wanted, backend, list(tensors.values())


def known_numbers(x: Any, name: str) -> Any:
    """The numbers of a parameter, or else, if they are in a tensor, an empty array, which passes any check."""
    source = classify(x, name)
    return host_array(source, name, dtypes.float64) if isinstance(source, HostData) else np.empty(0)


def _check_bounds(minval: Any, maxval: Any) -> None:
    low, high = known_numbers(minval, "minval"), known_numbers(maxval, "maxval")
    if not (np.isfinite(low).all() and np.isfinite(high).all()):
        message = f"the bounds must be finite, but got {brief(minval)} and {brief(maxval)}."
        raise invalid(OverflowError, f"{message} Pass ordinary numbers.")
    if low.size and high.size and (low > high).any():
        least, most = (brief(np.asarray(each).tolist()) for each in (minval, maxval))
        raise invalid(ValueError, f"minval ({least}) must not be above maxval ({most}). Swap them.")


def _are(given: tuple[Any, ...], defaults: tuple[int, ...]) -> bool:
    return all(isinstance(each, int | float) for each in given) and given == defaults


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
    _STREAM.get().restart(_key(int.from_bytes(os.urandom(8)) if seed is None else seed, find_backend("cpu")))


@op
def get_state() -> Tensor:
    """The state of the global stream: two uint32 words.

    >>> tw.random.get_state().shape
    (2,)
    """
    backend = find_backend(None)
    return _STREAM.get().cell(find_backend("cpu") if backend.name == "meta" else backend).to_device(backend.device)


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
    _STREAM.get().restart(words)


@op
def uniform(
    shape: ShapeLike,
    minval: TensorLike = 0,
    maxval: TensorLike = 1,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """Floats spread evenly over ``[minval, maxval)``. With a `seed` the result is always the same.

    >>> x = tw.random.uniform((2, 3), -1, 1, seed=0)
    >>> x.shape, bool(tw.all(tw.abs(x) <= 1))
    ((2, 3), True)
    """
    return draw_uniform(_source(seed), shape, minval, maxval, dtype, device)


def draw_uniform(
    draw: Draw,
    shape: ShapeLike,
    minval: TensorLike,
    maxval: TensorLike,
    dtype: DTypeLike | None,
    device: DeviceLike | None,
) -> Tensor:
    lengths, wanted, backend, (low, high) = _prepare(shape, dtype, device, minval=minval, maxval=maxval)
    if not _are((minval, maxval), (0, 1)):
        _check_bounds(minval, maxval)
    width = _FRACTION_BITS[wanted]
    if width > 32:
        words = cast(draw((2, *lengths), backend), dtypes.uint64)
        whole = (words[0] << 32 | words[1]) >> 64 - width
    else:
        whole = draw(lengths, backend) >> 32 - width
    unit = cast(whole, wanted) * 2.0**-width
    if _are((minval, maxval), (0, 1)):
        return unit
    half = low * 0.5  # halving is exact, and the whole span may be too large for the dtype
    values = (unit * (high * 0.5 - half) + half) * 2
    return where(values == high, low, values)  # rounding can reach the open end


@op
def normal(
    shape: ShapeLike,
    mean: TensorLike = 0,
    stddev: TensorLike = 1,
    dtype: DTypeLike | None = None,
    seed: int | None = None,
    *,
    device: DeviceLike | None = None,
) -> Tensor:
    """Normally distributed floats. Each is made from 32 random bits, so it lies within 6.4 deviations of the mean.

    >>> x = tw.random.normal(10_000, mean=5, seed=0)
    >>> round(float(x.mean()), 1)
    5.0
    """
    return draw_normal(_source(seed), shape, mean, stddev, dtype, device)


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

    return draw_normal(draw, shape, mean, stddev, dtype, device)


def draw_normal(
    draw: Draw,
    shape: ShapeLike,
    mean: TensorLike,
    stddev: TensorLike,
    dtype: DTypeLike | None,
    device: DeviceLike | None,
) -> Tensor:
    lengths, wanted, backend, (centre, spread) = _prepare(shape, dtype, device, mean=mean, stddev=stddev)
    if np.any(known_numbers(stddev, "stddev") < 0):
        raise invalid(ValueError, f"stddev must not be negative, but got {brief(stddev)}. Pass its absolute value.")
    standard = cast(ENGINE.run_kernel(NormalFromBits, {"bits": draw(lengths, backend)}, {}), wanted)
    return standard if _are((mean, stddev), (0, 1)) else standard * spread + centre
