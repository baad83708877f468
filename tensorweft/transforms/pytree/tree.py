"""Mapping, flattening and comparing pytrees.

Lists, tuples, dicts, `PyTreeNode`s and wrapped layers have children. None is an empty pytree. Everything else is a
leaf.
"""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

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

TreeDef: TypeAlias = Hashable
"""A pytree's structure: "*" for a leaf, None for None, and else a tuple of its type, its keys and its children."""

_SEQUENCES = (list, tuple)
_BUILT_IN = frozenset([list, tuple, dict])
_SAFE_DEPTH = 100  # levels


def children(tree: Any) -> dict[Any, Any] | None:
    """The direct subtrees by key, position or attribute name, or None if `tree` is a leaf."""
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
    """The name of the child at `key`, such as ``layers.0``, where `prefix` is the name of its parent."""
    return prefix if key is UNNAMED else f"{prefix}.{key}" if prefix else str(key)


def tree_map(function: Callable[[Any], Any], tree: Any, stop_at_composites: bool = False) -> Any:
    """A pytree of the same structure, with `function` applied to each leaf in order.

    With `stop_at_composites`, a composite tensor counts as one leaf.
    """
    try:
        return _map(function, tree, stop_at_composites)
    except RecursionError:
        check_depth(tree)
        raise


def check_depth(tree: Any) -> None:
    """Call it after a RecursionError. It raises a clearer error if the depth of `tree` was the cause."""
    level = [tree]
    for _ in range(_SAFE_DEPTH):
        level = list({id(each): each for subtree in level for each in (children(subtree) or {}).values()}.values())
    if level:
        message = "a tree is nested deeper than Python's recursion limit allows, or holds itself. Flatten it."
        raise invalid(ValueError, message) from None


def _map(function: Callable[[Any], Any], tree: Any, stop_at_composites: bool) -> Any:
    if type(tree) is Tensor:
        return function(tree)
    if tree is None:
        return None
    if isinstance(tree, PyTreeNode) and not (stop_at_composites and isinstance(tree, CompositeTensor)):
        return rebuild_node(
            tree, {name: _map(function, subtree, stop_at_composites) for name, subtree in node_children(tree).items()}
        )
    if isinstance(tree, dict):
        mapped = copy.copy(tree)  # keeps the type, and a defaultdict's factory
        for key, subtree in tree.items():
            mapped[key] = _map(function, subtree, stop_at_composites)
        return mapped
    if isinstance(tree, _SEQUENCES):
        subtrees = [_map(function, subtree, stop_at_composites) for subtree in tree]
        return getattr(tree, "_make", type(tree))(subtrees)
    return (
        rewrap(tree, _map(function, unwrap_once(tree), stop_at_composites))
        if is_wrapped_layer(tree)
        else function(tree)
    )


def leaves(tree: Any, stop_at_composites: bool = False) -> list[Any]:
    found: list[Any] = []
    try:
        _collect_leaves((tree,), stop_at_composites, found)
    except RecursionError:
        check_depth(tree)
        raise
    return found


def _collect_leaves(subtrees: Iterable[Any], stop_at_composites: bool, found: list[Any]) -> None:
    for each in subtrees:
        if type(each) is Tensor or (stop_at_composites and isinstance(each, CompositeTensor)):
            found.append(each)
        elif type(each) in _SEQUENCES:
            _collect_leaves(each, stop_at_composites, found)
        elif each is not None:
            found.append(each) if (inside := children(each)) is None else _collect_leaves(
                inside.values(), stop_at_composites, found
            )


