"""Cells that are lent to a transform: its function sees another Value in them than other threads do."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from tensorweft.engine.backends.value import Value
from tensorweft.engine.late import tw
from tensorweft.engine.tracing.interpreter import TRACE

if TYPE_CHECKING:
    from tensorweft.engine.tensor import Tensor
    from tensorweft.engine.tracing.interpreter import Interpreter


class Loan:
    """The cells that one call of a transform has borrowed. Its reads and writes go to their stand-ins."""

    def __init__(self, interpreter: Interpreter | None) -> None:
        self.interpreter, self.parent, self.trace = interpreter, LOAN.get(), TRACE.get()
        self.stand_ins: dict[int, Tensor] = {}
        """By the ids of the cells, as are the sets."""
        self.read: set[int] = set()
        self.has_views = False

    def for_other_thread(self, cell: Tensor, value: Value) -> Value:
        """What a thread that has not borrowed the cell gets, when it reads that plain Value there."""
        return value


LOAN: ContextVar[Loan | None] = ContextVar("tensorweft_loan", default=None)


def running_loans() -> Iterator[Loan]:
    """Those of this thread or task, the innermost first."""
    loan = LOAN.get()
    while loan is not None:
        yield loan
        loan = loan.parent


def lends_views() -> bool:
    """Whether a view has a stand-in, which a graph that reads the view's base would miss."""
    return LOAN.get() is not None and any(loan.has_views for loan in running_loans())


class Lent(Value):
    """In a cell that is lent, to any number of threads."""

    __slots__ = ("base", "loans", "plain")

    def __init__(self, plain: Value, base: Tensor | None) -> None:
        super().__init__(plain)
        self.plain = plain
        """What the cell holds for everybody else."""
        self.base = base
        """Of a view. It is held so that the view stays one."""
        self.loans: tuple[Loan, ...] = ()

    def loan(self, cell: Tensor) -> Loan | None:
        """The innermost one, if this thread has borrowed the cell."""
        loan, is_traced = LOAN.get(), TRACE.get() is not None
        while loan is not None and (id(cell) not in loan.stand_ins or (loan.trace is not None and not is_traced)):
            loan = loan.parent
        return loan

    def read(self, cell: Tensor) -> Value:
        trace = TRACE.get()
        if loan := self.loan(cell):
            loan.read.add(id(cell))
            # A trace that began later captures the cell itself, so that its graph also serves once the loan is over.
            if loan.trace is trace or self.base is not None:
                return loan.stand_ins[id(cell)]._current()
        if trace:
            return trace.read(cell)
        value: Value = self.plain if self.base is None else tw.ops._shared.views.refresh(cell)
        for other in () if loan else self.loans:
            value = other.for_other_thread(cell, value)
        return value

    def write(self, cell: Tensor, value: Value) -> None:
        loan, trace = self.loan(cell), TRACE.get()
        if loan and loan.trace is trace:
            loan.stand_ins[id(cell)]._put(value)
        elif trace:
            trace.write(cell, value)
        else:
            self.plain = value
