"""Lending a module's tensors to a transform, so that its function can run on the module itself rather than a copy.

For the length of the call each parameter resolves to a substitute, such as the traced tensor that `grad` made of it.
So the gradient is recorded however the function reaches the parameter: through an argument, a closure or a global.
Other threads keep seeing the plain tensor.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.tensor import Outdated, RunningTransform, Tensor, Traced
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.engine.tracing.loans import LOAN, Lent, Loan, running_loans
from tensorweft.ops._shared import views
from tensorweft.ops.indexing.dynamic_slice import DynamicSlice
from tensorweft.transforms.modules.journal import Change, Journal, peek
from tensorweft.transforms.modules.thread_taint import Taint, blocking_calls, waits_for_results

T = TypeVar("T")


class Lending(Loan):
    """One call with lent tensors.

    Afterwards the modules keep what the function wrote or assigned to them, with this transform's tracers unwrapped.
    """

    def __init__(self, interpreter: RunningTransform | None) -> None:
        super().__init__(interpreter)
        self.journal = Journal()
        self.changes: list[Change] = []
        self._lent: list[tuple[Tensor, Value | None]] = []
        """Each lent tensor, with the Value that its substitute has as long as there is nothing to write back."""
        self.read_by_others: set[int] = set()
        """The ids of the lent tensors that other threads read while this thread waited."""
        self.taint: Taint | None = None
        """Marks what they computed from those, if this thread was waiting for their results."""
        self._thread = threading.get_ident()

    def for_other_thread(self, tensor: Tensor, value: Value) -> Value:
        if self.interpreter and (waits := blocking_calls(self._thread)):
            self.read_by_others.add(id(tensor))
            if waits_for_results(waits):
                self.taint = taint = self.taint or Taint()
                return taint.mark(value)
        return value

    def run(self, pairs: Iterable[tuple[Tensor, Tensor]], function: Callable[[], T]) -> T:
        """Call `function` while the first tensor of each pair resolves to the second.

        The tensors that `function` returns must be snapshots, since a lent tensor reverts when the call ends.
        """
        try:
            for tensor, substitute in pairs:
                self._lend(tensor, substitute, substitute._value)
            result: T = call_with(LOAN, self, self.journal.run, function)
            self._end()
        except BaseException:  # no `finally`, since Ctrl-C may also come during the first `_end`
            self._end()
            raise
        return result

    def _lend(self, tensor: Tensor, substitute: Tensor, unchanged: Value | None, plain: Value | None = None) -> None:
        if tensor._base is not None:
            views.unlink_if_alone(tensor)
        group = views.view_group_of(tensor)
        with group.lock:
            self._lent.append((tensor, unchanged))
            if type(lent := tensor._value) is not Lent:
                lent = Lent(lent if tensor._base is None or type(lent) is Outdated else Outdated(lent), tensor._base)
            lent.plain = plain or lent.plain
            lent.loans += (self,)
            self.substitutes[id(tensor)] = substitute
            self.has_views |= tensor._base is not None
            tensor._value = lent
            group.release()

    def _end(self) -> None:
        if self.taint:
            self.taint.spreads = False
        while self._lent:
            tensor, unchanged = self._lent[-1]
            self._give_back(tensor, unchanged)
            self._lent.pop()
        if self.journal.modules:
            for tensor in self.journal.tensors() if self.interpreter else ():
                if self.trace or type(tensor._value) is not Concrete:
                    self._unwrap_in_place(tensor)
            self.changes = self.journal.commit()

    def _give_back(self, tensor: Tensor, unchanged: Value | None) -> None:
        """End the loan of one tensor, and pass on any write that the function made to it."""
        group = views.view_group_of(tensor)
        with group.lock:
            if type(lent := tensor._value) is Lent:
                lent.loans = () if lent.loans == (self,) else tuple(loan for loan in lent.loans if loan is not self)
                if not lent.loans:
                    tensor._value = self.taint.unmark(lent.plain) if self.taint else lent.plain
            group.release()
            if (substitute := self.substitutes.get(id(tensor))) is not None and substitute._value is not unchanged:
                views.replace(tensor, Tensor(self._inner(substitute._value)))
                shield_from_threads(tensor)
            self.substitutes.pop(id(tensor), None)

    def _inner(self, value: Value) -> Value:
        return value.inner if isinstance(value, Traced) and value.interpreter is self.interpreter else value

    def _unwrap_in_place(self, tensor: Tensor) -> None:
        """Remove this transform's tracer from a tensor that the function left in a module."""
        if isinstance(base := views.base_of(tensor), DynamicSlice):
            self._unwrap_in_place(base._source)
            if self._inner(base._value) is not base._value:
                base._current()  # reading it slices the source again
        elif (inner := self._inner(value := peek(base))) is not value:
            with views.locked(base):
                views.view_group_of(base).release()
                base._put(inner.alias())
        if tensor is not base and self._inner(tensor._value) is not tensor._value:
            tensor._value = Outdated(tensor._value)


def shield_from_threads(x: Tensor) -> None:
    """Call it when the traced tensor `x` is stored in a module, where other threads may find it.

    It lends `x` to the running transform, so that those threads get its elements and not its tracer.
    """
    if LOAN.get() is None or TRACE.get() or type(tensor := views.base_of(x)) is not Tensor:
        return
    if not (isinstance(value := tensor._current(), Traced) and value.readable):
        return
    plain: Any = value
    while isinstance(plain, Traced):
        plain = plain.inner
    for loan in running_loans():
        if loan.interpreter is value.interpreter and id(tensor) not in loan.substitutes and isinstance(loan, Lending):
            loan._lend(tensor, Tensor(value), value if value.inner is plain else None, plain.alias())
