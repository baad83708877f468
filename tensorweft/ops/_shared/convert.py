"""Converting whatever a user passes to tensors.

It takes two steps, so that an op can choose the dtype and the device in between: `classify` finds an argument's dtype
without copying it, and `realize` makes the tensor. `convert_to_tensor` and `common_operands` do both.
"""

import warnings
from array import array as TypedArray
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import PYTHON_DEFAULTS, DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid, prefix_error, user_stacklevel
from tensorweft.engine.op import OVERRIDES
from tensorweft.engine.promotion import promote
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.kernel_names import Cast, Concatenate, Reshape
from tensorweft.ops._shared import check

_SEQUENCES = (list, tuple, range)
_JS_MODULE = "pyodide.ffi"
_KINDS_THAT_HOLD = {bool: "biufc", int: "iufc", float: "fc", complex: "c"}
# By type code, since NumPy has two types for some sizes, and which one is `np.int32` depends on the platform.
_BY_NUMPY_TYPE = {np.dtype(code).type: dtypes.BY_STORED[np.dtype(code)] for code in "?bhilqBHILQefdFD"}


class HostData(NamedTuple):
    """Data that is not yet a tensor, with its default dtype."""

    data: Any
    """A NumPy array, or Python numbers, bare or in nested sequences."""
    dtype: DType
    is_numpy_scalar: bool = False
    """Whether `data`, a 0-d array, was given as one of NumPy's scalars."""

    @property
    def given(self) -> Any:
        """`data` in a form that promotes as the original did."""
        return self.data[()] if self.is_numpy_scalar else self.data


class HostTracer(Tensor):
    """jit's tracer for an argument that is a Python number or a NumPy array.

    It promotes as that argument would, and like it has no device of its own: it goes where the op's tensors are.
    """

    __slots__ = ("_like",)
    _like: HostData

    def _realized(self, name: str, dtype: DType, backend: Backend | None) -> Tensor:
        raise NotImplementedError


def convert_to_tensor(
    x: Any,
    name: str,
    op_name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    backend: Backend | DeviceLike | None = None,
) -> Tensor:
    """`x` as a tensor: itself if it is one, else a copy on `backend`. Errors call it argument `name` of `op_name`.

    Pass another operand's device as `backend`, so that numbers and NumPy arrays follow that tensor.
    """
    if type(x) is Tensor and dtype is None:
        return x
    try:
        source, wanted = classify_toward(x, name, dtype)
        return realize(source, name, wanted, None if backend is None else find_backend(backend))
    except Exception as error:
        if op_name:
            prefix_error(error, op_name)
        raise


def convert_toward(x: Any, name: str, dtype: DTypeLike | None, backend: Backend | None = None) -> Tensor:
    """`x` as a tensor, for an op that computes in `dtype`. Python numbers are cast from all their 64 bits."""
    if dtype is None or (isinstance(x, Tensor) and not isinstance(x, HostTracer)):
        return convert_to_tensor(x, name, backend=backend)
    source, wanted = classify_toward(x, name, dtype)
    if isinstance(source, HostData) and dtype is not int:  # dtype=int must raise on overflow, and not wrap
        source = _through_numpy(source.data, name)
    return realize(source, name, wanted, backend)


def classify_toward(x: Any, name: str, dtype: DTypeLike | None) -> tuple[Tensor | HostData, DType]:
    """`classify`, plus the dtype that the user's `dtype` argument means for this data. None means the data's own."""
    source = classify(x, name, dtype)
    return source, source.dtype if dtype is None else as_dtype(dtype, needed_dtype(source, name, dtype))


def needed_dtype(source: Tensor | HostData, name: str, spec: DTypeLike | None) -> DType:
    """The dtype of `source`, or int64 if it holds Python integers that the default for `spec` would change.

    That applies where `spec` is Python's `int` or `float`, whose defaults here have only 32 bits.
    """
    if type(source) is not HostData or source.dtype is not dtypes.int32 or not (spec is int or spec is float):
        return source.dtype
    low, high = (-(2**31), 2**31 - 1) if spec is int else (-(2**24), 2**24)
    if isinstance(source.data, np.ndarray) or (type(source.data) is int and low <= source.data <= high):
        return source.dtype
    numbers = host_array(source, name, dtypes.float64)
    return dtypes.int64 if ((numbers < low) | (numbers > high)).any() else source.dtype


