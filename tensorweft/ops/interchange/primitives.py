"""Between tensors and a backend's own arrays."""

from typing import Any

from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.backends.protocol import InvalidArrayError, Spec
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op, view_op
from tensorweft.engine.shapes import ShapeLike
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check
from tensorweft.ops._shared.scalars import as_array


@op
def to_primitive(x: Tensor) -> Any:
    """The backend's own array for a tensor, to read but not to write. Later writes to the tensor leave it alone.

    On cpu that is a NumPy array. On webgpu it has the attributes ``buffer`` and ``device``, which are wgpu's or
    JavaScript's, and ``shape`` and ``dtype``. The elements start the buffer in row-major order, for as long as you keep
    the object.
    """
    if not isinstance(x, Tensor):
        raise invalid(TypeError, f"x must be a tensor, but got {brief(x)}. Use tw.asarray.")
    if transform := x._transform():
        message = f"the array would hide this tensor (shape {x.shape}) from {transform}."
        raise invalid(TypeError, f"{message} Use it in a kernel with a gradient rule, or call tw.stop_gradient.")
    value = x._current().concrete()
    if isinstance(value.backend, host.HostBackend):
        return host.fetch(value)
    if value.dtype not in value.backend.dtypes:
        raise invalid(TypeError, f"{x.device} has no arrays of {x.dtype}. Convert x with astype, or use x.numpy().")
    value.upload()
    value.storage._extra_owners += 1  # never undone, since we cannot tell when the array is dropped
    return value.backend.to_primitive(value.data)


@view_op
def from_primitive(
    primitive: Any, device: DeviceLike | None = None, *, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """A tensor that shares the memory of an array of a backend, by default the current one. It never writes there.

    webgpu also takes a bare buffer of its own GPU device, with a `shape` and a `dtype`, and copies that.
    """
    backend = find_backend(device)
    if (shape is None) != (dtype is None):
        raise invalid(TypeError, f"shape is {brief(shape)} and dtype is {brief(dtype)}. Pass both, or neither.")
    spec = None if shape is None or dtype is None else Spec(check.shape(shape), as_dtype(dtype))
    try:
        value = host.wrap(backend, backend.from_primitive(primitive, spec), borrowed=True)
    except InvalidArrayError as error:
        raise invalid(TypeError, f"got {error}. Name its backend with device=, or use tw.asarray.") from None
    if spec and spec != (value.shape, value.dtype):
        message = f"the array has shape {value.shape} of {value.dtype}, not {spec.shape} of {spec.dtype}."
        raise invalid(ValueError, f"{message} Leave out shape and dtype.")
    return as_array(Tensor(value))
