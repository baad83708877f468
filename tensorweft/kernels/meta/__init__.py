"""The meta backend: tensors with a shape and a dtype, but no data.

Its kernels give the shape and dtype of a result. A kernel with a decomposition needs none.
"""

from typing import Any, NamedTuple, NoReturn

from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backend import Backend
from tensorweft.engine.devices import register_backend
from tensorweft.engine.dtypes import DType, DTypeLike
from tensorweft.engine.errors import invalid
from tensorweft.engine.registry import Kernel
from tensorweft.engine.shapes import Shape
from tensorweft.engine.value import Concrete, Storage
from tensorweft.kernels.meta import elementwise, factorization, fft, linalg, manipulation, reduction, signal, sorting

__all__ = ["elementwise", "factorization", "fft", "linalg", "manipulation", "reduction", "signal", "sorting"]


class Spec(NamedTuple):
    """What a shape rule gets in place of an array."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)


class MetaBackend(Backend):
    dtypes = frozenset(dtypes.ALL)

    def upload(self, array: NDArray[Any]) -> Concrete:
        return self._value(array.shape, dtypes.BY_STORED[array.dtype])

    upload_copy = upload

    def download(self, data: Spec) -> NoReturn:
        message = f"a meta tensor (shape {data.shape}) holds no data to read. Compute it on 'cpu' or 'webgpu'."
        raise invalid(RuntimeError, message, "read")

    def run(self, kernel: Kernel, arguments: dict[str, Any], sources: list[Any]) -> Concrete | tuple[Concrete, ...]:
        result = kernel(**arguments)
        several = isinstance(result[-1], tuple)
        return tuple(self._value(*each) for each in result) if several else self._value(*result)

    def _value(self, shape: Shape, dtype: DTypeLike) -> Concrete:
        spec = Spec(tuple(shape), dtypes.as_dtype(dtype))
        return Concrete(spec.shape, spec.dtype, self, spec, Storage(), self)


register_backend("meta", lambda: MetaBackend("meta", "shapes and dtypes only"))
