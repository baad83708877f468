"""Non-max suppression. A step picks the best box that is left, and compares it with all the others at once."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from tensorweft.engine import dtypes
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.argument_values import is_negative, refuse
from tensorweft.ops._shared.convert import backend_of, cast
from tensorweft.ops._shared.window_gather import indices
from tensorweft.ops.activation import floating
from tensorweft.ops.creation.basic import full, zeros
from tensorweft.ops.elementwise import exp, maximum, minimum, where
from tensorweft.ops.indexing.gathering import unchecked_take
from tensorweft.ops.manipulation.joining import concatenate
from tensorweft.ops.random.samplers import known_numbers

_STEPS_BETWEEN_READS = 16


@op
def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: int | None = None,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    soft_nms_sigma: float = 0.0,
    *,
    return_scores: bool = False,
) -> Any:
    """The indices of the boxes that no better one suppresses, best first, and with `return_scores` their scores.

    `boxes` is (n, 4), each two opposite corners. One whose intersection over union with a chosen box is above
    `iou_threshold` is dropped, as is one whose score is not above `score_threshold`. With `soft_nms_sigma` the others'
    scores shrink by ``exp(-iou**2 / (2 * sigma))``. Only the count is read back.

    >>> tw.image.non_max_suppression([[0, 0, 9, 9], [0, 1, 9, 9], [20, 20, 30, 30]], [0.7, 0.9, 0.8]).tolist()
    [1, 2]
    """
    boxes, scores = _checked(boxes, scores)
    most = len(boxes) if max_output_size is None else check.length(max_output_size, "max_output_size")
    picks = []
    for pick in itertools.islice(_picks(boxes, scores, iou_threshold, score_threshold, soft_nms_sigma), most):
        picks.append(pick)
        if len(picks) % _STEPS_BETWEEN_READS == 0 and bool(pick[1] == -math.inf):
            break
    chosen, final, count = _joined(picks, len(picks), scores)
    chosen, final = (each[: int(count)]._snapshot() for each in (chosen, final))
    return (chosen, final) if return_scores else chosen


@op
def non_max_suppression_padded(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    soft_nms_sigma: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`non_max_suppression` for `jit` and `vmap`: indices and scores, padded with zeros, and how many of them count.

    >>> chosen, _, count = tw.image.non_max_suppression_padded([[0, 0, 9, 9], [0, 1, 9, 9]], [0.7, 0.9], 3)
    >>> chosen.tolist(), count.item()
    ([1, 0, 0], 1)
    """
    boxes, scores = _checked(boxes, scores)
    most = check.length(max_output_size, "max_output_size")
    picks = itertools.islice(_picks(boxes, scores, iou_threshold, score_threshold, soft_nms_sigma), most)
    return _joined(list(picks), most, scores)


def _checked(boxes: Any, scores: Any) -> tuple[Tensor, Tensor]:
    backend = backend_of([boxes, scores])
    boxes, scores = floating(boxes, "boxes", backend), floating(scores, "scores", backend)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        message = f"boxes (shape {boxes.shape}) and scores (shape {scores.shape}) must be (n, 4) and (n,)."
        raise invalid(ValueError, f"{message} For a batch, use vmap and non_max_suppression_padded.")
    return cast(boxes, working_dtype(boxes.dtype)), scores


def _picks(boxes: Tensor, scores: Tensor, overlap: Any, least: Any, sigma: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each chosen box's index and score, both of shape (1,). The score is -inf once no box is left."""
    known = known_numbers(sigma, "soft_nms_sigma")
    refuse(sigma, "soft_nms_sigma", is_negative, "must not be negative", "Use 0 for none.", scores)
    low, high = minimum(boxes[:, :2], boxes[:, 2:]), maximum(boxes[:, :2], boxes[:, 2:])
    table = concatenate([low, high, _area(high - low)[:, None]], 1)
    left, numbers = cast(scores, working_dtype(scores.dtype)), indices(len(scores), scores)
    for _ in range(len(scores)):
        left = where(left > least, left, -math.inf)
        best = left.argmax(keepdims=True)
        yield best, unchecked_take(left, best)
        box = unchecked_take(table, best, 0)
        shared = _area(maximum(minimum(high, box[:, 2:4]) - maximum(low, box[:, :2]), 0))
        iou = shared / where(shared > 0, table[:, 4] + box[:, 4] - shared, 1)
        if known.any() or not known.size:
            left = left * exp(iou * iou * (-0.5 * (sigma > 0) / (sigma + (sigma == 0))))
        left = where((iou > overlap) | (numbers == best), -math.inf, left)


def _area(sides: Tensor) -> Tensor:
    return sides[:, 0] * sides[:, 1]


def _joined(picks: list[tuple[Tensor, Tensor]], size: int, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    missing, device = size - len(picks), scores.device
    chosen = concatenate([*(index for index, _ in picks), zeros(missing, dtypes.int32, device=device)])
    final = concatenate([*(score for _, score in picks), full(missing, -math.inf, scores.dtype, device=device)])
    counts = final > -math.inf
    return where(counts, chosen, 0), cast(where(counts, final, 0), scores.dtype), counts.sum()
