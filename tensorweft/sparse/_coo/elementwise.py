"""Elementwise ops on sparse tensors. The result is sparse if the op maps their zeros to zero."""

import math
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
from tensorweft.sparse._capacity import true_positions
from tensorweft.sparse._checks import raise_where
from tensorweft.sparse._coo.coordinates import find, ravel_coords, take_coords, union
from tensorweft.sparse._coo.manipulation import broadcast_entries, with_shape, zeros_at
from tensorweft.sparse._coo.tensor import COO_CLASSES, CooTensor, IndexedSlices, SparseTensor
from tensorweft.sparse._dispatch import Op, infer_spec, is_composite, meta_like, no_rule, rule
from tensorweft.sparse._ragged.tensor import RaggedTensor
from tensorweft.transforms.autodiff.reverse import grad
from tensorweft.transforms.pytree.nodes import CAPACITY

_NOT_ELEMENTWISE = {"add_n", "select", "glu", "log_softmax", "prelu", "softmax"}
ELEMENTWISE_OPS = [
    getattr(family, name)
    for family in (activation, elementwise)
    for name in family.__all__
    if name not in _NOT_ELEMENTWISE
]
_ALL = (*COO_CLASSES, RaggedTensor)


@rule(_ALL, basic.copy, dtypes.astype, dtypes.cast, encodings.dropout)
def _of_values(function: Op, x: Any, /, *args: Any, **options: Any) -> Any:
    """The rule of ops that map zero to zero, whatever their other arguments are."""
    return x._with_elements(function(x._elements(), *args, **options))


@rule(_ALL, basic.astype)
def _astype(function: Op, x: Any, dtype: Any, /, copy: bool = True, device: Any = None) -> Any:
    converted = _of_values(function, x, dtype)
    return converted if device is None else converted.to_device(device)


@rule(_ALL, basic.zeros_like)
def _zeros_like(function: Op, x: Any, /, dtype: Any = None) -> Any:
    return _of_values(function, x, dtype=dtype)


rule(_ALL, shapes.ndim)(lambda function, x: x.ndim)
rule(COO_CLASSES, shapes.size)(lambda function, x, axis=None: math.prod(x.shape[i] for i in check.axes(axis, x.ndim)))


def _keeps_zeros(call: Op, given: list[Any]) -> bool:
    """Whether `call` maps zeros to zero, and would still do so if a traced argument changed a little."""
    if not any(isinstance(each, Tensor) for each in given):
        with Untraced():
            return not call(*_at_zero(given, "cpu"))
    args = _at_zero(given, None)
    results = [call(*args)]
    traced = [i for i, x in enumerate(given) if type(x) is Tensor and isinstance(x._current(), Traced)]
    if differentiable := [i for i in traced if given[i].dtype.kind == results[0].dtype.kind == "f"]:
        results += grad(call, differentiable)(*args)
    if not all(each._readable() for each in results):
        message = "whether zeros stay zero depends on an argument that jit or vmap cannot read."
        raise invalid(UnknownValueError, f"{message} Make it static, or use with_values or .to_dense().")
    return not any(results)


def _at_zero(given: list[Any], device: str | None) -> list[Any]:
    return [zeros((), x.dtype, device=device or x.device) if is_composite(x) else x for x in given]


