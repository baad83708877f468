"""Layers within `jit`, `checkpoint`, `vmap` or `functools.partial`.

In a tree such a wrapper is a node with one branch, which adds nothing to the names of the layer's tensors.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Unnamed(str):
    pass


UNNAMED = _Unnamed()
"""The key of a wrapper's branch."""


class Wrapping(NamedTuple):
    """How to wrap another layer in the same way."""

    make: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]

    def apply(self, layer: Any) -> Any:
        return self.make(layer, *self.args, **self.options)


class Wrapper:
    """A transformed function. If that is a layer, its public attributes are read and assigned through the wrapper."""

    __wrapped__: Any
    _wrapping: Wrapping

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name[:1] != "_" and (layer := layer_in(self)) is not None:
                return getattr(layer, name)
            return object.__getattribute__(self, name)

        def __setattr__(self, name: str, value: Any) -> None:
            if name[:1] != "_" and (layer := layer_in(self)) is not None:
                return setattr(layer, name, value)
            return object.__setattr__(self, name, value)


_WRAPPER_TYPES = functools.partial, Wrapper


class _Transformed(Wrapper):
    def __init__(self, function: Callable[..., Any], layer: Any, wrapping: Wrapping) -> None:
        self._function, self.__wrapped__, self._wrapping = function, layer, wrapping

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> Any:
        make, args, options = self._wrapping
        return functools.partial(make, **options), (self.__wrapped__, *args)

    def __repr__(self) -> str:
        return f"{self._wrapping.make.__name__}({self.__wrapped__!r})"


def wraps_layers(transform: F) -> F:
    """For a transform that gives a closure, which could be neither copied nor pickled with the layer in it."""

    @functools.wraps(transform)
    def wrapping(fun: Any, *args: Any, **options: Any) -> Any:
        function = transform(fun, *args, **options)
        return function if layer_in(fun) is None else _Transformed(function, fun, Wrapping(wrapping, args, options))

    return cast(F, wrapping)


def unwrap_once(thing: Any) -> Any:
    """What a wrapper holds. For anything else it is None."""
    return (
        thing.func
        if type(thing) is functools.partial
        else thing.__wrapped__
        if issubclass(type(thing), Wrapper)
        else None
    )


def layer_in(thing: Any) -> Any:
    """The layer that it is, or that lies within its wrappers. Else it is None."""
    while not (thing is None or getattr(type(thing), "_is_layer", False)):
        thing = unwrap_once(thing)
    return thing


def is_wrapped_layer(thing: Any) -> bool:
    """Of a layer, that is."""
    return issubclass(type(thing), _WRAPPER_TYPES) and layer_in(thing) is not None


def wrapping_of(wrapper: Any) -> Wrapping:
    if type(wrapper) is functools.partial:
        return Wrapping(functools.partial, wrapper.args, wrapper.keywords)
    return cast(Wrapping, wrapper._wrapping)


def rewrap(wrapper: Any, branch: Any) -> Any:
    return wrapper if branch is unwrap_once(wrapper) else wrapping_of(wrapper).apply(branch)


def rewrap_innermost(wrapper: Any, layer: Any) -> Any:
    """The same wrappers, with another layer within them all."""
    return rewrap(wrapper, rewrap_innermost(unwrap_once(wrapper), layer)) if is_wrapped_layer(wrapper) else layer
