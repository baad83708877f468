"""Nested lists, tuples and dicts. None is an empty tree; everything else is a leaf."""

import copy
from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor

_SEQUENCES = (list, tuple)


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure, with `function` applied to each leaf in order."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        mapped = copy.copy(tree)  # keeps the type, and a defaultdict's factory
        for key, branch in tree.items():
            mapped[key] = tree_map(function, branch)
        return mapped
    if isinstance(tree, list | tuple):
        branches = [tree_map(function, branch) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def with_leaves(tree: Any, replacements: Iterable[Any]) -> Any:
    remaining = iter(replacements)
    return tree_map(lambda _: next(remaining), tree)


def matching_leaves(pattern: Any, tree: Any, name: str) -> list[Any]:
    """What `tree` has in the place of each leaf of `pattern`."""
    if isinstance(pattern, dict):
        if isinstance(tree, dict) and tree.keys() == pattern.keys():
            return [leaf for key in pattern for leaf in matching_leaves(pattern[key], tree[key], name)]
    elif isinstance(pattern, list | tuple):
        if isinstance(tree, list | tuple) and len(tree) == len(pattern):
            return [leaf for a, b in zip(pattern, tree, strict=True) for leaf in matching_leaves(a, b, name)]
    elif (pattern is None) == (tree is None):
        return [] if pattern is None else [tree]
    wanted, got = (brief(tree_map(lambda _: "*", each)) for each in (pattern, tree))
    raise invalid(TypeError, f"{name} must have the structure {wanted}, but has {got}. Nest it the same way.")


def flatten(tree: Any, whole: Container[int] = ()) -> tuple[list[Any], Hashable]:
    """The leaves, and the structure, which is equal for trees that differ only in their leaves.

    A branch whose id is in `whole` counts as a leaf.
    """
    found: list[Any] = []
    return found, _structure(tree, found, whole)


def _structure(tree: Any, found: list[Any], whole: Container[int]) -> Hashable:
    parts: list[Hashable]
    if isinstance(tree, _SEQUENCES) and id(tree) not in whole:
        parts = [type(tree), None]
    elif isinstance(tree, dict) and id(tree) not in whole:
        parts, tree = [type(tree), (tuple(tree), getattr(tree, "default_factory", None))], tree.values()
    elif tree is None:
        return None
    else:
        found.append(tree)
        return "*"
    for branch in tree:
        if type(branch) is Tensor:  # the usual leaf, without a call
            found.append(branch)
            parts.append("*")
        else:
            parts.append(_structure(branch, found, whole))
    return tuple(parts)


def unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    if structure is None or structure == "*":
        return structure and next(iter(leaves))
    kind, keys, *branches = structure
    remaining = iter(leaves)
    built = [unflatten(branch, remaining) for branch in branches]
    if keys is None:
        return getattr(kind, "_make", kind)(built)
    mapping = kind(keys[1]) if keys[1] else kind()
    for key, branch in zip(keys[0], built, strict=True):
        mapping[key] = branch
    return mapping
