"""Which attributes of an object may be used although the user's code does not name them."""

import argparse
import functools
import threading
import types
from collections.abc import Iterable

from tensorweft.transforms.guards.bytecode import codes_within
from tensorweft.transforms.guards.libraries import Libraries, is_ours, package_of

PLAIN = (object, types.ModuleType, types.SimpleNamespace, argparse.Namespace, threading.local)
"""The library classes whose attributes are only stored and read."""

HOOKS = {False: ("__getattr__", "__getattribute__"), True: ("__setattr__", "__delattr__")}
"""For reading an attribute, and for storing one."""

_NEUTRAL_PACKAGES = {"abc", "builtins", "typing"}
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_NEVER_TRACED = {"__del__", "__init_subclass__", "__repr__", "__annotate__", "__annotate_func__", "_abc_impl"}


def has_open_attributes(kind: type, libraries: Libraries) -> bool:
    """Whether its instances are followed attribute by attribute."""
    is_users = kind.__module__ not in libraries or issubclass(kind, type)
    return is_users or is_ours(kind.__module__) or (kind is not object and kind in PLAIN)


def intercepts(library_class: type, is_store: bool) -> bool:
    """Whether it may do more with an attribute than to read or store it."""
    hooks = vars(library_class).keys() & HOOKS[is_store]
    if is_ours(library_class.__module__):
        hooks.discard("__getattribute__")  # which only notes that a module is in use
    return bool(hooks) and library_class not in PLAIN


def is_neutral(kind: type) -> bool:
    """Whether it is a base class that reads no attributes of its own accord."""
    is_mixin = kind.__module__ in ("collections.abc", "contextlib", "argparse")
    return is_mixin or kind in PLAIN or package_of(kind.__module__) in _NEUTRAL_PACKAGES


def member_names(users: Iterable[type]) -> set[str]:
    return {name for kind in users for name in vars(kind) if not _is_special(name)} - _NEVER_TRACED


def implicitly_used(kind: type, users: list[type], is_class: bool) -> set[str]:
    """The members of the user's classes that Python or a library's base class may call, as ours call `forward`."""
    special = {name for each in users for name, member in vars(each).items() if _is_special(name) and callable(member)}
    hooks = names_in(each for each in kind.__mro__ if each not in users) & member_names(users)
    return special - _NEVER_TRACED - (set() if is_class else _CONSTRUCTORS) | hooks


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def names_in(library_classes: Iterable[type]) -> set[str]:
    return set().union(*map(_names_in, library_classes))


@functools.lru_cache(maxsize=256)
def _names_in(kind: type) -> frozenset[str]:
    """All that its methods mention, and its private defaults, which functions beside it may read."""
    names = {name for name in vars(kind) if name[0] == "_"}
    for member in vars(kind).values():
        function = member.fget if isinstance(member, property) else member
        while type(function) is types.FunctionType:
            names.update(name for code in codes_within(function.__code__) for name in code.co_names)
            function = getattr(function, "__wrapped__", None)
    return frozenset(names)
