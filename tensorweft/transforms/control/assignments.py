"""Assignments to modules inside a traced branch or loop body, which may run never or many times.

A graph can hold writes to tensors, but no Python assignments. So when a trace finds an assignment, the attribute is
given a tensor of its own, and the function is traced again with the assignment turned into a write to that tensor:

    self.total = self.total + x   # acts as self.total[...] = self.total + x
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import views
from tensorweft.ops._shared.scalars import as_parameter
from tensorweft.ops.creation.basic import zeros
from tensorweft.transforms.modules.journal import Change, Journal, StatefulNode, is_same
from tensorweft.transforms.pytree.tree import children, tree_map

P = ParamSpec("P")
T = TypeVar("T")


class _Retrace(BaseException):
    """Starts the tracing again. It is not an Exception, so that code which defers errors does not catch it."""


class Assignments:
    """Handles the assignments in all the functions of one loop, or all the branches of one `cond` or `case`."""

    def __init__(self, name: str, is_loop: bool = False) -> None:
        self._name, self._is_loop = name, is_loop
        self._carried: dict[Any, Change] = {}
        """The assignments that replace tensors with others of the same type, by location.

        Their `after` holds the tensors to write to, and is in the module while the functions are traced.
        """
        self._common: dict[Any, Change] = {}
        """The other assignments, such as new attributes. Every branch has to make them. They are applied at the end."""
        self._found: list[Change] = []
        self._ended = self.has_refused = False

    def run(self, function: Callable[[], T]) -> T:
        """Call `function` until it needs no retrace. It has to trace functions from `tracked`, and run their graphs."""
        journal = Journal()
        try:
            result: T = journal.run(self._attempts, function)
            journal.commit()
        except BaseException:
            journal.undo()
            raise
        finally:
            self._ended = True
        return result

    def _attempts(self, function: Callable[[], T]) -> T:
        while True:
            try:
                result = function()
                break
            except _Retrace:
                for change in self._found:
                    self._prepare(change)
        for change in self._common.values():
            change.put(change.after)
        return result

    def _prepare(self, change: Change) -> None:
        if paired_tensors(change.before, change.after) is not None:
            tensors = _map_tensors(change.before, Tensor._snapshot)
            self._carried[change.location] = change._replace(after=tensors)
            change.put(tensors)
        else:
            tensors = _map_tensors(change.after, lambda x: zeros(x.shape, x.dtype, device=x.device))
            self._common[change.location] = change._replace(after=tensors)

    def tracked(self, function: Callable[P, T], is_branch: bool = True) -> Callable[P, T]:
        """Wrap `function` for tracing, so its assignments become writes. The tensors it returns must be snapshots."""

        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            journal = Journal()
            try:
                result = journal.run(lambda: function(*args, **kwargs))
                changes = journal.changes()
                journal.undo()
            except BaseException:
                journal.undo()
                raise
            self._write({change.location: change for change in changes}, is_branch and not self._is_loop)
            return result

        return call

    def _write(self, changes: dict[Any, Change], is_branch: bool) -> None:
        """Make one function's assignments as writes, or start a retrace if one has no tensor to write to yet."""
        if is_branch and not self._ended:
            for location in self._common.keys() - changes.keys():
                raise self.refusal(describe_change(self._common[location]))
        pairs, self._found = [], []
        for location, change in changes.items():
            known = self._carried.get(location) or (self._common.get(location) if is_branch else None)
            found = paired_tensors(known.after if known else change.before, change.after)
            if found is None and (known or not is_branch):
                raise self.refusal(describe_change(change))
            if known:
                pairs += [(tensor, x._snapshot()) for tensor, x in found or ()]
            else:
                self._found.append(change)
        if self._found and not self._ended:
            raise _Retrace
        for tensor, x in pairs:
            views.replace(tensor, x)

    def refusal(self, fault: str) -> Exception:
        self.has_refused = True
        rule = "a traced function, which may run never or often, can only give a module's tensors other elements"
        remedy = "Make it a tensor of its own, with one shape and dtype, beforehand; or assign it outside."
        return invalid(TypeError, f"{rule}, but {fault}. {remedy}", self._name)


def describe_change(change: Change) -> str:
    return f"{change.label} goes from {_describe_value(change.before)} to {_describe_value(change.after)}"


def paired_tensors(a: Any, b: Any) -> list[tuple[Tensor, Tensor]] | None:
    """The corresponding tensors of `a` and `b`, or None if they differ in more than those tensors' elements."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return [(a, b)] if (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device) else None
    first, second = (None if isinstance(each, StatefulNode) else children(each) for each in (a, b))
    if first is None or second is None:
        return [] if is_same(a, b) else None
    if type(a) is not type(b) or list(first) != list(second):
        return None
    parts = list(map(paired_tensors, first.values(), second.values()))
    return None if None in parts else [pair for part in parts for pair in part or ()]


def _map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, StatefulNode):
        return value
    return tree_map(lambda leaf: as_parameter(function(leaf)) if isinstance(leaf, Tensor) else leaf, value)


def _describe_value(value: Any) -> str:
    if isinstance(value, StatefulNode):
        return f"a {type(value).__name__}"
    shown = tree_map(lambda x: f"{x.dtype} of shape {x.shape}" if isinstance(x, Tensor) else x, value)
    return shown if isinstance(value, Tensor) else brief(shown)
