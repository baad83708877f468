"""The engine: the one door that every kernel call goes through."""

from typing import Any, cast

from tensorweft import kernel_names
from tensorweft.engine import bfloat16, dtypes, host
from tensorweft.engine.backend import Backend
from tensorweft.engine.devices import find_backend
from tensorweft.engine.errors import SCOPE, invalid
from tensorweft.engine.fallback import report_fallback
from tensorweft.engine.interpreter import Attrs, Inputs, Interpreter, Traced, each_tensor, map_tensors
from tensorweft.engine.profile import PROFILES
from tensorweft.engine.registry import DECOMPOSITIONS, IN_PLACE, Kernel
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.value import Concrete, Value


class Engine:
    def run_kernel(
        self, name: str, inputs: Inputs, attrs: Attrs, *, donate: bool = False, backend: Backend | None = None
    ) -> Tensor:
        """Run a kernel where its inputs are. A kernel with several results gives a tuple.

        With `donate` the caller promises to drop the first input's Value, which has the result's shape and dtype;
        the kernel may then overwrite it. `backend` places a kernel that has no inputs.
        """
        arguments = {**attrs}
        values: list[Any] = []
        for key, tensor in inputs.items():
            if type(tensor) is not Tensor:
                break
            value = tensor._value
            if backend is None:
                backend = value.backend
            if value.direct is not backend:
                break
            arguments[key] = value.data
            values.append(value)
        else:
            # The short way: plain tensors, whose backend has the kernel.
            kernel = backend.kernels.get(name) if backend else None
            if backend and kernel and ("dtype" not in attrs or attrs["dtype"] in backend.dtypes):
                for profile in PROFILES.get():
                    profile.kernels.append(SCOPE.get() + name)
                if donate and _can_donate(kernel, values, backend):
                    arguments["out"] = values[0].data
                made = backend.run(kernel, arguments, values)
                return Tensor(made) if type(made) is Concrete else _tensors(made)
        return cast(Tensor, _route(name, inputs, attrs, donate, backend))


ENGINE = Engine()


def _tensors(result: Any) -> Any:
    return tuple(map(Tensor, result)) if type(result) is tuple else Tensor(result)


def _route(name: str, inputs: Inputs, attrs: Attrs, donate: bool, backend: Backend | None) -> Any:
    """Find who runs a kernel: a transform, the backend, a decomposition or the CPU, in that order."""
    values: list[Any] = [tensor._current() for tensor in each_tensor(inputs)]
    backend = common_backend(values) if values else backend or find_backend(None)
    if interpreter := _latest_interpreter(values):
        return interpreter.run_kernel(name, inputs, attrs)

    for profile in PROFILES.get():
        profile.kernels.append(SCOPE.get() + name)
    types = [value.dtype for value in values]
    if isinstance(attrs.get("dtype"), dtypes.DType):
        types.append(attrs["dtype"])
    supported = backend.dtypes.issuperset(types)
    stays_parked = _stays_parked(name, values, attrs, backend)
    if supported and name in backend.kernels and not stays_parked:
        for value in values:
            value.unpark()
        kernel = backend.kernels[name]
        arguments = {**_in_place_of(inputs, [value.data for value in values]), **attrs}
        if donate and _can_donate(kernel, values, backend):
            arguments["out"] = values[0].data
        return _tensors(backend.run(kernel, arguments, values))

    if name in DECOMPOSITIONS and (supported or name not in find_backend("cpu").kernels):
        return DECOMPOSITIONS[name](**inputs, **attrs)
    cpu = find_backend("cpu")
    if name not in cpu.kernels or backend.name == "meta":
        remedy = "register_shape" if backend.name == "meta" else "register_kernel"
        message = f"{backend.name} has no kernel named {name!r}, and nothing to stand in. Add one with {remedy}."
        raise invalid(NotImplementedError, message)
    if backend is not cpu and not stays_parked:
        report_fallback(name, backend, types)
    return _tensors(_run_on_host(name, inputs, values, attrs, donate, backend))


