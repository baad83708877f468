"""Elementwise functions of sparse tensors. The result is sparse if the function takes their zeros to zero."""

import math
from collections.abc import Callable
from typing import Any

from tensorweft.engine.errors import UnknownValueError, invalid
from tensorweft.engine.promotion import promote
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.engine.tracing.interpreter import Untraced
from tensorweft.ops import activation, dtypes, elementwise, encodings
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import classify, convert_to_tensor, shape_of
from tensorweft.ops._shared.host_operands import is_placed
from tensorweft.ops.assertions import forbid
from tensorweft.ops.creation import basic
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.elementwise import add, divide, isnan, maximum, minimum, multiply, subtract
from tensorweft.ops.manipulation import shapes
from tensorweft.ops.manipulation.reshaping import broadcast_to, ravel, reshaped, with_rank
from tensorweft.ops.segments.sorted_segments import by_row, rows_at
from tensorweft.ops.sorting.searching import digitize
from tensorweft.sparse._capacity import positions_of
from tensorweft.sparse._checks import refuse
from tensorweft.sparse._coo.coordinates import find, flattened, picked, union
from tensorweft.sparse._coo.manipulation import emptied, stretched, with_shape
from tensorweft.sparse._coo.tensor import ENTRIES, Entries, IndexedSlices, SparseTensor
from tensorweft.sparse._dispatch import is_compact, looks, no_rule, rule, shape_after
from tensorweft.sparse._ragged.tensor import RaggedTensor
from tensorweft.transforms.autodiff.reverse import grad
from tensorweft.transforms.pytree.nodes import CAPACITY

_NOT_ELEMENTWISE = {"add_n", "select", "glu", "log_softmax", "prelu", "softmax"}
FUNCTIONS = [
    getattr(family, name)
    for family in (activation, elementwise)
    for name in family.__all__
    if name not in _NOT_ELEMENTWISE
]
_ALL = (*ENTRIES, RaggedTensor)

Function = Callable[..., Any]


@rule(_ALL, basic.copy, dtypes.astype, dtypes.cast, encodings.dropout)
def _of_values(function: Function, x: Any, /, *args: Any, **options: Any) -> Any:
    """For those that keep zeros, whatever their other arguments are."""
    return x._with_elements(function(x._elements(), *args, **options))


@rule(_ALL, basic.astype)
def _astype(function: Function, x: Any, dtype: Any, /, copy: bool = True, device: Any = None) -> Any:
    converted = _of_values(function, x, dtype)
    return converted if device is None else converted.to_device(device)


@rule(_ALL, basic.zeros_like)
def _zeros_like(function: Function, x: Any, /, dtype: Any = None) -> Any:
    return _of_values(function, x, dtype=dtype)


rule(_ALL, shapes.ndim)(lambda function, x: x.ndim)
rule(ENTRIES, shapes.size)(lambda function, x, axis=None: math.prod(x.shape[i] for i in check.axes(axis, x.ndim)))


def _keeps_zeros(call: Function, given: list[Any]) -> bool:
    """Whether `call` takes zeros to zero, and still would if a traced argument changed a little."""
    if not any(isinstance(each, Tensor) for each in given):
        with Untraced():
            return not call(*_at_zero(given, "cpu"))
    args = _at_zero(given, None)
    results = [call(*args)]
    traced = [i for i, x in enumerate(given) if type(x) is Tensor and isinstance(x._current(), Traced)]
    if moving := [i for i in traced if given[i].dtype.kind == results[0].dtype.kind == "f"]:
        results += grad(call, moving)(*args)
    if not all(each._readable() for each in results):
        message = "whether zeros stay zero depends on an argument that jit or vmap cannot read."
        raise invalid(UnknownValueError, f"{message} Make it static, or use with_values or .to_dense().")
    return not any(results)


def _at_zero(given: list[Any], device: str | None) -> list[Any]:
    return [zeros((), x.dtype, device=device or x.device) if is_compact(x) else x for x in given]


