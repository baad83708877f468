"""`check_kernel`: comparing one kernel's backends and rules with the cpu, on inputs that its author chooses."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorweft import kernel_names
from tensorweft.engine import discovery, dtypes, registry
from tensorweft.engine.arguments import map_tensors
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike, backend_names, find_backend
from tensorweft.engine.backends.fallback import fallbacks_allowed
from tensorweft.engine.backends.protocol import Backend, Spec
from tensorweft.engine.dispatch.execute import decompose
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.profiling.profile import profile
from tensorweft.engine.registry import BATCHING, DECOMPOSITIONS, KERNELS
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Attrs
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.testing._case import LAYOUTS, Case, Operands
from tensorweft.testing._compare import describe_call, describe_differences
from tensorweft.testing._conformance import listed_backends, provider, reference
from tensorweft.testing._data import Array, dtype_of, float_limits, widened
from tensorweft.testing._operands import as_tuple, changed_inputs, named_operands, read, upload_as

_BATCH = 3


@op
def check_kernel(
    name: str,
    inputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None = None,
    *,
    backends: Iterable[DeviceLike] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raise AssertionError unless everything that is registered for a kernel agrees with the cpu on these inputs.

    That is its kernel on each of `backends`, by default all that have one, and its shape rule, decomposition and
    batching rule. Kernels also get the inputs as strided views, and must not change them. It is a failure too if a
    backend declines the call or falls back, or if there is nothing to compare.

    An input is a tensor or what converts to one, a list of tensors or arrays, or None. Integers must be equal. By
    default `rtol` is 100 epsilons, or 2 for a 16-bit float, and `atol` is `rtol` times the results' median size.

    >>> tw.testing.check_kernel("Hypot", {"a": [3.0, 5.0], "b": [4.0, 12.0]}, backends=[tw.get_backend()])
    """
    registry.check_name(name, "kernel", "check_kernel")
    if not isinstance(inputs, Mapping) or not isinstance(attrs, Mapping | None):
        message = f"inputs and attrs must be dicts by name, but got {brief(inputs)} and {brief(attrs)}."
        raise invalid(TypeError, f"{message} Pass them as to run_kernel.")
    registry.load_built_ins()
    discovery.load_all()
    if name not in KERNELS["cpu"] and name not in DECOMPOSITIONS:
        message = f"{name!r} has no cpu kernel or decomposition to compare with.{discovery.explain_absence()}"
        raise AssertionError(f"check_kernel: {message} Check its spelling, or register one.")
    if backends is None:
        backends = [each for each in backend_names() if each != "meta" and name in KERNELS[each]] or ["cpu"]
    chosen = listed_backends(backends, "check_kernel")
    arrays = {key: _as_arrays(x, key) for key, x in inputs.items()}
    with fallbacks_allowed(), np.errstate(all="ignore"):
        _Check(name, arrays, attrs or {}, rtol, atol).run(chosen)


def _as_arrays(x: Any, key: str) -> Any:
    if isinstance(x, list | tuple) and x and all(isinstance(each, Tensor | np.ndarray) for each in x):
        return [_as_arrays(each, key) for each in x]
    return None if x is None else read(convert_to_tensor(x, key, backend=find_backend("cpu")))