def cast_host_floats(x: Any, name: str, like: Any, adjust: Callable[[DType], DType] | None = None) -> Any:
    """If `x` is a NumPy array of floats and `like` a float tensor, convert `x` to its dtype and device.

    Anything else is returned as it is. Layers convert their input this way, and losses their target. `adjust` maps the
    dtype of `like` to the one to use.
    """
    if type(x) is Tensor or not (isinstance(x, HostTracer) or (hasattr(x, "__array__") and not isinstance(x, Tensor))):
        return x
    if not isinstance(like, Tensor) or isinstance(like, HostTracer) or like.dtype.kind != "f" or type(x) in OVERRIDES:
        return x
    source, dtype = classify(x, name), adjust(like.dtype) if adjust else like.dtype
    return realize(source, name, dtype, like._value.backend) if source.dtype.kind == "f" else x


def common_operands(
    operands: dict[str, Any],
    adjust: Callable[[DType], DType] | None = None,
    backend: Backend | DeviceLike | None = None,
) -> dict[str, Tensor]:
    """Convert operands to their promoted dtype, on the device of the tensors among them.

    `adjust` maps the promoted dtype to the one to use. Python scalars are weak, and so is a NumPy float scalar beside a
    float tensor. An array keeps its dtype.
    """
    kinds = {type(x) is Tensor and x._value.dtype for x in operands.values()}
    if len(kinds) == 1 and (kind := kinds.pop()) and backend is None and (adjust is None or adjust(kind) is kind):
        return dict(operands)
    sources = {name: classify(operand, name) for name, operand in operands.items()}
    place, beside_float = None if backend is None else find_backend(backend), False
    for source in sources.values():
        if isinstance(source, Tensor) and not isinstance(source, HostTracer):
            place = place or source._value.backend
            beside_float = beside_float or source.dtype.kind in "fc"
    dtype = promote(_promotion_type(source, beside_float) for source in sources.values())
    if adjust:
        dtype = adjust(dtype)
    return {name: realize(source, name, dtype, place, operand=True) for name, source in sources.items()}


def convert_together(things: Iterable[Any], name: str = "arrays") -> list[Tensor]:
    """Convert each thing to a tensor of its own dtype, on the device of the tensors among them."""
    things = list(things)
    backend = backend_of(things)
    return [convert_to_tensor(x, f"{name}[{i}]", backend=backend) for i, x in enumerate(things)]


def absorbs(x: Any, number: Any) -> bool:
    """Whether `x` is a tensor, and `number` a Python scalar that takes its dtype."""
    return type(x) is Tensor and x._value.dtype.kind in _KINDS_THAT_HOLD.get(type(number), "")


def scalar_beside(x: Tensor, number: Any, name: str) -> Tensor:
    """A fast path of `common_operands`: `number`, which `x` `absorbs`, in the dtype and on the device of `x`."""
    value = x._value
    return realize(HostData(number, value.dtype), name, value.dtype, value.backend, operand=True)


def shape_of(x: Any, name: str = "x") -> Shape:
    """The shape that `x` would have as a tensor. `x` may also be a result of `classify`."""
    source = classify(x, name)
    if isinstance(source, Tensor):
        return source.shape
    return (source.data if isinstance(source.data, np.ndarray) else host_array(source, name, dtypes.bool_)).shape