def _applied(function: Function, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """For one or two sparse operands, beside arguments that are the same for every element."""
    given = [*operands, *options.values()]
    xs = list(filter(is_compact, given))

    def call(*args: Any) -> Tensor:
        result: Tensor = function(*args[: len(operands)], **dict(zip(options, args[len(operands) :], strict=True)))
        return result

    aligned = xs if len(xs) == 1 else _united(*xs)
    x, values = aligned[0], (each.values for each in aligned)
    args = [next(values) if is_compact(each) else each if _is_array(each) else x._shielded(each) for each in given]
    result = x._like(call(*args))
    return result if _keeps_zeros(call, given) else result._filled(call(*_at_zero(given, None)))


def _common_shape(a: Any, b: Any) -> Shape:
    return a.shape if a.shape == b.shape else shape_after(elementwise.equal, looks(a), looks(b)).shape


def _shares_structure(a: Entries, b: Entries) -> bool:
    return a.shape == b.shape and all(one is other for one, other in zip(a._coords, b._coords, strict=True))


def _united(a: Entries, b: Entries) -> list[Entries]:
    """Both with an entry wherever one of them has."""
    shape = _common_shape(a, b)
    a, b = (stretched(x if a.shape == b.shape else x._plainer(), shape) for x in (a, b))
    if _shares_structure(a, b):
        return [a, b]
    coords, *sources, padded = union(a._coords, b._coords, a._indexed)
    return [x._of(coords, rows_at(x.values, at), shape, padded) for x, at in zip((a, b), sources, strict=True)]


def _is_array(thing: Any) -> bool:
    return not is_compact(thing) and check.holds_several(thing)


@rule(ENTRIES, *FUNCTIONS)
def _elementwise(function: Function, /, *operands: Any, **options: Any) -> Any:
    given = [*operands, *options.values()]
    if any(map(_is_array, given)) or sum(map(is_compact, given)) > 2:
        raise no_rule("a sparse tensor beside these operands, only beside numbers or one other sparse tensor")
    if function is elementwise.where and len(operands) == 1:
        raise no_rule("the positions of a sparse tensor, which are its indices")
    return _applied(function, operands, options)


@rule(ENTRIES, digitize)
def _digitize(function: Function, x: Any, bins: Any, /, right: bool = False) -> Any:
    if is_compact(bins):
        raise no_rule("sparse bins")
    return _applied(function, (x, bins), {"right": right})


@rule(ENTRIES, add, subtract, maximum, minimum)
def _union(function: Function, a: Any, b: Any, /) -> Any:
    if is_compact(a) and is_compact(b):
        a, b = _united(a, b)
        return a._like(function(a.values, b.values))
    return function(*(x.to_dense() if is_compact(x) else x for x in (a, b)))


def dense_beside(x: Any, other: Any) -> Tensor:
    """The operand as a tensor. Data from the host is converted once, as it is beside a dense tensor."""
    source = classify(other, "b")
    dtype = None if is_placed(source) else promote([x.dtype, source.dtype])
    return convert_to_tensor(source, "b", dtype=dtype, backend=x.device)


def _beside(x: Entries, other: Any) -> tuple[Entries, Any]:
    """`x` with the shape of the result, and the elements of the dense `other` at its entries."""
    if not shape_of(other, "b"):
        return x, other
    dense = dense_beside(x, other)
    shape = _common_shape(x, dense)
    x, dense = stretched(x if shape == x.shape else x._plainer(), shape), with_rank(dense, len(shape))
    depth = len(x._coords)
    axes = [axis for axis in range(depth) if dense.shape[axis] != 1]
    rows = reshaped(dense, (math.prod(dense.shape[:depth]), *dense.shape[depth:]))
    if axes:
        rows = rows_at(rows, flattened([x._coords[axis] for axis in axes], [shape[axis] for axis in axes]))
    return x, rows


@rule(ENTRIES, multiply, elementwise.logical_and, elementwise.bitwise_and)
def _intersection(function: Function, a: Any, b: Any, /) -> Any:
    if not is_compact(a) or (is_compact(b) and (a.size, len(b.values)) < (b.size, len(a.values))):
        a, b = b, a  # these functions commute, and the work follows the entries of a
    if not is_compact(b):
        if function is multiply and not shape_of(b, "b"):
            a = _with_entries_for_scalar(function, a, b)
        a, factors = _beside(a, b)
        return a._like(function(a.values, factors))
    if _shares_structure(a, b):
        return a._like(function(a.values, b.values))
    shape = _common_shape(a, b)
    if a.shape != b.shape:
        a, b = stretched(a._plainer(), shape), with_shape(b._plainer(), (1,) * (len(shape) - b.ndim) + b.shape)
    wanted = [each if one == other else each * 0 for each, one, other in zip(a._coords, shape, b.shape, strict=False)]
    partners = find(b._coords, wanted, b._indexed)
    kept, padded = positions_of((partners < len(b.values)) & a._stored())
    values = function(rows_at(a.values, kept), rows_at(rows_at(b.values, partners), kept))
    return a._of(picked(a._coords, a._indexed, kept, padded), values, shape, padded)


@rule(ENTRIES, divide)
def _divide(function: Function, a: Any, b: Any, /) -> Any:
    if is_compact(b):  # its zeros leave no zeros
        return function(a.to_dense() if is_compact(a) else a, b.to_dense())
    if shape_of(b, "b"):
        divisor = dense_beside(a, b)
        a = _with_entries_at(a, (divisor == 0) | isnan(divisor))
    else:
        a = _with_entries_for_scalar(function, a, b)
    a, divisors = _beside(a, b)
    if a._padded and isinstance(divisors, Tensor) and divisors.shape[:1] == a.values.shape[:1]:
        divisors = elementwise.where(by_row(a._stored(), divisors), divisors, True)
    return a._like(function(a.values, divisors))


def _with_entries_for_scalar(function: Function, x: Entries, scalar: Any) -> Entries:
    """`x`, with all its zeros stored if `function` of 0 and `scalar` is NaN, as for 0 / 0 and 0 * inf."""
    if _is_ordinary(scalar) or not x.size or (function is multiply and classify(scalar, "b").dtype.kind in "biu"):
        return x
    if not isinstance(scalar, Tensor):
        with Untraced():
            if not isnan(function(zeros((), x.dtype, device="cpu"), scalar)):
                return x
    spoils = isnan(function(zeros((), x.dtype, device=x.device), scalar))
    if spoils._readable() or CAPACITY.get() is not None:
        return _with_entries_at(x, spoils)
    forbid(
        spoils, ValueError, _needs_room("the divisor is 0 or NaN" if function is divide else "the factor is not finite")
    )
    return x


def _is_ordinary(number: Any) -> bool:
    """Whether it is a Python number that is finite and not 0 in every float dtype."""
    return isinstance(number, int | float) and 1e-4 < abs(number) < 6e4


def _with_entries_at(x: Entries, spoils: Tensor) -> Entries:
    """`x`, with zeros stored where `spoils` is true, since they are to become NaN."""
    shape = _common_shape(x, spoils)
    if spoils._readable() and not spoils.any():
        return x
    if not spoils._readable() and CAPACITY.get() is None and spoils.size < math.prod(shape):
        refuse("divide", ravel(spoils), lambda at: _needs_room(f"the divisor has 0 or NaN at position {at}"))
        return x  # and do not pad to the dense size, just in case
    spoils = with_rank(spoils, len(shape))
    marks: Entries
    if isinstance(x, IndexedSlices) and shape == x.shape:
        rows = SparseTensor.from_dense(broadcast_to(spoils.any(tuple(range(1, x.ndim))), shape[:1]))
        marks = emptied(x, rows._coords, rows._padded)
    else:
        x, marks = x._plainer(), SparseTensor.from_dense(spoils)
    return _united(x, marks)[0]


def _needs_room(cause: str) -> str:
    message = f"{cause}, so zeros become NaN, for which jit or vmap left no room."
    return f"{message} Avoid such values, or make room with tw.sparse.capacity."
