"""`vmap`: turning a function of one example into a function of a batch."""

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
from tensorweft.transforms.guards.reachable import ReachableState
from tensorweft.transforms.modules.copies import TreeCopy, call_on_copy, copy_with_leaves, modules_in, uncopied
from tensorweft.transforms.modules.journal import Change, Journal, StatefulNode
from tensorweft.transforms.pytree.nodes import CompositeTensor, PyTreeNode
from tensorweft.transforms.pytree.tree import check_depth, children, leaves, refuse_composites, tree_map, with_leaves
from tensorweft.transforms.pytree.wrappers import wraps_layers
from tensorweft.transforms.validation import check_callable
from tensorweft.transforms.vmap.interpreter import BatchInterpreter


@wraps_layers
def vmap(
    fun: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """Map `fun` over an axis of its arguments. It is called once, and each of its kernels runs on the whole batch.

    `in_axes` is an axis, or None for an argument that all examples share, or a tuple with one of those for each
    positional argument; the entry for a pytree may be a pytree too. Keyword arguments are mapped over axis 0.
    `out_axes` tells in the same way where the results get the axis. `axis_size` is needed if nothing is mapped.

    >>> tw.vmap(tw.dot, in_axes=(0, None))(tw.array([[1, 2], [3, 4]]), tw.array([10, 1])).tolist()
    [12, 34]
    """
    check_callable(fun, "vmap")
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


class _Leaf(NamedTuple):
    """A leaf of the arguments or the result, with its mapped axis and the name that errors call it by."""

    name: str
    value: Any
    axis: int | None
    is_argument: bool = False
    """Whether it is a whole argument, rather than a part of one."""

    @property
    def identity(self) -> Hashable:
        """A key that is equal for leaves whose examples are the same elements of the same tensor."""
        if not isinstance(x := self.value, Tensor):
            return id(x), self.axis
        return id(views.base_of(x)), views.geometry_of(x), x.dtype, self.axis

    def axis_among(self, rank: int, shape: tuple[int, ...], remedy: str) -> int:
        assert self.axis is not None
        if not -rank <= self.axis < rank:
            raise invalid(ValueError, f"{self.name} (shape {shape}) cannot be mapped over axis {self.axis}. {remedy}")
        return self.axis % rank


def _leaves_with_axes(axes: Any, tree: Any, option: str, name: str, in_node: bool = False) -> Iterator[_Leaf]:
    """Yield the leaves of `tree`, each with its axis from `axes`, which is a prefix of `tree`.

    Inside a `PyTreeNode` only tensors are mapped. A mapped module is also yielded itself, ahead of its leaves.
    """
    if tree is None and not leaves(axes):
        return
    if isinstance(tree, CompositeTensor) and leaves(axes):
        refuse_composites(tree, f"{name}, which is mapped,", f"Give it None in {option} and map its values")
    if isinstance(tree, StatefulNode) and (own := leaves(axes)):
        yield _Leaf(name, tree, own[0])
    subtrees, in_node = children(tree), in_node or isinstance(tree, PyTreeNode)
    if (given := children(axes)) is not None:
        is_alike = isinstance(axes, list | tuple) == isinstance(tree, list | tuple)
        if subtrees is None or not is_alike or given.keys() != subtrees.keys():
            structure = brief(tree_map(lambda _: "*", tree))
            message = f"{option} has {brief(axes)} for {name}, whose structure is {structure}."
            raise invalid(ValueError, f"{message} Nest it the same way, or give one axis for the whole.")
        for key, subtree in subtrees.items():
            yield from _leaves_with_axes(given[key], subtree, option, f"{name}[{key!r}]", in_node)
    elif subtrees is not None:
        for key, subtree in subtrees.items():
            yield from _leaves_with_axes(axes, subtree, option, f"{name}[{key!r}]", in_node)
    elif tree is not None:
        yield _Leaf(name, tree, None if in_node and not isinstance(tree, Tensor) else axes)


class _MappedCall:
    """One call of a mapped function. It batches the arguments, stacks the results, and passes writes to the caller."""

    def __init__(self, given: list[_Leaf], axis_size: int | None) -> None:
        self.journal = Journal()
        self._axes = {id(leaf.value): leaf.axis for leaf in given if isinstance(leaf.value, StatefulNode)}
        """The axis of each mapped module, by the module's id."""
        self._assigned: list[Change] = []
        given = [leaf for leaf in given if not isinstance(leaf.value, StatefulNode)]
        self.backend = backend_of(leaf.value for leaf in given)
        # Take these keys before any leaf is read, since a read can turn a view into a base.
        placed = [(None if leaf.axis is None else leaf.identity, leaf) for leaf in given]
        stacks = {key: (leaf, self._stack(leaf)) for key, leaf in placed if leaf.axis is not None}
        sizes = {leaf.name: len(stack) for leaf, stack in stacks.values()}
        self.batch = BatchInterpreter(_batch_size(sizes if axis_size is None else {"axis_size": axis_size, **sizes}))
        tensors = {key: self._example(leaf, stack) for key, (leaf, stack) in stacks.items()}
        self.examples = [leaf.value if leaf.axis is None else tensors[key] for key, leaf in placed]
        self._mapped = [(leaf, tensors[key], tensors[key]._current()) for key, (leaf, _) in stacks.items()]
        self._before = {id(leaf): _version(leaf.value) for leaf, _ in stacks.values() if is_placed(leaf.value)}

    def run(self, fun: Callable[..., Any], arguments: Any, out_axes: Any) -> Any:
        modules = modules_in(arguments, nested=True)
        copy = TreeCopy(arguments, self.examples, uncopied(modules, self._axes)) if modules else None
        args, kwargs = copy.watch() if copy else with_leaves(arguments, self.examples)
        call = functools.partial(fun, *args, **kwargs)
        if copy and self._axes:
            stacks = [leaf.value for leaf, tensor, _ in self._mapped if copy.original(tensor) is not tensor]
            call = functools.partial(call_on_copy, stacks, copy, call, "vmap")
        result = self.journal.run(with_split_stream, self.batch.size, self.batch.wrap, call)
        with prefixing_errors("vmap"):
            for change in self.journal.commit() if self.journal.modules else ():
                if not copy or copy.original(change.holder) is change.holder:
                    self._check_shared(change)
            if copy and self._axes:
                self._assigned = [self._stacked(change, copy) for change in copy.changes()]
                self.journal.modules |= dict.fromkeys(map(id, copy.modules))  # so they do not count as shared
            found = list(_leaves_with_axes(out_axes, result, "out_axes", "result"))
            return copy_with_leaves(
                result, [self._gathered(leaf) for leaf in found if not isinstance(leaf.value, StatefulNode)]
            )

    def _check_shared(self, change: Change) -> None:
        if any(map(self.batch.holds, self.journal.tensors(change.after))):
            message = f"the function assigned what differs between the examples to {change.label}, which they share."
            raise invalid(ValueError, f"{message} Return it, or map a stack of such modules.")

    def _stacked(self, change: Change, copy: TreeCopy) -> Change:
        """Turn an assignment in one member of a mapped module into an assignment of the whole stack.

        The batch axis goes where the replaced tensor had it. For a new attribute it goes on the module's axis.
        """
        axes = {id(tensor): leaf.axis for leaf, tensor, _ in self._mapped}
        before = self.journal.tensors(change.before)
        axis = axes.get(id(before[0])) if before else self._axes.get(id(change.module))
        if axis is None:
            self._check_shared(change)
        return change._replace(
            after=copy.to_original(change.after, lambda x: self._gathered(_Leaf(change.label, x, axis)))
        )

    def _stack(self, leaf: _Leaf) -> Tensor:
        """A mapped leaf as a tensor, with its mapped axis first."""
        x = convert_to_tensor(leaf.value, leaf.name, backend=self.backend)
        axis = leaf.axis_among(x.ndim, x.shape, "Pass a tensor with that axis, or None in in_axes.")
        return moveaxis(x, axis, 0) if axis else x

    def _example(self, leaf: _Leaf, stack: Tensor) -> Tensor:
        """The tracer that the function gets for `stack`. It reshapes, and refuses writes, as ``stack[0]`` would.

        So an element of a vector is a scalar. Inside a pytree it is a 0-d array instead, since there
        ``state["t"] += 1`` has to be a write.
        """
        whole = stack._geometry
        x = views.like_view(self.batch.wrap(stack), whole and whole.with_axes(whole.shape[1:], whole.strides[1:]))
        return as_scalar(x) if leaf.is_argument else as_array(x)

    def _gathered(self, leaf: _Leaf) -> Any:
        """A leaf of the result as the caller gets it, with the batch on its output axis."""
        if leaf.axis is None:
            if isinstance(leaf.value, Tensor) and self.batch.holds(leaf.value):
                message = f"out_axes is None for {leaf.name}, but that differs between the examples. Give it an axis."
                raise invalid(ValueError, message)
            return leaf.value
        y = convert_to_tensor(leaf.value, leaf.name, backend=self.backend)
        axis = leaf.axis_among(y.ndim + 1, y.shape, f"Use out_axes from {-y.ndim - 1} to {y.ndim}.")
        return (moveaxis(self.batch.stacked(y), 0, axis) if axis else self.batch.stacked(y))._snapshot()

    def write_back(self) -> None:
        self._write_tensors()
        for change in self._assigned:
            change.put(change.after)

    def _write_tensors(self) -> None:
        written = [(leaf, tensor) for leaf, tensor, before in self._mapped if tensor._current() is not before]
        if not (written := [(leaf, tensor) for leaf, tensor in written if is_placed(leaf.value)]):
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
        for leaf, tensor in written:
            views.replace(leaf.value, moveaxis(self.batch.stacked(tensor), 0, leaf.axis or 0))

    def _has_other_name(self, x: Tensor) -> bool:
        """Whether a write to the base of `x`, made through another tensor, may have changed `x`."""
        return x.size == views.base_of(x).size or any(is_placed(y) and _overlap(x, y) for y in self.examples)


def _version(x: Tensor) -> object:
    """An object whose identity changes with each write to the base of `x`."""
    value = views.base_of(x)._current()
    return getattr(value, "var", value)


def _restore_shared(written: list[tuple[Tensor, Tensor]], outside: Any, journal: Journal) -> list[Tensor]:
    """Undo the batched writes to tensors that the caller can reach, and return those tensors.

    The other tensors in `written` were created by the function, which may write to them freely.
    """
    reached = (
        {id(views.base_of(x)) for x in [*ReachableState(outside).tensors(), *journal.tensors()]} if written else set()
    )
    shared = [(tensor, old) for tensor, old in written if id(tensor) in reached]
    for tensor, old in shared:
        views.replace(tensor, old)
    return [tensor for tensor, _ in shared]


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
