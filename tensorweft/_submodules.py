"""Loading a package whose modules register kernels or rules. A new module in it needs no import line."""

import importlib
import pkgutil


def import_submodules(package: str) -> None:
    """Import every module of `package`, and of the packages inside it."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        (import_submodules if module.ispkg else importlib.import_module)(module.name)
