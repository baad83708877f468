"""Wrapped layers, such as ``jit(layer)``, ``checkpoint(layer)``, ``vmap(layer)`` or ``functools.partial(layer)``.

A wrapped layer is a pytree node whose only child is what it wraps. The child has no name, so wrapping a layer leaves
the names of its parameters as they were.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Unnamed(str):
    pass


UNNAMED = _Unnamed()
"""The key of a wrapper's only child."""


class Wrapping(NamedTuple):
    """The call that made a wrapper, less the layer, so that another layer can be wrapped in the same way."""

    make: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]

    def apply(self, layer: Any) -> Any:
        return self.make(layer, *self.args, **self.options)


class Wrapper:
    """A transformed function. If it wraps a layer, public attributes are read from and assigned to that layer."""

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
    """What a transform marked with `wraps_layers` returns for a layer."""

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
    """Decorate a transform so that it returns a `Wrapper` when it is applied to a layer.

    The transform's own result is a closure, which could be neither copied nor pickled with the layer inside it.
    """

    @functools.wraps(transform)
    def wrapping(fun: Any, *args: Any, **options: Any) -> Any:
        function = transform(fun, *args, **options)
        return function if layer_in(fun) is None else _Transformed(function, fun, Wrapping(wrapping, args, options))

    return cast(F, wrapping)


def unwrap_once(obj: Any) -> Any:
    """The callable directly inside a wrapper, or None if `obj` is not a wrapper."""
    if type(obj) is functools.partial:
        return obj.func
    return obj.__wrapped__ if issubclass(type(obj), Wrapper) else None


def layer_in(obj: Any) -> Any:
    """`obj` itself if it is a layer, else the layer inside all its wrappers, or None if there is none."""
    while not (obj is None or getattr(type(obj), "_is_layer", False)):
        obj = unwrap_once(obj)
    return obj


def is_wrapped_layer(obj: Any) -> bool:
    """Whether `obj` is a wrapper with a layer inside it, rather than a plain function."""
    return issubclass(type(obj), _WRAPPER_TYPES) and layer_in(obj) is not None


def wrapping_of(wrapper: Any) -> Wrapping:
    if type(wrapper) is functools.partial:
        return Wrapping(functools.partial, wrapper.args, wrapper.keywords)
    return cast(Wrapping, wrapper._wrapping)


def rewrap(wrapper: Any, subtree: Any) -> Any:
    """A wrapper like `wrapper` around `subtree`."""
    return wrapper if subtree is unwrap_once(wrapper) else wrapping_of(wrapper).apply(subtree)


def rewrap_innermost(wrapper: Any, layer: Any) -> Any:
    """The same stack of wrappers around another layer."""
    return rewrap(wrapper, rewrap_innermost(unwrap_once(wrapper), layer)) if is_wrapped_layer(wrapper) else layer
