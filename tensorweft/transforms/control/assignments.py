"""Assignments to modules in functions that are traced, and may then run never or many times.

A graph knows writes to cells, and no Python. So each tensor that such a function rebinds is replaced with a cell of its
own, and the function is traced again, with the assignment turned into a write to that cell.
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
    """No Exception, since it has to pass those who put off an error."""


class Assignments:
    """Those of the functions of one loop, or of the branches of one choice."""

    def __init__(self, name: str, is_loop: bool = False) -> None:
        self._name, self._is_loop = name, is_loop
        self._carried: dict[Any, Change] = {}
        """By place. Their `after` holds the cells, and is in the module while the functions are traced."""
        self._common: dict[Any, Change] = {}
        """The other changes, which every branch has to make. They are made afterwards."""
        self._found: list[Change] = []
        self._ended = self.has_refused = False

    def run(self, function: Callable[[], T]) -> T:
        """Call `function`, which traces what `tracked` gives, and runs the graphs."""
        journal = Journal()
        try:
            result: T = journal.run(self._attempts, function)
            journal.keep()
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
            cells = _map_tensors(change.before, Tensor._snapshot)
            self._carried[change.place] = change._replace(after=cells)
            change.put(cells)
        else:
            cells = _map_tensors(change.after, lambda x: zeros(x.shape, x.dtype, device=x.device))
            self._common[change.place] = change._replace(after=cells)

    def tracked(self, function: Callable[P, T], is_branch: bool = True) -> Callable[P, T]:
        """`function`, for a trace. The tensors that it returns must be snapshots."""

        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            journal = Journal()
            try:
                result = journal.run(lambda: function(*args, **kwargs))
                changes = journal.changes()
                journal.undo()
            except BaseException:
                journal.undo()
                raise
            self._write({change.place: change for change in changes}, is_branch and not self._is_loop)
            return result

        return call

    def _write(self, changes: dict[Any, Change], is_branch: bool) -> None:
        if is_branch and not self._ended:
            for place in self._common.keys() - changes.keys():
                raise self.refusal(describe_change(self._common[place]))
        pairs, self._found = [], []
        for place, change in changes.items():
            known = self._carried.get(place) or (self._common.get(place) if is_branch else None)
            found = paired_tensors(known.after if known else change.before, change.after)
            if found is None and (known or not is_branch):
                raise self.refusal(describe_change(change))
            if known:
                pairs += [(cell, x._snapshot()) for cell, x in found or ()]
            else:
                self._found.append(change)
        if self._found and not self._ended:
            raise _Retrace
        for cell, x in pairs:
            views.replace(cell, x)

    def refusal(self, fault: str) -> Exception:
        self.has_refused = True
        rule = "a traced function, which may run never or often, can only give a module's tensors other elements"
        remedy = "Make it a tensor of its own, with one shape and dtype, beforehand; or assign it outside."
        return invalid(TypeError, f"{rule}, but {fault}. {remedy}", self._name)


def describe_change(change: Change) -> str:
    return f"{change.label} goes from {_describe_value(change.before)} to {_describe_value(change.after)}"


def paired_tensors(a: Any, b: Any) -> list[tuple[Tensor, Tensor]] | None:
    """Their tensors side by side, if they differ in nothing but the elements of those."""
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
