"""`ENGINE.run_kernel`, which every kernel call goes through."""

import math
from typing import Any

from tensorweft import kernel_names
from tensorweft.engine import discovery, dtypes
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.backends.host import call_kernel
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.dispatch.execute import as_tensors, can_donate, dtypes_of, run_first_accepting, run_on_host
from tensorweft.engine.dispatch.validation import declined, verify
from tensorweft.engine.errors import SCOPE, brief, invalid
from tensorweft.engine.profiling.profile import PROFILES, is_timing, timed_call
from tensorweft.engine.registry import DECOMPOSITIONS, KERNELS
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import (
    TRACE,
    Attrs,
    Inputs,
    each_tensor,
    innermost_interpreter,
)


class Engine:
    def run_kernel(
        self, name: str, inputs: Inputs, attrs: Attrs, *, donate: bool = False, backend: Any = None
    ) -> Tensor:
        """Run a kernel where its inputs are. A kernel with several results gives a tuple.

        An input is a tensor, a list of them or None, and an attr any other value. `backend`, a device or its name,
        places a kernel that has no inputs. With `donate` the caller promises to drop the first input's Value, which
        has the result's shape and dtype; the kernel may then overwrite it.
        """
        arguments = {}
        values: list[Any] = []
        for key, tensor in inputs.items():
            if type(tensor) is not Tensor:
                break
            value = tensor._value
            if backend is None:
                backend = value.backend
            if value.on_device is not backend:  # it is None for a tracer, for example
                break
            arguments[key] = value.data
            values.append(value)
        else:
            # The fast path: plain tensors on a backend that has the kernel, with no trace or profile running.
            entry = backend._kernels.get(name) if values and backend and not (TRACE.get() or PROFILES.get()) else None
            if backend and entry and ("dtype" not in attrs or _has_dtype(backend, attrs["dtype"])):
                if attrs:
                    arguments |= attrs
                try:
                    if donate and entry.options.in_place and can_donate(values, backend):
                        arguments["out"] = values[0].data
                    made = call_kernel(backend, entry.function, arguments, values)
                except Exception as error:
                    if not declined(entry, error):
                        raise
                else:
                    if entry.from_plugin:
                        verify(entry, made, inputs, values, attrs)
                    return Tensor(made) if type(made) is Concrete else as_tensors(made)
                return run_first_accepting(entry.replaced, name, inputs, values, attrs, donate, backend)
        result: Tensor = _route(name, inputs, attrs, donate, backend)
        return result


ENGINE = Engine()
_JUST_TENSORS = frozenset([Tensor])


def _has_dtype(backend: Backend, attr: object) -> bool:
    return type(attr) is not dtypes.DType or attr in backend.dtypes


def _route(name: str, inputs: Inputs, attrs: Attrs, donate: bool, device: Backend | DeviceLike | None) -> Any:
    """The general path: give the call to the innermost transform, if there is one, and else execute it."""
    values = _values(name, inputs)
    backend = common_backend(values) if values else find_backend(device)
    interpreter, trace = innermost_interpreter(values), TRACE.get()
    if trace and interpreter in (None, trace):
        return trace.stage(name, inputs, attrs, donate, backend)
    if interpreter:
        return (interpreter.run_donating if donate else interpreter.run_kernel)(name, inputs, attrs)

    for profile in PROFILES.get():
        profile.kernels.append(SCOPE.get() + name)
    if not (PROFILES.get() and is_timing()):
        return _execute(name, inputs, values, attrs, donate, backend)
    made, call = timed_call(name, _execute, name, inputs, values, attrs, donate, backend)
    results: list[Any] = [each._value for each in (made if type(made) is tuple else [made])]
    is_reported = (backend._reports_dispatches or call.dispatches) and all(each.on_device for each in results)
    if not (is_reported or call.inner or name in kernel_names.VIEWS):
        call.nbytes = _bytes_moved(name, values, results)
    return made


def _bytes_moved(name: str, values: list[Any], results: list[Any]) -> int:
    """The bytes that a call has read and written. A gather or a write in place touches only part of its target."""
    sizes = [math.prod(each.shape) * each.dtype.itemsize for each in (*values, *results)]
    if name == kernel_names.Take:
        sizes[0] = min(sizes[0], sizes[-1])
    elif name in (kernel_names.Assign, kernel_names.Scatter) and results[0].storage is values[0].storage:
        sizes[0], sizes[-1] = 0, sizes[1]
    return sum(sizes)


def _execute(name: str, inputs: Inputs, values: list[Any], attrs: Attrs, donate: bool, backend: Backend) -> Any:
    """Run a call that no transform follows."""
    if _stays_on_host(name, values, attrs, backend):
        return run_on_host(name, inputs, values, attrs, donate, backend)
    if name not in backend._kernels:
        load_plugins_for(name, backend)
    entry = backend._kernels.get(name) if backend.dtypes.issuperset(dtypes_of(values, attrs)) else None
    return run_first_accepting(entry, name, inputs, values, attrs, donate, backend)


def _values(name: str, inputs: Inputs) -> list[Any]:
    tensors: Any = inputs.values() if _JUST_TENSORS.issuperset(map(type, inputs.values())) else each_tensor(inputs)
    try:
        return [tensor._current() for tensor in tensors]
    except AttributeError:
        for given in each_tensor(inputs):
            if not isinstance(given, Tensor):
                message = f"an input of {name} must be a tensor, a list of them or None, but got {brief(given)}."
                raise invalid(TypeError, f"{message} Use convert_to_tensor, or pass it as an attr.") from None
        raise


def load_plugins_for(name: str, backend: Backend) -> None:
    """Load the plugins that may have a kernel which the backend lacks."""
    if name in kernel_names.PORTABLE:
        return

    def found() -> bool:
        return name in backend._kernels or name in DECOMPOSITIONS

    if name in DECOMPOSITIONS or name in KERNELS["cpu"] or name in kernel_names.HOST_ONLY:
        discovery.find_once(name, backend.name, found)
    else:
        discovery.find(name, found)


def common_backend(values: list[Value]) -> Backend:
    """The backend of all the `values`. Raises if they are on different devices."""
    backend = values[0].backend
    for value in values:
        if value.backend is not backend:
            if backend.lost or value.backend.lost:
                raise invalid(RuntimeError, "a tensor is on a device that was lost. Make it again on the new one.")
            names = str(backend.device), str(value.backend.device)
            remedy = f"Move one with x.to_device({names[0]!r})."
            remedy += " Weights on meta have no elements: load them first." * ("meta" in names)
            raise invalid(ValueError, f"all tensors must be on one device, but got {' and '.join(names)}. {remedy}")
    return backend


def _stays_on_host(name: str, values: list[Concrete], attrs: Attrs, backend: Backend) -> bool:
    """Whether the call runs on the host without counting as a fallback.

    That holds for a view, a copy or a check of host-resident data, and for a cast to a dtype that the backend has.
    """
    if not values or values[0].on_device is not None:
        return False
    if name == kernel_names.Cast:
        return values[0].dtype not in backend.dtypes and attrs["dtype"] in backend.dtypes
    is_copy = name == kernel_names.Fill and attrs["shape"] == values[0].shape
    return is_copy or name in kernel_names.VIEWS or name == kernel_names.Assert
