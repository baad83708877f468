"""Losses. Each is computed in float32 or wider, and `reduction` is "mean", "sum" or "none"."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.shapes import with_length
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops import assertions
from tensorweft.ops._shared import check
from tensorweft.ops._shared.argument_values import is_negative, is_no_probability, refuse
from tensorweft.ops._shared.convert import backend_of, cast, cast_host_floats, common_operands, convert_to_tensor
from tensorweft.ops._shared.window_gather import indices
from tensorweft.ops.activation import floating, log_softmax
from tensorweft.ops.elementwise import abs, exp, log, log1p, logaddexp, square, where
from tensorweft.ops.indexing.bounds import check_within
from tensorweft.ops.indexing.parsing import on_host_or_device
from tensorweft.ops.manipulation.reshaping import broadcast_to, reshaped
from tensorweft.ops.normalization import normalize
from tensorweft.ops.random.samplers import known_numbers

_LEAST_LOG, _STEEPEST = -100, 1e12
"""As in PyTorch, the log of a probability is clamped. It keeps a slope there, so a confident mistake still trains."""


@op
def cross_entropy(
    x: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The loss of the logits `x` (batch, classes, ...), or of one vector of them.

    `target` holds class indices (batch, ...), or probabilities in the shape of `x`. `weight` has one for each class.
    The mean is over the weights of the indices, less those that equal `ignore_index`. Another index that is out of
    range is an IndexError.

    >>> round(tw.nn.cross_entropy([[0.0, 0.0], [9.0, 1.0]], [1, -100]).item(), 4)
    0.6931
    """
    known = known_numbers(label_smoothing, "label_smoothing")
    refuse(label_smoothing, "label_smoothing", is_no_probability, "must be from 0 to 1", "Use 0 for none.")
    x, weights, axis = _scores(x, target, weight)
    logs, labels = log_softmax(cast(x, working_dtype(x.dtype)), axis), on_host_or_device(target, "target")
    terms, classes = logs if weights is None else logs * weights, max(x.shape[axis], 1)
    if labels.dtype.kind == "f" and (labels.size or labels.shape == x.shape):
        if labels.shape != x.shape:
            message = f"target holds probabilities, so it must have the shape of x, {x.shape}, but has {labels.shape}."
            raise invalid(ValueError, f"{message} Give class indices an integer dtype.")
        shares = convert_to_tensor(target, "target", dtype=logs.dtype, backend=x.device)
        losses = -(terms * (shares * (1 - label_smoothing) + label_smoothing / classes)).sum(axis)
        return _reduced(losses, reduction, x.dtype)
    losses, counts, total = _picked(terms, labels, weights, axis, ignore_index)
    if known.any() or not known.size:
        losses = losses * (1 - label_smoothing) - where(counts, terms.sum(axis), 0) * (label_smoothing / classes)
    return _reduced(losses, reduction, x.dtype, total)


