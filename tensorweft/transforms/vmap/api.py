"""`vmap`: from a function of one example to a function of a batch."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.geometry import overlap
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import backend_of, convert_to_tensor
from tensorweft.ops._shared.host_operands import is_placed
from tensorweft.ops._shared.scalars import as_array, as_scalar
from tensorweft.ops.manipulation.reshaping import moveaxis
from tensorweft.ops.random.streams import with_split_stream
from tensorweft.transforms.autodiff.reverse import _check_callable
from tensorweft.transforms.guards.reachable import ReachableState
from tensorweft.transforms.modules.copies import TreeCopy, call_on_copy, copy_with_leaves, modules_in, uncopied
from tensorweft.transforms.modules.journal import Change, Journal, StatefulNode
from tensorweft.transforms.pytree.nodes import CompositeTensor, PyTreeNode
from tensorweft.transforms.pytree.tree import check_depth, children, leaves, refuse_composites, tree_map, with_leaves
from tensorweft.transforms.pytree.wrappers import wraps_layers
from tensorweft.transforms.vmap.interpreter import BatchInterpreter


@wraps_layers
def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Map `fun` over an axis of its arguments. It is called once, and each of its kernels runs on the whole batch.

    `in_axes` is an axis, or None for an argument that all examples share, or a tuple with one of those for each
    positional argument; the entry for a tree may be a tree too. Keyword arguments are mapped over axis 0.
    `out_axes` tells in the same way where the results get the axis. `axis_size` is needed if nothing is mapped.

    >>> tw.vmap(tw.dot, in_axes=(0, None))(tw.array([[1, 2], [3, 4]]), tw.array([10, 1])).tolist()
    [12, 34]
    """
    _check_callable(fun, "vmap")
    with prefixing_errors("vmap"):
        if isinstance(in_axes, dict):
            message = f"in_axes is for the positional arguments, but is the dict {brief(in_axes)}."
            raise invalid(TypeError, f"{message} Put it in a tuple.")
        in_axes = tree_map(lambda axis: check.whole_number(axis, "each of in_axes"), in_axes)
        out_axes = tree_map(lambda axis: check.whole_number(axis, "each of out_axes"), out_axes)
        axis_size = None if axis_size is None else check.length(axis_size, "axis_size")

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        with prefixing_errors("vmap"):
            try:
                found = [
                    *_leaves_with_axes(in_axes, args, "in_axes", "args"),
                    *_leaves_with_axes(0, kwargs, "in_axes", "kwargs"),
                ]
            except RecursionError:
                check_depth((args, kwargs))
                raise
            whole = set(map(id, (*args, *kwargs.values())))
            call = _MappedCall(
                [leaf._replace(is_argument=True) if id(leaf.value) in whole else leaf for leaf in found], axis_size
            )

        def restore() -> list[Tensor]:
            return _restore_shared(call.batch.end(), (fun, args, kwargs), call.journal)

        try:
            result = call.run(fun, (args, kwargs), out_axes)
            if shared := restore():
                message = f"the function wrote what differs between the examples to a tensor (shape {shared[0].shape})"
                remedy = "Write to a copy and return that, or map it."
                raise invalid(ValueError, f"{message} that they share. {remedy}", "vmap")
            call.write_back()
        except BaseException:
            call.journal.undo()
            restore()
            raise
        return result

    return mapped


def flat_vmap(
    function: Callable[[list[Tensor]], list[Tensor]], xs: list[Tensor], batched: list[bool], size: int
) -> tuple[list[Tensor], list[bool]]:
    """Map over the first axis of the tensors that are `batched`. It gives the results, and which have that axis."""
    batch = BatchInterpreter(size)
    try:
        results = function([batch.wrap(x) if flag else x._snapshot() for x, flag in zip(xs, batched, strict=True)])
        return list(map(batch.unwrap, results)), list(map(batch.holds, results))
    finally:
        batch.end()


class _Leaf(NamedTuple):
    name: str
    value: Any
    axis: int | None
    is_argument: bool = False
    """Whether it is a whole argument, and no part of one."""

    @property
    def place(self) -> Hashable:
        """Equal for leaves whose examples are the same elements of one tensor."""
        if not isinstance(x := self.value, Tensor):
            return id(x), self.axis
        return id(views.base_of(x)), views.geometry_of(x), x.dtype, self.axis

    def axis_among(self, rank: int, shape: tuple[int, ...], remedy: str) -> int:
        assert self.axis is not None
        if not -rank <= self.axis < rank:
            raise invalid(ValueError, f"{self.name} (shape {shape}) cannot be mapped over axis {self.axis}. {remedy}")
        return self.axis % rank


