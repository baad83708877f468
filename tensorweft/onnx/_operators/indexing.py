"""Gathering, scattering, sorting and selecting."""

from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft.engine.errors import invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import Array, Ints, along, choose, operator, positions, scalar, widened
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast

operator("Gather", raw="indices", exact=True)(lambda x, indices, *, axis=0: tw.take(x, indices, axis))
operator("ai.onnx.ml.ArrayFeatureExtractor", exact=True)(
    lambda x, indices: tw.take(tw.atleast_2d(x), indices.ravel(), -1)
)
operator("GatherElements", exact=True)(lambda x, indices, *, axis=0: x[_elements(indices, axis)])
operator("GatherND", exact=True)(lambda x, indices, *, batch_dims=0: tw.gather_nd(x, indices, batch_dims))
operator("NonZero", exact=True)(lambda x: cast(tw.argwhere(tw.atleast_1d(x)).T, tw.int64))
operator("Compress", known="mask", exact=True)(lambda x, mask, *, axis=None: tw.take(x, np.flatnonzero(mask), axis))


def _grid(shape: tuple[int, ...], rank: int) -> list[Any]:
    return [along(np.arange(length), axis, rank) for axis, length in enumerate(shape)]


def _elements(indices: Tensor, axis: int) -> tuple[Any, ...]:
    key = _grid(indices.shape, indices.ndim)
    key[check.axis(axis, indices.ndim)] = indices
    return tuple(key)


@operator("ScatterElements Scatter", exact=True)
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(x, _elements(indices, axis), updates, reduction)


@operator("ScatterND", exact=True)
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(x, tuple(tw.unstack(indices[None], axis=-1)), updates[None], reduction)


def _scattered(x: Tensor, key: tuple[Any, ...], updates: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        totals, counts = widened(x).at[key].add(updates), tw.ones_like(x, tw.int32).at[key].add(1)
        return cast(totals / counts if x.dtype.kind == "f" else totals // counts, x.dtype)
    if reduction != "mul":
        place = x.at[key]
        methods = {"none": place.set, "add": place.add, "max": place.max, "min": place.min}
        result: Tensor = choose(methods, reduction, "reduction")(updates)
        return result
    # Sorted by target, the factors of each target are a run, whose product a scan leaves in its last place.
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
    places = positions(update.shape[axis], cache) + (0 if starts is None else starts.reshape(-1, *[1] * axis))
    key = *_grid(cache.shape[:axis], axis + 1), places % cache.shape[axis] if mode == "circular" else places
    return cache.at[key].set(update)


@operator("ReverseSequence", exact=True)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, lengths = along(positions(x.shape[time_axis], x), time_axis, 2), along(lengths, batch_axis, 2)
    key = _grid(x.shape[:2], 2)
    key[time_axis] = tw.where(times < lengths, lengths - 1 - times, times)
    return x[tuple(key)]


@operator("OneHot", known="depth")
def one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    depth, indices = int(scalar(depth)), tw.expand_dims(cast(indices, tw.int64), axis)
    classes = along(positions(depth, indices), axis, indices.ndim)
    return tw.where((indices == classes) | (indices + depth == classes), values[1], values[0])


@operator("TopK", known="k", exact=True)
def top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    if not 0 <= (k := scalar(k)) <= x.shape[axis]:
        raise invalid(ValueError, f"k ({k}) must be from 0 to the length of axis {axis}.")
    order = tw.argsort(x, axis, descending=bool(largest)).swapaxes(0, axis)[:k].swapaxes(0, axis)
    return tw.take_along_axis(x, order, axis), cast(order, tw.int64)


@operator("Unique", exact=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Array, ...]:
    values, firsts, inverse, counts = tw.unique(x, True, True, True, axis)
    if not sorted:
        order = tw.argsort(firsts)
        values, firsts, counts = tw.take(values, order, axis), firsts[order], counts[order]
        inverse = tw.argsort(order)[inverse]
    return values, *(cast(each.ravel(), tw.int64) for each in (firsts, inverse, counts))


@operator("NonMaxSuppression", known="most overlap least")
def suppress(
    boxes: Tensor,
    scores: Tensor,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """All images and classes at once, so that only a count is read back."""
    if center_point_box:
        boxes = tw.concatenate([boxes[..., :2] + boxes[..., 2:] * side for side in (-0.5, 0.5)], -1)
    most, least = min(max(scalar(most) or 0, 0), boxes.shape[1]), -np.inf if least is None else scalar(least)

    def for_a_class(boxes: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        return tw.image.non_max_suppression_padded(boxes, scores, most, scalar(overlap) or 0.0, least)

    chosen, _, counts = tw.vmap(tw.vmap(for_a_class, (None, 0)))(boxes, scores)
    places = tw.argwhere(positions(most, boxes) < counts[..., None])
    return cast(tw.concatenate([places[:, :2], tw.gather_nd(chosen, places)[:, None]], 1), tw.int64)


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
