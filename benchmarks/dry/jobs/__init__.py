"""The jobs of the dry GPU. Each module here has a table `JOBS`, from a name to a `Job`."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorweft as tw


class Job(NamedTuple):
    """Some work, and the limits that tests/webgpu/test_dry_gpu.py holds it to. No job may spill a register."""

    make: Callable[[], tuple[Any, ...]]
    """Returns a function, followed by its arguments."""
    dispatches: int
    """The most that one call may take."""
    workgroups: int = 1
    """The fewest that its largest dispatch may have."""
    instructions: int | None = None
    """The most that its longest shader may have."""


def ones(*shape: int, dtype: str = "float32") -> tw.Tensor:
    """An array that lies in a buffer, which one from `tw.ones` need not."""
    return tw.ones(shape, dtype=dtype) * tw.ones(shape, dtype=dtype)


def gradient(function: Callable[..., tw.Tensor], *operands: tw.Tensor) -> tuple[Any, ...]:
    """The compiled gradient of the sum of a function's squares, followed by its arguments."""
    every = tuple(range(len(operands)))
    return tw.jit(tw.grad(lambda *xs: (function(*xs) ** 2).sum(), argnums=every)), *operands


def all_jobs() -> dict[str, Job]:
    modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    return {name: job for module in modules for name, job in module.JOBS.items()}
