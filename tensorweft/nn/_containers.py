"""Modules that hold a sequence of layers."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, overload

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.nn import _stateless
from tensorweft.nn._module import Module
from tensorweft.ops._shared.convert import cast_host_floats


class ModuleList(Module):
    """Modules named by their positions. A plain list of modules has the same names."""

    _functions: frozenset[str] = frozenset()
    """The names of the layers that are plain functions, where those names are not positions."""

    def __init__(self, modules: Iterable[Callable[..., Any]] = ()) -> None:
        for module in modules:
            self.append(module)

    def append(self, module: Callable[..., Any]) -> Self:
        """Add a layer at the end."""
        self._set_layer(next(name for name in map(str, itertools.count(len(self))) if name not in vars(self)), module)
        return self

    def _set_layer(self, name: str, layer: Callable[..., Any]) -> None:
        if not callable(layer):
            message = f"each layer must be a module or a function, but got {brief(layer)}. Unpack a list with *."
            raise invalid(TypeError, message, type(self).__name__)
        setattr(self, name, layer)
        if not (name.isdigit() or isinstance(layer, Module)):
            self._functions |= {name}

    def _layers(self) -> dict[str, Any]:
        return {k: x for k, x in vars(self).items() if k.isdigit() or isinstance(x, Module) or k in self._functions}

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers().values())

    def __len__(self) -> int:
        return len(self._layers())

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "ModuleList": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice) and isinstance(self, Sequential):
            return Sequential(dict([*self._layers().items()][index]))
        return ModuleList([*self][index]) if isinstance(index, slice) else [*self][index]

    def __setitem__(self, index: int, module: Callable[..., Any]) -> None:
        self._set_layer([*self._layers()][index], module)


class Sequential(ModuleList):
    """Modules and functions, each called on the result of the one before. Pass one dict to name them.

    >>> list(tw.nn.Sequential(tw.nn.Linear(4, 8), tw.nn.relu, tw.nn.Linear(8, 2)).state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        named: Any = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else dict(enumerate(layers))
        for name, layer in named.items():
            self._set_layer(str(name), layer)

    def forward(self, x: Any) -> Any:
        if type(x) is not Tensor:
            x = self._cast_input(x)
        for layer in self:
            x = layer(x)
        return x

    def _cast_input(self, x: Any) -> Any:
        """Cast a NumPy batch to the parameters' dtype, if the first layer is one of ours without parameters.

        Such a layer, `Flatten` say, would pass the batch on as a tensor, and layers do not cast tensors.
        """
        first = next(iter(self), None)
        if type(first).__module__ != _stateless.__name__:
            return x
        return cast_host_floats(x, "x", next(self.parameters(), None))