def _applied(function: Op, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Apply an op to one or two sparse operands. Its other arguments are the same for every element."""
    given = [*operands, *options.values()]
    xs = list(filter(is_composite, given))

    def call(*args: Any) -> Tensor:
        result: Tensor = function(*args[: len(operands)], **dict(zip(options, args[len(operands) :], strict=True)))
        return result

    aligned = xs if len(xs) == 1 else _united(*xs)
    x, values = aligned[0], (each.values for each in aligned)
    args = [
        next(values) if is_composite(each) else each if _is_array(each) else x._mask_gradient(each) for each in given
    ]
    result = x._with_values(call(*args))
    return result if _keeps_zeros(call, given) else result._densify(call(*_at_zero(given, None)))


def _common_shape(a: Any, b: Any) -> Shape:
    return a.shape if a.shape == b.shape else infer_spec(elementwise.equal, meta_like(a), meta_like(b)).shape


def _shares_structure(a: CooTensor, b: CooTensor) -> bool:
    return a.shape == b.shape and all(one is other for one, other in zip(a._coords, b._coords, strict=True))


def _united(a: CooTensor, b: CooTensor) -> list[CooTensor]:
    """`a` and `b` with the same structure: each stores an entry wherever either of them does."""
    shape = _common_shape(a, b)
    a, b = (broadcast_entries(x if a.shape == b.shape else x._general_form(), shape) for x in (a, b))
    if _shares_structure(a, b):
        return [a, b]
    coords, *sources, padded = union(a._coords, b._coords, a._sparse_shape)
    return [x._from_parts(coords, rows_at(x.values, at), shape, padded) for x, at in zip((a, b), sources, strict=True)]


def _is_array(obj: Any) -> bool:
    return not is_composite(obj) and check.holds_several(obj)


@rule(COO_CLASSES, *ELEMENTWISE_OPS)
def _elementwise(function: Op, /, *operands: Any, **options: Any) -> Any:
    given = [*operands, *options.values()]
    if any(map(_is_array, given)) or sum(map(is_composite, given)) > 2:
        raise no_rule("a sparse tensor beside these operands, only beside numbers or one other sparse tensor")
    if function is elementwise.where and len(operands) == 1:
        raise no_rule("the positions of a sparse tensor, which are its indices")
    return _applied(function, operands, options)


@rule(COO_CLASSES, digitize)
def _digitize(function: Op, x: Any, bins: Any, /, right: bool = False) -> Any:
    if is_composite(bins):
        raise no_rule("sparse bins")
    return _applied(function, (x, bins), {"right": right})


@rule(COO_CLASSES, add, subtract, maximum, minimum)
def _union(function: Op, a: Any, b: Any, /) -> Any:
    if is_composite(a) and is_composite(b):
        a, b = _united(a, b)
        return a._with_values(function(a.values, b.values))
    return function(*(x.to_dense() if is_composite(x) else x for x in (a, b)))


def dense_operand(x: Any, other: Any) -> Tensor:
    """`other` as a tensor to combine with `x`. Host data is converted once, to the dtype it gets with a dense `x`."""
    source = classify(other, "b")
    dtype = None if is_placed(source) else promote([x.dtype, source.dtype])
    return convert_to_tensor(source, "b", dtype=dtype, backend=x.device)


def _gather_at_entries(x: CooTensor, other: Any) -> tuple[CooTensor, Any]:
    """`x` broadcast to the result's shape, and the elements of the dense `other` at its entries."""
    if not shape_of(other, "b"):
        return x, other
    dense = dense_operand(x, other)
    shape = _common_shape(x, dense)
    x, dense = broadcast_entries(x if shape == x.shape else x._general_form(), shape), with_rank(dense, len(shape))
    sparse_ndim = len(x._coords)
    axes = [axis for axis in range(sparse_ndim) if dense.shape[axis] != 1]
    rows = reshaped(dense, (math.prod(dense.shape[:sparse_ndim]), *dense.shape[sparse_ndim:]))
    if axes:
        rows = rows_at(rows, ravel_coords([x._coords[axis] for axis in axes], [shape[axis] for axis in axes]))
    return x, rows


@rule(COO_CLASSES, multiply, elementwise.logical_and, elementwise.bitwise_and)
def _intersection(function: Op, a: Any, b: Any, /) -> Any:
    if not is_composite(a) or (is_composite(b) and (a.size, len(b.values)) < (b.size, len(a.values))):
        a, b = b, a  # these functions commute, and the cost is proportional to the nnz of a
    if not is_composite(b):
        if function is multiply and not shape_of(b, "b"):
            a = _with_entries_for_scalar(function, a, b)
        a, factors = _gather_at_entries(a, b)
        return a._with_values(function(a.values, factors))
    if _shares_structure(a, b):
        return a._with_values(function(a.values, b.values))
    shape = _common_shape(a, b)
    if a.shape != b.shape:
        a = broadcast_entries(a._general_form(), shape)
        b = with_shape(b._general_form(), (1,) * (len(shape) - b.ndim) + b.shape)
    wanted = [each if one == other else each * 0 for each, one, other in zip(a._coords, shape, b.shape, strict=False)]
    partners = find(b._coords, wanted, b._sparse_shape)
    kept, padded = true_positions((partners < len(b.values)) & a._valid_mask())
    values = function(rows_at(a.values, kept), rows_at(rows_at(b.values, partners), kept))
    return a._from_parts(take_coords(a._coords, a._sparse_shape, kept, padded), values, shape, padded)


@rule(COO_CLASSES, divide)
def _divide(function: Op, a: Any, b: Any, /) -> Any:
    if is_composite(b):  # dividing by its zeros gives a dense result
        return function(a.to_dense() if is_composite(a) else a, b.to_dense())
    if shape_of(b, "b"):
        divisor = dense_operand(a, b)
        a = _with_entries_at(a, (divisor == 0) | isnan(divisor))
    else:
        a = _with_entries_for_scalar(function, a, b)
    a, divisors = _gather_at_entries(a, b)
    if a._padded and isinstance(divisors, Tensor) and divisors.shape[:1] == a.values.shape[:1]:
        divisors = elementwise.where(by_row(a._valid_mask(), divisors), divisors, True)
    return a._with_values(function(a.values, divisors))


def _with_entries_for_scalar(function: Op, x: CooTensor, scalar: Any) -> CooTensor:
    """`x`, with all its zeros stored if `function` of 0 and `scalar` is NaN, as for 0 / 0 and 0 * inf."""
    if _is_finite_nonzero(scalar) or not x.size or (function is multiply and classify(scalar, "b").dtype.kind in "biu"):
        return x
    if not isinstance(scalar, Tensor):
        with Untraced():
            if not isnan(function(zeros((), x.dtype, device="cpu"), scalar)):
                return x
    becomes_nan = isnan(function(zeros((), x.dtype, device=x.device), scalar))
    if becomes_nan._readable() or CAPACITY.get() is not None:
        return _with_entries_at(x, becomes_nan)
    forbid(
        becomes_nan,
        ValueError,
        _no_capacity_message("the divisor is 0 or NaN" if function is divide else "the factor is not finite"),
    )
    return x


def _is_finite_nonzero(number: Any) -> bool:
    """Whether it is a Python number that is finite and not 0 in every float dtype."""
    return isinstance(number, int | float) and 1e-4 < abs(number) < 6e4


def _with_entries_at(x: CooTensor, becomes_nan: Tensor) -> CooTensor:
    """`x` with explicit zeros wherever `becomes_nan` is true, so that the NaNs have entries to go in."""
    shape = _common_shape(x, becomes_nan)
    if becomes_nan._readable() and not becomes_nan.any():
        return x
    if not becomes_nan._readable() and CAPACITY.get() is None and becomes_nan.size < math.prod(shape):
        raise_where(
            "divide", ravel(becomes_nan), lambda at: _no_capacity_message(f"the divisor has 0 or NaN at position {at}")
        )
        return x  # rather than pad to the dense size for NaNs that are unlikely
    becomes_nan = with_rank(becomes_nan, len(shape))
    marks: CooTensor
    if isinstance(x, IndexedSlices) and shape == x.shape:
        rows = SparseTensor.from_dense(broadcast_to(becomes_nan.any(tuple(range(1, x.ndim))), shape[:1]))
        marks = zeros_at(x, rows._coords, rows._padded)
    else:
        x, marks = x._general_form(), SparseTensor.from_dense(becomes_nan)
    return _united(x, marks)[0]


def _no_capacity_message(cause: str) -> str:
    message = f"{cause}, so zeros become NaN, for which jit or vmap left no room."
    return f"{message} Avoid such values, or make room with tw.sparse.capacity."