def _leaves_with_axes(axes: Any, tree: Any, option: str, name: str, in_struct: bool = False) -> Iterator[_Leaf]:
    """The leaves of `tree`, each with its axis from `axes`, which is a prefix of it. A struct maps only tensors.

    A module that is mapped comes too, ahead of its leaves.
    """
    if tree is None and not leaves(axes):
        return
    if isinstance(tree, CompositeTensor) and leaves(axes):
        refuse_composites(tree, f"{name}, which is mapped,", f"Give it None in {option} and map its values")
    if isinstance(tree, StatefulNode) and (own := leaves(axes)):
        yield _Leaf(name, tree, own[0])
    branches, in_struct = children(tree), in_struct or isinstance(tree, PyTreeNode)
    if (given := children(axes)) is not None:
        is_alike = isinstance(axes, list | tuple) == isinstance(tree, list | tuple)
        if branches is None or not is_alike or given.keys() != branches.keys():
            structure = brief(tree_map(lambda _: "*", tree))
            message = f"{option} has {brief(axes)} for {name}, whose structure is {structure}."
            raise invalid(ValueError, f"{message} Nest it the same way, or give one axis for the whole.")
        for key, branch in branches.items():
            yield from _leaves_with_axes(given[key], branch, option, f"{name}[{key!r}]", in_struct)
    elif branches is not None:
        for key, branch in branches.items():
            yield from _leaves_with_axes(axes, branch, option, f"{name}[{key!r}]", in_struct)
    elif tree is not None:
        yield _Leaf(name, tree, None if in_struct and not isinstance(tree, Tensor) else axes)