@dataclass
class _Check:
    name: str
    arrays: Operands
    attrs: Mapping[str, Any]
    rtol: float | None
    atol: float | None

    def run(self, backends: list[Backend]) -> None:
        name, cpu = self.name, find_backend("cpu")
        expected = self.reference(self.arrays)
        for backend in backends:
            for layout in LAYOUTS:
                self.check_backend(backend, layout, expected)
            self.check_in_place(backend, expected)
        # Comparing the reference with itself checks nothing.
        compared = [name in kernel_names.SIGNATURES or any(backend is not cpu for backend in backends)]
        compared.append(name in KERNELS["meta"] and self.check_shape_rule(expected))
        compared.append(name in DECOMPOSITIONS and name in KERNELS["cpu"] and self.check_decomposition(expected))
        compared.append(name in BATCHING and BATCHING[name].from_plugin and self.check_batching(backends))
        if not any(compared):
            message = f"check_kernel: there is nothing to compare {name!r} on cpu ({provider(name, 'cpu')}) with."
            raise AssertionError(f"{message} Name another backend, or register a shape rule or a decomposition.")

    def failure(self, who: str, problem: str) -> AssertionError:
        return AssertionError(f"check_kernel: {self.name} {who}: {problem}\n{describe_call(self.arrays, self.attrs)}")

    def call(self, who: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise self.failure(who, f"it raised {type(error).__name__}: {error}") from error

    def reference(self, arrays: Operands) -> list[Array]:
        if self.name in kernel_names.SIGNATURES:
            _, results, types = self.call("in the reference", reference, self.name, Case("", arrays, self.attrs))
            return list(map(host.cast, results, types))
        cpu, who = find_backend("cpu"), f"on cpu ({provider(self.name, 'cpu')})"
        results = self.call(who, ENGINE.run_kernel, self.name, _placed(arrays, cpu), self.attrs, backend=cpu)
        return [read(x) for x in as_tuple(results)]

    def check_backend(self, backend: Backend, layout: str, expected: list[Array]) -> None:
        who = f"on {backend.name} ({provider(self.name, backend.name)}), with {layout} inputs"
        # A kernel may decline a view, as long as the final answer is right.
        must_serve = layout == "contiguous"
        if must_serve and self.call(who, self.declines, backend):
            raise self.failure(who, "it declined the call, so nothing of it was checked")
        tensors = _placed(self.arrays, backend, layout)
        with profile() as seen:
            results = self.call(who, ENGINE.run_kernel, self.name, tensors, self.attrs, backend=backend)
        if must_serve and seen.fallbacks:
            raise self.failure(who, f"{seen.fallbacks[0]} fell back to the CPU, so nothing of it was checked")
        self.compare(who, results, expected)
        if changed := changed_inputs(tensors, self.arrays):
            raise self.failure(who, f"it changed its input {changed[0]}")

    def check_in_place(self, backend: Backend, expected: list[Array]) -> None:
        entry, first = KERNELS[backend.name].get(self.name), next(iter(self.arrays.values()), None)
        fits = isinstance(first, np.ndarray) and [(x.shape, x.dtype) for x in expected] == [(first.shape, first.dtype)]
        if entry and entry.options.in_place and fits:
            who = f"on {backend.name} ({entry.owner}), in place"
            tensors = map_tensors(Tensor.copy, _placed(self.arrays, backend))
            self.compare(who, self.call(who, ENGINE.run_kernel, self.name, tensors, self.attrs, donate=True), expected)

    def declines(self, backend: Backend) -> bool:
        """Whether the kernel declines the call.

        The engine would silently go on to the kernel that this one replaced.
        """
        entry, given = KERNELS[backend.name].get(self.name), named_operands(self.arrays)
        types = [*map(dtype_of, given.values()), *(each for each in self.attrs.values() if isinstance(each, DType))]
        if not entry or not backend.dtypes.issuperset(types):
            return False
        tensors = _placed(self.arrays, backend)
        arguments = map_tensors(lambda x: x._value.data, tensors) if given else {**tensors, **backend.placement}
        return backend.call(entry.function, {**arguments, **self.attrs}) is NotImplemented

    def check_shape_rule(self, expected: list[Array]) -> bool:
        meta, rule = find_backend("meta"), KERNELS["meta"][self.name]
        who = f"in the shape rule of {rule.owner}"
        specs = map_tensors(lambda x: Spec(x.shape, dtype_of(x)), self.arrays)
        got = self.call(who, meta.call, rule.function, {**specs, **self.attrs})
        if got is not NotImplemented:
            self.compare_specs(who, list(got) if type(got) is tuple else [got], expected)
        return got is not NotImplemented

    def check_decomposition(self, expected: list[Array]) -> bool:
        who = f"in the decomposition of {DECOMPOSITIONS.owner(self.name)}"
        tensors = _placed(self.arrays, find_backend("cpu"))
        results = self.call(who, decompose, self.name, tensors, self.attrs)
        if results is not NotImplemented:
            self.compare(who, results, expected)
        if changed := changed_inputs(tensors, self.arrays):
            raise self.failure(who, f"it changed its input {changed[0]}")
        return results is not NotImplemented

    def check_batching(self, backends: list[Backend]) -> bool:
        keys = [key for key, x in self.arrays.items() if x is not None]
        for batched in _subsets(keys):
            stacks = batches_of(self.name, self.arrays, self.attrs, batched)
            members = [map_tensors(operator.itemgetter((i, ...)), stacks) for i in range(_BATCH)]
            loop = [self.reference({**self.arrays, **member}) for member in members]
            expected = [np.stack(results) for results in zip(*loop, strict=True)]
            for backend in backends:
                who = f"in the batching rule of {BATCHING.owner(self.name)} on {backend.name}"
                who += f", with {' and '.join(batched)} batched"
                tensors = _placed({**self.arrays, **stacks}, backend)
                results = self.call(who, BATCHING[self.name], frozenset(batched), **tensors, **self.attrs)
                self.compare(who, results, expected)
        return bool(keys)

    def compare_specs(self, who: str, got: list[Any], expected: list[Array]) -> None:
        found = [(x.shape, x.dtype) if isinstance(x, Tensor | Spec) else brief(x) for x in got]
        if found != (wanted := [(x.shape, dtype_of(x)) for x in expected]):
            raise self.failure(who, f"the results' shapes and dtypes are {found}, but the cpu gives {wanted}")

    def compare(self, who: str, results: Any, expected: list[Array]) -> None:
        self.compare_specs(who, list(as_tuple(results)), expected)
        for i, (result, right) in enumerate(zip(as_tuple(results), expected, strict=True)):
            got, want = widened(read(result)), widened(right)
            agree = self.close(got, want, result.dtype) if result.dtype.kind in "fc" else got == want
            if not np.all(agree):
                which = f"in result {i}, " if len(expected) > 1 else ""
                raise self.failure(who, which + describe_differences(agree, got, want))

    def close(self, got: Array, want: Array, dtype: DType) -> Any:
        gap, least, _ = float_limits(dtype)
        rtol = gap * (2 if dtype in dtypes.HALVES else 100) if self.rtol is None else self.rtol
        sizes = np.abs(want[np.isfinite(want)])
        atol = least + rtol * (np.median(sizes) if sizes.size else 0) if self.atol is None else self.atol
        return np.isclose(got, want, rtol, atol, equal_nan=True)


def _placed(arrays: Operands, backend: Backend, layout: str = "contiguous") -> dict[str, Any]:
    return map_tensors(lambda x: upload_as(x, backend, layout), arrays)


def _subsets(keys: list[str]) -> Iterator[tuple[str, ...]]:
    """Each input alone, each pair, and all together."""
    for count in sorted({1, 2, len(keys)} - {0}):
        yield from itertools.combinations(keys, count)


def batches_of(name: str, arrays: Operands, attrs: Attrs, keys: Iterable[str]) -> dict[str, Any]:
    """A batch of each input in `keys`. Segment ids stay sorted, and the ids that mark an entry to skip are kept."""
    stacks = map_tensors(lambda x: _batch_of(np.asarray(x)), {key: arrays[key] for key in keys})
    if name in (kernel_names.SegmentReduce, kernel_names.SparseMatMul):
        for key in {"segments", "rows", "columns"} & set(stacks):
            x, end = np.asarray(arrays[key]), np.shape(arrays["b"])[0] if key == "columns" else attrs["size"]
            stacks[key] = np.stack([np.where(x < end, x // (i + 1), x) for i in range(_BATCH)])
    return stacks


def _batch_of(x: Array) -> Array:
    """Stack variants of `x` that are likely to be as valid as it is: floats are scaled down, and others rolled."""
    if dtype_of(x).kind in "fc":
        return np.stack([host.cast(np.asarray(widened(x) * (1 - i / 8)), dtype_of(x)) for i in range(_BATCH)])
    return np.stack([np.roll(x, i) for i in range(_BATCH)])
