"""The engine: the one door that every kernel call goes through."""

import functools
from collections.abc import Callable
from typing import Any, cast

from tensorweft import kernel_names
from tensorweft.engine import bfloat16, discovery, dtypes, host
from tensorweft.engine.backend import Backend, StrayResultError
from tensorweft.engine.devices import find_backend
from tensorweft.engine.errors import SCOPE, brief, invalid
from tensorweft.engine.fallback import report_fallback
from tensorweft.engine.interpreter import Attrs, Inputs, Interpreter, Traced, each_tensor, in_place_of
from tensorweft.engine.profile import PROFILES
from tensorweft.engine.registry import DECOMPOSITIONS, KERNELS, Kernel, Registration
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.value import Concrete, Value
from tensorweft.engine.verifying import blame, verify


class Engine:
    def run_kernel(
        self, name: str, inputs: Inputs, attrs: Attrs, *, donate: bool = False, backend: Backend | None = None
    ) -> Tensor:
        """Run a kernel where its inputs are. A kernel with several results gives a tuple.

        An input is a tensor, a list of them or None, and an attr any other value. `backend` places a kernel that has
        no inputs. With `donate` the caller promises to drop the first input's Value, which has the result's shape and
        dtype; the kernel may then overwrite it.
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
            entry = backend._kernels.get(name) if values and backend else None
            if backend and entry and ("dtype" not in attrs or _has_dtype(backend, attrs["dtype"])):
                for profile in PROFILES.get():
                    profile.kernels.append(SCOPE.get() + name)
                if donate or entry.foreign:
                    made = _attempt(entry, backend._run, arguments, inputs, values, attrs, donate and backend)
                    if made is None:
                        return cast(Tensor, _stand_in(name, inputs, values, attrs, donate, backend))
                else:
                    made = backend._run(entry.function, arguments, values)
                return Tensor(made) if type(made) is Concrete else _tensors(made)
        return cast(Tensor, _route(name, inputs, attrs, donate, backend))


ENGINE = Engine()


def _has_dtype(backend: Backend, attr: object) -> bool:
    return type(attr) is not dtypes.DType or attr in backend.dtypes


def _tensors(result: Any) -> Any:
    return tuple(map(Tensor, result)) if type(result) is tuple else Tensor(result)


def _route(name: str, inputs: Inputs, attrs: Attrs, donate: bool, backend: Backend | None) -> Any:
    """Find who runs a kernel: a transform, the backend, a decomposition or the CPU, in that order."""
    values = _values(name, inputs)
    backend = common_backend(values) if values else backend or find_backend(None)
    if interpreter := _latest_interpreter(values):
        return interpreter.run_kernel(name, inputs, attrs)

    for profile in PROFILES.get():
        profile.kernels.append(SCOPE.get() + name)
    if _stays_parked(name, values, attrs, backend):
        return _run_on_host(name, inputs, values, attrs, donate, backend)
    if name not in backend._kernels:
        _look_for(name, backend)
    if name in backend._kernels and backend.dtypes.issuperset(_dtypes(values, attrs)):
        for value in values:
            value.unpark()
        arguments = {**in_place_of(inputs, [value.data for value in values]), **attrs}
        if not values:
            arguments |= backend.placement
        made = _attempt(backend._kernels[name], backend._run, arguments, inputs, values, attrs, donate and backend)
        if made is not None:
            return _tensors(made)
    return _stand_in(name, inputs, values, attrs, donate, backend)


def _values(name: str, inputs: Inputs) -> list[Any]:
    try:
        return [tensor._current() for tensor in each_tensor(inputs)]
    except AttributeError:
        for stray in each_tensor(inputs):
            if not isinstance(stray, Tensor):
                message = f"an input of {name} must be a tensor, a list of them or None, but got {brief(stray)}."
                raise invalid(TypeError, f"{message} Use convert_to_tensor, or pass it as an attr.") from None
        raise


def _dtypes(values: list[Concrete], attrs: Attrs) -> list[dtypes.DType]:
    types = [value.dtype for value in values]
    return [*types, attrs["dtype"]] if isinstance(attrs.get("dtype"), dtypes.DType) else types


def _look_for(name: str, backend: Backend) -> None:
    """Load the plugins that may have a kernel which the backend lacks."""
    if name in kernel_names.SIGNATURES and name not in kernel_names.HOST_ONLY:
        return

    def found() -> bool:
        return name in backend._kernels or name in DECOMPOSITIONS

    if name in DECOMPOSITIONS or name in KERNELS["cpu"] or name in kernel_names.HOST_ONLY:
        discovery.find_once(name, backend.name, found)
    else:
        discovery.find(name, found)


def _attempt(
    entry: Registration | None,
    run: Callable[[Kernel, dict[str, Any], list[Any]], Any],
    arguments: dict[str, Any],
    inputs: Inputs,
    values: list[Any],
    attrs: Attrs,
    donor: Backend | bool,
) -> Any:
    """Run a kernel, and for as long as they decline, those that it replaced. None if all do.

    `donor` is the backend that holds the first input, if the caller gives that up.
    """
    while entry:
        given = arguments
        if donor and entry.in_place and _can_donate(values, cast(Backend, donor)):
            given = {**arguments, "out": values[0].data}
        try:
            made = run(entry.function, given, values)
        except StrayResultError as stray:
            if stray.result is not NotImplemented:
                raise blame(entry, str(stray)) from stray.__cause__
            entry = entry.replaced
            continue
        except Exception as error:
            if entry.foreign:
                error.add_note(f"This happened in {entry}.")
            raise
        if entry.foreign:
            verify(ENGINE, entry, made, inputs, values, attrs)
        return made
    return None


def decompose(name: str, inputs: Inputs, attrs: Attrs) -> Any:
    """A kernel's result from its decomposition. NotImplemented if there is none, or it declines."""
    for entry in DECOMPOSITIONS.stack(name):
        result = entry.function(**inputs, **attrs)
        if result is not NotImplemented:
            results = result if type(result) is tuple else (result,)
            if entry.foreign:
                if not all(isinstance(each, Tensor) for each in results):
                    raise blame(entry, f"{brief(result)}, where tensors are due")
                made = tuple(each._value for each in results) if type(result) is tuple else result._value
                verify(ENGINE, entry, made, inputs, [tensor._value for tensor in each_tensor(inputs)], attrs)
            # A result is a cell of its own, even where there was nothing to compute.
            given = set(map(id, each_tensor(inputs)))
            results = tuple(each._snapshot() if each._base or id(each) in given else each for each in results)
            return results if type(result) is tuple else results[0]
    return NotImplemented


