"""Inspecting classes, to find the attributes that may be used although the user's code does not name them."""

import argparse
import functools
import threading
import types
from collections.abc import Iterable

from tensorweft.transforms.guards.bytecode import codes_within
from tensorweft.transforms.guards.libraries import Libraries, is_ours, package_of

NAMESPACE_CLASSES = (object, types.ModuleType, types.SimpleNamespace, argparse.Namespace, threading.local)
"""The library classes that do nothing with their attributes but store and return them."""

HOOKS = {False: ("__getattr__", "__getattribute__"), True: ("__setattr__", "__delattr__")}
"""The special methods that intercept attributes, by whether the access is a store."""

_NEUTRAL_PACKAGES = {"abc", "builtins", "typing"}
_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_OBSERVERS = {f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "hash", "len", "bool", "repr", "str")}
_NEVER_TRACED = {"__del__", "__init_subclass__", "__annotate__", "__annotate_func__", "_abc_impl"}


def is_transparent(kind: type, libraries: Libraries) -> bool:
    """Whether instances of `kind` are guarded attribute by attribute, rather than as opaque library objects."""
    is_users = kind.__module__ not in libraries or issubclass(kind, type)
    return is_users or is_ours(kind.__module__) or (kind is not object and kind in NAMESPACE_CLASSES)


def has_listable_attributes(kind: type, libraries: Libraries) -> bool:
    """Whether all the attributes of an instance can be listed, because no library's hook computes more."""
    bases = [each for each in kind.__mro__ if each.__module__ in libraries and each is not type]
    return is_transparent(kind, libraries) and not any(intercepts(each, is_store=False) for each in bases)


def defining_classes(obj: object) -> list[type]:
    """The classes that may define an attribute of `obj`. For a class they are its bases, then its metaclasses."""
    if issubclass(type(obj), type):
        return [*obj.__mro__, *(each for each in type(obj).__mro__ if each not in type.__mro__)]  # type: ignore[attr-defined]
    return list(type(obj).__mro__)


def private_names(kind: type) -> set[str]:
    """The private attributes that our own base classes use, such as jit's cache. Guards must stay out of those."""
    return {name for name in names_in(each for each in kind.__mro__ if is_ours(each.__module__)) if name[0] == "_"}


def intercepts(library_class: type, is_store: bool) -> bool:
    """Whether a library's class has a hook that may do more with an attribute than read or store it."""
    hooks = vars(library_class).keys() & HOOKS[is_store]
    if is_ours(library_class.__module__):
        hooks.discard("__getattribute__")  # ours only tells the journal that a module is in use
    return bool(hooks) and library_class not in NAMESPACE_CLASSES


def is_neutral(kind: type) -> bool:
    """Whether it is a base class whose methods read no attributes on their own."""
    is_mixin = kind.__module__ in ("collections.abc", "contextlib", "argparse")
    return is_mixin or kind in NAMESPACE_CLASSES or package_of(kind.__module__) in _NEUTRAL_PACKAGES


def member_names(users: Iterable[type]) -> set[str]:
    return {name for kind in users for name in vars(kind) if not _is_special(name)} - _NEVER_TRACED


def implicitly_used(kind: type, users: list[type]) -> set[str]:
    """The members of the user's classes that Python or a library's base class may call, as `Module` calls `forward`."""
    special = {name for each in users for name, member in vars(each).items() if _is_special(name) and callable(member)}
    hooks = names_in(each for each in kind.__mro__ if each not in users) & member_names(users)
    return special - _NEVER_TRACED | hooks


def seldom_called(is_class: bool) -> set[str]:
    """The special methods that are followed only if they ran. Else a dataclass's ``__eq__`` would guard every field."""
    return _OBSERVERS if is_class else _OBSERVERS | _CONSTRUCTORS


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def names_in(library_classes: Iterable[type]) -> set[str]:
    return set().union(*map(_names_in, library_classes))


@functools.lru_cache(maxsize=256)
def _names_in(kind: type) -> frozenset[str]:
    """The names that a class's methods mention, and its private class attributes, which nearby functions may read."""
    names = {name for name in vars(kind) if name[0] == "_"}
    for member in vars(kind).values():
        function = member.fget if isinstance(member, property) else member
        while type(function) is types.FunctionType:
            names.update(name for code in codes_within(function.__code__) for name in code.co_names)
            function = getattr(function, "__wrapped__", None)
    return frozenset(names)