@op
def nll_loss(
    x: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` of class indices, for an `x` that already holds logarithms of probabilities.

    >>> tw.nn.nll_loss([[-1.0, -2.0], [-3.0, -4.0]], [1, 0]).item()
    2.5
    """
    x, weights, axis = _scores(x, target, weight)
    terms = cast(x, working_dtype(x.dtype)) if weights is None else x * weights
    losses, _, total = _picked(terms, on_host_or_device(target, "target"), weights, axis, ignore_index)
    return _reduced(losses, reduction, x.dtype, total)


def _scores(data: Any, target: Any, weight: Any) -> tuple[Tensor, Tensor | None, int]:
    """Convert a classification loss's arguments.

    It returns `x`, class weights that broadcast with it, and the class axis.
    """
    x = floating(data, backend=backend_of([target, weight]))
    check.rank(x=x, at_least=1)
    axis = min(x.ndim - 1, 1)
    if weight is None:
        return x, None, axis
    weights = convert_to_tensor(weight, "weight", dtype=working_dtype(x.dtype), backend=x.device)
    if weights.shape != (x.shape[axis],):
        message = f"weight must have shape ({x.shape[axis]},), but has {weights.shape}."
        raise invalid(ValueError, f"{message} Give one for each class.")
    return x, reshaped(weights, (len(weights), *[1] * (x.ndim - 1 - axis))), axis


def _picked(
    terms: Tensor, labels: Any, weights: Tensor | None, axis: int, ignored: int
) -> tuple[Tensor, Tensor, Callable[[], Tensor]]:
    """Pick each example's loss by its label. It returns the losses, a mask of those that count, and their total weight.

    It picks with a mask and not a gather, because that fuses under jit.
    """
    classes, wanted = terms.shape[axis], terms.shape[:axis] + terms.shape[axis + 1 :]
    if labels.shape != wanted:
        message = f"target must have shape {wanted}, for x of shape {terms.shape}, but has {labels.shape}."
        raise invalid(ValueError, f"{message} Put the classes on the second axis of x.")
    if labels.size:
        check.kind(labels.dtype, "iu", "of an integer dtype", "target")
    message = f"target {{value}} is out of range for {classes} classes. Count them from 0."
    if is_known := isinstance(labels, np.ndarray):
        check_within(labels[labels != ignored], 0, classes - 1, message)
    labels = convert_to_tensor(labels if labels.size else np.zeros(wanted, np.int32), "target", backend=terms.device)
    counts, numbers = labels != ignored, reshaped(indices(classes, terms), (classes, *[1] * (len(wanted) - axis)))
    if not is_known:
        assertions.within(labels, 0, classes - 1, IndexError, message, where=counts)
    chosen = reshaped(labels, (*wanted[:axis], 1, *wanted[axis:])) == numbers
    losses = -where(chosen, terms, 0).sum(axis)

    def total() -> Tensor:
        return counts.sum() if weights is None else where(counts, where(chosen, weights, 0).sum(axis), 0).sum()

    return where(counts, losses, 0), counts, total


@op
def mse_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared differences. As in the other losses `target` may broadcast, but only to the shape of `x`.

    >>> tw.nn.mse_loss([1.0, 4.0], [0.0, 1.0]).item()
    5.0
    """
    return _pointwise(lambda x, target: square(x - target), reduction, x, target=target)


@op
def l1_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The absolute differences.

    >>> tw.nn.l1_loss([1.0, -2.0], [0.0, 1.0], reduction="none").tolist()
    [1.0, 3.0]
    """
    return _pointwise(lambda x, target: abs(x - target), reduction, x, target=target)


@op
def huber_loss(x: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Half the square of each difference up to `delta`, and from there on a straight line.

    >>> tw.nn.huber_loss([1.0, 4.0], 0.0, "none", delta=2).tolist()
    [0.5, 6.0]
    """
    _check_threshold(delta, "delta")
    return _pointwise(lambda x, target: _smoothed(x - target, delta) * delta, reduction, x, target=target)


@op
def smooth_l1_loss(x: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`huber_loss` over its delta, `beta`. At 0 it is `l1_loss`.

    >>> tw.nn.smooth_l1_loss([1.0, 4.0], 0.0, reduction="none", beta=2).tolist()
    [0.25, 3.0]
    """
    _check_threshold(beta, "beta")
    return _pointwise(lambda x, target: _smoothed(x - target, beta), reduction, x, target=target)


def _check_threshold(value: Any, name: str) -> None:
    refuse(value, name, is_negative, "must not be negative", "Pass its absolute value.")


def _smoothed(difference: Tensor, width: float) -> Tensor:
    size = abs(difference)
    near = where(size < width, difference, 0)
    return where(size < width, square(near) / (2 * width + (width == 0)), size - width / 2)


@op
def binary_cross_entropy(
    x: TensorLike, target: TensorLike, weight: TensorLike | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The loss of the probabilities `x`. Logarithms stop at -100, so it is finite at 0 and 1, and NaN beyond them.

    A target that is not from 0 to 1 is a ValueError.

    >>> tw.nn.binary_cross_entropy([0.0, 1.0], [1, 1], reduction="none").tolist()
    [100.0, 0.0]
    """

    def formula(x: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        rest, message = 1 - target, "target must be from 0 to 1, but holds {value}. Label the classes 0 and 1."
        assertions.forbid(target * rest < 0, ValueError, message, target)
        is_least, is_one = abs(x) <= math.exp(_LEAST_LOG), x == 1
        of_yes = where(is_least, _LEAST_LOG + _STEEPEST * x, log(where(is_least, 1, x)))
        of_no = where(is_one, _LEAST_LOG + _STEEPEST * (1 - x), log1p(-where(is_one, 0, x)))
        losses = 0 - (target * of_yes + rest * of_no)
        return losses if weight is None else losses * weight

    return _pointwise(formula, reduction, x, target=target, weight=weight)


@op
def binary_cross_entropy_with_logits(
    x: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """`binary_cross_entropy` of ``sigmoid(x)``, exact for any `x`. `pos_weight` scales the loss of positive targets.

    >>> tw.nn.binary_cross_entropy_with_logits([-500.0, 500.0], [1, 1], reduction="none").tolist()
    [500.0, 0.0]
    """

    def formula(x: Tensor, target: Tensor, weight: Tensor | int = 1, pos_weight: Tensor | int = 1) -> Tensor:
        return (target * pos_weight * logaddexp(-x, 0) + (1 - target) * logaddexp(x, 0)) * weight

    return _pointwise(formula, reduction, x, target=target, weight=weight, pos_weight=pos_weight)


@op
def kl_div(x: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """``target * (log(target) - x)``, for logarithms `x`, and with `log_target` for logarithms in `target` too.

    The divergence of each example, averaged, is ``reduction="batchmean"``. Where `target` is 0 so is the loss.

    >>> tw.nn.kl_div([[-2.0, -tw.inf]], [[1.0, 0.0]], reduction="batchmean").item()
    2.0
    """
    check.one_of(reduction, ("mean", "batchmean", "sum", "none"), "reduction")

    def formula(x: Tensor, target: Tensor) -> Tensor:
        share = exp(target) if log_target else target
        gap = (target if log_target else log(where(share == 0, 1, share))) - x
        losses = share * where(share == 0, 0, gap)
        return losses / len(x) if reduction == "batchmean" and x.ndim else losses

    return _pointwise(formula, "sum" if reduction == "batchmean" else reduction, x, target=target)


@op
def cosine_similarity(x1: TensorLike, x2: TensorLike, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `axis`. The operands broadcast, and norms are at least `eps`.

    >>> tw.nn.cosine_similarity([[2.0, 0.0]], [[5.0, 0.0], [0.0, 1.0]]).tolist()
    [1.0, 0.0]
    """
    operands = common_operands({"x1": x1, "x2": x2}, inexact)
    shape, dtype = check.broadcastable(operands), operands["x1"].dtype
    axis = check.axis(axis, len(shape))
    units = []
    for x in operands.values():
        x = cast(reshaped(x, (1,) * (len(shape) - x.ndim) + x.shape), working_dtype(dtype))
        units.append(normalize(broadcast_to(x, with_length(x.shape, axis, shape[axis])), 2, axis, eps))
    return cast((units[0] * units[1]).sum(axis), dtype)


def _pointwise(formula: Callable[..., Tensor], reduction: str, x: Any, **others: Any) -> Tensor:
    given = {name: cast_host_floats(each, name, x) for name, each in others.items() if each is not None}
    operands = common_operands({"x": x, **given}, inexact)
    shape, dtype = operands["x"].shape, operands["x"].dtype
    check.kind(dtype, "f", "real", "x and target")
    for name, each in operands.items():
        check.broadcasts_to(each.shape, shape, name)
    losses = formula(**{name: cast(each, working_dtype(dtype)) for name, each in operands.items()})
    return _reduced(losses, reduction, dtype)


def _reduced(losses: Tensor, reduction: str, dtype: DType, total: Callable[[], Tensor] | None = None) -> Tensor:
    check.one_of(reduction, ("mean", "sum", "none"), "reduction")
    if reduction == "mean":
        return cast(losses.sum() / (total() if total else losses.size), dtype)
    return cast(losses.sum() if reduction == "sum" else losses, dtype)
