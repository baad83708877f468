"""Loading a package whose modules register kernels or rules. A new module in it needs no import line."""

import importlib
import pkgutil


def import_submodules(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
