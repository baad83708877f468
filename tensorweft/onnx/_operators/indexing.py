"""Gathering, scattering, sorting and selecting."""

from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import Ints, TensorOrArray, along, choose, operator, positions, scalar, widened
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast

operator("Gather", raw="indices", selects=True)(lambda x, indices, *, axis=0: tw.take(x, indices, axis))
operator("ai.onnx.ml.ArrayFeatureExtractor", selects=True)(
    lambda x, indices: tw.take(tw.atleast_2d(x), indices.ravel(), -1)
)
operator("GatherElements", selects=True)(lambda x, indices, *, axis=0: x[_elements(indices, axis)])
operator("GatherND", selects=True)(lambda x, indices, *, batch_dims=0: tw.gather_nd(x, indices, batch_dims))
operator("NonZero", selects=True)(lambda x: cast(tw.argwhere(tw.atleast_1d(x)).T, tw.int64))
operator("Compress", static="mask", selects=True)(lambda x, mask, *, axis=None: tw.take(x, np.flatnonzero(mask), axis))


def _grid(shape: tuple[int, ...], rank: int) -> list[Any]:
    return [along(np.arange(length), axis, rank) for axis, length in enumerate(shape)]


def _elements(indices: Tensor, axis: int) -> tuple[Any, ...]:
    key = _grid(indices.shape, indices.ndim)
    key[check.axis(axis, indices.ndim)] = indices
    return tuple(key)


@operator("ScatterElements Scatter", selects=True)
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(x, _elements(indices, axis), updates, reduction)


@operator("ScatterND", selects=True)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(x, tuple(tw.unstack(indices[None], axis=-1)), updates[None], reduction)


def _scattered(x: Tensor, key: tuple[Any, ...], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        totals, counts = widened(x).at[key].add(updates), tw.ones_like(x, tw.int32).at[key].add(1)
        return cast(totals / counts if x.dtype.kind == "f" else totals // counts, x.dtype)
    if reduction != "mul":
        at = x.at[key]
        methods = {"none": at.set, "add": at.add, "max": at.max, "min": at.min}
        result: Tensor = choose(methods, reduction, "reduction")(updates)
        return result
    # Sorting by target makes each target's factors a segment. A segmented scan leaves their product at its end.
    targets = positions(x.size, x).reshape(x.shape)[key].ravel()
    order = tw.argsort(targets)
    targets, factors, step = targets[order], updates.ravel()[order], 1
    while step < targets.size:
        earlier = tw.where(targets[step:] == targets[:-step], factors[:-step], 1)
        factors, step = tw.concatenate([factors[:step], factors[step:] * earlier]), 2 * step
    return x * tw.ones_like(x).ravel().at[targets].set(factors).reshape(x.shape)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, mode: str = "linear", axis: int = -2
) -> Tensor:
    axis = check.axis(axis, cache.ndim)
    rows = positions(update.shape[axis], cache) + (0 if starts is None else starts.reshape(-1, *[1] * axis))
    key = *_grid(cache.shape[:axis], axis + 1), rows % cache.shape[axis] if mode == "circular" else rows
    return cache.at[key].set(update)


@operator("ReverseSequence", selects=True)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, lengths = along(positions(x.shape[time_axis], x), time_axis, 2), along(lengths, batch_axis, 2)
    key = _grid(x.shape[:2], 2)
    key[time_axis] = tw.where(times < lengths, lengths - 1 - times, times)
    return x[tuple(key)]


@operator("OneHot", static="depth")
def one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    depth, indices = int(scalar(depth)), tw.expand_dims(cast(indices, tw.int64), axis)
    classes = along(positions(depth, indices), axis, indices.ndim)
    return tw.where((indices == classes) | (indices + depth == classes), values[1], values[0])


@operator("TopK", static="k", selects=True)
def top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    if not 0 <= (k := scalar(k)) <= x.shape[axis]:
        raise invalid(ValueError, f"k ({k}) must be from 0 to the length of axis {axis}.")
    if largest:
        values, order = tw.top_k(x, k, axis=axis)
        return values, cast(order, tw.int64)
    order = tw.argsort(x, axis).swapaxes(0, axis)[:k].swapaxes(0, axis)
    return tw.take_along_axis(x, order, axis), cast(order, tw.int64)


@operator("Unique", selects=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[TensorOrArray, ...]:
    values, firsts, inverse, counts = tw.unique(x, True, True, True, axis)
    if not sorted:
        order = tw.argsort(firsts)
        values, firsts, counts = tw.take(values, order, axis), firsts[order], counts[order]
        inverse = tw.argsort(order)[inverse]
    return values, *(cast(each.ravel(), tw.int64) for each in (firsts, inverse, counts))


@operator("NonMaxSuppression", static="max_boxes max_overlap min_score")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    max_boxes: Any = None,
    max_overlap: Any = None,
    min_score: Any = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """Processes all images and classes at once, so that only one count is read back."""
    if center_point_box:
        boxes = tw.concatenate([boxes[..., :2] + boxes[..., 2:] * side for side in (-0.5, 0.5)], -1)
    max_boxes = min(max(scalar(max_boxes) or 0, 0), boxes.shape[1])
    min_score = -np.inf if min_score is None else scalar(min_score)

    def for_a_class(boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        return tw.image.non_max_suppression_padded(boxes, scores, max_boxes, scalar(max_overlap) or 0.0, min_score)

    chosen, _, counts = tw.vmap(tw.vmap(for_a_class, (None, 0)))(boxes, scores)
    selected = tw.argwhere(positions(max_boxes, boxes) < counts[..., None])
    return cast(tw.concatenate([selected[:, :2], tw.gather_nd(chosen, selected)[:, None]], 1), tw.int64)


@operator("TfIdfVectorizer")
def count_ngrams(
    x: Tensor,
    *,
    mode: str,
    pool_int64s: Ints,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    weights: Any = 1.0,
) -> Tensor:
    found = []
    for n, pool in enumerate(np.split(np.array(pool_int64s, np.int64), ngram_counts[1:]), 1):
        grams = tw.asarray(pool.reshape(-1, n), tw.int64, device=x.device)
        steps = range(1, 2 + max_skip_count * (n > 1)) if min_gram_length <= n <= max_gram_length else ()
        windows = [np.arange(x.shape[-1] - (n - 1) * step)[:, None] + np.arange(n) * step for step in steps]
        at = np.concatenate([np.zeros((0, n), int), *windows])
        found.append((tw.take(x, at, -1)[..., None, :] == grams).all(-1).sum(-2))
    counts = tw.zeros_like(x, tw.float32, shape=(*x.shape[:-1], max(ngram_indexes) + 1))
    counts[..., ngram_indexes] = tw.concatenate(found, -1)
    return counts if mode == "TF" else (tw.minimum(counts, 1) if mode == "IDF" else counts) * weights
