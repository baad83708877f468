"""Checks of a backend's storage: required kernels and dtypes, round trips and writes. Each raises AssertionError."""

from collections.abc import Callable

import numpy as np

from tensorweft.engine.backends import host
from tensorweft.engine.backends.fallback import fallbacks_allowed
from tensorweft.engine.backends.protocol import REQUIRED_DTYPES, Backend
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import KERNELS
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import REQUIRED
from tensorweft.testing._compare import describe_differences, same_bits
from tensorweft.testing._data import Array, Data, dtype_of
from tensorweft.testing._operands import read, upload


def check_requirements(backend: Backend) -> None:
    lacking = sorted(REQUIRED - KERNELS[backend.name].keys()) + sorted(map(str, REQUIRED_DTYPES - backend.dtypes))
    if lacking:
        raise AssertionError(f"{backend.name} lacks {', '.join(lacking)}, which every backend must have.")


def _expect(got: Array, want: Array, backend: Backend, what: str) -> None:
    heading = f"{backend.name}, {dtype_of(want)}, {what}"
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        raise AssertionError(f"{heading}: got shape {got.shape} of {got.dtype}, expected shape {want.shape}")
    if not (agree := same_bits(got, want)).all():
        raise AssertionError(f"{heading}: {describe_differences(agree, got, want)}")


def check_round_trips(backend: Backend, dtype: DType) -> None:
    data = Data(dtype)
    cube = data.random(3, 5, 7)
    arrays = {
        "edge values": data.edges(),
        "a 0-d array": data.random(),
        "an empty array": data.random(0, 3),
        "a long array": data.random(70_001),
        "a transposed array": cube.T,
        "a reversed array": cube[::-1, 1:, ::-2],
        "a reversed axis of 1": cube[:1][::-1],
        "a read-only broadcast": np.broadcast_to(cube[0, 0], (4, 7)),
    }
    for label, array in arrays.items():
        want = array.copy()
        _expect(read(Tensor(host.place(array, backend))), want, backend, f"the round trip of {label}")
    want, x = cube.copy(), Tensor(host.place(cube, backend, copy=True))
    cube[...] = data.random(3, 5, 7)
    _expect(read(x), want, backend, "a tensor whose source array has changed since")


def _assign(x: Tensor, update: Tensor) -> None:
    x[...] = update


def _scatter(x: Tensor, update: Tensor) -> None:
    x[list(range(len(x)))] = update


def _add(x: Tensor, update: Tensor) -> None:
    x += update


def check_writes(backend: Backend, dtype: DType) -> None:
    """Check that a write changes no other tensor or array that shared its target's memory."""
    data = Data(dtype)
    before, update = data.ties(6, 6), data.of(data.rng.integers(1, 9, (6, 6)))
    relatives: dict[str, Callable[[Tensor], Tensor]] = {
        # The first two are not views, but share the backend's memory until the write.
        "a reshaped tensor": lambda x: x.flatten(),
        "a transposed tensor": lambda x: x.T._snapshot(),
        "a copy": lambda x: x.copy(),
        "a copy of a part": lambda x: x[1:].copy(),
    }
    with fallbacks_allowed():
        for write in (_assign, _scatter, _add):
            x = upload(before, backend)
            lent = host.fetch(x._current().concrete())
            write(x, upload(update, backend))
            _expect(lent, before, backend, "an array that was read before a write to its tensor")
            for label, derive in relatives.items():
                x = upload(before, backend)
                relative = derive(x)
                want = read(relative)
                write(x, upload(update, backend))
                _expect(read(relative), want, backend, f"{label}, after a write to its source")
        x = upload(before, backend)
        x[...] = x[::-1]
        _expect(read(x), before[::-1], backend, "a tensor that was assigned its own reverse")
