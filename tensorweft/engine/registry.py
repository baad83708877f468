"""The tables of kernels, shape rules, decompositions, gradient rules and batching rules, by kernel name.

Built-in ones are registered through the same decorators as those of plugins.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, TypeVar

from tensorweft.engine.cache import BoundedCache
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.kernel_names import SIGNATURES

Kernel: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Kernel)

BUILT_IN_BACKENDS = ("cpu", "webgpu", "meta")
DISTRIBUTIONS: dict[str, str] = {}
"""The name of the distribution, for the module of each entry point."""
VERIFIED = BoundedCache[object](4096)
"""The calls of plugins' kernels whose results have agreed with the current shape rules."""

_LOG: ContextVar[RegistrationLog | None] = ContextVar("tensorweft_registrations", default=None)


class RegistrationOptions(NamedTuple):
    """How a registered function wants to be called."""

    in_place: bool = False
    """For a kernel: whether it takes ``out``."""
    returns_thunks: bool = False
    """For a gradient rule: whether it has the form of `register_gradient`, and not that of `register_vjp`."""
    forward: Kernel | None = None
    """For a gradient rule: what runs in place of the kernel when that is differentiated."""


_DEFAULTS = RegistrationOptions()


class Registration:
    """A function in a table, with the module that put it there and the registration that it replaced."""

    __slots__ = ("from_plugin", "function", "module", "name", "options", "replaced", "table")

    def __init__(self, table: Table, name: str, function: Kernel, module: str, options: RegistrationOptions) -> None:
        self.table = table
        self.name = name
        self.function = function
        self.module = module
        self.options = options
        self.from_plugin = is_plugin_module(module)
        self.replaced = table.get(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def owner(self) -> str:
        return _distribution(self.module) or self.module

    def __str__(self) -> str:
        return f"the {self.table.what} {self.name!r} of {_described(self.module)}"


class RegistrationLog(list[Registration]):
    """What plugins have registered in a block."""

    repeating = False
    """Whether the block may have run before. A module's earlier registrations are then renewed, not duplicated."""


class Table(dict[str, Registration]):
    """The current registration for each kernel name. Importing `modules` registers the built-in ones."""

    remedy = "Choose another name, or pass override=True to replace it."
    changes = 0
    """How often plugins have changed any table. Graphs that were compiled before a change are outdated."""

    def __init__(self, what: str, *modules: str) -> None:
        self.what = what
        self.modules = modules

    def load_built_ins(self) -> None:
        for module in self.modules:
            importlib.import_module(f"tensorweft.{module}")

    def stack(self, name: str) -> Iterator[Registration]:
        """The current registration, and then those that it replaced."""
        entry = self.get(name)
        while entry:
            yield entry
            entry = entry.replaced

    def owner(self, name: str) -> str:
        return self[name].owner

    def owners(self, name: str) -> list[str]:
        return [entry.owner for entry in self.stack(name)]

    def built_in(self, name: str) -> Kernel | None:
        return next((entry.function for entry in self.stack(name) if not entry.from_plugin), None)

    def add(
        self, name: str, function: Kernel, module: str, override: bool = False, options: RegistrationOptions = _DEFAULTS
    ) -> None:
        if not callable(function):
            raise invalid(TypeError, f"a {self.what} must be a function, but got {brief(function)}. Pass one.")
        if name in SIGNATURES and is_plugin_module(module):
            self.load_built_ins()  # or a duplicate would be blamed on whichever came second
        log = _LOG.get()
        Table.changes += is_plugin_module(module)
        if log is not None and log.repeating and is_plugin_module(module):
            for earlier in self.stack(name):
                if earlier.module == module and earlier not in log:
                    earlier.function, earlier.options = function, options
                    return log.append(earlier)
        if name in self and not override:
            message = f"{_described(module)} cannot register the {self.what} {name!r}, which belongs to"
            raise invalid(ValueError, f"{message} {_described(self[name].module)}. {self.remedy}")
        self[name] = entry = Registration(self, name, function, module, options)
        VERIFIED.clear()
        if entry.from_plugin and log is not None:
            log.append(entry)

    def remove(self, entry: Registration) -> None:
        for above in self.stack(entry.name):
            if above.replaced is entry:
                above.replaced = entry.replaced
        if self.get(entry.name) is entry:
            if entry.replaced:
                self[entry.name] = entry.replaced
            else:
                del self[entry.name]
        Table.changes += 1
        VERIFIED.clear()


class _KernelTables(dict[str, Table]):
    def __missing__(self, backend: str) -> Table:
        modules = [f"kernels.{backend}"] if backend in BUILT_IN_BACKENDS else []
        return self.setdefault(backend, Table("shape rule" if backend == "meta" else f"{backend} kernel", *modules))


KERNELS = _KernelTables()
"""A table for each backend. That of meta holds the shape rules."""
DECOMPOSITIONS = Table("decomposition", "decompositions")
GRADIENTS = Table("gradient rule", "gradients")
BATCHING = Table("batching rule", "batching")


def is_plugin_module(module: str) -> bool:
    return module.partition(".")[0] != "tensorweft"


def same_package(a: str, b: str) -> bool:
    """Whether two modules come from one distribution. A namespace package, which has no file, may span several."""
    pairs = zip(a.split("."), b.split("."), strict=False)
    shared = ".".join(part for part, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return a == b or bool(shared and (shared not in sys.modules or getattr(sys.modules[shared], "__file__", None)))


def _distribution(module: str) -> str | None:
    known = {"tensorweft": "tensorweft", **DISTRIBUTIONS}
    return known.get(module) or next((name for entry, name in known.items() if same_package(entry, module)), None)


def _described(module: str) -> str:
    distribution = _distribution(module)
    return f"{distribution} (module {module})" if distribution else f"module {module}"


def calling_module() -> str:
    """The name of the module that called the caller."""
    return str(sys._getframe(2).f_globals.get("__name__"))


def check_name(name: object, what: str, op_name: str) -> None:
    if not isinstance(name, str) or not name:
        kind = ValueError if isinstance(name, str) else TypeError
        raise invalid(kind, f"the {what}'s name must be some text, but got {brief(name)}. Pass the name.", op_name)


def _decorator(
    op_name: str, table: Table, name: str, module: str, override: bool, options: RegistrationOptions = _DEFAULTS
) -> Callable[[F], F]:
    check_name(name, "kernel", op_name)

    def register(function: F) -> F:
        with prefixing_errors(op_name):
            table.add(name, function, module, override, options)
        return function

    return register


def register_kernel(name: str, backend: str, *, override: bool = False, in_place: bool = False) -> Callable[[F], F]:
    """Register a function of the backend's arrays. It gets inputs, then attrs, by keyword, and changes none of them.

    It returns an array, or a tuple of them: each is new, or a view of an input. Or it returns ``NotImplemented``, and
    the call goes to the kernel that it replaced with `override`, else to the decomposition, else to the CPU.

    An `in_place` kernel also takes ``out``. When that is given it is the first input, which nobody else needs any
    more: the kernel overwrites it with the result and returns it.
    """
    check_name(backend, "backend", "register_kernel")
    return _decorator(
        "register_kernel", KERNELS[backend], name, calling_module(), override, RegistrationOptions(in_place)
    )


def register_shape(name: str, *, override: bool = False) -> Callable[[F], F]:
    """Register a function that returns ``(shape, dtype)``, or a tuple of such pairs, from a `Spec` for each input.

    It is the kernel of the `meta` backend, and the results of plugins' kernels are checked against it.
    """
    return _decorator("register_shape", KERNELS["meta"], name, calling_module(), override)


def register_decomposition(name: str, *, override: bool = False) -> Callable[[F], F]:
    """Register the kernel written in other ops, for backends that lack it and transforms that have no rule for it.

    Like a kernel, it may decline a call by returning ``NotImplemented``.
    """
    return _decorator("register_decomposition", DECOMPOSITIONS, name, calling_module(), override)


def register_gradient(name: str, *, override: bool = False) -> Callable[[F], F]:
    """Register ``rule(dy, y, /, **inputs, **attrs)``, which returns a thunk for each differentiable input.

    A thunk is a function of no arguments that gives the input's cotangent, and a list of tensors gets a list of them.
    A cotangent is summed over the axes along which its input was broadcast, and cast to the input's dtype. If the rule
    uses `dy` only in its thunks, and calls nothing once it has defined one, the tape keeps only what the needed thunks
    refer to. Otherwise it keeps all the inputs and `y`.
    """
    return _decorator(
        "register_gradient", GRADIENTS, name, calling_module(), override, RegistrationOptions(returns_thunks=True)
    )


def register_vjp(name: str, *, forward: Kernel | None = None, override: bool = False) -> Callable[[F], F]:
    """Register ``rule(y, needed, /, **inputs, **attrs)``, which returns a function from `dy` to all the cotangents.

    The rule runs in the forward pass, and the tape keeps what that function refers to. The function returns a dict by
    input name, and may leave out the inputs that are not in the set `needed`. Where the inputs share no work, the rule
    may return a dict with one function of `dy` for each. Cotangents are summed and cast as for `register_gradient`.

    When the kernel is differentiated, ``forward(**inputs, **attrs)`` runs in its place if that is given. It is written
    in ops, and returns ``(y, saved)``. The rule then gets this pair as its first argument.
    """
    if not (forward is None or callable(forward)):
        raise invalid(TypeError, f"forward must be a function, but got {brief(forward)}. Pass one.", "register_vjp")
    return _decorator("register_vjp", GRADIENTS, name, calling_module(), override, RegistrationOptions(forward=forward))


def register_batching(name: str, *, override: bool = False) -> Callable[[F], F]:
    """Register ``rule(batched, /, **inputs, **attrs)``, which runs the kernel on a whole batch, written in ops.

    `batched` is the set of the names of the inputs that have an extra first axis. Every result must have it too.
    """
    return _decorator("register_batching", BATCHING, name, calling_module(), override)


def unregister(function: Kernel) -> None:
    """Undo each registration of a kernel or a rule. Whatever it replaced applies again."""
    stacks = [table.stack(name) for table in _tables() for name in list(table)]
    found = [entry for stack in stacks for entry in stack if entry.from_plugin and entry.function == function]
    if not found:
        message = f"{brief(function)} is not registered. Pass the function that you gave to a register_ decorator."
        raise invalid(ValueError, message, "unregister")
    undo(found)


def _tables() -> list[Table]:
    return [*KERNELS.values(), DECOMPOSITIONS, GRADIENTS, BATCHING]


def load_built_ins() -> None:
    for table in (*(KERNELS[backend] for backend in BUILT_IN_BACKENDS), *_tables()):
        table.load_built_ins()


@contextlib.contextmanager
def recording(repeating: bool = False) -> Iterator[RegistrationLog]:
    """Collect what plugins register in the block, except inside a nested `recording`."""
    made = RegistrationLog()
    made.repeating = repeating
    token = _LOG.set(made)
    try:
        yield made
    finally:
        _LOG.reset(token)


def undo(made: Iterable[Registration]) -> None:
    for entry in made:
        entry.table.remove(entry)