def backend_of(things: Iterable[object]) -> Backend | None:
    """The backend of the first tensor among `things`, which the others follow."""
    return next((x._value.backend for x in things if isinstance(x, Tensor) and not isinstance(x, HostTracer)), None)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in `dtype`. If it has that dtype already, it is returned itself, and not a copy."""
    if x._value.dtype is dtype:
        return x
    _warn_of_lost_imaginary_part(x.dtype, dtype)
    return ENGINE.run_kernel(Cast, {"x": x}, {"dtype": dtype})


def _promotion_type(source: Tensor | HostData, beside_float: bool) -> DType | type:
    """What `source` contributes to type promotion: a dtype, or a Python type if it is weak."""
    source = source._like if isinstance(source, HostTracer) else source
    if isinstance(source, HostData):
        if type(source.data) in PYTHON_DEFAULTS:
            return type(source.data)
        if beside_float and source.is_numpy_scalar and source.dtype.kind in "fc":
            return float if source.dtype.kind == "f" else complex
    return source.dtype


def classify(x: Any, name: str, dtype: DTypeLike | None = None) -> Tensor | HostData:
    """Find the dtype of `x` without converting it. A list that holds tensors is stacked, as `dtype` if given."""
    if isinstance(x, Tensor):
        return x
    if type(x) in PYTHON_DEFAULTS:
        return HostData(x, PYTHON_DEFAULTS[type(x)])
    if type(x) is HostData:
        return x
    if isinstance(x, _SEQUENCES):
        _check_room(x, name)
        types = set(_leaf_types(x, name))
        if any(each.__module__ == _JS_MODULE for each in types):
            x = _from_javascript(x)
            types = set(_leaf_types(x, name))
        if types <= PYTHON_DEFAULTS.keys():
            return HostData(x, promote(types or [float]))
        if any(issubclass(each, Tensor) for each in types):
            return _stack(x, name, dtype)
        weak = types & PYTHON_DEFAULTS.keys()
        if weak and types - weak <= _BY_NUMPY_TYPE.keys():
            return HostData(x, promote([*weak, *(dtypes.imported(_BY_NUMPY_TYPE[each]) for each in types - weak)]))
    if type(x).__module__ == _JS_MODULE and (items := _from_javascript(x)) is not x:
        return classify(items, name, dtype)
    return _through_numpy(x, name)


def _check_room(x: Any, name: str) -> None:
    """Refuse absurd sizes early: a range, or lists that repeat one list, can have more elements than fit in memory."""
    size = 1
    for _ in range(check.MAX_RANK):
        if not (isinstance(x, _SEQUENCES) and x):
            break
        size, x = size * check.count(x), x[0]
    check.room(size, 4, f"elements of {name}")


def _from_javascript(x: Any) -> Any:
    """`x`, with Python's sequences in place of JavaScript's arrays."""
    if isinstance(x, list | tuple):
        return list(map(_from_javascript, x))
    if type(x).__module__ == _JS_MODULE and hasattr(x, "to_py") and isinstance(items := x.to_py(), Sequence):
        return items
    return x


def _through_numpy(x: Any, name: str) -> HostData:
    if isinstance(x, np.ma.MaskedArray):
        raise invalid(TypeError, f"{name} is a masked array, and a tensor has no mask. Pass {name}.filled(value).")
    if type(x).__module__.startswith("scipy.sparse"):
        raise invalid(TypeError, f"{name} is of scipy.sparse. Convert it with tw.sparse.SparseTensor.from_scipy.")
    try:
        array = np.asarray(x)
    except ValueError:
        raise _ragged(x, name) from None
    if array.dtype == object and hasattr(x, "iloc"):
        if array.ndim == 2:
            array = _from_columns(x, name)
        elif x.dtype.kind in "biuf":  # with missing values
            array = x.to_numpy(np.float64, na_value=np.nan)
    if array.dtype == bool and array is not x:
        array = np.asarray(array.view(np.uint8) != 0)  # Pillow's True is 255
    elif array.dtype.name == "bfloat16":
        array = array.view(dtypes.bfloat16._stored)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    elif array is not x and array.dtype == np.int32 and _holds_python_int(x):
        array = array.astype(np.int64)  # NumPy makes int32 of those in WebAssembly alone
    if array.dtype not in dtypes.BY_STORED:
        message = f"{name} must hold numbers of a supported dtype, but got {brief(x)} (dtype {array.dtype})."
        raise invalid(TypeError, f"{message} Pass a tensor, a NumPy array, a number or nested lists of numbers.")
    return HostData(array, dtypes.imported(dtypes.BY_STORED[array.dtype]), isinstance(x, np.generic | float | complex))


def _from_columns(frame: Any, name: str) -> NDArray[Any]:
    """pandas gives objects for a frame with nullable columns, or with bools beside numbers."""
    columns = [_through_numpy(column, f"column {label!r} of {name}").data for label, column in frame.items()]
    return np.stack(columns, axis=1) if columns else np.empty(frame.shape)


def _holds_python_int(x: Any) -> bool:
    if isinstance(x, Sequence) and not isinstance(x, memoryview | TypedArray):
        return any(map(_holds_python_int, x))
    return isinstance(x, int) and not isinstance(x, bool)


def realize(
    source: Tensor | HostData, name: str, dtype: DType, backend: Backend | None, *, operand: bool = False
) -> Tensor:
    """Make a tensor of what `classify` returned.

    With `operand`, a scalar may go to the kernel with no buffer of its own.
    """
    if isinstance(source, Tensor):
        return source._realized(name, dtype, backend) if isinstance(source, HostTracer) else cast(source, dtype)
    backend = backend or find_backend(None)
    array = host_array(source, name, dtype)
    return placed(array, backend, operand=operand, copy=array is source.data or array.base is not None)


def placed(array: NDArray[Any], backend: Backend, *, operand: bool = False, copy: bool = False) -> Tensor:
    """A tensor on `backend` for an array in its dtype's stored form. Pass `copy` if its owner may still change it."""
    if trace := TRACE.get():
        return trace.constant(array.copy() if copy else array, backend)
    if operand and array.ndim == 0 and dtypes.BY_STORED[array.dtype] in backend.dtypes:
        return Tensor(host.wrap(backend, backend.upload_scalar(array.copy() if copy else array)))
    return Tensor(host.place(array, backend, copy=copy))


