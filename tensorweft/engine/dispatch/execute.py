"""Running a call that no transform follows: with the backend's kernel, else its decomposition, else on the CPU."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, cast

from tensorweft import kernel_names
from tensorweft.engine import bfloat16, discovery, dtypes
from tensorweft.engine.arguments import replace_tensors
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import call_on, find_backend
from tensorweft.engine.backends.fallback import report_fallback
from tensorweft.engine.backends.graph import Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.dispatch.validation import bad_result, declined, predict, verify
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.registry import DECOMPOSITIONS, Kernel, Registration
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Attrs, Inputs, each_tensor


def run_first_accepting(
    entry: Registration | None,
    name: str,
    inputs: Inputs,
    values: list[Any],
    attrs: Attrs,
    donate: bool,
    backend: Backend,
) -> Tensor:
    """Try the kernel `entry`, then those that it replaced, then the decomposition, and then the CPU."""
    made = None
    if entry:
        for value in values:
            value.upload()
        arguments = {**replace_tensors(inputs, [value.data for value in values]), **attrs}
        if not values:
            arguments |= backend.placement
        made = _try_kernels(
            entry,
            functools.partial(host.call_kernel, backend),
            arguments,
            inputs,
            values,
            attrs,
            backend if donate else None,
        )
    return cast(
        Tensor, _run_without_kernel(name, inputs, values, attrs, donate, backend) if made is None else as_tensors(made)
    )


def dtypes_of(values: Iterable[Value | Var], attrs: Attrs) -> list[dtypes.DType]:
    """The dtypes that a backend needs for a call: those of the inputs, and the attr ``dtype``."""
    types = [value.dtype for value in values]
    return [*types, attrs["dtype"]] if isinstance(attrs.get("dtype"), dtypes.DType) else types


def _try_kernels(
    entry: Registration | None,
    run: Callable[[Kernel, dict[str, Any], list[Any]], Any],
    arguments: dict[str, Any],
    inputs: Inputs,
    values: list[Any],
    attrs: Attrs,
    donor: Backend | None,
) -> Any:
    """Run the kernel `entry`, or if it declines, those that it replaced in turn. Returns None if all decline.

    `donor` is the backend that holds the first input, if the caller allows that to be overwritten.
    """
    while entry:
        given = arguments
        if donor and entry.options.in_place and can_donate(values, donor):
            given = {**arguments, "out": values[0].data}
        try:
            made = run(entry.function, given, values)
        except Exception as error:
            if not declined(entry, error):
                raise
            entry = entry.replaced
            continue
        if entry.from_plugin:
            verify(entry, made, inputs, values, attrs)
        return made
    return None


def can_donate(values: list[Concrete], holder: Backend) -> bool:
    """Whether a kernel may write its result over the first of `values`, because nothing else uses that memory."""
    first = values[0]
    return (
        first.storage.owners == 1
        and not first.storage.borrowed
        and first not in values[1:]
        and holder.can_overwrite(first.data)
    )


def decompose(name: str, inputs: Inputs, attrs: Attrs, backend: Backend | None = None) -> Any:
    """A kernel's result from its decomposition. NotImplemented if there is none, or it declines."""
    if name not in DECOMPOSITIONS and name in kernel_names.PORTABLE:
        DECOMPOSITIONS.load_built_ins()
    for entry in DECOMPOSITIONS.stack(name):
        result = _plugin_decomposition(entry, inputs, attrs, backend) if entry.from_plugin else entry(**inputs, **attrs)
        if result is not NotImplemented:
            results = result if type(result) is tuple else (result,)
            # A result is a new tensor and no view, even where there was nothing to compute.
            given = set(map(id, each_tensor(inputs)))
            results = tuple(each._snapshot() if each._geometry or id(each) in given else each for each in results)
            return results if type(result) is tuple else results[0]
    return NotImplemented


def _plugin_decomposition(entry: Registration, inputs: Inputs, attrs: Attrs, backend: Backend | None) -> Any:
    values = [tensor._value for tensor in each_tensor(inputs)]
    backend = values[0].backend if values else find_backend(backend)
    result = call_on(backend, entry.function, {**inputs, **attrs})
    if result is NotImplemented:
        return result
    result = tuple(result) if isinstance(result, tuple) else result
    results = result if type(result) is tuple else (result,)
    if not all(isinstance(each, Tensor) and each.device == backend.device for each in results):
        raise bad_result(entry, f"{brief(result)}, where tensors on {backend.name} are due")
    made = tuple(each._value for each in results)
    verify(entry, made if type(result) is tuple else made[0], inputs, values, attrs)
    return result