class _MappedCall:
    """The arguments of one call, as the function sees them and as the caller does."""

    def __init__(self, given: list[_Leaf], axis_size: int | None) -> None:
        self.journal = Journal()
        self._axes = {id(leaf.value): leaf.axis for leaf in given if isinstance(leaf.value, StatefulNode)}
        """Of the modules that are mapped."""
        self._assigned: list[Change] = []
        given = [leaf for leaf in given if not isinstance(leaf.value, StatefulNode)]
        self.backend = backend_of(leaf.value for leaf in given)
        # Before any is read, which can make a base of a view.
        placed = [(None if leaf.axis is None else leaf.place, leaf) for leaf in given]
        stacks = {key: (leaf, self._stack(leaf)) for key, leaf in placed if leaf.axis is not None}
        sizes = {leaf.name: len(stack) for leaf, stack in stacks.values()}
        self.batch = BatchInterpreter(_batch_size(sizes if axis_size is None else {"axis_size": axis_size, **sizes}))
        cells = {key: self._example(leaf, stack) for key, (leaf, stack) in stacks.items()}
        self.examples = [leaf.value if leaf.axis is None else cells[key] for key, leaf in placed]
        self._mapped = [(leaf, cells[key], cells[key]._current()) for key, (leaf, _) in stacks.items()]
        self._before = {id(leaf): _version(leaf.value) for leaf, _ in stacks.values() if is_placed(leaf.value)}

    def run(self, fun: Callable[..., Any], arguments: Any, out_axes: Any) -> Any:
        modules = modules_in(arguments, nested=True)
        copy = TreeCopy(arguments, self.examples, uncopied(modules, self._axes)) if modules else None
        args, kwargs = copy.watched() if copy else with_leaves(arguments, self.examples)
        call = functools.partial(fun, *args, **kwargs)
        if copy and self._axes:
            stacks = [leaf.value for leaf, cell, _ in self._mapped if copy.original(cell) is not cell]
            call = functools.partial(call_on_copy, stacks, copy, call, "vmap")
        result = self.journal.run(with_split_stream, self.batch.size, self.batch.wrap, call)
        with prefixing_errors("vmap"):
            for change in self.journal.keep() if self.journal.modules else ():
                if not copy or copy.original(change.holder) is change.holder:
                    self._check_shared(change)
            if copy and self._axes:
                self._assigned = [self._stacked(change, copy) for change in copy.changes()]
                self.journal.modules |= dict.fromkeys(map(id, copy.modules))  # the examples do not share those
            found = list(_leaves_with_axes(out_axes, result, "out_axes", "result"))
            return copy_with_leaves(
                result, [self._gathered(leaf) for leaf in found if not isinstance(leaf.value, StatefulNode)]
            )

    def _check_shared(self, change: Change) -> None:
        if any(map(self.batch.holds, self.journal.cells(change.after))):
            message = f"the function assigned what differs between the examples to {change.label}, which they share."
            raise invalid(ValueError, f"{message} Return it, or map a stack of such modules.")

    def _stacked(self, change: Change, copy: TreeCopy) -> Change:
        """What a member was assigned, for all of them. It has the axis of the tensor before it, or of the module."""
        axes = {id(cell): leaf.axis for leaf, cell, _ in self._mapped}
        before = self.journal.cells(change.before)
        axis = axes.get(id(before[0])) if before else self._axes.get(id(change.module))
        if axis is None:
            self._check_shared(change)
        return change._replace(after=copy.outside(change.after, lambda x: self._gathered(_Leaf(change.label, x, axis))))

    def _stack(self, leaf: _Leaf) -> Tensor:
        x = convert_to_tensor(leaf.value, leaf.name, backend=self.backend)
        axis = leaf.axis_among(x.ndim, x.shape, "Pass a tensor with that axis, or None in in_axes.")
        return moveaxis(x, axis, 0) if axis else x

    def _example(self, leaf: _Leaf, stack: Tensor) -> Tensor:
        """It reshapes, and refuses writes, as ``stack[0]`` does.

        So an element of a vector is a scalar, unless it lies in a tree, where ``state["t"] += 1`` has to be a write.
        """
        whole = stack._geometry
        x = views.like_view(self.batch.wrap(stack), whole and whole.with_axes(whole.shape[1:], whole.strides[1:]))
        return as_scalar(x) if leaf.is_argument else as_array(x)

    def _gathered(self, leaf: _Leaf) -> Any:
        if leaf.axis is None:
            if isinstance(leaf.value, Tensor) and self.batch.holds(leaf.value):
                message = f"out_axes is None for {leaf.name}, but that differs between the examples. Give it an axis."
                raise invalid(ValueError, message)
            return leaf.value
        y = convert_to_tensor(leaf.value, leaf.name, backend=self.backend)
        axis = leaf.axis_among(y.ndim + 1, y.shape, f"Use out_axes from {-y.ndim - 1} to {y.ndim}.")
        return (moveaxis(self.batch.stacked(y), 0, axis) if axis else self.batch.stacked(y))._snapshot()

    def write_back(self) -> None:
        self._write_cells()
        for change in self._assigned:
            change.put(change.after)

    def _write_cells(self) -> None:
        written = [(leaf, cell) for leaf, cell, before in self._mapped if cell._current() is not before]
        if not (written := [(leaf, cell) for leaf, cell in written if is_placed(leaf.value)]):
            return
        for (a, _), (b, *_) in itertools.product(written, self._mapped):
            if a is not b and is_placed(b.value) and _overlap(a.value, b.value):
                other = "and to" if any(leaf is b for leaf, _ in written) else "but is also mapped over"
                message = f"the function wrote to {a.name} {other} {b.name}, which overlap. Pass a copy for one."
                raise invalid(ValueError, message, "vmap")
        for leaf, _ in written:
            if _version(leaf.value) is not self._before[id(leaf)] and self._has_other_name(leaf.value):
                message = f"the function wrote to {leaf.name}, and to the same tensor where it is not mapped."
                raise invalid(ValueError, f"{message} Pass a copy for one.", "vmap")
        for leaf, cell in written:
            views.replace(leaf.value, moveaxis(self.batch.stacked(cell), 0, leaf.axis or 0))

    def _has_other_name(self, x: Tensor) -> bool:
        """Whether a write to the base of `x` may have reached `x`."""
        return x.size == views.base_of(x).size or any(is_placed(y) and _overlap(x, y) for y in self.examples)


def _version(x: Tensor) -> object:
    """It is another object after a write to the base of `x`."""
    value = views.base_of(x)._current()
    return getattr(value, "var", value)


def _restore_shared(written: list[tuple[Tensor, Tensor]], outside: Any, journal: Journal) -> list[Tensor]:
    """Undo the writes to cells that the caller can reach, and give those. The others were made by the function."""
    reached = (
        {id(views.base_of(x)) for x in [*ReachableState(outside).tensors(), *journal.cells()]} if written else set()
    )
    shared = [(cell, old) for cell, old in written if id(cell) in reached]
    for cell, old in shared:
        views.replace(cell, old)
    return [cell for cell, _ in shared]


def _overlap(a: Tensor, b: Tensor) -> bool:
    return views.base_of(a) is views.base_of(b) and overlap([views.geometry_of(a), views.geometry_of(b)])


def _batch_size(sizes: dict[str, int]) -> int:
    if not sizes:
        raise invalid(ValueError, "no argument is mapped, so the batch has no size. Map one, or pass axis_size.")
    (first, size), *others = sizes.items()
    for name, other in others:
        if other != size:
            message = f"the mapped axes must have one length, but {first} has {size} and {name} has {other}."
            raise invalid(ValueError, f"{message} Correct in_axes; None leaves an argument unmapped.")
    return size
