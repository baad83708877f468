"""`jit`: a cache of traces in front of a function."""

import collections
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from tensorweft.engine.backends.graph import Graph
from tensorweft.engine.errors import prefix_error, prefixing_errors, user_stacklevel
from tensorweft.engine.op import OVERRIDES
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.engine.tracing.loans import lends_views
from tensorweft.transforms.jit.cache_entry import CacheEntry, CallInputs
from tensorweft.transforms.jit.signature import CacheKey, Parameters
from tensorweft.transforms.pytree.wrappers import Wrapper, Wrapping
from tensorweft.transforms.staging.executable import Segment, executable_for
from tensorweft.transforms.validation import check_callable

P = ParamSpec("P")
R = TypeVar("R")

_MAX_TRACES = 64
_MAX_LARGE_TRACES = 4  # traces with large constants that have served only one call
_RETRACES_TO_WARN = 8


class Lowered:
    """What a call of a jitted function runs. It prints as its graph, followed by its shaders."""

    graph: Graph
    """The kernel calls that are left after dead code, repeated work and work on constants have been removed."""
    wgsl: str
    """The shaders into which webgpu fuses them."""

    def __init__(self, graph: Graph, shaders: list[str]) -> None:
        self.graph, self.wgsl = graph, "\n".join(shaders)

    def __repr__(self) -> str:
        return f"{self.graph}\n\n{self.wgsl}".rstrip()


class _TraceCache:
    """The traces of one function.

    Copies of a jitted layer share one cache, since guards hold for any layer with the same structure.
    """

    def __init__(self, name: str, parameters: Parameters) -> None:
        self._name, self._parameters = name, parameters
        self._entries: dict[Hashable, tuple[CacheEntry, ...]] = {}
        """For each signature, its entries, which differ in their guards. The most recently used comes first."""
        self._recent: collections.OrderedDict[CacheEntry, Hashable] = collections.OrderedDict()
        self.assigns: bool | None = None
        """Whether any trace has mutated Python state outside the function. None before the first trace."""
        self._has_warned_of_cost = False
        self.lock = threading.RLock()
        self._last_key: CacheKey | None = None
        self._causes: collections.Counter[str] = collections.Counter()

    def prepare(self, function: Any, tree: Any, leaves: list[Any], key: CacheKey) -> tuple[CacheEntry, CallInputs]:
        """Find or trace the entry for a call, and collect its inputs.

        If the function writes to an input that overlaps another, it needs a variant that was traced knowing so.
        `shared` holds the positions of those arguments.
        """
        shared: frozenset[int] = frozenset()
        while True:
            entry, inputs = self._find(function, (key, shared), leaves) or self._trace(
                function, key, shared, tree, leaves
            )
            if (more := entry.overlaps(inputs.tensors)) <= shared:
                return entry, inputs
            shared |= more

    def _find(self, function: Any, variant: Hashable, leaves: list[Any]) -> tuple[CacheEntry, CallInputs] | None:
        for entry in (entries := self._entries.get(variant, ())):
            if inputs := entry.bind(function, leaves):
                entry.is_replayed = True
                if len(self._recent) > 1:
                    with self.lock:
                        if entry in self._recent:
                            self._recent.move_to_end(entry)
                            if entry is not entries[0]:
                                self._entries[variant] = (entry, *self._others(variant, entry))
                return entry, inputs
        return None

    def _trace(
        self, function: Any, key: CacheKey, shared: frozenset[int], tree: Any, leaves: list[Any]
    ) -> tuple[CacheEntry, CallInputs]:
        known = self._entries.get(variant := (key, shared), ())
        with self.lock:  # while it is traced, the function's state may hold tracers
            if self._entries.get(variant, ()) is not known and (found := self._find(function, variant, leaves)):
                return found
            self._note_retrace(key, known[0].failed_guard(function, leaves) if known else None)
            entry = CacheEntry(function, tree, leaves, self._parameters.names_of(tree), shared)
            inputs, entry.first = entry.first, None
            self.assigns = self.assigns or entry.assigns
            if entry.unguardable:
                self._note_cause(entry.unguardable, "cannot be guarded. Move that out of the function")
            else:
                self._keep(variant, entry)
            if entry.costly and not self._has_warned_of_cost:
                self._has_warned_of_cost = True
                self._warn(f"looks through {entry.costly} for changes on each call. A tensor would be faster")
        assert inputs
        return entry, inputs

    def _keep(self, variant: Hashable, entry: CacheEntry) -> None:
        entries = self._entries[variant] = (entry, *self._entries.get(variant, ()))
        self._recent[entry] = variant
        # Otherwise a function that captures a different NumPy batch on each call would keep many of them alive.
        dropped = [each for each in entries if each.is_large and not each.is_replayed][_MAX_LARGE_TRACES:]
        for each in dropped or list(self._recent)[:-_MAX_TRACES]:
            variant = self._recent.pop(each)
            self._entries[variant] = self._others(variant, each)
            if not self._entries[variant]:
                del self._entries[variant]

    def _others(self, variant: Hashable, entry: CacheEntry) -> tuple[CacheEntry, ...]:
        return tuple(each for each in self._entries[variant] if each is not entry)

    def _note_retrace(self, key: CacheKey, failed_guard: str | None) -> None:
        before, self._last_key = self._last_key, key
        if failed_guard:
            self._note_cause(
                failed_guard, "changes. Keep what changes in a tensor of one shape, or pass it as an argument"
            )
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
    """What `jit` returns."""

    def __init__(self, function: Callable[P, R], parameters: Parameters, traces: _TraceCache | None = None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._parameters = function, parameters
        self._traces = traces or _TraceCache(getattr(function, "__name__", "the function"), parameters)
        self._wrapping = Wrapping(Jitted, (parameters, self._traces), {})

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """Pickle a global by its name, as functions are, and any other by its function, without the traces."""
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
        with self._traces.lock:  # otherwise two threads could both mutate the same starting state
            return self._run(tree, leaves, key)

    def _run(self, tree: Any, leaves: list[Any], key: CacheKey) -> R:
        entry, inputs = self._traces.prepare(self._function, tree, leaves, key)
        if others := entry.without_aliases(inputs, tree):
            return self._run(*self._parameters.read_tree(others))
        try:
            result: R = entry.run(inputs, tree, leaves)
        except (MemoryError, RuntimeError) as error:  # these come from the device, so no op has prefixed them
            prefix_error(error, "jit", again=False)
            raise
        return result

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> Lowered:
        """The graph and the WGSL for these arguments. Nothing runs but the work on constants."""
        entry, _ = self._traces.prepare(self._function, *self._parameters.read(args, kwargs))
        executable = executable_for(entry.graph)
        functions = [step.function for step in executable.steps if isinstance(step, Segment)]
        return Lowered(executable.graph, [text for each in functions for text in getattr(each, "shaders", list)()])


class _Method(functools.partial[Any]):
    """A jitted method, bound to an instance."""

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
    check_callable(fun, "jit")
    with prefixing_errors("jit"):
        return Jitted(fun, Parameters(fun, static_argnums, static_argnames))
