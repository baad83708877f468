"""Running a case on a backend, and comparing the outcome with the reference."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.arguments import map_tensors
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.backends.fallback import fallbacks_allowed
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.profiling.profile import profile
from tensorweft.engine.promotion import complex_dtype, real_dtype
from tensorweft.engine.registry import DECOMPOSITIONS, KERNELS
from tensorweft.engine.tensor import Tensor
from tensorweft.testing._case import Case
from tensorweft.testing._cases import ROWS, assertions, is_elementwise
from tensorweft.testing._compare import close_elements, describe_call, describe_differences, same_bits
from tensorweft.testing._data import Array, dtype_of, widened
from tensorweft.testing._operands import as_tuple, changed_inputs, named_operands, read, upload_as

_KEEP_BITS = names.MOVES | {names.StopGradient, names.Transfer}


class Reference(NamedTuple):
    arguments: dict[str, Any]
    results: tuple[Array, ...]
    """The results in 64 bits, before they are rounded to `dtypes`."""
    dtypes: list[DType]


class Outcome(NamedTuple):
    cases: int
    failures: list[str]


def backend_under_test(device: DeviceLike | None) -> Backend:
    backend = find_backend(device)
    if backend.name == "meta":
        raise invalid(ValueError, "meta holds no elements to compare. Name a backend that computes, such as 'cpu'.")
    return backend


def listed_backends(devices: Iterable[DeviceLike], op_name: str) -> list[Backend]:
    if isinstance(devices, str) or not isinstance(devices, Iterable):
        message = f"backends must be a list of names, but got {brief(devices)}. Put it in a list."
        raise invalid(TypeError, message, op_name)
    if not (backends := list(map(backend_under_test, devices))):
        raise invalid(ValueError, "backends must name at least one backend, but is empty. Leave it out.", op_name)
    return backends


def provider(name: str, backend: str) -> str:
    """A phrase that says what computes a kernel on a backend."""
    if name in KERNELS[backend]:
        return f"the kernel of {KERNELS[backend].owner(name)}"
    return f"the decomposition of {DECOMPOSITIONS.owner(name)}" if name in DECOMPOSITIONS else "no kernel"


def run_cases(name: str, cases: Iterable[Case], backend: Backend) -> Outcome:
    """Run those of the cases whose dtypes the backend has. A failure does not stop the rest."""
    count, failures = 0, []
    for case in cases:
        with np.errstate(all="ignore"):
            expected = reference(name, case)
        given = [dtype_of(np.asarray(x)) for x in named_operands(case.inputs).values()]
        if not backend.dtypes.issuperset(given + expected.dtypes):
            continue
        count += 1
        try:
            problem = _problem(name, case, expected, backend)
            if not problem and name == names.Assert:
                problem = _missed_assertion(case, backend)
        except Exception as error:
            problem = f"it raised {type(error).__name__}: {error}"
        if problem:
            heading = f"{name} on {backend.name} ({provider(name, backend.name)}), {case.label}"
            failures.append(f"{heading}: {problem}\n{describe_call(case.inputs, case.attrs)}")
    return Outcome(count, failures)


def reference(name: str, case: Case) -> Reference:
    """What our own cpu kernel gives in float64 or complex128, whatever a plugin has put in its place."""
    find_backend("cpu")
    kernel: Any = ROWS[name].reference or KERNELS["cpu"].built_in(name)
    inputs, attrs = map_tensors(np.array, case.inputs), dict(case.attrs)
    inexact = [dtype for x in named_operands(inputs).values() if (dtype := dtype_of(x)).kind in "fc"]
    if name == names.NextAfter:  # the step depends on the dtype
        inputs = map_tensors(lambda x: host.cast(x, dtypes.float32) if inexact[0] is dtypes.bfloat16 else x, inputs)
    elif name not in _KEEP_BITS:
        inputs = map_tensors(widened, inputs)
        if "dtype" in attrs and attrs["dtype"].kind in "fc":
            attrs["dtype"] = dtypes.float64 if attrs["dtype"].kind == "f" else dtypes.complex128
    results = tuple(map(np.asarray, as_tuple(kernel(**inputs, **attrs))))

    def narrowed(dtype: DType) -> DType:
        if dtype.kind not in "fc" or not inexact:
            return dtype
        return real_dtype(inexact[0]) if dtype.kind == "f" else complex_dtype(inexact[0])

    types = [case.attrs.get("dtype") or narrowed(dtype_of(result)) for result in results]
    return Reference({**inputs, **attrs}, results, types)


def _problem(name: str, case: Case, expected: Reference, backend: Backend) -> str | None:
    with fallbacks_allowed(), profile() as seen:
        inputs = map_tensors(lambda x: upload_as(x, backend, case.layout), case.inputs)
        results = as_tuple(ENGINE.run_kernel(name, inputs, case.attrs, donate=case.donate, backend=backend))
    if fallbacks := sorted(set(seen.fallbacks) - names.HOST_ONLY):
        return f"{', '.join(fallbacks)} fell back to the CPU"
    device = case.attrs.get("target", backend).name
    got = [(x.shape, x.dtype, str(x.device)) for x in results]
    wanted = [(x.shape, dtype, device) for x, dtype in zip(expected.results, expected.dtypes, strict=True)]
    if got != wanted:
        return f"the results' shapes, dtypes and devices are {got}, but {wanted} were expected"
    arrays = [read(x) for x in results]
    with np.errstate(all="ignore"):
        if difference := _difference(name, case, arrays, expected):
            return difference
    if case.donate:
        del inputs[next(iter(inputs))]
    if changed := changed_inputs(inputs, case.inputs):
        return f"it changed its input {changed[0]}"
    for result in results:
        _erase(result)
    if changed := changed_inputs(inputs, case.inputs):
        return f"a write to its result reached its input {changed[0]}"
    return None


def _missed_assertion(passing: Case, backend: Backend) -> str | None:
    """Check that `Assert` also fails when it should, by the next read, and names an offending element."""
    for case, elements in assertions.failing_cases(passing):
        inputs = map_tensors(lambda x: upload_as(x, backend, passing.layout), case.inputs)
        try:
            read(ENGINE.run_kernel(names.Assert, inputs, case.attrs))
        except assertions.FAILURE.kind as error:
            if str(error) in {str(assertions.FAILURE.error(each)) for each in np.ravel(elements)}:
                continue
            return f"with the bounds {case.attrs['bounds']} it said that {error}"
        return f"with the bounds {case.attrs['bounds']} it raised nothing"
    return None


def _erase(x: Tensor) -> None:
    with fallbacks_allowed():
        x[...] = False


def _difference(name: str, case: Case, arrays: list[Array], expected: Reference) -> str | None:
    if name in _KEEP_BITS:
        agree = same_bits(arrays[0], expected.results[0])
        return None if agree.all() else describe_differences(agree, arrays[0], expected.results[0])
    got, want = [widened(x) for x in arrays], [widened(x) for x in expected.results]
    if case.invariants:
        ours, theirs = case.invariants(*got), case.invariants(*want)
        parts = [(f"in {key}, ", ours[key], theirs[key], expected.dtypes[0]) for key in theirs]
    else:
        labels = [f"in result {i}, " if len(got) > 1 else "" for i in range(len(got))]
        parts = list(zip(labels, got, want, expected.dtypes, strict=True))
    for label, found, right, dtype in parts:
        found, right = np.asarray(found), np.asarray(right)
        agree = close_elements(found, right, dtype, case.tolerance, expected.arguments)
        if not np.all(agree):
            bound = f"beyond {case.tolerance.ulps:.3g} ULP, " if case.tolerance.ulps and dtype.kind in "fc" else ""
            operands = case.inputs if is_elementwise(name) else None
            return label + bound + describe_differences(agree, found, right, operands)
    return None
