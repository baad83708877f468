"""Nested lists, tuples, dicts, structs and wrapped layers. None is an empty tree; everything else is a leaf."""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.pytree.nodes import (
    CompositeTensor,
    NodeDef,
    PyTreeNode,
    flatten_node,
    hashable_key,
    items_of,
    node_children,
    rebuild_node,
)
from tensorweft.transforms.pytree.wrappers import UNNAMED, is_wrapped_layer, rewrap, unwrap_once, wrapping_of

_SEQUENCES = (list, tuple)
_BUILT_IN = frozenset([list, tuple, dict])
_SAFE_DEPTH = 100  # levels


def children(tree: Any) -> dict[Any, Any] | None:
    """The branches by key, position or attribute. A leaf has None."""
    if type(tree) is Tensor:
        return None
    if isinstance(tree, PyTreeNode):
        return node_children(tree)
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, _SEQUENCES):
        return dict(enumerate(tree))
    return {UNNAMED: unwrap_once(tree)} if is_wrapped_layer(tree) else None


def dotted_name(prefix: str, key: object) -> str:
    """The dotted name of a branch."""
    return prefix if key is UNNAMED else f"{prefix}.{key}" if prefix else str(key)


def tree_map(function: Callable[[Any], Any], tree: Any, whole: bool = False) -> Any:
    """The same structure, with `function` applied to each leaf in order. With `whole` a composite is a leaf."""
    try:
        return _map(function, tree, whole)
    except RecursionError:
        check_depth(tree)
        raise


def check_depth(tree: Any) -> None:
    """After a RecursionError: raise a plainer error, if the tree is to blame."""
    level = [tree]
    for _ in range(_SAFE_DEPTH):
        level = list({id(each): each for branch in level for each in (children(branch) or {}).values()}.values())
    if level:
        message = "a tree is nested deeper than Python's recursion limit allows, or holds itself. Flatten it."
        raise invalid(ValueError, message) from None


