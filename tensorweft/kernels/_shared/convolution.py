"""Padding and dilating the input of a convolution, by copying it into an array of zeros."""

from tensorweft.engine.shapes import Pairs, Shape, dilated


def placement(
    lengths: Shape, results: Shape, window: Shape, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape
) -> tuple[Shape, tuple[slice, ...], tuple[slice, ...]]:
    """The spatial shape of that array, the slices of the input to copy, and the slices of the array to copy them to."""
    covered = tuple(a + b - 1 for a, b in zip(dilated(results, stride), dilated(window, dilation), strict=True))
    sources, targets = [], []
    for length, room, (before, _), step in zip(lengths, covered, padding, spread, strict=True):
        first = max(-(before // step), 0)
        count = max(min(length, (room - 1 - before) // step + 1) - first, 0)
        sources.append(slice(first, first + count))
        targets.append(slice(before + first * step, before + (first + count) * step, step))
    return covered, tuple(sources), tuple(targets)
