"""What the elementwise ops share: converting operands, the rules for their dtypes, and running the kernel."""

from collections.abc import Callable, Iterable
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.promotion import inexact, numeric, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import absorbs, cast, common_operands, convert_to_tensor, scalar_beside
from tensorweft.ops.elementwise.wide_operands import float32_parts

DTypeRule = Callable[[DType], DType]


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    """Write `result` to `out`, if there is one.

    As in NumPy, `out` may have a larger shape that `result` broadcasts to.
    """
    if out is None:
        return result
    if isinstance(out, Tensor) and result.shape != out.shape and check.fits(result.shape, out.shape):
        result = ENGINE.run_kernel(names.BroadcastTo, {"x": result}, {"shape": out.shape})
    return views.deliver(result, out)


def unary(name: str, x: TensorLike, out: Tensor | None, rule: DTypeRule | None = None) -> Tensor:
    x = convert_to_tensor(x, "x")
    return deliver(ENGINE.run_kernel(name, {"x": cast(x, rule(x.dtype)) if rule else x}, {}), out)


def binary(name: str, a: Any, b: Any, out: Tensor | None, rule: DTypeRule | None = None) -> Tensor:
    if not (type(a) is type(b) is Tensor and a._value.dtype is b._value.dtype and (not rule or _keeps(rule, a))):
        if out is not None and out is a and (parts := float32_parts(name, a, b)):
            with views.locked(a):
                return deliver(binary(name, binary(name, a, parts[0], None), parts[1], None), a)
        a, b = _promoted(a, b, out, rule)
    inputs = {"a": a, "b": b}
    shape = a._value.shape
    if shape != b._value.shape and b._value.shape:
        shape = check.broadcastable(inputs)
    if out is None:
        return ENGINE.run_kernel(name, inputs, {})
    if out is a and a.shape == shape and name not in names.PREDICATES:
        return views.overwrite(name, inputs, {})
    return deliver(ENGINE.run_kernel(name, inputs, {}), out)


def _keeps(rule: DTypeRule | None, x: Tensor) -> bool:
    return rule is None or rule(x._value.dtype) is x._value.dtype


def _promoted(a: Any, b: Any, out: Tensor | None, rule: DTypeRule | None) -> Iterable[Tensor]:
    if absorbs(a, b) and _keeps(rule, a):
        return a, scalar_beside(a, b, "b")
    if absorbs(b, a) and _keeps(rule, b):
        return scalar_beside(b, a, "a"), b
    if out is not a or type(a) is not Tensor:
        return common_operands({"a": a, "b": b}, rule).values()
    while True:  # a cast that falls back reads `a`, and in a browser another task may update it during that read
        before = a._current()
        first, second = common_operands({"a": a, "b": b}, rule).values()
        if first is a or TRACE.get() or a._current() is before:
            return first, second


def in_steps(formula: Callable[[Tensor], Tensor], x: TensorLike, out: Tensor | None, rule: DTypeRule) -> Tensor:
    """Apply a formula of several kernels in float32 or wider, and round once to the dtype that `rule` gives."""
    x = convert_to_tensor(x, "x")
    dtype = rule(x.dtype)
    return deliver(cast(formula(cast(x, working_dtype(dtype))), dtype), out)


def listed(items: Any, name: str) -> dict[str, Any]:
    """A list of operands as a dict, whose keys such as ``xs[0]`` name them in error messages."""
    if not check.holds_several(items):
        raise invalid(TypeError, f"{name} must be a sequence of tensors, but got {brief(items)}. Put it in a list.")
    operands = {f"{name}[{i}]": item for i, item in enumerate(items)}
    if not operands:
        raise invalid(ValueError, f"{name} must hold at least one tensor, but is empty. Handle that case beforehand.")
    return operands


def signed_arithmetic(dtype: DType) -> DType:
    if dtype.kind == "b":
        raise invalid(TypeError, "operands must be numbers, but got bool. Use ^ or ~, or convert with astype.")
    return dtype


def real_number(dtype: DType) -> DType:
    check.kind(dtype, "biuf", "real", "operands")
    return numeric(dtype)


def real_float(dtype: DType) -> DType:
    return inexact(real_number(dtype))
