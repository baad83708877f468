"""Modules that hold others."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, overload

from tensorweft.engine.errors import brief, invalid
from tensorweft.nn._module import Module


class ModuleList(Module):
    """Modules named by their positions. A plain list of modules has the same names."""

    def __init__(self, modules: Iterable[Callable[..., Any]] = ()) -> None:
        for module in modules:
            self.append(module)

    def append(self, module: Callable[..., Any]) -> Self:
        """Add one at the end."""
        if not callable(module):
            message = f"each layer must be a module or a function, but got {brief(module)}. Unpack a list with *."
            raise invalid(TypeError, message, type(self).__name__)
        setattr(self, str(len(self)), module)
        return self

    def __iter__(self) -> Iterator[Any]:
        names = itertools.takewhile(vars(self).__contains__, map(str, itertools.count()))
        return map(vars(self).__getitem__, names)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "ModuleList": ...
    def __getitem__(self, index: int | slice) -> Any:
        found = list(iter(self))[index]
        if not isinstance(index, slice):
            return found
        return Sequential(*found) if isinstance(self, Sequential) else ModuleList(found)

    def __setitem__(self, index: int, module: Callable[..., Any]) -> None:
        setattr(self, str(range(len(self))[index]), module)


class Sequential(ModuleList):
    """Modules and functions, each called on the result of the one before.

    >>> list(tw.nn.Sequential(tw.nn.Linear(4, 8), tw.nn.relu, tw.nn.Linear(8, 2)).state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Callable[..., Any]) -> None:
        super().__init__(layers)

    def forward(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