def _run_without_kernel(
    name: str, inputs: Inputs, values: list[Any], attrs: Attrs, donate: bool, backend: Backend
) -> Any:
    """Run a call that the backend has no kernel for: through the decomposition, or else on the CPU."""
    types = dtypes_of(values, attrs)
    supported = backend.dtypes.issuperset(types)
    if supported or name not in find_backend("cpu")._kernels:
        result = decompose(name, inputs, attrs, backend)
        if result is not NotImplemented:
            return result
    cpu = find_backend("cpu")
    if name not in cpu._kernels or backend.name == "meta" or (backend is cpu and supported):
        raise _no_implementation(name, backend, types)
    if backend is not cpu:
        report_fallback(name, backend, types)
    return run_on_host(name, inputs, values, attrs, donate, backend)


def _no_implementation(name: str, backend: Backend, types: list[dtypes.DType]) -> Exception:
    if entry := backend._kernels.get(name):
        lack = f"{entry} does not take this call (on {', '.join(map(str, dict.fromkeys(types)))})"
    else:
        lack = f"{backend.name} has no kernel named {name!r}"
    remedy = "register_shape" if backend.name == "meta" else "register_kernel"
    message = f"{lack}, and no decomposition or cpu kernel can take its place.{discovery.explain_absence()}"
    return invalid(NotImplementedError, f"{message} Add one with {remedy}.")


def run_on_host(name: str, inputs: Inputs, values: list[Concrete], attrs: Attrs, donate: bool, backend: Backend) -> Any:
    """Run a cpu kernel on behalf of `backend`, so that the result is host-resident. bfloat16 is computed as float32."""
    cpu = find_backend("cpu")
    types = {value.dtype for value in values}
    computes = name not in kernel_names.MOVES
    widened = computes and dtypes.bfloat16 in types

    def array_of(value: Concrete) -> Any:
        array = value.data if host.on_host(value) else host.download(value)
        return bfloat16.widen(array) if widened and value.dtype is dtypes.bfloat16 else array

    arguments = {**replace_tensors(inputs, [array_of(value) for value in values]), **attrs}
    narrowed = widened and dtypes.float32 not in types
    if computes and isinstance(attrs.get("dtype"), dtypes.DType):
        narrowed = attrs["dtype"] is dtypes.bfloat16
        if narrowed:
            arguments["dtype"] = dtypes.float32
    entry = cpu._kernels[name]
    narrow: Iterable[bool] = itertools.repeat(narrowed)
    if widened and name not in kernel_names.SIGNATURES and (specs := predict(entry, inputs, values, attrs)):
        narrow = [spec.dtype is dtypes.bfloat16 for spec in (specs if type(specs) is tuple else [specs])]
    run = functools.partial(_call_on_host, backend, narrow)
    donor = cpu if donate and not widened and host.on_host(values[0]) else None
    made = _try_kernels(entry, run, arguments, inputs, values, attrs, donor)
    if made is not None:
        return as_tensors(made)
    if (result := decompose(name, inputs, attrs, backend)) is NotImplemented:
        raise _no_implementation(name, cpu, dtypes_of(values, attrs))
    return result


def _call_on_host(
    backend: Backend, narrow: Iterable[bool], kernel: Kernel, arguments: dict[str, Any], values: list[Any]
) -> Any:
    """Call a cpu kernel and wrap its results. `narrow` tells for each whether to round float32 back to bfloat16."""
    cpu = find_backend("cpu")
    result = cpu.call(kernel, arguments)
    arrays = [host.checked(each, cpu) for each in (result if isinstance(result, tuple) else (result,))]
    for (i, array), narrowed in zip(enumerate(arrays), narrow, strict=False):
        if narrowed and array.dtype == "float32":
            arrays[i] = host.cast(array, dtypes.bfloat16)
    held = host.wrap_host_arrays(backend, arrays, [value for value in values if host.on_host(value)])
    return held if isinstance(result, tuple) else held[0]


def as_tensors(result: Any) -> Any:
    return tuple(map(Tensor, result)) if type(result) is tuple else Tensor(result)
