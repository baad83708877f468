"""Streams of random bits: the global one, a Generator's, and those that vmap splits them into."""

import itertools
import os
import threading
import weakref
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import invalid
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.engine.tracing.interpreter import TRACE, Untraced
from tensorweft.kernel_names import RandomBits
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import cast
from tensorweft.ops._shared.host_operands import on_host
from tensorweft.ops.creation.basic import array, asarray

_SERIALS = itertools.count()

Draw = Callable[[Shape, Backend], Tensor]
"""A source of random uint32 words."""


class Stream:
    """A random stream. Its state is a key, from which each draw derives its own key and the next state.

    The state is an ordinary tensor that draws write to, so jit captures and updates it like any other.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.state = None if seed is None else key_of(seed, find_backend("cpu"))
        self.lock = threading.RLock()
        self._serial, self._is_seeded = next(_SERIALS), seed is not None

    def of_each_example(self) -> "Stream":
        """Under vmap, the batched stream that replaces this one. Otherwise this stream itself."""
        return STREAM.get()._substream_for(self)

    def _substream_for(self, stream: "Stream") -> "Stream":
        return stream

    def state_on(self, backend: Backend) -> Tensor:
        """The state tensor, moved to `backend` unless a transform is using it."""
        trace = TRACE.get()
        with self.lock, Untraced():
            if self.state is None or _is_lost(self.state._value):
                self.state = key_of(int.from_bytes(os.urandom(8)), backend)
            while (state := self.state)._value.backend is not backend:
                if isinstance(state._value, Traced) or (trace and trace.has_captured(state)):
                    break
                moved = state.to_device(backend.device)
                if self.state is state:  # in a browser, other tasks run during the read
                    self.state = moved
            state = self.state
            state._value.trust()
        if trace and self is STREAM.get():
            trace.rebind(state, lambda _: STREAM.get().state_on(backend))
        return state

    def restart(self, words: Tensor) -> None:
        with self.lock:
            if TRACE.get() is None and type(words._current()) is Concrete:
                self.state = words.to_device("cpu")
            else:
                state = self.state_on(find_backend(None))
                views.replace(state, words.to_device(state.device))

    def next_key(self, backend: Backend) -> Tensor:
        if backend.name == "meta":
            return key_of(0, backend)  # a state moved to meta would lose its data
        with self.lock:
            state = self.state_on(backend)
            with views.locked(state):
                state._value.trust()  # a jitted call in another thread may have drawn since
                keys = bits_of(state, (2, 2))
                views.replace(state, keys[0])
        return asarray(keys[1], device=backend.device)

    def draw(self, shape: Shape, backend: Backend) -> Tensor:
        return bits_of(self.next_key(backend), shape)

    def as_seed(self) -> int:
        """A seed for a new stream that draws the same numbers as this one will."""
        high, low = self.state_on(find_backend("cpu")).tolist()
        return int(high << 32 | low)


class _SplitStream(Stream):
    """vmap's stream, with a state for each example. At its first draw it takes one key from the enclosing stream."""

    def __init__(
        self, size: int, wrap: Callable[[Tensor], Tensor], outside: Context, around: Callable[[], Stream]
    ) -> None:
        super().__init__()
        self._size, self._wrap, self._outside = size, wrap, outside
        self._split = lambda backend: wrap(around().draw((size, 2), backend))
        self._substreams: dict[Stream, Stream] = {}

    def _substream_for(self, stream: Stream) -> Stream:
        if stream._serial > self._serial:  # created inside the vmap, so a loop would create one for each example
            return stream if stream._is_seeded else self
        if stream not in self._substreams:
            self._substreams[stream] = _SplitStream(self._size, self._wrap, self._outside, stream.of_each_example)
        return self._substreams[stream]

    def state_on(self, backend: Backend) -> Tensor:
        if self.state is None:
            self.state = self._outside.run(self._split, backend)
        return super().state_on(backend)

    def restart(self, words: Tensor) -> None:
        state = self.state_on(find_backend(None))
        views.replace(state, words.to_device(state.device))


_GLOBAL = Stream()
STREAM: ContextVar[Stream] = ContextVar("tensorweft_stream", default=_GLOBAL)


def with_split_stream(size: int, wrap: Callable[[Tensor], Tensor], function: Callable[[], Any]) -> Any:
    """For vmap: each of `size` examples draws its own numbers. `wrap` hides the first axis of a tensor."""
    return call_with(STREAM, _SplitStream(size, wrap, copy_context(), STREAM.get), function)


def is_split() -> bool:
    """Whether a vmap is running."""
    return isinstance(STREAM.get(), _SplitStream)


class OwnStream(Stream):
    """A Generator's stream, which vmap splits as it does the global one."""

    def draw_for_each_example(self, shape: Shape, backend: Backend) -> Tensor:
        current = self.of_each_example()
        if (trace := TRACE.get()) and backend.name != "meta":
            held, is_seeded = weakref.ref(self), self._is_seeded
            trace.rebind(current.state_on(backend), lambda _: _state_of(held(), is_seeded, backend))
        return current.draw(shape, backend)


def _state_of(stream: Stream | None, is_seeded: bool, backend: Backend) -> Any:
    if stream is None and not is_seeded:  # the function made it, and each call would make another
        stream = Stream()
    return None if stream is None else stream.of_each_example().state_on(backend)


def _is_lost(value: Value) -> bool:
    return type(value) is Concrete and value.on_device is not None and value.backend.has_lost(value.data)


def key_of(seed: Any, backend: Backend) -> Tensor:
    if type(seed) is Tensor and seed.dtype.kind in "iu" and not seed.shape and not seed._readable():
        high = seed >> 32 if seed.itemsize == 8 else seed * 0
        return array([cast(high, dtypes.uint32), cast(seed, dtypes.uint32)], device=backend.device)
    return array(on_host(_words, seed), dtypes.uint32, device=backend.device)


def _words(seed: Any) -> Any:
    number = check.whole_number(seed, "seed")
    if not 0 <= number < 2**64:
        raise invalid(ValueError, f"seed must be from 0 to 2**64 - 1, but got {number}. Take it modulo 2**64.")
    return np.array(divmod(number, 2**32), np.uint32)


def bits_of(key: Tensor, shape: Shape) -> Tensor:
    return ENGINE.run_kernel(RandomBits, {"key": key}, {"shape": shape})