def _stand_in(name: str, inputs: Inputs, values: list[Any], attrs: Attrs, donate: bool, backend: Backend) -> Any:
    """Serve a call that the backend has no kernel for."""
    types, cpu = _dtypes(values, attrs), find_backend("cpu")
    supported = backend.dtypes.issuperset(types)
    if supported and name not in DECOMPOSITIONS and name in kernel_names.SIGNATURES.keys() - kernel_names.HOST_ONLY:
        DECOMPOSITIONS.load_built_ins()
    if (supported or name not in cpu._kernels) and (result := decompose(name, inputs, attrs)) is not NotImplemented:
        return result
    if name not in cpu._kernels or backend.name == "meta" or (backend is cpu and supported):
        raise _unserved(name, backend, types)
    if backend is not cpu:
        report_fallback(name, backend, types)
    return _run_on_host(name, inputs, values, attrs, donate, backend)


def _unserved(name: str, backend: Backend, types: list[dtypes.DType]) -> Exception:
    if entry := backend._kernels.get(name):
        lack = f"{entry} does not take this call (on {', '.join(map(str, dict.fromkeys(types)))})"
    else:
        lack = f"{backend.name} has no kernel named {name!r}"
    remedy = "register_shape" if backend.name == "meta" else "register_kernel"
    message = f"{lack}, and there is nothing to stand in.{discovery.explain_absence()} Add one with {remedy}."
    return invalid(NotImplementedError, message)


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


def _can_donate(values: list[Concrete], holder: Backend) -> bool:
    first = values[0]
    return (
        first.storage.owners == 1
        and not first.storage.borrowed
        and first not in values[1:]
        and holder.can_overwrite(first.data)
    )


def _run_on_host(
    name: str, inputs: Inputs, values: list[Concrete], attrs: Attrs, donate: bool, backend: Backend
) -> Any:
    """Run a cpu kernel for `backend`, and park the result there. bfloat16 is computed as float32."""
    cpu = find_backend("cpu")
    types = {value.dtype for value in values}
    computes = name not in kernel_names.MOVES
    widened = computes and dtypes.bfloat16 in types

    def array_of(value: Concrete) -> Any:
        array = value.data if host.on_host(value) else backend._download(value)
        return bfloat16.widen(array) if widened and value.dtype is dtypes.bfloat16 else array

    arguments = {**in_place_of(inputs, [array_of(value) for value in values]), **attrs}
    narrowed = widened and dtypes.float32 not in types
    if computes and isinstance(attrs.get("dtype"), dtypes.DType):
        narrowed = attrs["dtype"] is dtypes.bfloat16
        if narrowed:
            arguments["dtype"] = dtypes.float32
    run = functools.partial(_park_result, backend, narrowed)
    donor = donate and not widened and host.on_host(values[0]) and cpu
    made = _attempt(cpu._kernels[name], run, arguments, inputs, values, attrs, donor)
    if made is not None:
        return _tensors(made)
    if (result := decompose(name, inputs, attrs)) is NotImplemented:
        raise _unserved(name, cpu, _dtypes(values, attrs))
    return result


def _park_result(backend: Backend, narrowed: bool, kernel: Kernel, arguments: dict[str, Any], values: list[Any]) -> Any:
    cpu = find_backend("cpu")
    result = cpu.call(kernel, arguments)
    arrays = [host.checked(each, cpu) for each in (result if type(result) is tuple else (result,))]
    if narrowed:
        arrays = [host.cast(each, dtypes.bfloat16) if each.dtype == "float32" else each for each in arrays]
    held = host.hold_all(arrays, backend, [value for value in values if host.on_host(value)])
    return held if type(result) is tuple else held[0]
