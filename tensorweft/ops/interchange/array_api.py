"""What other libraries ask of an array library: the Array API's inspection, and DLPack."""

from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import LOADED, DeviceLike, find_backend
from tensorweft.engine.backends.protocol import Device
from tensorweft.engine.dtypes import PYTHON_DEFAULTS, DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.scalars import as_array
from tensorweft.ops.creation.basic import asarray
from tensorweft.ops.dtypes import isdtype

__all__ = ["from_dlpack"]

__array_api_version__ = "2025.12"
VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)
DLPACK_CPU = (1, 0)
"""What a tensor exports is always host memory: a GPU tensor is read first."""

_STANDARD = [dtype for dtype in dtypes.ALL if dtype not in dtypes.HALVES]


class __array_namespace_info__:
    """The Array API's inspection functions for this library."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": check.MAX_RANK}

    def default_device(self) -> Device:
        return find_backend(None).device

    def devices(self) -> tuple[Device, ...]:
        """The current one, cpu, and any other that is in use and holds data."""
        backends = dict.fromkeys([find_backend(None), find_backend("cpu"), *LOADED.values()])
        return tuple(backend.device for backend in backends if backend.name != "meta" or backend is find_backend(None))

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        find_backend(device)
        floats = {"real floating": PYTHON_DEFAULTS[float], "complex floating": PYTHON_DEFAULTS[complex]}
        return {**floats, "integral": dtypes.int32, "indexing": dtypes.int32}

    def dtypes(self, *, device: DeviceLike | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes that the device computes on without falling back."""
        supported = (dtype for dtype in _STANDARD if dtype in find_backend(device).dtypes)
        return {dtype.name: dtype for dtype in supported if kind is None or isdtype(dtype, kind)}


@op
def to_dlpack(x: Tensor, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    if stream is not None or (dl_device is not None and tuple(map(int, dl_device)) != DLPACK_CPU):
        message = f"a tensor is exported to the host with no stream, but got {dl_device=} and {stream=}."
        raise invalid(BufferError, f"{message} Import it on the CPU, then move it.")
    from tensorweft.ops.interchange.dlpack import capsule_of

    return capsule_of(x, max_version, copy)


@view_op
def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor from another library's array in host memory. On cpu, the default, it sees later writes to that array.

    >>> tw.from_dlpack(np.arange(3, dtype="int16")).tolist()
    [0, 1, 2]
    """
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    if not hasattr(x, "__dlpack__"):
        raise invalid(AttributeError, f"x must have a __dlpack__ method, but got {brief(x)}. Use asarray.")
    from tensorweft.ops.interchange.dlpack import array_of

    array, backend = array_of(x), find_backend(device or "cpu")
    if copy is False and backend.name != "cpu":
        raise invalid(BufferError, f"host memory cannot be shared with {backend.name}. Leave out copy=False.")
    if copy or backend.name != "cpu":
        return asarray(array, dtypes.BY_STORED.get(array.dtype, array.dtype), device=backend.device, copy=True)
    return as_array(Tensor(host.wrap(backend, array, borrowed=True)))
