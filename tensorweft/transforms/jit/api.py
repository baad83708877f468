"""`jit`: a cache of traces in front of a function."""

import collections
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from tensorweft.engine.backends.graph import Graph
from tensorweft.engine.errors import brief, invalid, prefix_error, prefixing_errors, user_stacklevel
from tensorweft.engine.op import OVERRIDES
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.engine.tracing.loans import lends_views
from tensorweft.transforms.jit.cache_entry import CacheEntry, CallInputs
from tensorweft.transforms.jit.signature import CacheKey, Parameters
from tensorweft.transforms.pytree.wrappers import Wrapper, Wrapping
from tensorweft.transforms.staging.executable import Segment, executable_for

P = ParamSpec("P")
R = TypeVar("R")

_MAX_TRACES = 64
_MAX_LARGE_TRACES = 4  # traces with large constants that have served only one call
_RETRACES_TO_WARN = 8


class Lowered:
    """What a call of a jitted function runs. It prints as its graph, followed by its shaders."""

    graph: Graph
    """The kernel calls that are left once dead, repeated and constant work is gone."""
    wgsl: str
    """The shaders into which webgpu fuses them."""

    def __init__(self, graph: Graph, shaders: list[str]) -> None:
        self.graph, self.wgsl = graph, "\n".join(shaders)

    def __repr__(self) -> str:
        return f"{self.graph}\n\n{self.wgsl}".rstrip()


class _TraceCache:
    """Those of one function. Copies of a jitted layer share them, as guards hold for any layer that is built alike."""

    def __init__(self, name: str, parameters: Parameters) -> None:
        self._name, self._parameters = name, parameters
        self._programs: dict[Hashable, tuple[CacheEntry, ...]] = {}
        """For each signature, those whose guards differ. The last to be used comes first."""
        self._recent: collections.OrderedDict[CacheEntry, Hashable] = collections.OrderedDict()
        self.assigns: bool | None = None
        """Whether any trace has changed the Python state around it. None before the first."""
        self._has_warned_of_cost = False
        self.lock = threading.RLock()
        self._last_key: CacheKey | None = None
        self._causes: collections.Counter[str] = collections.Counter()

    def prepare(self, function: Any, tree: Any, leaves: list[Any], key: CacheKey) -> tuple[CacheEntry, CallInputs]:
        shared: frozenset[int] = frozenset()
        while True:
            program, binding = self._find(function, (key, shared), leaves) or self._trace(
                function, key, shared, tree, leaves
            )
            if (more := program.overlaps(binding.cells)) <= shared:
                return program, binding
            shared |= more

    def _find(self, function: Any, variant: Hashable, leaves: list[Any]) -> tuple[CacheEntry, CallInputs] | None:
        for program in (programs := self._programs.get(variant, ())):
            if binding := program.bind(function, leaves):
                program.is_replayed = True
                if len(self._recent) > 1:
                    with self.lock:
                        if program in self._recent:
                            self._recent.move_to_end(program)
                            if program is not programs[0]:
                                self._programs[variant] = (program, *self._others(variant, program))
                return program, binding
        return None

    def _trace(
        self, function: Any, key: CacheKey, shared: frozenset[int], tree: Any, leaves: list[Any]
    ) -> tuple[CacheEntry, CallInputs]:
        known = self._programs.get(variant := (key, shared), ())
        with self.lock:  # until it ends, the function's state may hold stand-ins
            if self._programs.get(variant, ()) is not known and (found := self._find(function, variant, leaves)):
                return found
            self._note_retrace(key, known[0].culprit(function, leaves) if known else None)
            program = CacheEntry(function, tree, leaves, self._parameters.names_of(tree), shared)
            binding, program.first = program.first, None
            self.assigns = self.assigns or program.assigns
            if program.doubt:
                self._note_cause(program.doubt, "cannot be guarded. Move that out of the function")
            else:
                self._keep(variant, program)
            if program.costly and not self._has_warned_of_cost:
                self._has_warned_of_cost = True
                self._warn(f"looks through {program.costly} for changes on each call. A tensor would be faster")
        assert binding
        return program, binding

    def _keep(self, variant: Hashable, program: CacheEntry) -> None:
        programs = self._programs[variant] = (program, *self._programs.get(variant, ()))
        self._recent[program] = variant
        # A captured batch that is another on each call would else be kept many times over.
        dropped = [each for each in programs if each.is_large and not each.is_replayed][_MAX_LARGE_TRACES:]
        for each in dropped or list(self._recent)[:-_MAX_TRACES]:
            variant = self._recent.pop(each)
            self._programs[variant] = self._others(variant, each)
            if not self._programs[variant]:
                del self._programs[variant]

    def _others(self, variant: Hashable, program: CacheEntry) -> tuple[CacheEntry, ...]:
        return tuple(each for each in self._programs[variant] if each is not program)

    def _note_retrace(self, key: CacheKey, culprit: str | None) -> None:
        before, self._last_key = self._last_key, key
        if culprit:
            self._note_cause(culprit, "changes. Keep what changes in a tensor of one shape, or pass it as an argument")
        elif before:
            reason = "changes its shape, dtype, structure or static value. Pad it, or make it a tensor"
            for argument in self._parameters.changes(before, key):
                self._note_cause(argument, reason)

    def _note_cause(self, cause: str, reason: str) -> None:
        self._causes[cause] += 1
        if self._causes[cause] == _RETRACES_TO_WARN:
            self._warn(f"has been traced {_RETRACES_TO_WARN} more times because {cause} {reason}")

    def _warn(self, message: str) -> None:
        warnings.warn(f"jit: {self._name} {message}.", RuntimeWarning, stacklevel=user_stacklevel())


