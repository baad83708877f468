"""Copies of modules with other tensors, for where a module itself cannot serve: a member of an ensemble, say."""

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
from tensorweft.transforms.guards.reachable import ReachableState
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
"""By the id of each thing, what takes its place."""


def modules_in(tree: Any, nested: bool = False) -> list[StatefulNode]:
    """The outermost ones, or also those within them."""
    if type(tree) is Tensor or tree is None:
        return []
    if isinstance(tree, StatefulNode):
        return [tree, *modules_in(node_children(tree), True)] if nested else [tree]
    if not isinstance(tree, dict | list | tuple):
        return modules_in(unwrap_once(tree), nested) if is_wrapped_layer(tree) else []
    return [module for branch in items_of(tree) if type(branch) is not Tensor for module in modules_in(branch, nested)]


def copy_with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    """`with_leaves`, where a module keeps its ties, and its stored functions use the copy."""
    if not holds_nodes(tree):
        return with_leaves(tree, replacements)
    return TreeCopy(tree, retie(list(replacements), tied_leaves(tree))).tree


def retie(found: Sequence[Any], repeats: dict[int, int]) -> list[Any]:
    """The leaves, where each that `tied_leaves` gives as a repeat is the first one."""
    return [found[repeats.get(i, i)] for i in range(len(found))]