def _in_place_of(inputs: Inputs, arrays: list[Any]) -> dict[str, Any]:
    """`inputs`, with an array for each tensor. The cells are not read again, since another thread may write."""
    remaining = iter(arrays)
    return map_tensors(lambda _: next(remaining), inputs)


def _latest_interpreter(values: list[Value]) -> Interpreter | None:
    latest = None
    for value in values:
        if isinstance(value, Traced):
            if value.interpreter.ended:
                raise invalid(
                    RuntimeError,
                    f"a tensor (shape {value.shape}) escaped from a {value.interpreter.name} call that has ended. "
                    "Inside the function, return it with has_aux=True or keep tw.stop_gradient of it.",
                )
            if latest is None or value.interpreter.level > latest.level:
                latest = value.interpreter
    return latest


def common_backend(values: list[Value]) -> Backend:
    backend = values[0].backend
    for value in values:
        if value.backend is not backend:
            if backend.lost or value.backend.lost:
                raise invalid(RuntimeError, "a tensor is on a device that was lost. Make it again on the new one.")
            raise invalid(
                ValueError,
                f"all tensors must be on one device, but got {backend.name} and {value.backend.name}. "
                f"Move one with x.to_device({backend.name!r}).",
            )
    return backend


def _stays_parked(name: str, values: list[Concrete], attrs: Attrs, backend: Backend) -> bool:
    """Whether the host serves a call unreported: a view or copy of parked data, or a cast that fits it for upload."""
    if not values or values[0].direct is not None:
        return False
    if name == kernel_names.Cast:
        return values[0].dtype not in backend.dtypes and attrs["dtype"] in backend.dtypes
    return name in kernel_names.VIEWS or (name == kernel_names.Fill and attrs["shape"] == values[0].shape)


def _can_donate(kernel: Kernel, values: list[Concrete], holder: Backend) -> bool:
    first = values[0]
    return (
        kernel in IN_PLACE
        and first.storage.owners == 1
        and not first.storage.borrowed
        and first not in values[1:]
        and holder.can_overwrite(first.data)
    )


def _run_on_host(
    name: str, inputs: Inputs, values: list[Concrete], attrs: Attrs, donate: bool, backend: Backend
) -> Any:
    """Run a cpu kernel for `backend`, and park the result there. bfloat16 is computed as float32."""
    cpu = find_backend("cpu")
    kernel = cpu.kernels[name]
    types = {value.dtype for value in values}
    computes = name not in kernel_names.MOVES
    widened = computes and dtypes.bfloat16 in types
    sources = [value for value in values if host.on_host(value)]

    def array_of(value: Concrete) -> Any:
        array = value.data if host.on_host(value) else backend.download(value.data)
        return bfloat16.widen(array) if widened and value.dtype is dtypes.bfloat16 else array

    arguments = {**_in_place_of(inputs, [array_of(value) for value in values]), **attrs}
    narrowed = widened and dtypes.float32 not in types
    if computes and "dtype" in attrs:
        narrowed = attrs["dtype"] is dtypes.bfloat16
    if narrowed and "dtype" in attrs:
        arguments["dtype"] = dtypes.float32
    if donate and not widened and host.on_host(values[0]) and _can_donate(kernel, values, cpu):
        arguments["out"] = values[0].data
    try:
        result = host.quietly().run(kernel, **arguments)
    except (MemoryError, ValueError, OverflowError) as error:
        host.raise_if_too_large(error, arguments)
        raise
    arrays = result if type(result) is tuple else (result,)
    if narrowed:
        arrays = tuple(host.cast(each, dtypes.bfloat16) if each.dtype == "float32" else each for each in arrays)
    held = host.hold_all(arrays, backend, sources)
    return held if type(result) is tuple else held[0]
