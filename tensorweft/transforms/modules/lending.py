"""Calling a transform's function on modules themselves, whose tensors are lent to it."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tensorweft.engine.backends.value import Concrete, Value
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.tensor import Outdated, RunningTransform, Tensor, Traced
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.engine.tracing.loans import LOAN, Lent, Loan, running_loans
from tensorweft.ops._shared import views
from tensorweft.ops.indexing.dynamic_slice import Window
from tensorweft.transforms.modules.journal import Change, Journal, peek
from tensorweft.transforms.modules.thread_taint import Taint, blocking_calls, waits_for_results

T = TypeVar("T")


class Lending(Loan):
    """Afterwards the modules hold what the function left in them, as the next interpreter sees it."""

    def __init__(self, interpreter: RunningTransform | None) -> None:
        super().__init__(interpreter)
        self.journal = Journal()
        self.changes: list[Change] = []
        self._cells: list[tuple[Tensor, Value | None]] = []
        """Each with the Value of its stand-in for which nothing has to be written back."""
        self.read_by_others: set[int] = set()
        """The ids of the cells that other threads read while this one waited."""
        self.taint: Taint | None = None
        """On what they computed from those, if it waited for their results."""
        self._thread = threading.get_ident()

    def for_other_thread(self, cell: Tensor, value: Value) -> Value:
        if self.interpreter and (waits := blocking_calls(self._thread)):
            self.read_by_others.add(id(cell))
            if waits_for_results(waits):
                self.taint = taint = self.taint or Taint()
                return taint.mark(value)
        return value

    def run(self, pairs: Iterable[tuple[Tensor, Tensor]], function: Callable[[], T]) -> T:
        """Call `function` while each cell has its stand-in. The tensors that it returns must be snapshots."""
        try:
            for cell, stand_in in pairs:
                self._lend(cell, stand_in, stand_in._value)
            result: T = call_with(LOAN, self, self.journal.run, function)
            self._end()
        except BaseException:  # no `finally`, since Ctrl-C may also come during the first `_end`
            self._end()
            raise
        return result

    def _lend(self, cell: Tensor, stand_in: Tensor, unchanged: Value | None, plain: Value | None = None) -> None:
        if cell._base is not None:
            views.unlink_if_alone(cell)
        family = views.view_group_of(cell)
        with family.lock:
            self._cells.append((cell, unchanged))
            if type(lent := cell._value) is not Lent:
                lent = Lent(lent if cell._base is None or type(lent) is Outdated else Outdated(lent), cell._base)
            lent.plain = plain or lent.plain
            lent.loans += (self,)
            self.substitutes[id(cell)] = stand_in
            self.has_views |= cell._base is not None
            cell._value = lent
            family.release()

    def _end(self) -> None:
        if self.taint:
            self.taint.spreads = False
        while self._cells:
            cell, unchanged = self._cells[-1]
            self._give_back(cell, unchanged)
            self._cells.pop()
        if self.journal.modules:
            for cell in self.journal.cells() if self.interpreter else ():
                if self.trace or type(cell._value) is not Concrete:
                    self._lower(cell)
            self.changes = self.journal.keep()

    def _give_back(self, cell: Tensor, unchanged: Value | None) -> None:
        family = views.view_group_of(cell)
        with family.lock:
            if type(lent := cell._value) is Lent:
                lent.loans = () if lent.loans == (self,) else tuple(loan for loan in lent.loans if loan is not self)
                if not lent.loans:
                    cell._value = self.taint.unmark(lent.plain) if self.taint else lent.plain
            family.release()
            if (stand_in := self.substitutes.get(id(cell))) is not None and stand_in._value is not unchanged:
                views.replace(cell, Tensor(self._inner(stand_in._value)))
                shield_from_threads(cell)
            self.substitutes.pop(id(cell), None)

    def _inner(self, value: Value) -> Value:
        return value.inner if isinstance(value, Traced) and value.interpreter is self.interpreter else value

    def _lower(self, cell: Tensor) -> None:
        if isinstance(base := views.base_of(cell), Window):
            self._lower(base._source)
            if self._inner(base._value) is not base._value:
                base._current()  # which gathers it again
        elif (inner := self._inner(value := peek(base))) is not value:
            with views.locked(base):
                views.view_group_of(base).release()
                base._put(inner.alias())
        if cell is not base and self._inner(cell._value) is not cell._value:
            cell._value = Outdated(cell._value)


def shield_from_threads(x: Tensor) -> None:
    """`x` is put in a module, where other threads may find it. Those get its elements, and not its derivative."""
    if LOAN.get() is None or TRACE.get() or type(cell := views.base_of(x)) is not Tensor:
        return
    if not (isinstance(value := cell._current(), Traced) and value.readable):
        return
    plain: Any = value
    while isinstance(plain, Traced):
        plain = plain.inner
    for loan in running_loans():
        if loan.interpreter is value.interpreter and id(cell) not in loan.substitutes and isinstance(loan, Lending):
            loan._lend(cell, Tensor(value), value if value.inner is plain else None, plain.alias())
