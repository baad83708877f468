"""Copies of modules with other tensors, for when lending cannot work: one member of a stacked ensemble has other
shapes.

A plain `tree_map` is not enough, because a module's functions may refer to the module:

    self.act = lambda x: x * self.scale   # in a copy, this has to read the copy's scale

So the closures, bound methods and partial functions stored in a copy are *redirected*: rebuilt to refer to the copy.
"""

import copy
import functools
import inspect
import operator
import types
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeVar

from tensorweft.engine.backends.value import Value
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.views import base_of
from tensorweft.transforms.guards.bytecode import codes_within
from tensorweft.transforms.guards.libraries import is_ours
from tensorweft.transforms.modules.journal import Change, Journal, StatefulNode
from tensorweft.transforms.modules.lending import Lending
from tensorweft.transforms.pytree.nodes import (
    IMMUTABLE_TYPES,
    CompositeTensor,
    PyTreeNode,
    attributes,
    holds_only_scalars,
    items_of,
    node_children,
    rebuild_node,
)
from tensorweft.transforms.pytree.tree import children, holds_nodes, leaves, tied_leaves, with_children, with_leaves
from tensorweft.transforms.pytree.wrappers import is_wrapped_layer, unwrap_once

T = TypeVar("T")
Memo = dict[int, Any]
"""The replacement of each object, by the object's id, as in `copy.deepcopy`."""


def modules_in(tree: Any, nested: bool = False) -> list[StatefulNode]:
    """The outermost modules in a pytree. With `nested`, their submodules too."""
    if type(tree) is Tensor or tree is None:
        return []
    if isinstance(tree, StatefulNode):
        return [tree, *modules_in(node_children(tree), True)] if nested else [tree]
    if not isinstance(tree, dict | list | tuple):
        return modules_in(unwrap_once(tree), nested) if is_wrapped_layer(tree) else []
    return [
        module for subtree in items_of(tree) if type(subtree) is not Tensor for module in modules_in(subtree, nested)
    ]


def copy_with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    """`with_leaves`, but tied weights stay tied, and the functions stored in a module are redirected to its copy."""
    if not holds_nodes(tree):
        return with_leaves(tree, replacements)
    return TreeCopy(tree, retie(list(replacements), tied_leaves(tree))).tree


def retie(found: Sequence[Any], repeats: dict[int, int]) -> list[Any]:
    """The leaves, with each that `tied_leaves` listed in `repeats` replaced by the one that it is tied to."""
    return [found[repeats.get(i, i)] for i in range(len(found))]


