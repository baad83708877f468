"""Finding the live modules that hold a given tensor or layer."""

import collections
from typing import Any

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.pytree.live import live_objects
from tensorweft.transforms.pytree.nodes import PyTreeNode, attributes, holds_only_scalars, items_of
from tensorweft.transforms.pytree.wrappers import is_wrapped_layer, layer_in


def tensors_and_nodes(tree: Any) -> list[Any]:
    """The tensors and `PyTreeNode`s in nested containers and wrappers. It does not look inside the nodes."""
    found, pending, seen = [], [tree], set()
    while pending:
        if issubclass(kind := type(obj := pending.pop()), Tensor | PyTreeNode):
            found.append(obj)
        elif issubclass(kind, dict | list | tuple) and id(obj) not in seen:
            seen.add(id(obj))
            pending += [] if holds_only_scalars(obj) else items_of(obj)
        elif is_wrapped_layer(obj):
            found.append(layer_in(obj))
    return found


class ParentIndex:
    """A snapshot of which modules hold what. Making one visits every live module, so it is slow."""

    def __init__(self) -> None:
        self._parents = collections.defaultdict(list)
        for node in live_objects():
            for each in tensors_and_nodes(attributes(node)) if issubclass(type(node), PyTreeNode) else ():
                if each is not node:
                    self._parents[id(each)].append(node)

    def direct(self, obj: Any) -> list[PyTreeNode]:
        """The modules that hold `obj` in one of their own attributes."""
        return self._parents[id(obj)]

    def outermost(self, obj: Any) -> dict[int, PyTreeNode]:
        """The modules, by id, that hold `obj` at any depth and are not themselves inside another module."""
        found, pending = {}, list(self._parents[id(obj)])
        while pending:
            if id(node := pending.pop()) not in found:
                found[id(node)] = node
                pending += self._parents[id(node)]
        return {key: node for key, node in found.items() if not self._parents[key]}
