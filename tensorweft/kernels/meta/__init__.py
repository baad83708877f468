"""The meta backend: tensors with a shape and a dtype, but no data.

Its kernels give the shape and dtype of a result. A kernel with a decomposition needs none.
"""

import operator
from typing import Any, NoReturn

from numpy.typing import NDArray

from tensorweft._submodules import import_submodules
from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import register_backend
from tensorweft.engine.backends.memory import Storage
from tensorweft.engine.backends.protocol import Backend, Spec
from tensorweft.engine.errors import invalid
from tensorweft.engine.registry import Kernel


class MetaBackend(Backend):
    dtypes = frozenset(dtypes.ALL)

    def upload(self, array: NDArray[Any]) -> Spec:
        return Spec(array.shape, dtypes.BY_STORED[array.dtype])

    upload_copy = upload

    def download(self, data: Spec) -> NoReturn:
        message = f"a meta tensor (shape {data.shape}) holds no data to read. Compute it on 'cpu' or 'webgpu'."
        raise invalid(RuntimeError, message, "read")

    def describe(self, data: Spec) -> Spec:
        return Spec(data.shape, data.dtype)

    def storage_of(self, data: Spec) -> Storage:
        return Storage()

    def call(self, kernel: Kernel, arguments: dict[str, Any]) -> Any:
        result = kernel(**arguments)
        several = type(result) in (tuple, list) and result and all(isinstance(each, tuple) for each in result)
        return tuple(map(_as_spec, result)) if several else _as_spec(result)


def _as_spec(pair: Any) -> Any:
    """Whatever is no shape and dtype stays as it is, for the engine to refuse."""
    try:
        shape, dtype = pair
        return Spec(tuple(map(operator.index, shape)), dtypes.as_dtype(dtype))
    except (TypeError, ValueError):
        return list(pair) if type(pair) is tuple else pair


import_submodules(__name__)
register_backend("meta", lambda: MetaBackend("meta", "shapes and dtypes only"))
