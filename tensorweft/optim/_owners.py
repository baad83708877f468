"""Finding the *owners* of an optimizer's parameters: the models that hold them.

An optimizer that was given a dict of tensors, or one layer, would otherwise not notice that the model replaced them.
"""

import collections
import weakref
from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeAlias

from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.views import base_of
from tensorweft.transforms.modules.parents import ParentIndex, tensors_and_nodes
from tensorweft.transforms.pytree.nodes import CompositeTensor, PyTreeNode, attributes
from tensorweft.transforms.pytree.tree import children, differentiable_mask, dotted_name, named_leaves

Owner: TypeAlias = tuple[weakref.ref[PyTreeNode], dict[str, Any]]
"""A model, and the tensors and layers that an optimizer was given (its *parts*), by the model's names for them."""


def named_nodes(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The pytree and each subtree and leaf within it, with their dotted names. Buffers are left out."""
    yield name, tree
    if type(tree) is not Tensor and (subtrees := children(tree)):
        keys = getattr(tree, "_fields", subtrees) if isinstance(tree, tuple) else subtrees
        buffers = getattr(tree, "_buffers", ())
        for key, subtree in zip(keys, subtrees.values(), strict=True):
            if key not in buffers:
                yield from named_nodes(subtree, dotted_name(name, key))


def buffer_names(tree: Any) -> set[str]:
    return dict(named_leaves(tree)).keys() - dict(named_nodes(tree)).keys()


def enclosing_module(tree: Any, name: str) -> str | None:
    """The name of the outermost module in which `name` lies."""
    modules = (
        path for path, x in named_nodes(tree) if isinstance(x, PyTreeNode) and not isinstance(x, CompositeTensor)
    )
    return next((path for path in modules if not path or name.startswith(f"{path}.")), None)


def find_owners(params: Any) -> list[Owner]:
    """The outermost modules around the tensors and layers in `params`."""
    parents = ParentIndex()
    parts = [base_of(x) if isinstance(x, Tensor) and not parents.direct(x) else x for x in tensors_and_nodes(params)]
    models = {id(part): parents.outermost(part) for part in parts}
    shares = collections.Counter(key for each in models.values() for key in each)
    # A model that holds fewer of the parts than another only shares some weights with the one that is trained.
    chosen = {
        key: x for each in models.values() for key, x in each.items() if all(shares[key] >= shares[k] for k in each)
    }
    return [_owner(x, models) for x in chosen.values()]


def _owner(model: PyTreeNode, parts: Container[int]) -> Owner:
    return weakref.ref(model), {name: part for name, part in named_nodes(model) if id(part) in parts}


def part_ids(params: Any) -> set[int]:
    """The ids of the tensors and layers in `params`. A model that holds any of them is an owner."""
    return {id(each) for x in tensors_and_nodes(params) for each in (x, base_of(x) if isinstance(x, Tensor) else x)}


def with_owner(owners: list[Owner], node: PyTreeNode, parts: set[int]) -> list[Owner]:
    """`owners` with `node` added, if it holds one of `parts` or one of the owners. It replaces the owners it holds."""
    held = set(map(id, tensors_and_nodes(attributes(node))))
    others = [owner for owner in owners if id(owner[0]()) not in held]
    return owners if len(others) == len(owners) and held.isdisjoint(parts) else [*others, _owner(node, parts)]


def untrained_names(owners: list[Owner], params: Iterable[Tensor]) -> list[str]:
    """The names of the models' parameters that are not frozen, and not among `params`."""
    known, found = set(map(id, params)), []
    for reference, _ in owners:
        named, flags = list(named_leaves(model := reference())), differentiable_mask(model)
        known |= {id(x) for (_, x), flag in zip(named, flags, strict=True) if not flag}
        found += [name for name, x in named if id(x) not in known]
    return found


def _lookup(tree: Any, name: str) -> Any:
    """The object at a dotted name, or None.

    It follows only attributes and lists, to spare most steps a full traversal.
    """
    try:
        for key in name.split("."):
            tree = tree[int(key)] if type(tree) is list else attributes(tree)[key]
    except (AttributeError, LookupError, ValueError):
        return None
    return tree


def replaced_ids(owners: list[Owner]) -> set[int]:
    """The ids of the bases of the tensors that a model no longer holds where it did."""
    found = set()
    for reference, parts in owners:
        if (model := reference()) is not None and any(_lookup(model, name) is not x for name, x in parts.items()):
            now = dict(named_nodes(model))
            lost = [part for name, part in parts.items() if now.get(name) is not part]
            found |= {id(base_of(x)) for _, x in named_nodes(lost) if isinstance(x, Tensor)}
    return found
