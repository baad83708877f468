"""Who implements each kernel. The built-in kernels and rules register through these calls."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from tensorweft.engine.errors import invalid

Kernel: TypeAlias = Callable[..., Any]
Thunks: TypeAlias = dict[str, Callable[[], Any] | list[Callable[[], Any]]]
F = TypeVar("F", bound=Kernel)

KERNELS: defaultdict[str, dict[str, Kernel]] = defaultdict(dict)
"""Backend name -> kernel name -> implementation."""
IN_PLACE: set[Kernel] = set()
DECOMPOSITIONS: dict[str, Kernel] = {}
GRADIENTS: dict[str, Kernel] = {}


def _entry(table: dict[str, Kernel], name: str, what: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        if name in table:
            owner = table[name].__module__
            raise invalid(ValueError, f"{owner} has registered {what} already. Choose another name.", name)
        table[name] = function
        return function

    return register


def register_kernel(name: str, backend: str, *, in_place: bool = False) -> Callable[[F], F]:
    """Register a function of the backend's arrays. It gets inputs, then attrs, by keyword, and changes none of them.

    An `in_place` kernel also takes ``out``. When that is given it is the first input, which nobody else needs any
    more: the kernel overwrites it with the result and returns it.
    """

    def register(function: F) -> F:
        _entry(KERNELS[backend], name, f"a {backend} kernel")(function)
        if in_place:
            IN_PLACE.add(function)
        return function

    return register


def register_shape(name: str) -> Callable[[F], F]:
    """Register the kernel of the `meta` backend: it returns ``(shape, dtype)``, or a tuple of such pairs."""
    return register_kernel(name, "meta")


def register_decomposition(name: str) -> Callable[[F], F]:
    """Register the same result written in ops, for backends and transforms that have no rule for the kernel."""
    return _entry(DECOMPOSITIONS, name, "a decomposition")


def register_gradient(name: str) -> Callable[[F], F]:
    """Register ``rule(dy, y, /, **inputs, **attrs)``, which returns a thunk for each differentiable input.

    A list of tensors gets a list of thunks. A thunk's result is summed over the axes along which its input was
    broadcast, and cast to the input's dtype. The tape keeps only what the needed thunks refer to.
    """
    return _entry(GRADIENTS, name, "a gradient")
