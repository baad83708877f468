"""Telling the user's code, which is followed, from that of libraries, which is taken to be free of state."""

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

_INSTALLED = {"site-packages", "dist-packages"}
_IMMUTABLE = (int, float, complex, str, bytes, range, enum.Enum, types.NoneType, types.EllipsisType, types.CodeType)
_OPAQUE = (logging.Logger, logging.LoggerAdapter, types.FrameType, np.ufunc, np.dtype, np.number, np.bool_, DType)
_COMPOUND = (tuple, frozenset, weakref.ref, types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_ours(module: object) -> bool:
    return package_of(module) == "tensorweft"


class Libraries:
    """Python's own modules, tensorweft, and the installed packages that do not use tensorweft."""

    def __init__(self) -> None:
        self._known: dict[str, bool] = {}

    def __contains__(self, module: object) -> bool:
        if (package := package_of(module)) not in self._known:
            self._known[package] = _is_library(package)
        return self._known[package]


def _is_library(package: str) -> bool:
    folders = str(getattr(sys.modules.get(package), "__file__", "")).split(os.sep)
    if package in ("tensorweft", "numpy") or (package in sys.stdlib_module_names and _is_standard(package)):
        return True
    if package == "__main__" or _INSTALLED.isdisjoint(folders):
        return False
    parts = [module for name, module in sys.modules.copy().items() if package_of(name) == package]
    return not any(_is_from_us(each) for module in parts for each in list(getattr(module, "__dict__", {}).values()))


def _is_standard(package: str) -> bool:
    """A user's file may have the name of a standard module."""
    path = getattr(sys.modules.get(package), "__file__", None)
    return not path or not path.endswith(".py") or path.startswith(os.path.dirname(os.__file__))


def _is_from_us(thing: Any) -> bool:
    if type(thing) is types.ModuleType:
        return is_ours(thing.__name__)
    return issubclass(type(thing), type | types.FunctionType) and is_ours(getattr(thing, "__module__", None))


def is_constant(thing: Any, libraries: Libraries) -> bool:
    """Whether equality says all about it: a number, a string, a dtype, a path, a library's function, a log."""
    kind: Any = type(thing)
    if issubclass(kind, _IMMUTABLE + _OPAQUE):
        return True
    if issubclass(kind, type):
        return issubclass(thing, enum.Enum) or thing.__module__ in libraries
    if issubclass(kind, io.IOBase):
        return thing in (sys.stdout, sys.stderr) or bool(thing.closed or not thing.readable())
    if kind is types.BuiltinFunctionType:
        return thing.__self__ is None or issubclass(type(thing.__self__), type | types.ModuleType)
    if kind is types.ModuleType:
        return is_ours(thing.__name__)
    if issubclass(kind, _COMPOUND) or kind in weakref.ProxyTypes or kind.__module__ not in libraries:
        return False
    if callable(thing) and isinstance(module := getattr(thing, "__module__", None), str) and module in libraries:
        return getattr(sys.modules.get(module), "__dict__", {}).get(getattr(thing, "__name__", None)) is thing
    return kind.__eq__ is not object.__eq__ and kind.__hash__ is not None and not hasattr(kind, "__len__")
