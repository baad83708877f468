"""The geometry of a convolution: its phases, and where its input lies in an array of zeros."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensorweft.engine.shapes import Pairs, Shape, conv_shape


class Axis(NamedTuple):
    """One spatial axis of a convolution.

    If the input is spread, only some taps of a window meet its elements. Results that lie `period` apart use the same
    taps, and form a *phase*: a plain convolution with those taps alone, whose stride is `step` and dilation `gap`.
    """

    length: int
    results: int
    window: int
    stride: int
    before: int
    dilation: int
    spread: int

    @property
    def period(self) -> int:
        return self.spread // math.gcd(self.stride, self.spread)

    @property
    def tap_period(self) -> int:
        """How far apart the taps of a phase lie in the window."""
        return self.spread // math.gcd(self.dilation, self.spread)

    @property
    def step(self) -> int:
        return self.stride * self.period // self.spread

    @property
    def gap(self) -> int:
        return self.dilation * self.tap_period // self.spread

    @property
    def phases(self) -> int:
        return min(self.period, self.results)

    @property
    def most_results(self) -> int:
        """Those of the first phase."""
        return -(-self.results // self.period)

    @property
    def most_taps(self) -> int:
        return -(-self.window // self.tap_period)

    @property
    def is_within_input(self) -> bool:
        """Whether every tap meets an element of the input."""
        last = (self.results - 1) * self.stride + (self.window - 1) * self.dilation - self.before
        return self.spread == 1 and self.before <= 0 and last < self.length

    def each_phase(self) -> Iterator[tuple[slice, slice, "Axis"]]:
        """The results and the taps of each phase that has any taps, and the phase as a plain convolution."""
        first_taps = {tap * self.dilation % self.spread: tap for tap in range(min(self.window, self.tap_period))}
        for result in range(self.phases):
            before = self.before - result * self.stride
            if (tap := first_taps.get(before % self.spread)) is not None:
                counts = len(range(result, self.results, self.period)), len(range(tap, self.window, self.tap_period))
                plain = Axis(
                    self.length, *counts, self.step, (before - tap * self.dilation) // self.spread, self.gap, 1
                )
                yield slice(result, None, self.period), slice(tap, None, self.tap_period), plain


def axes_of(x: Shape, weight: Shape, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape) -> tuple[Axis, ...]:
    results = conv_shape(x, weight, stride, padding, dilation, spread)[2:]
    return tuple(map(Axis, x[2:], results, weight[2:], stride, (before for before, _ in padding), dilation, spread))


def placement(axes: Sequence[Axis]) -> tuple[Shape, tuple[slice, ...], tuple[slice, ...]]:
    """The spatial shape that the windows cover, the slices of the input within it, and the slices that they go to."""
    covered, sources, targets = [], [], []
    for length, results, window, stride, before, dilation, spread in axes:
        room = (results - 1) * stride + (window - 1) * dilation + 1
        first = max(-(before // spread), 0)
        count = max(min(length, (room - 1 - before) // spread + 1) - first, 0)
        covered.append(room)
        sources.append(slice(first, first + count))
        targets.append(slice(before + first * spread, before + (first + count) * spread, spread))
    return tuple(covered), tuple(sources), tuple(targets)