def tree_map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """A copy with `function` applied to each tensor in order, and the other leaves as they are."""
    if tree is None or type(tree) is Tensor:
        return None if tree is None else function(tree)
    return copy_with_leaves(tree, [function(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves(tree)])


def abstract_tensor(x: Tensor) -> Tensor:
    """A tensor with the shape, dtype and device of `x`, and no data."""
    return Tensor(Value(x._value))


def abstract_copy(tree: Any, keep_others: bool = False) -> Any:
    """A copy whose tensors hold no data, to be filled later by `copy_with_leaves`.

    Leaves that are not tensors become ``...``, unless `keep_others` is set.
    """
    abstracts = [abstract_tensor(x) if isinstance(x, Tensor) else x if keep_others else ... for x in leaves(tree)]
    return copy_with_leaves(tree, abstracts)


def redirect_functions(locations: Iterable[tuple[PyTreeNode, str]], replacements: Memo) -> None:
    """Redirect the functions in the given attributes, so that they use `replacements`."""
    redirected = functools.partial(TreeCopy((), ())._redirected, dict(replacements))
    for module, name in locations:
        vars(module)[name] = _redirect_in_container(vars(module)[name], redirected)


def uncopied(modules: Iterable[StatefulNode], but: Container[int] = ()) -> Memo:
    """A memo for `TreeCopy` that leaves these modules uncopied, except those whose ids are in `but`."""
    return {id(module): module for module in modules if id(module) not in but}


def _in_order(replacements: Iterable[Any]) -> Callable[[Any], Any]:
    remaining = iter(replacements)
    return lambda _: next(remaining)


class TreeCopy:
    """A copy of a pytree with other leaves, which can carry assignments made in it back to the original.

    `replacements` are the new leaves in order, or a function of each old leaf. A module whose id is in `kept` is not
    copied, but replaced with the entry there.
    """

    def __init__(self, tree: Any, replacements: Iterable[Any] | Callable[[Any], Any], kept: Memo | None = None) -> None:
        self._replace = replacements if callable(replacements) else _in_order(replacements)
        self._kept = kept or {}
        self._originals: Memo = {}
        self._held: list[Any] = []  # keeps them alive, so that no id is reused
        self.modules: list[StatefulNode] = []
        self.has_composites = False
        self.tree = self._copied(tree, None)
        self._journal = Journal(None)

    def _copied(self, obj: Any, memo: Memo | None) -> Any:
        """Each outermost module has its own memo, since a module that is passed twice may get different leaves."""
        if obj is None:
            return None
        if type(obj) is Tensor or (subtrees := children(obj)) is None:
            leaf = self._replace(obj)
            if memo is not None and isinstance(obj, Tensor):
                self._paired(obj, leaf, memo)
            return leaf
        if id(obj) in self._kept or (memo and id(obj) in memo):
            for leaf in leaves(obj):
                self._replace(leaf)
            return memo[id(obj)] if memo and id(obj) in memo else self._kept[id(obj)]
        is_outermost, first = memo is None and isinstance(obj, StatefulNode), len(self.modules)
        memo = {} if is_outermost else memo
        made = {key: self._copied(subtree, memo) for key, subtree in [*subtrees.items()]}
        clone = rebuild_node(obj, made) if isinstance(obj, PyTreeNode) else with_children(obj, list(made.values()))
        self.has_composites |= issubclass(type(obj), CompositeTensor)
        if memo is not None:
            self._paired(obj, clone, memo)
            self.modules += [clone] if isinstance(clone, StatefulNode) else []
            if is_outermost:
                self._redirect(self.modules[first:], memo)
        return clone

    def _paired(self, original: Any, clone: Any, memo: Memo) -> Any:
        clone = memo.setdefault(id(original), clone)
        self._held += [original, clone]
        if clone is not original and clone is not None:
            self._originals[id(clone)] = original
            if isinstance(clone, StatefulNode):
                self._originals[id(attributes(clone))] = attributes(original)
        return clone

    def _redirect(self, clones: list[StatefulNode], memo: Memo) -> None:
        """Redirect the functions stored in these copied modules, from the originals to the copies."""
        redirected = functools.partial(self._redirected, memo)
        for clone in clones:
            inside, original = attributes(clone), self._originals[id(clone)]
            for name, each in attributes(original).copy().items():
                if type(each) in IMMUTABLE_TYPES or type(each) is Tensor or name not in inside:
                    continue
                if name not in inside["_branches"]:
                    inside[name] = redirected(each, True)
                elif issubclass(type(each), dict | list | tuple):
                    inside[name] = _redirect_in_container(inside[name], redirected)

    def _redirected(self, memo: Memo, obj: Any, is_static: bool = False) -> Any:
        if type(obj) in IMMUTABLE_TYPES or isinstance(obj, Tensor | PyTreeNode) or id(obj) in memo:
            return memo.get(id(obj), obj)
        memo[id(obj)] = obj  # in case it refers to itself
        is_own = is_static and type(obj) in (list, dict)
        clone = _redirect_referents(obj, functools.partial(self._redirected, memo, is_static=is_own), memo, is_own)
        del memo[id(obj)]
        return self._paired(obj, clone, memo)

    def watch(self) -> Any:
        """Start recording assignments to the copied modules, for `changes`, and return the copied pytree."""
        for clone in self.modules:
            self._journal.watch(clone)
        return self.tree

    def original(self, clone: Any) -> Any:
        return self._originals.get(id(clone), clone)

    def changes(self) -> list[Change]:
        """What was assigned in the copies, as changes to the originals. The values still belong to the copies."""
        found = [change for change in self._journal.changes() if id(change.holder) in self._originals]
        return [each._replace(module=self.original(each.module), holder=self.original(each.holder)) for each in found]

    def to_original(self, value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
        """Translate a value that was assigned in a copy into one for the original.

        Copies inside it become their originals, and `convert` is applied to each new tensor.
        """
        if id(value) in self._originals:
            return self.original(value)
        if isinstance(value, Tensor):
            return convert(value)
        if isinstance(value, dict | list | tuple):
            return with_children(value, [self.to_original(each, convert) for each in (children(value) or {}).values()])
        if not isinstance(value, PyTreeNode):
            return value
        new = [self.to_original(leaf, convert) for leaf in leaves(value)]
        return value if all(map(operator.is_, new, leaves(value))) else copy_with_leaves(value, new)

    def write_back(self) -> None:
        """Repeat the copy's assignments in the original. The tensors of the two must have the same shapes."""
        for change in self.changes():
            change.put(self.to_original(change.after, lambda x: x))


def call_on_copy(originals: list[Any], clone: TreeCopy, function: Callable[[], T], name: str) -> T:
    """Call `function`, and raise if the modules in `clone` read one of the `originals`.

    That happens through a reference that could not be redirected, and would silently use the wrong tensor.
    """
    bases = {id(base): base for x in originals if isinstance(x, Tensor) and type(base := base_of(x)) is Tensor}
    if not bases:
        return function()
    lending = Lending(None)
    result = lending.run([(base, base._snapshot()) for base in bases.values()], function)
    # This is rare, so the search can be thorough. Including `vars` makes it follow every attribute.
    if lending.read:
        from tensorweft.transforms.guards.reachable import ReachableState  # large, and rarely needed here

        for x in ReachableState((clone.modules, vars)).tensors():
            if id(base_of(x)) in lending.read:
                message = (
                    f"each call gets a copy of the module with tensors of its own, but one reaches the original's "
                    f"(shape {x.shape}) through a global, a view or another object. Reach them through self."
                )
                raise invalid(ValueError, message, name)
    return result


def _redirect_in_container(subtree: Any, redirected: Callable[[Any], Any]) -> Any:
    """Redirect the functions that are stored beside layers in a container, which is already a copy."""
    if isinstance(subtree, tuple):
        return with_children(subtree, [_redirect_in_container(each, redirected) for each in subtree])
    if not isinstance(subtree, dict | list):
        return redirected(subtree)
    for key, each in [*(children(subtree) or {}).items()]:
        subtree[key] = _redirect_in_container(each, redirected)
    return subtree


def _redirect_referents(obj: Any, redirected: Callable[[Any], Any], memo: Memo, always: bool) -> Any:
    """`obj` rebuilt with all that it refers to redirected. If nothing changes it is `obj` itself, unless `always`."""

    def parts(old: Iterable[Any]) -> list[Any] | None:
        new = list(map(redirected, old := list(old)))
        return new if always or any(a is not b for a, b in zip(old, new, strict=True)) else None

    if type(obj) in (list, dict) and holds_only_scalars(obj):
        return obj.copy() if always else obj
    if isinstance(obj, dict | list | tuple):
        if (new := parts(items_of(obj))) is not None:
            return with_children(obj, new)
    elif type(obj) is types.FunctionType:
        return _redirect_variables(obj, redirected, memo)
    elif type(obj) is types.MethodType:
        if new := parts([obj.__func__, obj.__self__]):
            return types.MethodType(*new)
    elif isinstance(obj, functools.partial):
        if new := parts([obj.func, obj.args, obj.keywords]):
            return type(obj)(new[0], *new[1], **new[2])
    elif type(obj) is weakref.ref:
        return weakref.ref(memo[id(obj())]) if id(obj()) in memo else obj
    elif callable(obj) and not isinstance(obj, type):
        return _redirect_attributes(obj, redirected)
    return obj


def _redirect_attributes(obj: Any, redirected: Callable[[Any], Any]) -> Any:
    changed = {name: new for name, old in getattr(obj, "__dict__", {}).items() if (new := redirected(old)) is not old}
    if not changed or (clone := copy.copy(obj)) is obj:
        return obj
    vars(clone).update(changed)
    return clone


def _redirect_variables(function: types.FunctionType, redirected: Callable[[Any], Any], memo: Memo) -> Any:
    """`function` rebuilt with its closure, its defaults and the globals that it names redirected."""

    def cell(old: types.CellType) -> types.CellType:
        try:
            contents = old.cell_contents
        except ValueError:  # the variable is unbound
            return old
        return old if (new := redirected(contents)) is contents else types.CellType(new)

    inmost = inspect.unwrap(function)
    if type(inmost) is types.FunctionType and not inmost.__closure__ and is_ours(inmost.__module__):
        return function
    code, scope, closure = function.__code__, function.__globals__, function.__closure__ or ()
    cells = tuple(map(cell, closure))
    defaults = redirected(before := (function.__defaults__, function.__kwdefaults__))
    names = {name for each in codes_within(code) for name in each.co_names}
    named = {name: memo[key] for name in names if memo.get(key := id(x := scope.get(name)), x) is not x}
    if defaults is before and not named and all(a is b for a, b in zip(cells, closure, strict=True)):
        return function
    clone = types.FunctionType(code, scope | named if named else scope, function.__name__, defaults[0], cells)
    clone.__kwdefaults__ = defaults[1]
    vars(clone).update(redirected(dict(vars(function))))
    return clone
