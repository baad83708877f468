"""Lending tensors to a transform.

To differentiate a module's method, `grad` must make the module's own parameters hold traced Values, while other threads
go on seeing the plain ones. So for the length of the call each parameter holds a `Lent` Value, which passes reads and
writes on to a substitute tensor, but only in the thread or task that has the `Loan`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar

from tensorweft.engine.backends.value import Value
from tensorweft.engine.tensor import Indirect, RunningTransform, Tensor
from tensorweft.engine.tracing.interpreter import TRACE


class Loan:
    """The tensors that are lent to one call of a transform."""

    def __init__(self, interpreter: RunningTransform | None) -> None:
        self.interpreter, self.parent, self.trace = interpreter, LOAN.get(), TRACE.get()
        self.substitutes: dict[int, Tensor] = {}
        """By the id of each lent tensor, the one that takes its reads and writes."""
        self.read: set[int] = set()
        """The ids of the lent tensors that the call has read."""
        self.has_views = False

    def for_other_thread(self, tensor: Tensor, value: Value, /) -> Value:
        """What a thread without this loan gets when it reads `tensor`, whose plain Value is `value`."""
        return value


LOAN: ContextVar[Loan | None] = ContextVar("tensorweft_loan", default=None)


def running_loans() -> Iterator[Loan]:
    """The loans of this thread or task, the innermost first."""
    loan = LOAN.get()
    while loan is not None:
        yield loan
        loan = loan.parent


def lends_views() -> bool:
    """Whether any lent tensor is a view. A graph that reads the view's base would miss its substitute."""
    return LOAN.get() is not None and any(loan.has_views for loan in running_loans())


class Lent(Indirect):
    """What a tensor holds while it is lent, to any number of threads."""

    __slots__ = ("base", "loans", "plain")

    def __init__(self, plain: Value, base: Tensor | None) -> None:
        super().__init__(plain)
        self.plain = plain
        """What the tensor holds for the threads that have no loan of it."""
        self.base = base
        """The tensor's base, if it is a view. This reference keeps it from turning into a tensor of its own."""
        self.loans: tuple[Loan, ...] = ()

    def loan(self, tensor: Tensor) -> Loan | None:
        """This thread's innermost loan of `tensor`, if it has one."""
        loan, is_traced = LOAN.get(), TRACE.get() is not None
        while loan is not None and (id(tensor) not in loan.substitutes or (loan.trace is not None and not is_traced)):
            loan = loan.parent
        return loan

    def read(self, tensor: Tensor) -> Value:
        trace = TRACE.get()
        if loan := self.loan(tensor):
            loan.read.add(id(tensor))
            # A trace that began after the loan captures the tensor itself, so that its graph outlives the loan.
            if loan.trace is trace or self.base is not None:
                return loan.substitutes[id(tensor)]._current()
        if trace:
            return trace.read(tensor)
        value = self.plain if self.base is None else tensor._refreshed()
        for other in () if loan else self.loans:
            value = other.for_other_thread(tensor, value)
        return value

    def write(self, tensor: Tensor, value: Value) -> None:
        loan, trace = self.loan(tensor), TRACE.get()
        if loan and loan.trace is trace:
            loan.substitutes[id(tensor)]._put(value)
        elif trace:
            trace.write(tensor, value)
        else:
            self.plain = value
