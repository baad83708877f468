"""Finding the tensors that a function can reach by name: through its closure and globals, attributes and containers.

A trace that captured one of them is out of date once the name means another tensor.
"""

import collections
import contextlib
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorweft.engine.tensor import Tensor

_MOST_LINKS = 20_000
_WAYS_IN = ("__wrapped__", "_stream")  # of our own objects' private attributes
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
}


class Link(NamedTuple):
    """One step from the thing at position `parent` among the links. The root is at position 0."""

    parent: int
    get: Callable[[Any, Any], Any]
    key: Any


def survey(root: Any) -> tuple[list[Link], dict[int, Tensor]]:
    """Links that lead from `root`, and by their positions the tensors that they reach."""
    links, things, seen, tensors = [Link(0, getattr, "")], [root], set(), {}
    for parent, thing in enumerate(things):
        if issubclass(type(thing), Tensor):
            tensors[parent] = thing
        elif id(thing) not in seen and len(links) < _MOST_LINKS:
            seen.add(id(thing))
            with contextlib.suppress(Exception):  # a proxy may refuse to be looked at
                for get, key in _ways(thing):
                    if (child := _follow(get, thing, key)) is not None and type(child) not in (int, float, str, bool):
                        links.append(Link(parent, get, key))
                        things.append(child)
    return links, tensors


def bindings(root: Any) -> dict[tuple[int, Any], Any]:
    """All that `root` reaches, numbers and strings too, by the id of its holder and its key there."""
    links, _ = survey(root)
    found = {}
    for thing in Routes(links, list(range(len(links)))).follow(root):
        if not issubclass(type(thing), Tensor):
            with contextlib.suppress(Exception):
                for get, key in _ways(thing):
                    found[id(thing), key] = _follow(get, thing, key)
    return found


def _ways(thing: Any) -> Iterator[tuple[Callable[[Any, Any], Any], Any]]:
    if type(thing) is types.FunctionType:
        yield from ((_enclosed, (i, name)) for i, name in enumerate(thing.__code__.co_freevars))
        if not _is_library(thing.__globals__.get("__name__")):
            yield from ((_global, name) for name in _names(thing.__code__))
    elif isinstance(thing, dict | list | tuple | collections.deque):
        if 0 < len(thing) < _MOST_LINKS // 10:  # the last item of a list that grows is another
            keys = list(thing) if isinstance(thing, dict) else [*range(len(thing)), -1]
            yield from ((operator.getitem, key) for key in keys)
    elif isinstance(thing, types.ModuleType):
        if not _is_library(thing.__name__):
            holders = [name for name, each in vars(thing).items() if _may_hold(type(each))]
            yield from ((_attribute, name) for name in holders if name[0] != "_")
    elif isinstance(thing, type):
        if not _is_library(thing.__module__):
            yield getattr, "__bases__"
            yield from ((_attribute, name) for name in list(vars(thing)))
    elif type(thing) in _PARTS:
        yield from ((getattr, name) for name in _PARTS[type(thing)])
    else:
        ours = type(thing).__module__.partition(".")[0] == "tensorweft"
        attributes = list(getattr(thing, "__dict__", ()))
        yield from ((_attribute, name) for name in attributes if not ours or name in _WAYS_IN or name[0] != "_")
        if not _is_library(type(thing).__module__):
            members = [each for kind in type(thing).__mro__ for each in vars(kind).values()]
            yield from ((getattr, each.__name__) for each in members if type(each) is types.MemberDescriptorType)
            yield getattr, "__class__"


def _may_hold(kind: type) -> bool:
    return kind in (Tensor, dict, list) or not _is_library(kind.__module__)


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("tensorweft", "numpy") or package in sys.stdlib_module_names


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def _enclosed(function: Any, key: tuple[int, str]) -> Any:
    return function.__closure__[key[0]].cell_contents


def _global(function: Any, name: str) -> Any:
    return function.__globals__[name]


def _attribute(thing: Any, name: str) -> Any:
    return vars(thing)[name]


def _follow(get: Callable[[Any, Any], Any], thing: Any, key: Any) -> Any:
    try:
        return get(thing, key)
    except (LookupError, AttributeError, TypeError, ValueError):
        return None


class Routes:
    """The links that lead to some of the tensors. It holds nothing that they reach."""

    def __init__(self, links: list[Link], ends: list[int]) -> None:
        needed = {0}
        for position in ends:
            while position not in needed:
                needed.add(position)
                position = links[position].parent
        renumbered = {old: new for new, old in enumerate(sorted(needed))}
        self._links = [links[old]._replace(parent=renumbered[links[old].parent]) for old in sorted(needed)[1:]]
        self._ends = [renumbered[position] for position in ends]

    def follow(self, root: Any) -> list[Any]:
        """What lies at each end now."""
        things = [root]
        for parent, get, key in self._links:
            things.append(_follow(get, things[parent], key))
        return [things[position] for position in self._ends]

    def name(self, end: int) -> str:
        position, text = self._ends[end], ""
        while position:
            position, get, key = self._links[position - 1]
            if get in (_enclosed, _global):
                return f"{key if get is _global else key[1]}{text}"
            text = f"[{key!r}]{text}" if get is operator.getitem else f".{key}{text}"
        return text.rpartition("__self__")[2]
