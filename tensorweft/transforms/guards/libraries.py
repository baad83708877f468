"""Telling the user's code, which guards follow, from that of libraries, which is assumed to keep no global state."""

import enum
import io
import logging
import os
import sys
import types
import weakref
from typing import Any

import numpy as np

from tensorweft.engine.dtypes import DType

SCALAR_BASES = (int, float, complex, str, bytes)

_ALWAYS_LIBRARIES = {"tensorweft", "numpy", "pyodide", "_pyodide", "_pyodide_core"}
_INSTALLED = {"site-packages", "dist-packages"}
_IMMUTABLE = (*SCALAR_BASES, range, types.NoneType, types.EllipsisType, types.CodeType)
_OPAQUE = (logging.Logger, logging.LoggerAdapter, types.FrameType, np.ufunc, np.dtype, np.number, np.bool_, DType)
_COMPOUND = (tuple, frozenset, weakref.ref, types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_ours(module: object) -> bool:
    return package_of(module) == "tensorweft"


def is_javascript(kind: type) -> bool:
    """Whether instances of `kind` are Pyodide's proxies, whose state is outside Python."""
    return kind.__module__ == "pyodide.ffi"


class Libraries:
    """The library modules: Python's own, tensorweft, and the installed packages that do not import tensorweft."""

    def __init__(self) -> None:
        self._known: dict[str, bool] = {}

    def __contains__(self, module: object) -> bool:
        if (package := package_of(module)) not in self._known:
            self._known[package] = _is_library(package)
        return self._known[package]


def _is_library(package: str) -> bool:
    folders = str(getattr(sys.modules.get(package), "__file__", "")).split(os.sep)
    if package in _ALWAYS_LIBRARIES or (package in sys.stdlib_module_names and _is_standard(package)):
        return True
    if package == "__main__" or _INSTALLED.isdisjoint(folders):
        return False
    parts = [module for name, module in sys.modules.copy().items() if package_of(name) == package]
    return not any(_is_from_us(each) for module in parts for each in list(getattr(module, "__dict__", {}).values()))


def _is_standard(package: str) -> bool:
    """Whether the package really is the standard library's. A user's file may have the same name."""
    path = getattr(sys.modules.get(package), "__file__", None)
    return not path or not path.endswith(".py") or path.startswith(os.path.dirname(os.__file__))


def _is_from_us(obj: Any) -> bool:
    if type(obj) is types.ModuleType:
        return is_ours(obj.__name__)
    return issubclass(type(obj), type | types.FunctionType) and is_ours(getattr(obj, "__module__", None))


def is_constant(obj: Any, libraries: Libraries) -> bool:
    """Whether ``==`` is a complete guard for `obj`, as for a number, string, dtype, path or library function."""
    kind: Any = type(obj)
    if is_javascript(kind):
        return False
    if issubclass(kind, enum.Enum | enum.EnumType):
        return _is_plain_enum(obj if issubclass(kind, type) else kind, libraries)
    if kind not in SCALAR_BASES and issubclass(kind, SCALAR_BASES):
        return kind.__module__ in libraries or not (getattr(obj, "__dict__", None) or _members(kind, libraries))
    if issubclass(kind, _IMMUTABLE + _OPAQUE):
        return True
    if issubclass(kind, type):
        return obj.__module__ in libraries
    if issubclass(kind, io.IOBase):
        return obj in (sys.stdout, sys.stderr) or bool(obj.closed or not (obj.readable() or obj.seekable()))
    if kind is types.BuiltinFunctionType:
        return obj.__self__ is None or issubclass(type(obj.__self__), type | types.ModuleType)
    if kind is types.ModuleType:
        return is_ours(obj.__name__)
    if issubclass(kind, _COMPOUND) or kind in weakref.ProxyTypes or kind.__module__ not in libraries:
        return False
    if callable(obj) and isinstance(module := getattr(obj, "__module__", None), str) and module in libraries:
        return getattr(sys.modules.get(module), "__dict__", {}).get(getattr(obj, "__name__", None)) is obj
    has_state = kind.__dictoffset__ or hasattr(kind, "__len__")
    return kind.__eq__ is not object.__eq__ and kind.__hash__ is not None and not has_state


def _is_plain_enum(kind: Any, libraries: Libraries) -> bool:
    """Whether an enum has only names and constant values. Methods and other values may lead to state."""
    if kind.__module__ in libraries:
        return True
    has_methods = _members(kind, libraries) - kind.__members__.keys()
    return not has_methods and all(is_constant(member.value, libraries) for member in kind)


def _members(kind: type, libraries: Libraries) -> set[str]:
    """The public members that the user has defined in a class and its bases."""
    names = [name for each in kind.__mro__ if each.__module__ not in libraries for name in vars(each)]
    return {name for name in names if name[:1] != "_" or name in ("__call__", "__init__")}
