"""Reductions, scans, softmax and losses."""

import math
from collections.abc import Callable
from typing import Any

import tensorweft as tw
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._operators.manipulation import flattened
from tensorweft.onnx._operators.powers import truncated_power
from tensorweft.onnx._registry import along, operator, positions, scalar
from tensorweft.ops import assertions
from tensorweft.ops._shared.convert import cast


def _extreme(x: Tensor, highest: bool) -> Any:
    """The `initial` of a minimum or maximum, which is needed only if `x` is empty."""
    if x.size or x.dtype.kind == "b":
        return None if x.size else highest
    if x.dtype.kind == "f":
        return math.inf if highest else -math.inf
    return tw.iinfo(x.dtype).max if highest else tw.iinfo(x.dtype).min


def _mean(x: Tensor, **options: Any) -> Tensor:
    if x.dtype.kind == "f":
        return x.mean(**options)
    total = cast(x, tw.int64).sum(**options)
    return tw.sign(total) * (abs(total) // (x.size // max(total.size, 1)))


def _l2_norm(x: Tensor, **options: Any) -> Tensor:
    if x.dtype.kind == "f":
        return tw.sqrt((x * x).sum(**options))
    message = "ReduceL2: the sum of the integers' squares is {value}, which int64 cannot hold. Cast them to a float."
    estimate = (cast(x, tw.float32) ** 2).sum(**options)
    assertions.forbid(estimate > 0.9999 * 2.0**63, OverflowError, message, estimate)
    squares = (cast(x, tw.int64) ** 2).sum(dtype=tw.int64, **options)
    return truncated_power(squares, tw.full_like(x, 0.5, tw.float32, shape=()))


def _log_sum_exp(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    if x.dtype.kind == "f" or not x.size:
        return tw.logsumexp(x, axis, keepdims=keepdims)
    top = x.max(axis, keepdims=True)
    excess = tw.logsumexp(-cast(tw.view(top - x, f"uint{8 * x.itemsize}"), tw.float32), axis, keepdims=keepdims)
    top = top.reshape(excess.shape)
    y = top + cast(excess, x.dtype)
    return y + ((y < 0) & (excess > tw.floor(excess)))  # toward 0


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {  # integers wrap around in the model's dtype
    "L1": lambda x, **options: abs(x).sum(dtype=x.dtype, **options),
    "L2": _l2_norm,
    "LogSum": lambda x, **options: tw.log(x.sum(**options)),
    "LogSumExp": _log_sum_exp,
    "Max": lambda x, **options: x.max(initial=_extreme(x, False), **options),
    "Mean": _mean,
    "Min": lambda x, **options: x.min(initial=_extreme(x, True), **options),
    "Prod": lambda x, **options: x.prod(dtype=x.dtype, **options),
    "Sum": lambda x, **options: x.sum(dtype=x.dtype, **options),
    "SumSquare": lambda x, **options: (x * x).sum(dtype=x.dtype, **options),
}


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        axis = axes if axes not in (None, []) else () if noop_with_empty_axes else None
        return cast(function(x, axis=axis, keepdims=bool(keepdims)), x.dtype)

    return reduce


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        found = function(tw.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return cast(x.shape[axis] - 1 - found if select_last_index else found, tw.int64)

    return find


def _scan(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def scan(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        return function(x, scalar(axis), x.dtype, exclusive=bool(exclusive), reverse=bool(reverse))

    return scan


def along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def normalize(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset < 13:  # over all the axes from `axis` on
            return function(flattened(x, 1 if axis is None else axis), -1).reshape(x.shape)
        return function(x, -1 if axis is None else axis)

    return normalize


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The logarithm of a probability near 1 comes from the sum of the others, so that it does not round to 0."""
    logs = tw.nn.log_softmax(x, axis)
    others = tw.where(likely := logs > -0.5, 0, tw.exp(logs)).sum(axis, keepdims=True)
    return tw.where(likely, tw.log1p(-tw.minimum(others, 0.5)), logs)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return cast(tw.argmax(x, axis, keepdims=True) == along(positions(x.shape[axis], x), axis, x.ndim), x.dtype)


for _name, _function in _REDUCTIONS.items():
    operator(f"Reduce{_name}", static="axes", upcast=True)(_reduction(_function))
operator("ArgMax", selects=True)(_position(tw.argmax))
operator("ArgMin", selects=True)(_position(tw.argmin))
operator("CumSum", static="axis", upcast=True)(_scan(tw.cumsum))
operator("CumProd", static="axis", upcast=True)(_scan(tw.cumprod))
operator("Softmax", upcast=True)(along_axis(tw.nn.softmax))
operator("LogSoftmax", upcast=True)(along_axis(_log_softmax))
operator("Hardmax", selects=True)(along_axis(_hardmax))


@operator("LogCumSumExp", upcast=True)
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    x, step = tw.moveaxis(x, axis, 0), 1
    while step < len(x):
        x, step = tw.concatenate([x[:step], tw.logaddexp(x[step:], x[:-step])]), 2 * step
    return tw.moveaxis(x, 0, axis)


@operator("NegativeLogLikelihoodLoss", upcast=True, frozen="weight")
def likelihood_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Tensor:
    counts, classes = None if ignore_index is None else target != ignore_index, x.shape[1]
    message = f"target {{value}} is out of range for {classes} classes. Count them from 0."
    assertions.within(target, 0, classes - 1, IndexError, message, where=counts)
    weights = tw.ones_like(target, x.dtype) if weight is None else tw.take(weight, target, mode="clip")
    losses = -tw.take_along_axis(x, target[:, None], 1, mode="clip")[:, 0] * weights
    if counts is not None:
        losses, weights = (tw.where(counts, each, 0) for each in (losses, weights))
    return losses if reduction == "none" else losses.sum() / (weights.sum() if reduction == "mean" else 1)


@operator("SoftmaxCrossEntropyLoss", upcast=True, frozen="weight")
def cross_entropy_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> tuple[Tensor, Tensor]:
    logs = _log_softmax(x, 1)
    return likelihood_loss(logs, target, weight, ignore_index=ignore_index, reduction=reduction), logs