class Jitted(Wrapper, Generic[P, R]):
    def __init__(self, function: Callable[P, R], parameters: Parameters, traces: _TraceCache | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._parameters = function, parameters
        self._traces = traces or _TraceCache(getattr(function, "__name__", "the function"), parameters)
        self._wrapping = Wrapping(Jitted, (parameters, self._traces), {})

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """By name, as a function is, or else without the traces."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (Jitted, (self._function, self._parameters))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if TRACE.get() is not None or lends_views():
            return self._function(*args, **kwargs)
        tree, leaves, key = self._parameters.read(args, kwargs)
        if OVERRIDES and any(type(leaf) in OVERRIDES for leaf in leaves):
            return self._function(*args, **kwargs)
        if self._traces.assigns is False:
            return self._run(tree, leaves, key)
        with self._traces.lock:  # else two threads could start from the same state
            return self._run(tree, leaves, key)

    def _run(self, tree: Any, leaves: list[Any], key: CacheKey) -> R:
        program, binding = self._traces.prepare(self._function, tree, leaves, key)
        if others := program.without_aliases(binding, tree):
            return self._run(*self._parameters.read_tree(others))
        try:
            result: R = program.run(binding, tree, leaves)
        except (MemoryError, RuntimeError) as error:  # the device's, which no op has seen
            prefix_error(error, "jit", again=False)
            raise
        return result

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> Lowered:
        """The graph and the WGSL for these arguments. Nothing runs but the work on constants."""
        program, _ = self._traces.prepare(self._function, *self._parameters.read(args, kwargs))
        executable = executable_for(program.graph)
        functions = [step.function for step in executable.steps if isinstance(step, Segment)]
        return Lowered(executable.graph, [text for each in functions for text in getattr(each, "shaders", list)()])


class _Method(functools.partial[Any]):
    """A jitted method of one instance."""

    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        return Jitted.lower(self.func, *self.args, *args, **kwargs)  # type: ignore[arg-type]


@overload
def jit(
    fun: Callable[P, R],
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
) -> Jitted[P, R]: ...
@overload
def jit(
    *, static_argnums: int | Sequence[int] | None = None, static_argnames: str | Iterable[str] | None = None
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(fun: Any = None, *, static_argnums: Any = None, static_argnames: Any = None) -> Any:
    """`fun`, traced once for each signature, fused, and replayed without running its Python again.

    The signature is the structure of the arguments, their shapes, dtypes and devices, and the values of the static
    ones. Tensors that `fun` captures are read afresh on each call, and it is traced again if anything else that it
    reads has changed. Its writes and assignments reach the caller.
    ``jit(f).lower(*args)`` shows the graph and its WGSL.

    >>> total = tw.zeros(2)
    >>> @tw.jit
    ... def add_squares(x):
    ...     total[...] += x * x
    >>> add_squares(tw.array([1.0, 2.0])); add_squares(tw.array([3.0, 4.0]))
    >>> total.tolist()
    [10.0, 20.0]
    """
    if fun is None:
        return functools.partial(jit, static_argnums=static_argnums, static_argnames=static_argnames)
    with prefixing_errors("jit"):
        if not callable(fun):
            raise invalid(TypeError, f"fun must be a function, but got {brief(fun)}. Write jit(f)(x).")
        return Jitted(fun, Parameters(fun, static_argnums, static_argnames))
