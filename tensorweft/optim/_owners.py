"""The models that hold an optimizer's parameters.

Given a dict of tensors or one layer, an optimizer would not see the model put others in their place.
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
"""A model, and by its names for them the tensors and layers that an optimizer was given."""


def nodes(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """The tree, and each branch and leaf within it, with their dotted names. Buffers are left out."""
    yield name, tree
    if type(tree) is not Tensor and (branches := children(tree)):
        keys = getattr(tree, "_fields", branches) if isinstance(tree, tuple) else branches
        buffers = getattr(tree, "_buffers", ())
        for key, branch in zip(keys, branches.values(), strict=True):
            if key not in buffers:
                yield from nodes(branch, dotted_name(name, key))


def buffer_names(tree: Any) -> set[str]:
    return dict(named_leaves(tree)).keys() - dict(nodes(tree)).keys()


def module_around(tree: Any, name: str) -> str | None:
    """The name of the outermost module in which `name` lies."""
    modules = (path for path, x in nodes(tree) if isinstance(x, PyTreeNode) and not isinstance(x, CompositeTensor))
    return next((path for path in modules if not path or name.startswith(f"{path}.")), None)


def find_owners(params: Any) -> list[Owner]:
    """The outermost modules around the tensors and layers in `params`."""
    holders = ParentIndex()
    parts = [base_of(x) if isinstance(x, Tensor) and not holders.direct(x) else x for x in tensors_and_nodes(params)]
    models = {id(part): holders.outermost(part) for part in parts}
    shares = collections.Counter(key for each in models.values() for key in each)
    # A model that holds fewer of the parts than another only shares some weights with the one that is trained.
    chosen = {
        key: x for each in models.values() for key, x in each.items() if all(shares[key] >= shares[k] for k in each)
    }
    return [_owner(x, models) for x in chosen.values()]


def _owner(model: PyTreeNode, parts: Container[int]) -> Owner:
    return weakref.ref(model), {name: part for name, part in nodes(model) if id(part) in parts}


def part_ids(params: Any) -> set[int]:
    """Those of the tensors and layers that a model may hold, to be an owner of `params`."""
    return {id(each) for x in tensors_and_nodes(params) for each in (x, base_of(x) if isinstance(x, Tensor) else x)}


def with_owner(owners: list[Owner], struct: PyTreeNode, parts: set[int]) -> list[Owner]:
    """`owners`, and `struct` if it holds one of the parts, or some of the owners. It takes the place of those."""
    held = set(map(id, tensors_and_nodes(attributes(struct))))
    others = [owner for owner in owners if id(owner[0]()) not in held]
    return owners if len(others) == len(owners) and held.isdisjoint(parts) else [*others, _owner(struct, parts)]


def left_out(owners: list[Owner], params: Iterable[Tensor]) -> list[str]:
    """The names of the models' parameters that are not frozen, and not among `params`."""
    known, found = set(map(id, params)), []
    for reference, _ in owners:
        named, flags = list(named_leaves(model := reference())), differentiable_mask(model)
        known |= {id(x) for (_, x), flag in zip(named, flags, strict=True) if not flag}
        found += [name for name, x in named if id(x) not in known]
    return found


def _at(tree: Any, name: str) -> Any:
    """A quick look that follows only attributes and lists, to spare most steps the walk."""
    try:
        for key in name.split("."):
            tree = tree[int(key)] if type(tree) is list else attributes(tree)[key]
    except (AttributeError, LookupError, ValueError):
        return None
    return tree


def displaced(owners: list[Owner]) -> set[int]:
    """The ids of the bases of the tensors that a model no longer holds where it did."""
    found = set()
    for reference, parts in owners:
        if (model := reference()) is not None and any(_at(model, name) is not x for name, x in parts.items()):
            now = dict(nodes(model))
            lost = [part for name, part in parts.items() if now.get(name) is not part]
            found |= {id(base_of(x)) for _, x in nodes(lost) if isinstance(x, Tensor)}
    return found