def tree_map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """A copy with `function` applied to each tensor in order, and the other leaves as they are."""
    if tree is None or type(tree) is Tensor:
        return None if tree is None else function(tree)
    return copy_with_leaves(tree, [function(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves(tree)])


def abstract_copy(tree: Any, keep_others: bool = False) -> Any:
    """The same pytree, whose tensors hold no elements. Other leaves become ``...``, unless `keep_others`."""
    looks = [Tensor(Value(x._value)) if isinstance(x, Tensor) else x if keep_others else ... for x in leaves(tree)]
    return copy_with_leaves(tree, looks)


def redirect_functions(places: Iterable[tuple[PyTreeNode, str]], replacements: Memo) -> None:
    """Have the functions in these attributes use the replacements."""
    redirected = functools.partial(TreeCopy((), ())._redirected, dict(replacements))
    for module, name in places:
        vars(module)[name] = _redirect_in_container(vars(module)[name], redirected)


def uncopied(modules: Iterable[StatefulNode], but: Container[int] = ()) -> Memo:
    """For `TreeCopy`: keep these modules, but for those with the given ids."""
    return {id(module): module for module in modules if id(module) not in but}


def _in_order(replacements: Iterable[Any]) -> Callable[[Any], Any]:
    remaining = iter(replacements)
    return lambda _: next(remaining)


class TreeCopy:
    """A tree with other leaves, given in order or by a function of each. What `kept` has for a module is not copied."""

    def __init__(self, tree: Any, replacements: Iterable[Any] | Callable[[Any], Any], kept: Memo | None = None) -> None:
        self._replace = replacements if callable(replacements) else _in_order(replacements)
        self._kept = kept or {}
        self._originals: Memo = {}
        self._held: list[Any] = []  # so that no id is used again
        self.modules: list[StatefulNode] = []
        self.has_composites = False
        self.tree = self._copied(tree, None)
        self._journal = Journal(None)

    def _copied(self, thing: Any, memo: Memo | None) -> Any:
        """Each outermost module has a memo of its own, since one that is passed twice may get different leaves."""
        if thing is None:
            return None
        if type(thing) is Tensor or (branches := children(thing)) is None:
            leaf = self._replace(thing)
            if memo is not None and isinstance(thing, Tensor):
                self._paired(thing, leaf, memo)
            return leaf
        if id(thing) in self._kept or (memo and id(thing) in memo):
            for leaf in leaves(thing):
                self._replace(leaf)
            return memo[id(thing)] if memo and id(thing) in memo else self._kept[id(thing)]
        is_outermost, first = memo is None and isinstance(thing, StatefulNode), len(self.modules)
        memo = {} if is_outermost else memo
        made = {key: self._copied(branch, memo) for key, branch in [*branches.items()]}
        twin = rebuild_node(thing, made) if isinstance(thing, PyTreeNode) else with_children(thing, list(made.values()))
        self.has_composites |= issubclass(type(thing), CompositeTensor)
        if memo is not None:
            self._paired(thing, twin, memo)
            self.modules += [twin] if isinstance(twin, StatefulNode) else []
            if is_outermost:
                self._redirect(self.modules[first:], memo)
        return twin

    def _paired(self, original: Any, twin: Any, memo: Memo) -> Any:
        twin = memo.setdefault(id(original), twin)
        self._held += [original, twin]
        if twin is not original and twin is not None:
            self._originals[id(twin)] = original
            if isinstance(twin, StatefulNode):
                self._originals[id(attributes(twin))] = attributes(original)
        return twin

    def _redirect(self, twins: list[StatefulNode], memo: Memo) -> None:
        """Have the functions among their settings use the copies, in place of the originals."""
        redirected = functools.partial(self._redirected, memo)
        for twin in twins:
            inside, original = attributes(twin), self._originals[id(twin)]
            for name, each in attributes(original).copy().items():
                if type(each) in IMMUTABLE_TYPES or type(each) is Tensor or name not in inside:
                    continue
                if name not in inside["_branches"]:
                    inside[name] = redirected(each, True)
                elif issubclass(type(each), dict | list | tuple):
                    inside[name] = _redirect_in_container(inside[name], redirected)

    def _redirected(self, memo: Memo, thing: Any, is_setting: bool = False) -> Any:
        if type(thing) in IMMUTABLE_TYPES or isinstance(thing, Tensor | PyTreeNode) or id(thing) in memo:
            return memo.get(id(thing), thing)
        memo[id(thing)] = thing  # it may lead back to itself
        is_own = is_setting and type(thing) in (list, dict)
        twin = _redirect_referents(thing, functools.partial(self._redirected, memo, is_setting=is_own), memo, is_own)
        del memo[id(thing)]
        return self._paired(thing, twin, memo)

    def watched(self) -> Any:
        """The tree, of which `changes` tells from now on."""
        for twin in self.modules:
            self._journal.note(twin)
        return self.tree

    def original(self, twin: Any) -> Any:
        return self._originals.get(id(twin), twin)

    def changes(self) -> list[Change]:
        """What was assigned in the copies, as changes to the originals. Their values are still those of the copies."""
        found = [change for change in self._journal.changes() if id(change.holder) in self._originals]
        return [each._replace(module=self.original(each.module), holder=self.original(each.holder)) for each in found]

    def outside(self, value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
        """A value that was assigned in a copy, as the original is to hold it. New tensors are converted."""
        if id(value) in self._originals:
            return self.original(value)
        if isinstance(value, Tensor):
            return convert(value)
        if isinstance(value, dict | list | tuple):
            return with_children(value, [self.outside(each, convert) for each in (children(value) or {}).values()])
        if not isinstance(value, PyTreeNode):
            return value
        new = [self.outside(leaf, convert) for leaf in leaves(value)]
        return value if all(map(operator.is_, new, leaves(value))) else copy_with_leaves(value, new)

    def put_back(self) -> None:
        """For a copy whose tensors are like the original's."""
        for change in self.changes():
            change.put(self.outside(change.after, lambda x: x))


def call_on_copy(originals: list[Any], twin: TreeCopy, function: Callable[[], T], name: str) -> T:
    """Call `function`, and raise if the modules of `twin` reach the `originals` by a way that was not redirected."""
    bases = {id(base): base for x in originals if isinstance(x, Tensor) and type(base := base_of(x)) is Tensor}
    if not bases:
        return function()
    lending = Lending(None)
    result = lending.run([(base, base._snapshot()) for base in bases.values()], function)
    if lending.read:  # which is rare, so the search can be thorough: with `vars` no attribute is ruled out
        for x in ReachableState((twin.modules, vars)).tensors():
            if id(base_of(x)) in lending.read:
                message = (
                    f"each call gets a copy of the module with tensors of its own, but one reaches the original's "
                    f"(shape {x.shape}) through a global, a view or another object. Reach them through self."
                )
                raise invalid(ValueError, message, name)
    return result


def _redirect_in_container(branch: Any, redirected: Callable[[Any], Any]) -> Any:
    """For the functions that lie beside layers, in a container that is already a copy."""
    if isinstance(branch, tuple):
        return with_children(branch, [_redirect_in_container(each, redirected) for each in branch])
    if not isinstance(branch, dict | list):
        return redirected(branch)
    for key, each in [*(children(branch) or {}).items()]:
        branch[key] = _redirect_in_container(each, redirected)
    return branch


def _redirect_referents(thing: Any, redirected: Callable[[Any], Any], memo: Memo, always: bool) -> Any:
    """The thing with what it refers to redirected. It is itself if that changes nothing, unless `always`."""

    def parts(old: Iterable[Any]) -> list[Any] | None:
        new = list(map(redirected, old := list(old)))
        return new if always or any(a is not b for a, b in zip(old, new, strict=True)) else None

    if type(thing) in (list, dict) and holds_only_scalars(thing):
        return thing.copy() if always else thing
    if isinstance(thing, dict | list | tuple):
        if (new := parts(items_of(thing))) is not None:
            return with_children(thing, new)
    elif type(thing) is types.FunctionType:
        return _redirect_variables(thing, redirected, memo)
    elif type(thing) is types.MethodType:
        if new := parts([thing.__func__, thing.__self__]):
            return types.MethodType(*new)
    elif isinstance(thing, functools.partial):
        if new := parts([thing.func, thing.args, thing.keywords]):
            return type(thing)(new[0], *new[1], **new[2])
    elif type(thing) is weakref.ref:
        return weakref.ref(memo[id(thing())]) if id(thing()) in memo else thing
    elif callable(thing) and not isinstance(thing, type):
        return _redirect_attributes(thing, redirected)
    return thing


def _redirect_attributes(thing: Any, redirected: Callable[[Any], Any]) -> Any:
    changed = {name: new for name, old in getattr(thing, "__dict__", {}).items() if (new := redirected(old)) is not old}
    if not changed or (twin := copy.copy(thing)) is thing:
        return thing
    vars(twin).update(changed)
    return twin


def _redirect_variables(function: types.FunctionType, redirected: Callable[[Any], Any], memo: Memo) -> Any:
    def cell(old: types.CellType) -> types.CellType:
        try:
            contents = old.cell_contents
        except ValueError:  # its variable has no value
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
    twin = types.FunctionType(code, scope | named if named else scope, function.__name__, defaults[0], cells)
    twin.__kwdefaults__ = defaults[1]
    vars(twin).update(redirected(dict(vars(function))))
    return twin
