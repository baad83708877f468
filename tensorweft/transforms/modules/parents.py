"""Which of the live modules hold a tensor or a layer."""

import collections
from typing import Any

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.pytree.live import alive
from tensorweft.transforms.pytree.nodes import Struct, attributes, is_flat, items_of
from tensorweft.transforms.pytree.wrappers import is_wrapper, layer_in


def contents(tree: Any) -> list[Any]:
    """The tensors and structs in nested containers and wrappers. It does not look into the structs."""
    found, pending, seen = [], [tree], set()
    while pending:
        if issubclass(kind := type(thing := pending.pop()), Tensor | Struct):
            found.append(thing)
        elif issubclass(kind, dict | list | tuple) and id(thing) not in seen:
            seen.add(id(thing))
            pending += [] if is_flat(thing) else items_of(thing)
        elif is_wrapper(thing):
            found.append(layer_in(thing))
    return found


class Holders:
    """A snapshot, for which all live modules are walked."""

    def __init__(self) -> None:
        self._parents = collections.defaultdict(list)
        for struct in alive():
            for each in contents(attributes(struct)) if issubclass(type(struct), Struct) else ():
                if each is not struct:
                    self._parents[id(each)].append(struct)

    def direct(self, thing: Any) -> list[Struct]:
        """The modules that have it in an attribute of their own."""
        return self._parents[id(thing)]

    def outermost(self, thing: Any) -> dict[int, Struct]:
        """By id, the modules around it that lie in no other."""
        found, pending = {}, list(self._parents[id(thing)])
        while pending:
            if id(struct := pending.pop()) not in found:
                found[id(struct)] = struct
                pending += self._parents[id(struct)]
        return {key: struct for key, struct in found.items() if not self._parents[key]}