def map_elements(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree_map`, but of a composite tensor only the stored values are mapped, and its indices are kept."""
    return tree_map(
        lambda x: x._with_elements(function(x._elements())) if _is_composite(x) else function(x), tree, True
    )


def elements(tree: Any) -> list[Any]:
    """The leaves that `map_elements` visits."""
    return [x._elements() if _is_composite(x) else x for x in leaves(tree, True)]


def _is_composite(obj: Any) -> bool:
    return isinstance(obj, CompositeTensor)


def composites(tree: Any) -> list[CompositeTensor]:
    return list(filter(_is_composite, leaves(tree, True)))


def index_tensors(x: CompositeTensor) -> list[Any]:
    """The leaves of a composite tensor that locate its stored values: all but the values themselves."""
    return [leaf for leaf in leaves(x) if leaf is not x._elements()]


def with_derivatives(pattern: Any, likes: list[CompositeTensor], derivatives: Iterable[Any]) -> Any:
    """Fill the leaves of `pattern` with `derivatives`, where a composite tensor takes just one, for its values.

    Its indices come from the next of `likes`. If its values in `pattern` are None, it takes none and becomes None.
    """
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
    """Raise unless each composite tensor in `tree` stores the same entries as its counterpart in `likes`.

    Stored values are paired by position, so different entries would silently give a wrong result.
    """
    expected = dict(named_leaves(likes, keep_composites=True))
    for name, x in named_leaves(tree, keep_composites=True):
        if _is_composite(x) and isinstance(like := expected.get(name), CompositeTensor):
            like._check_same_structure(x, caller)


def refuse_composites(tree: Any, name: str, remedy: str) -> None:
    """Raise if `tree` holds a composite tensor. It is for transforms that add or remove an axis of each leaf."""
    for x in composites(tree):
        message = f"{name} cannot hold a {type(x).__name__}, whose entries do not lie along an axis."
        raise invalid(TypeError, f"{message} {remedy}, or convert with .to_dense().")


def named_leaves(
    tree: Any, path: tuple[Any, ...] = (), keep_none: bool = False, keep_composites: bool = False
) -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its dotted name, which joins the keys, fields or positions that lead to it."""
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
    if (subtrees := children(tree)) is not None:
        keys = getattr(tree, "_fields", subtrees) if isinstance(tree, tuple) else subtrees
        for key, subtree in zip(keys, subtrees.values(), strict=True):
            yield from _named_leaves(subtree, path if key is UNNAMED else (*path, key), keep_none, keep_composites)
    elif tree is not None or keep_none:
        yield ".".join(map(str, path)), tree


def holds_nodes(tree: Any) -> bool:
    """Whether `tree` holds a module, a composite tensor or a wrapped layer."""
    try:
        return _holds_nodes(tree)
    except RecursionError:
        check_depth(tree)
        raise


def _holds_nodes(tree: Any) -> bool:
    if type(tree) is Tensor or tree is None:
        return False
    if isinstance(tree, (dict, *_SEQUENCES)):
        # A loop, since recursion through `any` uses the C stack, and overflowing that is fatal to Pyodide.
        for item in items_of(tree):  # noqa: SIM110
            if _holds_nodes(item):
                return True
        return False
    return isinstance(tree, PyTreeNode) or is_wrapped_layer(tree)


def differentiable_mask(tree: Any, in_node: bool = False) -> list[bool]:
    """For each leaf, whether it gets a gradient.

    Outside a `PyTreeNode` every leaf does. Inside one only float and complex tensors do, unless they are listed in its
    `_constants`.
    """
    if type(tree) is Tensor or (subtrees := children(tree)) is None:
        return [] if tree is None else [not in_node or (isinstance(tree, Tensor) and tree.dtype.kind in "fc")]
    flags: list[bool] = []
    constants, in_node = (tree._constants, True) if isinstance(tree, PyTreeNode) else ((), in_node)
    for key, subtree in subtrees.items():
        if type(subtree) is Tensor:  # the usual leaf, without a call
            flags.append(key not in constants and (not in_node or subtree._value.dtype.kind in "fc"))
        else:
            found = differentiable_mask(subtree, in_node)
            flags += [False] * len(found) if key in constants else found
    return flags


def tied_leaves(tree: Any) -> dict[int, int]:
    """Find tied weights: map the position of each repeat of a tensor to the position of its first occurrence.

    Only repeats within the same outermost `PyTreeNode` count. In ``[w, w]`` nothing is tied.
    """
    repeats, positions = {}, itertools.count()

    def visit(subtree: Any, seen: dict[int, int] | None) -> None:
        if (subtrees := children(subtree)) is not None:
            seen = {} if seen is None and isinstance(subtree, PyTreeNode) else seen
            for each in subtrees.values():
                visit(each, seen)
        elif subtree is not None:
            at = next(positions)
            if seen is not None and isinstance(subtree, Tensor) and seen.setdefault(id(subtree), at) != at:
                repeats[at] = seen[id(subtree)]

    visit(tree, None)
    return repeats


def with_children(obj: Any, subtrees: list[Any]) -> Any:
    """A shallow copy of a container, node or wrapper, with `subtrees` in place of its children."""
    if isinstance(obj, PyTreeNode):
        return rebuild_node(obj, dict(zip(node_children(obj), subtrees, strict=True)))
    if is_wrapped_layer(obj):
        return rewrap(obj, *subtrees)
    if not isinstance(obj, dict):
        return getattr(obj, "_make", type(obj))(subtrees)
    clone = copy.copy(obj)
    for key, subtree in zip([*clone], subtrees, strict=False):  # another thread may have added one
        clone[key] = subtree
    return clone


def with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    """A pytree like `tree` whose leaves are `replacements`, in order."""
    remaining = iter(replacements)
    return tree_map(lambda _: next(remaining), tree)


def matching_leaves(pattern: Any, tree: Any, name: str, in_node: bool = False) -> list[Any]:
    """The subtree of `tree` at each leaf of `pattern`, like JAX's ``flatten_up_to``. Raise if they differ above that.

    A `PyTreeNode` in `tree` may have more children than its counterpart. `name` is what the error calls `tree`.
    """
    if in_node and pattern is None:
        return []
    if isinstance(pattern, dict):
        if isinstance(tree, dict) and tree.keys() == pattern.keys():
            return [leaf for key in pattern for leaf in matching_leaves(pattern[key], tree[key], name, in_node)]
    elif isinstance(pattern, list | tuple):
        if isinstance(tree, list | tuple) and len(tree) == len(pattern):
            return [leaf for a, b in zip(pattern, tree, strict=True) for leaf in matching_leaves(a, b, name, in_node)]
    elif isinstance(pattern, PyTreeNode):
        expected = {key: subtree for key, subtree in node_children(pattern).items() if leaves(subtree)}
        if type(tree) is type(pattern) and expected.keys() <= vars(tree).keys():
            return [leaf for key in expected for leaf in matching_leaves(expected[key], vars(tree)[key], name, True)]
    elif is_wrapped_layer(pattern):
        if is_wrapped_layer(tree):
            return matching_leaves(unwrap_once(pattern), unwrap_once(tree), name, in_node)
    elif (pattern is None) == (tree is None):
        return [] if pattern is None else [tree]
    wanted, got = (brief(tree_map(lambda _: "*", each)) for each in (pattern, tree))
    raise invalid(TypeError, f"{name} must have the structure {wanted}, but has {got}. Nest it the same way.")


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeDef]:
    """The leaves and the treedef, which is hashable, and equal for pytrees that differ only in their leaves.

    `is_leaf` can make a leaf of a `PyTreeNode`, or of an instance of a subclass of list or dict.
    """
    found: list[Any] = []
    try:
        return found, _flatten(tree, found, is_leaf)
    except RecursionError:
        check_depth(tree)
        raise


def _flatten(tree: Any, found: list[Any], is_leaf: Callable[[Any], bool] | None) -> TreeDef:
    parts: list[TreeDef]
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
    for subtree in tree:
        if type(subtree) is Tensor:  # the usual leaf, without a call
            found.append(subtree)
            parts.append("*")
        else:
            parts.append(_flatten(subtree, found, is_leaf))
    return tuple(parts)


class _WrapperDef:
    """A wrapper's part of a treedef."""

    def __init__(self, wrapper: Any) -> None:
        self._wrapping = wrapping_of(wrapper)
        self._key = hashable_key(self._wrapping)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is _WrapperDef and self._key == other._key

    def _make(self, subtrees: list[Any]) -> Any:
        return self._wrapping.apply(*subtrees)


def _flatten_node(node: PyTreeNode, found: list[Any], is_leaf: Callable[[Any], bool] | None) -> TreeDef:
    """The treedef of a node also records which of its leaves are tied, so that `unflatten` ties them again."""
    (node_def, named), start = flatten_node(node), len(found)
    parts = [_flatten(subtree, found, is_leaf) for subtree in named.values()]
    own, firsts = found[start:], None
    if len(set(map(id, own))) < len(own):
        seen: dict[int, int] = {}
        firsts = tuple(seen.setdefault(id(x), i) if isinstance(x, Tensor) else i for i, x in enumerate(own))
    return node_def, firsts, *parts


def unflatten(treedef: Any, leaves: Iterable[Any]) -> Any:
    if treedef is None or treedef == "*":
        return treedef and next(iter(leaves))
    kind, keys, *subtrees = treedef
    remaining = iter(leaves)
    if type(kind) is NodeDef and keys:
        remaining = map(list(itertools.islice(remaining, len(keys))).__getitem__, keys)
    built = [unflatten(subtree, remaining) for subtree in subtrees]
    if type(kind) is NodeDef:
        return kind.build(built)
    if keys is None:
        return getattr(kind, "_make", kind)(built)
    mapping = kind(keys[1]) if keys[1] else kind()
    for key, subtree in zip(keys[0], built, strict=True):
        mapping[key] = subtree
    return mapping