def host_array(source: HostData, name: str, dtype: DType) -> NDArray[Any]:
    """`source` as a NumPy array in the stored form of `dtype`. Do not write to it: it may be the user's own."""
    data = source.data
    if isinstance(data, np.ndarray):
        narrowed_unasked = dtype is source.dtype and dtype.kind in "iu" and data.itemsize > dtype.itemsize
        _warn_of_lost_imaginary_part(source.dtype, dtype)
        array = host.cast(data, dtype)
        if narrowed_unasked and not np.array_equal(array, data):
            raise _overflow(data[array != data].flat[0].item(), name, dtype)
        return array
    try:
        if dtype is dtypes.bfloat16:
            return host.cast(np.array(data, np.float64), dtype)
        return host.quietly().run(np.array, data, dtype._stored)
    except OverflowError:
        raise _overflow(data, name, dtype) from None
    except (TypeError, ValueError) as error:
        if "sequence" in str(error):
            raise _ragged(data, name) from None
        message = f"{name} ({brief(data)}) cannot be held in {dtype}: {error}. Choose another dtype."
        raise invalid(type(error), message) from None


def _leaf_types(sequence: Any, name: str, depth: int = 1) -> Iterator[type]:
    if depth > check.MAX_RANK:
        message = f"a tensor has at most {check.MAX_RANK} axes, but {name} is nested deeper."
        raise invalid(ValueError, f"{message} Flatten it.")
    if type(sequence) is range:
        check.room(check.count(sequence), 4, f"elements of {name}")
    types = set(map(type, sequence))
    leaves = {each for each in types if not issubclass(each, _SEQUENCES)}
    yield from leaves - {np.ndarray}
    if np.ndarray in leaves:
        yield from {item.dtype.type for item in sequence if type(item) is np.ndarray}
    if leaves != types:
        for item in sequence:
            if isinstance(item, _SEQUENCES):
                yield from _leaf_types(item, name, depth + 1)


def _stack(items: Any, name: str, dtype: DTypeLike | None) -> Tensor:
    operands = {f"{name}[{i}]": classify(item, name, dtype) for i, item in enumerate(items)}
    rows = list(common_operands(operands, None if dtype is None else partial(as_dtype, dtype)).values())
    if any(row.shape != rows[0].shape for row in rows):
        raise _ragged(items, name)
    xs = [ENGINE.run_kernel(Reshape, {"x": row}, {"shape": (1, *row.shape)}) for row in rows]
    return ENGINE.run_kernel(Concatenate, {"xs": xs}, {"axis": 0})


def _ragged(data: Any, name: str) -> Exception:
    message = f"the lists at each depth of {name} must have one length, but {brief(data)} is ragged. Pad them."
    return invalid(ValueError, message)


def _overflow(data: Any, name: str, dtype: DType) -> Exception:
    bounds = f" ({np.iinfo(dtype._stored).min} to {np.iinfo(dtype._stored).max})" if dtype.kind in "iu" else ""
    message = f"{name} must fit in {dtype}{bounds}, but holds {brief(data)}. Choose a wider dtype, such as 'int64'."
    return invalid(OverflowError, message)


def _warn_of_lost_imaginary_part(source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind not in "bc":
        message = f"casting {source} to {target} discards the imaginary part."
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=user_stacklevel())
