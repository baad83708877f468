"""Noticing that a trace used state that no guard can check: other libraries' random generators, iterators, clocks and
files.
"""

import pickle
import random
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tensorweft.engine.errors import invalid
from tensorweft.transforms.guards.libraries import package_of

T = TypeVar("T")

_DRAW = "Draw with tw.random, or outside the function and pass the numbers as an argument."
_PASS = "Do that outside the function, and pass the result as an argument."
_CLOCKS = {"datetime.now", "datetime.today", "datetime.utcnow", "date.today"}
_STATELESS_PACKAGES = {"tensorweft", "builtins", "math", "functools", "_functools", "itertools", "typing"}
_SYSTEM_CALLS = {"urandom", "open", "input", "stat", "listdir", "scandir"}
_PASS_THROUGH_PACKAGES = {"random", "secrets", "uuid", "numpy", "contextlib"}
_PASS_THROUGH_PACKAGES |= {"pathlib", "os", "genericpath", "glob", "codecs", "gzip", "zipfile"}


def is_generator(obj: Any) -> bool:
    kinds: Any = random.Random
    if "numpy.random" in sys.modules:
        kinds = kinds, np.random.Generator, np.random.RandomState, np.random.BitGenerator
    return issubclass(type(obj), kinds)


def _is_our_io(module: object) -> bool:
    return str(module).startswith("tensorweft.io")


def _is_pass_through(module: object) -> bool:
    """Whether the module makes system calls only on its caller's behalf, so that they count as the caller's."""
    return package_of(module) in _PASS_THROUGH_PACKAGES or _is_our_io(module) or module == "tensorweft.engine.op"


def _state(generator: Any) -> Any:
    return None if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)


def _global_states() -> list[Any]:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    states = [random.getstate(), numpy and pickle.dumps(numpy.get_state(legacy=False))]
    return [*states, hasattr(torch, "get_rng_state") and torch.get_rng_state().numpy().tobytes()]  # type: ignore[union-attr]


class UnguardedState:
    """The unguardable state that a function can reach, and whether it used any during the trace.

    That the code names such state does not show that it uses it, so `watch` observes the trace with a profiler.
    """

    def __init__(self) -> None:
        self.generators: list[tuple[str, Any]] = []
        self.iterators: list[tuple[str, Any]] = []
        self.logs: list[tuple[str, Any]] = []
        """The files that are open for writing."""
        self.codes: set[int] = set()
        """The ids of the user's code objects."""
        self.ran: set[int] = set()
        """The ids of all the code objects that were seen to run."""
        self.needs_profiler = False
        """Whether calls have to be observed, which slows the trace."""
        self.may_draw = False
        """Whether a library may draw from a global random generator that the code does not name."""
        self.violation: str | None = None
        """What the function was seen to do that a replay would get wrong, with the remedy. It is an error."""
        self.unguardable: str | None = None
        """What the function may have depended on. It is no error, but the trace then serves only one call."""

    def note_library(self, module: object, is_whole: bool = False) -> None:
        """Note that the code uses a library's module: a known part of it, or with `is_whole`, any part."""
        if (package := package_of(module)) not in _STATELESS_PACKAGES or _is_our_io(module):
            is_familiar = package in ("tensorweft", "numpy") or package in sys.stdlib_module_names
            self.needs_profiler = True
            self.may_draw |= is_whole or not is_familiar or "random" in str(module)

    def watch(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function`, and set `violation` or `unguardable` if it uses any of this state."""
        if not (self.needs_profiler or self.generators or self.iterators or self.logs):
            return function(*args)
        shared = self.may_draw and _global_states()
        states = [_state(each) for _, each in self.generators]
        ends = [each.tell() for _, each in self.logs]
        self._frames = {each.gi_frame: name for name, each in self.iterators if type(each) is types.GeneratorType}
        self._opaque = next((name for name, each in self.iterators if type(each) is not types.GeneratorType), None)
        profiler: Any = sys.getprofile()
        try:
            sys.setprofile(self._on_profile_event)
            result = function(*args)
        finally:
            sys.setprofile(profiler if callable(profiler) else None)
            if profiler and not callable(profiler):  # cProfile's, before Python 3.12
                profiler.enable()
        for (name, each), state in zip(self.generators, states, strict=True):
            if _state(each) != state:
                self.violation = f"draws from {name}, so each call would get the same numbers. {_DRAW}"
        for (name, each), end in zip(self.logs, ends, strict=True):
            if each.closed or each.tell() != end:
                self.unguardable = f"what it writes to {name}"
        if shared and _global_states() != shared:  # a library has drawn, or else another thread
            self.unguardable = "the random state of Python, NumPy or PyTorch"
        self.unguardable = self.unguardable or self._opaque
        return result

    def _on_profile_event(self, frame: Any, event: str, callee: Any) -> None:
        if event == "call":
            self.ran.add(id(frame.f_code))
            if frame in self._frames:
                self.violation = f"advances {self._frames[frame]}, so each call would get the same item. {_PASS}"
        elif event == "c_call" and id(frame.f_code) in self.codes:
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            if (callee.__module__ == "time" and callee.__name__ != "sleep") or callee.__qualname__ in _CLOCKS:
                self.violation = f"reads the clock at {line}, so each call would get the same time. {_PASS}"
            elif callee is next and self._opaque:
                self.violation = f"advances {self._opaque} at {line}, so each call would get the same item. {_PASS}"
        if event == "c_call" and callee.__name__ in _SYSTEM_CALLS:
            while frame.f_back and _is_pass_through(frame.f_globals.get("__name__")):
                frame = frame.f_back
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            if id(frame.f_code) in self.codes and callee.__name__ == "urandom":
                self.violation = f"asks the system for random bits at {line}, so each call would get the same. {_DRAW}"
            elif id(frame.f_code) in self.codes:
                self.unguardable = f"what it reads or writes at {line}"

    def raise_violation(self) -> None:
        if self.violation:
            raise invalid(RuntimeError, f"the function's Python runs once, but it {self.violation}", "jit")
