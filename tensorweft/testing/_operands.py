"""Putting a case's arrays on a backend, and reading tensors back."""

from typing import Any

import numpy as np

from tensorweft.engine.backends import host
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import BroadcastTo, Slice, Transpose
from tensorweft.testing._case import Operands
from tensorweft.testing._data import Array, dtype_of


def named_operands(operands: Operands) -> dict[str, Any]:
    """One entry for each array, also for those in lists."""
    named = {}
    for key, x in operands.items():
        if isinstance(x, list):
            named.update({f"{key}[{i}]": each for i, each in enumerate(x)})
        elif x is not None:
            named[key] = x
    return named


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def read(x: Tensor) -> Array:
    """A copy of the elements, as they are stored."""
    return host.fetch(x._current().concrete()).copy()


def upload(array: Array, backend: Backend) -> Tensor:
    return Tensor(host.place(np.array(array, order="C"), backend))


def upload_as(operand: Array | np.generic, backend: Backend, layout: str = "contiguous") -> Tensor:
    """Upload `operand` as a view with this `layout`, which the backend's own kernels make."""
    array = np.asarray(operand)
    if isinstance(operand, np.generic) and dtype_of(array) in backend.dtypes:
        return Tensor(host.wrap(backend, backend.upload_scalar(array)))
    if array.size > 1 and 0 in array.strides:
        core = array[tuple(slice(None if stride else 1) for stride in array.strides)]
        return ENGINE.run_kernel(BroadcastTo, {"x": upload(core, backend)}, {"shape": array.shape})
    if layout == "contiguous" or not array.ndim or not array.size:
        return upload(array, backend)
    if layout == "transposed":
        return ENGINE.run_kernel(Transpose, {"x": upload(array.T, backend)}, {"axes": tuple(range(array.ndim))[::-1]})
    # The first axis runs backwards, the last in steps of 2, and each begins at an offset.
    spans = [range(1, length + 1) for length in array.shape]
    spans[-1] = range(1, 2 * array.shape[-1] + 1, 2)
    lengths = [span.stop for span in spans]
    spans[0] = spans[0][::-1]
    whole = np.resize(array, lengths)
    whole[np.ix_(*spans)] = array
    return ENGINE.run_kernel(Slice, {"x": upload(whole, backend)}, {"index": tuple(spans)})


def changed_inputs(tensors: Operands, arrays: Operands) -> list[str]:
    """The names of the tensors that no longer hold the bits of their arrays."""
    originals = named_operands(arrays)
    return [key for key, x in named_operands(tensors).items() if read(x).tobytes() != originals[key].tobytes()]
