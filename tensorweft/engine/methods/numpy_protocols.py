"""``__array_function__`` and ``__array_ufunc__``: what NumPy's functions do when they are given tensors.

The op of the same name runs, if there is one that takes the call. Otherwise NumPy's function runs on copies of the
tensors, which is reported as a fallback.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorweft.engine.backends.devices import call_on
from tensorweft.engine.backends.fallback import report_fallback
from tensorweft.engine.errors import invalid, prefixing_errors
from tensorweft.engine.late import tw
from tensorweft.engine.methods.numpy_views import VIEW_FUNCTIONS
from tensorweft.engine.methods.operators import op_for_ufunc

Function = Callable[..., Any]

_OUR_NAMES = {"asanyarray": "asarray", "ascontiguousarray": "asarray", "fix": "trunc"}
_OUR_ARGUMENTS = {"a_min": "min", "a_max": "max"}
_METHODS = {
    "reduce": {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
    | {"logical_and": "all", "logical_or": "any"},
    "accumulate": {"add": "cumsum", "multiply": "cumprod"},
}
_NEED_NO_ELEMENTS = {"can_cast", "common_type", "einsum_path", "iscomplexobj", "isrealobj", "ndim", "result_type"}
_NEED_NO_ELEMENTS |= {"diag_indices_from", "shape", "size", "tril_indices_from", "triu_indices_from"}
_ARE_READS = {"array2string", "array_repr", "array_str", "may_share_memory", "shares_memory"}
_ARE_READS |= {"save", "savetxt", "savez", "savez_compressed"}
_WRITE_THE_FIRST = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_COMPUTE_IN_THEIR_DTYPE = {"add", "maximum", "minimum", "multiply", "subtract"}
_WIDEN_INTEGERS = {"cumulative_prod", "cumulative_sum", "nancumprod", "nancumsum", "nanprod", "nansum", "vander"}
_FOLLOW_THE_LAYOUT = {"numpy.ravel", "numpy.reshape"}
_GIVE_A_BOOL = {"allclose", "array_equal"}


def call_function(like: tw.Tensor, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`like` is a tensor among the arguments, or the one that was passed as ``like=``."""
    name, tensors = function.__name__, list(_tensors([*args, *kwargs.values()]))
    undispatched = getattr(function, "_implementation", function)
    if name in _NEED_NO_ELEMENTS:
        return undispatched(*_replaced(args, _empty_like), **kwargs)
    if name in VIEW_FUNCTIONS and (result := VIEW_FUNCTIONS[name](*args, **kwargs)) is not NotImplemented:
        return result
    if name in ("dsplit", "rollaxis") or isinstance(
        like, tw.ops._shared.convert.HostTracer
    ):  # NumPy calls their methods
        return undispatched(*args, **kwargs)
    if name in _ARE_READS:
        return _in_numpy(undispatched, args, kwargs)
    space = {"numpy": tw, "numpy.fft": tw.fft, "numpy.linalg": tw.linalg}.get(function.__module__)
    ours = getattr(space, _OUR_NAMES.get(name, name), None)
    args, kwargs = _by_name(function, args, kwargs)
    ours = functools.partial(_call_ours, like, ours) if ours else None
    result = _ours_or_numpys(
        f"{function.__module__}.{name}", ours, function if tensors else undispatched, like, args, kwargs
    )
    if not tensors and undispatched is function and isinstance(result, np.ndarray):
        return tw.asarray(result, device=like.device)
    return bool(result) if name in _GIVE_A_BOOL and isinstance(result, tw.Tensor) and result._readable() else result


