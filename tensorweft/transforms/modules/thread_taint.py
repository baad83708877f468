"""Taint tracking for what a worker thread computes from the parameters of a module that is being differentiated.

Only the thread that called `grad` sees the traced parameters; to any other they are constants. That is harmless if the
worker only logs them. But if its result goes into the loss, the gradient would silently be incomplete. So while the
differentiating thread waits for a worker, the parameters that the worker reads are marked, the mark spreads to what is
computed from them, and a mark on the loss is an error.
"""

import sys
import threading
from typing import Any

from tensorweft.engine.arguments import map_tensors
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.engine.tracing.interpreter import Attrs, HigherOrderPrimitive, Inputs, Interpreter
from tensorweft.kernel_names import StopGradient

_THREADING = {"concurrent", "multiprocessing", "queue", "threading"}
_FOR_RESULTS = {"as_completed", "get", "join", "result", "start"}


def blocking_calls(thread: int) -> set[str]:
    """The names of the standard library's calls in which `thread` waits for another. Empty if it is running."""
    frame, names = sys._current_frames().get(thread), set()
    if frame is not None and frame.f_globals is vars(threading):
        while frame and (module := str(frame.f_globals.get("__name__"))).partition(".")[0] in _THREADING:
            names.add("result" if module.startswith("concurrent.") else frame.f_code.co_name)
            frame = frame.f_back
    return names


def waits_for_results(waits: set[str]) -> bool:
    """Whether those calls wait for a worker's result. `Future.result` and `Thread.join` do; a barrier does not."""
    return not _FOR_RESULTS.isdisjoint(waits)


class Taint(Interpreter):
    """An interpreter that marks each float computed from a marked one. Marks mean nothing once `spreads` is off."""

    def __init__(self) -> None:
        super().__init__("thread")
        self.level, self.spreads = -1, True  # beneath all transforms

    def mark(self, value: Value) -> Value:
        return Traced(self, value.alias()) if self.spreads and value.dtype.kind in "fc" else value

    def unmark(self, value: Value) -> Value:
        while isinstance(value, Traced) and value.interpreter is self:
            value = value.inner
        return value

    def is_on(self, value: Any) -> bool:
        while isinstance(value, Traced) and value.interpreter is not self:
            value = getattr(value, "inner", None)
        return isinstance(value, Traced)

    def _unmarked(self, x: Tensor) -> Tensor:
        return Tensor(self.unmark(x._current()).alias())

    def _marked(self, x: Tensor) -> Tensor:
        return Tensor(self.mark(x._value).alias())

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        made: Any = ENGINE.run_kernel(name, map_tensors(self._unmarked, inputs), attrs)
        if name == StopGradient:
            return made
        return tuple(map(self._marked, made)) if type(made) is tuple else self._marked(made)

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        return list(map(self._marked, primitive(list(map(self._unmarked, xs)))))
