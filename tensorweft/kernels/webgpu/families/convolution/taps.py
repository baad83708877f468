"""The parameters and the uniforms of taps.wgsl."""

import math
from collections.abc import Hashable, Sequence

from tensorweft.kernels._shared.convolution import Axis


def fits_32_bits(axis: Axis) -> bool:
    """Whether taps.wgsl can hold the coordinates along an axis, and a product of two numbers below its `tap_period`."""
    covered = (axis.results - 1) * axis.stride + (axis.window - 1) * axis.dilation
    return max(abs(axis.before) + covered, axis.spread) < 2**30 and axis.tap_period <= 2**16


def parameters_of(axes: Sequence[Axis]) -> dict[str, Hashable]:
    """A spread and the numbers that follow from it are divisors, so they are constants rather than uniforms."""
    spread = []
    for i, axis in enumerate(axes):
        if axis.spread > 1:
            common = math.gcd(axis.dilation, axis.spread)
            spread.append((i, axis.spread, common, axis.tap_period, pow(axis.dilation // common, -1, axis.tap_period)))
    return {"plain_axes": tuple(i for i, axis in enumerate(axes) if axis.spread == 1), "spread_axes": tuple(spread)}


def uniforms_of(axes: Sequence[Axis]) -> dict[str, int]:
    """With each axis's `result_step`: its stride in a flattened image of the output."""
    uniforms: dict[str, int] = {}
    for i, axis in enumerate(axes):
        names = "results", "window", "stride", "before", "dilation"
        uniforms |= {f"{name}_{i}": getattr(axis, name) for name in names}
        uniforms[f"result_step_{i}"] = math.prod(each.results for each in axes[i + 1 :])
    return uniforms