def call_ufunc(like: tw.Tensor, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    plain = op_for_ufunc(ufunc, "__call__", {})
    ours = plain if method == "__call__" else None
    if ours and "dtype" in options and ufunc.__name__ in _COMPUTE_IN_THEIR_DTYPE:
        ours = functools.partial(_in_dtype, plain)
    elif plain and method == "outer":
        ours = functools.partial(_outer, plain)
    elif plain and (name := _METHODS.get(method, {}).get(ufunc.__name__)):
        ours = functools.partial(getattr(tw, name), axis=0)
    if len(options.get("out", ())) == 1:
        options = {**options, "out": options["out"][0]}
    name = f"numpy.{ufunc.__name__}" + (f".{method}" if method != "__call__" else "")
    return _ours_or_numpys(name, ours, getattr(ufunc, method), like, inputs, options)


def _in_dtype(function: Function, *inputs: Any, dtype: Any, **options: Any) -> Any:
    if dtype is not None:
        dtype, device = np.dtype(dtype), next(_tensors([inputs, options.get("out")])).device
        if not tw.can_cast(common := tw.result_type(*inputs), dtype, "same_kind"):
            raise invalid(TypeError, f"operands of {common} do not cast to {dtype}. Convert them with astype.")
        inputs = tuple(tw.asarray(x, dtype, device=None if isinstance(x, tw.Tensor) else device) for x in inputs)
    return function(*inputs, **options)


def _outer(function: Function, a: Any, b: Any, **options: Any) -> Any:
    return function(np.reshape(a, (*np.shape(a), *[1] * np.ndim(b))), b, **options)


def _call_ours(like: tw.Tensor, ours: Function, /, *args: Any, **kwargs: Any) -> Any:
    if ours.__name__ == "astype" and isinstance(args[-1], type):
        args = *args[:-1], np.dtype(args[-1])
    options = {_OUR_ARGUMENTS.get(key, key): each for key, each in kwargs.items()}
    if isinstance(options.get("dtype"), type):  # to NumPy, `float` is 64 bits wide
        options["dtype"] = np.dtype(options["dtype"])
    if ours.__name__ in _WIDEN_INTEGERS and args[0] is like and like.dtype.kind in "biu" and "dtype" not in options:
        args = like.astype("uint64" if like.dtype.kind == "u" else "int64"), *args[1:]
    return call_on(like._value.backend, functools.partial(ours, *args), options)


def _ours_or_numpys(
    name: str, ours: Function | None, theirs: Function, like: tw.Tensor, args: Any, kwargs: dict[str, Any]
) -> Any:
    targets = [*args[: name.rpartition(".")[2] in _WRITE_THE_FIRST], kwargs.get("out")]
    written = list(_tensors(targets))
    if not written and any(isinstance(each, np.ndarray) for each in targets):  # the result is wanted on the host
        return _in_numpy(theirs, args, kwargs)

    def report() -> None:
        if like.device != "cpu":
            with prefixing_errors(name):
                report_fallback(name, like._value.backend, [like.dtype])

    if ours is None:
        report()
        return _in_numpy(theirs, args, kwargs, written)
    try:
        return ours(*args, **kwargs)
    except (NotImplementedError, TypeError, ValueError) as error:  # NumPy may have an option or a dtype that we lack
        if name in _FOLLOW_THE_LAYOUT and str(kwargs.get("order")).upper() in ("A", "K"):
            raise  # a copy would have another memory order
        try:
            result, copies = _on_copies(theirs, args, kwargs, written)
        except Exception:
            raise error from None
    if not _holds_objects(result):  # no device could do that, as when matplotlib broadcasts a tensor with None
        report()
    return _written_back(result, written, copies)


def _holds_objects(result: Any) -> bool:
    parts = result if isinstance(result, list | tuple) else [result]
    return any(isinstance(each, np.ndarray) and each.dtype.kind in "OSUV" for each in parts)


def _in_numpy(function: Function, args: Any, kwargs: dict[str, Any], written: list[tw.Tensor] | None = None) -> Any:
    result, copies = _on_copies(function, args, kwargs, written or [])
    return _written_back(result, written or [], copies)


def _on_copies(function: Function, args: Any, kwargs: dict[str, Any], written: list[tw.Tensor]) -> tuple[Any, Any]:
    """Call `function` on NumPy arrays. Also returns the writeable copies of the `written` tensors, by id."""
    copies = {id(x): np.array(x) for x in written}

    def array(x: tw.Tensor) -> Any:
        if id(x) in copies:
            return copies[id(x)]
        elements = np.asarray(x)
        elements.flags.writeable = False  # as on cpu, since a write to a view of it would be lost
        return elements

    return function(*_replaced(args, array), **{key: _replaced(each, array) for key, each in kwargs.items()}), copies


def _written_back(result: Any, written: list[tw.Tensor], copies: dict[int, Any]) -> Any:
    for x in written:
        x[...] = copies[id(x)]
    tensors = {id(copies[id(x)]): x for x in written}
    if type(result) is tuple:
        return tuple(tensors.get(id(each), each) for each in result)
    return tensors.get(id(result), result)


@functools.lru_cache(maxsize=1024)
def _signature(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except ValueError:  # before NumPy 2.4, those written in C have none
        return None


def _by_name(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Rearrange a call: the required arguments by position, and by name those that differ from their defaults."""
    if (signature := _signature(function)) is None:
        return args, kwargs
    required: list[Any] = []
    options: dict[str, Any] = {}
    for key, given in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            required += given
        elif parameter.kind is parameter.VAR_KEYWORD:
            options |= given
        elif parameter.kind is parameter.POSITIONAL_ONLY or parameter.default is parameter.empty:
            required.append(given)
        elif not (given is parameter.default or (type(given) is str and given == parameter.default)):
            options[key] = given
    return required, options


def _tensors(things: Any) -> Iterator[tw.Tensor]:
    for thing in things:
        if isinstance(thing, list | tuple):
            yield from _tensors(thing)
        elif isinstance(thing, tw.Tensor):
            yield thing


def _replaced(thing: Any, function: Callable[[tw.Tensor], Any]) -> Any:
    if isinstance(thing, list | tuple):
        return (list if isinstance(thing, list) else tuple)(_replaced(each, function) for each in thing)
    return function(thing) if isinstance(thing, tw.Tensor) else thing


def _empty_like(x: tw.Tensor) -> Any:
    """A NumPy array with the shape and dtype of `x`, which takes no memory."""
    return np.broadcast_to(np.zeros((), x.dtype.dtype), x.shape)
