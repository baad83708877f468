"""`jit`: a cache of traces in front of a function."""

import collections
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from tensorweft.engine.errors import brief, invalid, sign, signing, user_stacklevel
from tensorweft.engine.graph import Graph
from tensorweft.engine.interpreter import TRACE
from tensorweft.engine.op import OVERRIDES
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.views import base_of
from tensorweft.transforms.staging.program import Program
from tensorweft.transforms.staging.replay import Segment, compiled
from tensorweft.transforms.staging.signature import Key, Parameters

P = ParamSpec("P")
R = TypeVar("R")

_MOST_TRACES = 64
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


class Jitted(Generic[P, R]):
    def __init__(self, function: Callable[P, R], parameters: Parameters) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._parameters = function, parameters
        self._programs: collections.OrderedDict[Hashable, Program] = collections.OrderedDict()
        self._lock = threading.RLock()
        self._last_key: Key | None = None
        self._causes: collections.Counter[str] = collections.Counter()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        """By name, as a function is, or else without the traces."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (Jitted, (self._function, self._parameters))

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if TRACE.get() is not None:
            return self._function(*args, **kwargs)
        tree, leaves, key = self._parameters.read(args, kwargs)
        if OVERRIDES and any(type(leaf) in OVERRIDES for leaf in leaves):
            return self._function(*args, **kwargs)
        program, cells = self._prepare(tree, leaves, key)
        try:
            result: R = program.run(cells, tree, leaves)
        except (MemoryError, RuntimeError) as error:  # the device's, which no op has seen
            sign(error, "jit", again=False)
            raise
        return result

    def lower(self, /, *args: P.args, **kwargs: P.kwargs) -> Lowered:
        """The graph and the WGSL for these arguments. Nothing runs but the work on constants."""
        executable = compiled(self._prepare(*self._parameters.read(args, kwargs))[0].graph)
        functions = [step.function for step in executable.steps if isinstance(step, Segment)]
        return Lowered(executable.graph, [text for each in functions for text in getattr(each, "shaders", list)()])

    def _prepare(self, tree: Any, leaves: list[Any], key: Key) -> tuple[Program, list[Tensor]]:
        program, cells = self._program(key, key, tree, leaves, frozenset())
        shared: frozenset[int] = frozenset()
        while more := program.overlaps(cells):
            shared |= more
            variant = key, *((i, id(base_of(leaves[i])), leaves[i]._geometry) for i in sorted(shared))
            program, cells = self._program(variant, key, tree, leaves, shared)
        return program, cells

    def _program(
        self, variant: Hashable, key: Key, tree: Any, leaves: list[Any], shared: frozenset[int]
    ) -> tuple[Program, list[Tensor]]:
        program = self._programs.get(variant)
        if program and program.watched.structs and (changes := program.watched.changes()):
            if (variant, changes) not in self._programs:
                self._note_cause("a module that it captures", "changes a setting. Keep what changes in a tensor")
            return self._program((variant, changes), key, tree, leaves, shared)
        if program and (strides := program.other_strides(leaves)):
            return self._program((variant, strides), key, tree, leaves, shared)
        found = program.bind(self._function, leaves) if program else None
        if program and isinstance(found, list):
            if len(self._programs) > 1:
                with self._lock:
                    self._programs[variant] = self._programs.pop(variant, program)
            return program, found
        self._note_retrace(key, found)
        program = Program(self._function, tree, leaves, shared)
        cells = program.bind(self._function, leaves)
        assert isinstance(cells, list)
        program.kept = None
        with self._lock:
            self._programs[variant] = program
            if len(self._programs) > _MOST_TRACES:
                self._programs.popitem(last=False)
        return program, cells

    def _note_retrace(self, key: Key, replaced: Any) -> None:
        before, self._last_key = self._last_key, key
        if replaced:
            self._note_cause(replaced, "is replaced. Update it in place, as in x[...] = new, or pass it as an argument")
        elif before:
            reason = "changes its shape, dtype, structure or static value. Pad it, or make it a tensor"
            for argument in self._parameters.changes(before, key):
                self._note_cause(argument, reason)

    def _note_cause(self, cause: str, reason: str) -> None:
        self._causes[cause] += 1
        if self._causes[cause] == _RETRACES_TO_WARN:
            name = getattr(self._function, "__name__", "the function")
            message = f"jit: {name} has been traced {_RETRACES_TO_WARN} more times because {cause} {reason}."
            warnings.warn(message, RuntimeWarning, stacklevel=user_stacklevel())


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
    ones. Tensors that `fun` captures are read afresh on each call, and writes to them and to arguments reach the
    caller. ``jit(f).lower(*args)`` shows the graph and its WGSL.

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
    with signing("jit"):
        if not callable(fun):
            raise invalid(TypeError, f"fun must be a function, but got {brief(fun)}. Write jit(f)(x).")
        return Jitted(fun, Parameters(fun, static_argnums, static_argnames))