def _map(function: Callable[[Any], Any], tree: Any, whole: bool) -> Any:
    if type(tree) is Tensor:
        return function(tree)
    if tree is None:
        return None
    if isinstance(tree, PyTreeNode) and not (whole and isinstance(tree, CompositeTensor)):
        return rebuild_node(tree, {name: _map(function, branch, whole) for name, branch in node_children(tree).items()})
    if isinstance(tree, dict):
        mapped = copy.copy(tree)  # keeps the type, and a defaultdict's factory
        for key, branch in tree.items():
            mapped[key] = _map(function, branch, whole)
        return mapped
    if isinstance(tree, _SEQUENCES):
        branches = [_map(function, branch, whole) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    return rewrap(tree, _map(function, unwrap_once(tree), whole)) if is_wrapped_layer(tree) else function(tree)


def leaves(tree: Any, whole: bool = False) -> list[Any]:
    found: list[Any] = []
    try:
        _collect_leaves((tree,), whole, found)
    except RecursionError:
        check_depth(tree)
        raise
    return found


def _collect_leaves(branches: Iterable[Any], whole: bool, found: list[Any]) -> None:
    for each in branches:
        if type(each) is Tensor or (whole and isinstance(each, CompositeTensor)):
            found.append(each)
        elif type(each) in _SEQUENCES:
            _collect_leaves(each, whole, found)
        elif each is not None:
            found.append(each) if (inside := children(each)) is None else _collect_leaves(inside.values(), whole, found)


def map_elements(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map`, which leaves the structure of composites alone."""
    return tree_map(
        lambda x: x._with_elements(function(x._elements())) if _is_composite(x) else function(x), tree, True
    )


def elements(tree: Any) -> list[Any]:
    """The leaves that `map_elements` visits."""
    return [x._elements() if _is_composite(x) else x for x in leaves(tree, True)]


def _is_composite(thing: Any) -> bool:
    return isinstance(thing, CompositeTensor)


def composites(tree: Any) -> list[CompositeTensor]:
    return list(filter(_is_composite, leaves(tree, True)))


def index_tensors(x: CompositeTensor) -> list[Any]:
    """The leaves that say where its elements lie."""
    return [leaf for leaf in leaves(x) if leaf is not x._elements()]


def with_derivatives(pattern: Any, likes: list[CompositeTensor], derivatives: Iterable[Any]) -> Any:
    """`with_leaves`, where a composite takes one derivative and its like's structure, unless its elements are None."""
    remaining, structures = iter(derivatives), iter(likes)

    def filled(leaf: Any) -> Any:
        if not _is_composite(leaf):
            return next(remaining)
        like = next(structures)
        if leaf._elements() is None:
            return None
        return like._with_elements(x.to_dense() if _is_composite(x := next(remaining)) else x)

    return tree_map(filled, pattern, True)


def check_same_structures(likes: Any, tree: Any, caller: str) -> None:
    """Values are paired by position, so a composite in `tree` must have the entries of the one in its place."""
    due = dict(named_leaves(likes, keep_composites=True))
    for name, x in named_leaves(tree, keep_composites=True):
        if _is_composite(x) and isinstance(like := due.get(name), CompositeTensor):
            like._check_same_structure(x, caller)


def refuse_composites(tree: Any, name: str, remedy: str) -> None:
    """For transforms that give each leaf an axis, or take one away."""
    for x in composites(tree):
        message = f"{name} cannot hold a {type(x).__name__}, whose entries do not lie along an axis."
        raise invalid(TypeError, f"{message} {remedy}, or convert with .to_dense().")


def named_leaves(
    tree: Any, path: tuple[Any, ...] = (), keep_none: bool = False, keep_composites: bool = False
) -> Iterator[tuple[str, Any]]:
    """Each leaf, with the keys, fields or positions that lead to it joined by dots."""
    try:
        yield from _named_leaves(tree, path, keep_none, keep_composites)
    except RecursionError:
        check_depth(tree)
        raise


def _named_leaves(
    tree: Any, path: tuple[Any, ...], keep_none: bool, keep_composites: bool
) -> Iterator[tuple[str, Any]]:
    if keep_composites and _is_composite(tree):
        yield ".".join(map(str, path)), tree
    if (branches := children(tree)) is not None:
        keys = getattr(tree, "_fields", branches) if isinstance(tree, tuple) else branches
        for key, branch in zip(keys, branches.values(), strict=True):
            yield from _named_leaves(branch, path if key is UNNAMED else (*path, key), keep_none, keep_composites)
    elif tree is not None or keep_none:
        yield ".".join(map(str, path)), tree


def holds_nodes(tree: Any) -> bool:
    try:
        return _holds_nodes(tree)
    except RecursionError:
        check_depth(tree)
        raise


def _holds_nodes(tree: Any) -> bool:
    if type(tree) is Tensor or tree is None:
        return False
    if isinstance(tree, (dict, *_SEQUENCES)):
        return any(map(_holds_nodes, items_of(tree)))
    return isinstance(tree, PyTreeNode) or is_wrapped_layer(tree)


def differentiable_mask(tree: Any, in_struct: bool = False) -> list[bool]:
    """For each leaf, whether it has a gradient. In a struct only float tensors do, unless they are its constants."""
    if type(tree) is Tensor or (branches := children(tree)) is None:
        return [] if tree is None else [not in_struct or (isinstance(tree, Tensor) and tree.dtype.kind in "fc")]
    flags: list[bool] = []
    constants, in_struct = (tree._constants, True) if isinstance(tree, PyTreeNode) else ((), in_struct)
    for key, branch in branches.items():
        if type(branch) is Tensor:  # the usual leaf, without a call
            flags.append(key not in constants and (not in_struct or branch._value.dtype.kind in "fc"))
        else:
            found = differentiable_mask(branch, in_struct)
            flags += [False] * len(found) if key in constants else found
    return flags


def tied_leaves(tree: Any) -> dict[int, int]:
    """From the position of each leaf that repeats a tensor of its struct, as a tied weight does, to the first one's."""
    repeats, positions = {}, itertools.count()

    def visit(branch: Any, seen: dict[int, int] | None) -> None:
        if (branches := children(branch)) is not None:
            seen = {} if seen is None and isinstance(branch, PyTreeNode) else seen
            for each in branches.values():
                visit(each, seen)
        elif branch is not None:
            at = next(positions)
            if seen is not None and isinstance(branch, Tensor) and seen.setdefault(id(branch), at) != at:
                repeats[at] = seen[id(branch)]

    visit(tree, None)
    return repeats


def with_children(thing: Any, branches: list[Any]) -> Any:
    """A copy of one node of a tree, with these in the places of its `children`."""
    if isinstance(thing, PyTreeNode):
        return rebuild_node(thing, dict(zip(node_children(thing), branches, strict=True)))
    if is_wrapped_layer(thing):
        return rewrap(thing, *branches)
    if not isinstance(thing, dict):
        return getattr(thing, "_make", type(thing))(branches)
    twin = copy.copy(thing)
    for key, branch in zip([*twin], branches, strict=False):  # another thread may have added one
        twin[key] = branch
    return twin


def with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    remaining = iter(replacements)
    return tree_map(lambda _: next(remaining), tree)


def matching_leaves(pattern: Any, tree: Any, name: str, in_struct: bool = False) -> list[Any]:
    """What `tree` has in the place of each leaf of `pattern`. A struct may have more."""
    if in_struct and pattern is None:
        return []
    if isinstance(pattern, dict):
        if isinstance(tree, dict) and tree.keys() == pattern.keys():
            return [leaf for key in pattern for leaf in matching_leaves(pattern[key], tree[key], name, in_struct)]
    elif isinstance(pattern, list | tuple):
        if isinstance(tree, list | tuple) and len(tree) == len(pattern):
            return [leaf for a, b in zip(pattern, tree, strict=True) for leaf in matching_leaves(a, b, name, in_struct)]
    elif isinstance(pattern, PyTreeNode):
        due = {key: branch for key, branch in node_children(pattern).items() if leaves(branch)}
        if type(tree) is type(pattern) and due.keys() <= vars(tree).keys():
            return [leaf for key in due for leaf in matching_leaves(due[key], vars(tree)[key], name, True)]
    elif is_wrapped_layer(pattern):
        if is_wrapped_layer(tree):
            return matching_leaves(unwrap_once(pattern), unwrap_once(tree), name, in_struct)
    elif (pattern is None) == (tree is None):
        return [] if pattern is None else [tree]
    wanted, got = (brief(tree_map(lambda _: "*", each)) for each in (pattern, tree))
    raise invalid(TypeError, f"{name} must have the structure {wanted}, but has {got}. Nest it the same way.")


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Hashable]:
    """The leaves, and the structure, which is equal for trees that differ only in their leaves.

    `is_leaf` can make a leaf of a struct, or of an instance of a subclass of list or dict.
    """
    found: list[Any] = []
    try:
        return found, _flatten(tree, found, is_leaf)
    except RecursionError:
        check_depth(tree)
        raise


def _flatten(tree: Any, found: list[Any], is_leaf: Callable[[Any], bool] | None) -> Hashable:
    parts: list[Hashable]
    if type(tree) not in _BUILT_IN and is_leaf and is_leaf(tree):
        found.append(tree)
        return "*"
    if isinstance(tree, _SEQUENCES):
        parts = [type(tree), None]
    elif isinstance(tree, dict):
        parts, tree = [type(tree), (tuple(tree), getattr(tree, "default_factory", None))], tree.values()
    elif tree is None:
        return None
    elif isinstance(tree, PyTreeNode):
        return _flatten_node(tree, found, is_leaf)
    elif callable(tree) and is_wrapped_layer(tree):
        parts, tree = [_WrapperDef(tree), None], [unwrap_once(tree)]
    else:
        found.append(tree)
        return "*"
    for branch in tree:
        if type(branch) is Tensor:  # the usual leaf, without a call
            found.append(branch)
            parts.append("*")
        else:
            parts.append(_flatten(branch, found, is_leaf))
    return tuple(parts)


class _WrapperDef:
    """A wrapper's part in a structure."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapping = wrapping_of(wrapper)
        self._key = hashable_key(self._wrapping)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is _WrapperDef and self._key == other._key

    def _make(self, branches: list[Any]) -> Any:
        return self._wrapping.apply(*branches)


def _flatten_node(struct: PyTreeNode, found: list[Any], is_leaf: Callable[[Any], bool] | None) -> Hashable:
    """Its ties are a part of it."""
    (form, named), start = flatten_node(struct), len(found)
    parts = [_flatten(branch, found, is_leaf) for branch in named.values()]
    own, firsts = found[start:], None
    if len(set(map(id, own))) < len(own):
        seen: dict[int, int] = {}
        firsts = tuple(seen.setdefault(id(x), i) if isinstance(x, Tensor) else i for i, x in enumerate(own))
    return form, firsts, *parts


def unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    if structure is None or structure == "*":
        return structure and next(iter(leaves))
    kind, keys, *branches = structure
    remaining = iter(leaves)
    if type(kind) is NodeDef and keys:
        remaining = map(list(itertools.islice(remaining, len(keys))).__getitem__, keys)
    built = [unflatten(branch, remaining) for branch in branches]
    if type(kind) is NodeDef:
        return kind.build(built)
    if keys is None:
        return getattr(kind, "_make", kind)(built)
    mapping = kind(keys[1]) if keys[1] else kind()
    for key, branch in zip(keys[0], built, strict=True):
        mapping[key] = branch
    return mapping
