"""Which of the live modules hold a tensor or a layer."""

import collections
from typing import Any

from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.owners import alive
from tensorweft.transforms.structs import Struct
from tensorweft.transforms.wrappers import is_wrapper, layer_in


def contents(tree: Any) -> list[Any]:
    """The tensors and structs in containers. Each is copied first, since it may be another thread's."""
    found, pending, seen = [], [tree], set()
    while pending:
        if issubclass(kind := type(thing := pending.pop()), Tensor | Struct):
            found.append(thing)
        elif issubclass(kind, dict | list | tuple) and id(thing) not in seen:
            seen.add(id(thing))
            pending += list(thing.values() if isinstance(thing, dict) else thing)
        elif is_wrapper(thing):
            found.append(layer_in(thing))
    return found


def attributes(struct: Struct) -> dict[str, Any]:
    """`vars`, such that a running transform does not take the struct to be in use."""
    inside: dict[str, Any] = object.__getattribute__(struct, "__dict__")
    return inside


class Holders:
    """As things are now. To make one takes a walk over all live modules."""

    def __init__(self) -> None:
        self._parents = collections.defaultdict(list)
        for struct in alive():
            for each in contents(attributes(struct)) if issubclass(type(struct), Struct) else ():
                if each is not struct:
                    self._parents[id(each)].append(struct)

    def direct(self, thing: Any) -> list[Struct]:
        return self._parents[id(thing)]

    def outermost(self, thing: Any) -> dict[int, Struct]:
        """By id, the modules around it that lie in no other."""
        found, pending = {}, list(self._parents[id(thing)])
        while pending:
            if id(struct := pending.pop()) not in found:
                found[id(struct)] = struct
                pending += self._parents[id(struct)]
        return {key: struct for key, struct in found.items() if not self._parents[key]}
