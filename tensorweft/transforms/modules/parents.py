"""Which of the live modules hold a tensor or a layer."""

import collections
from typing import Any

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.pytree.live import live_objects
from tensorweft.transforms.pytree.nodes import PyTreeNode, attributes, holds_only_scalars, items_of
from tensorweft.transforms.pytree.wrappers import is_wrapped_layer, layer_in


def tensors_and_nodes(tree: Any) -> list[Any]:
    """The tensors and structs in nested containers and wrappers. It does not look into the structs."""
    found, pending, seen = [], [tree], set()
    while pending:
        if issubclass(kind := type(thing := pending.pop()), Tensor | PyTreeNode):
            found.append(thing)
        elif issubclass(kind, dict | list | tuple) and id(thing) not in seen:
            seen.add(id(thing))
            pending += [] if holds_only_scalars(thing) else items_of(thing)
        elif is_wrapped_layer(thing):
            found.append(layer_in(thing))
    return found


class ParentIndex:
    """A snapshot, for which all live modules are walked."""

    def __init__(self) -> None:
        self._parents = collections.defaultdict(list)
        for struct in live_objects():
            for each in tensors_and_nodes(attributes(struct)) if issubclass(type(struct), PyTreeNode) else ():
                if each is not struct:
                    self._parents[id(each)].append(struct)

    def direct(self, thing: Any) -> list[PyTreeNode]:
        """The modules that have it in an attribute of their own."""
        return self._parents[id(thing)]

    def outermost(self, thing: Any) -> dict[int, PyTreeNode]:
        """By id, the modules around it that lie in no other."""
        found, pending = {}, list(self._parents[id(thing)])
        while pending:
            if id(struct := pending.pop()) not in found:
                found[id(struct)] = struct
                pending += self._parents[id(struct)]
        return {key: struct for key, struct in found.items() if not self._parents[key]}
