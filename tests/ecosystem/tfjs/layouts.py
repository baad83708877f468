"""From TensorFlow.js's layouts and paddings to ours."""

import math

import tensorweft as tw

ROUNDINGS = {"floor": math.floor, "ceil": math.ceil, "round": lambda size: math.floor(size + 0.5)}


def channels_first(x, data_format="NHWC"):
    return x if data_format[1] == "C" else tw.moveaxis(x, -1, 1)


def as_given(y, data_format="NHWC"):
    return y if data_format[1] == "C" else tw.moveaxis(y, 1, -1)


def per_axis(value, rank):
    return value if isinstance(value, list) else [value] * rank


def padding(lengths, window, strides, dilations, pad, data_format="NHWC", dim_rounding_mode="floor"):
    """Rounding the count of windows up is more padding at the end."""
    if isinstance(pad, str):
        return pad
    rank, sides = len(lengths), []
    pairs = [(pad, pad)] * rank if isinstance(pad, int) else pad[2:] if data_format[1] == "C" else pad[1:-1]
    axes = zip(lengths, pairs, *(per_axis(each, rank) for each in (window, strides, dilations)), strict=True)
    for length, (before, after), size, step, gap in axes:
        room = length + before + after - (size - 1) * gap - 1
        sides.append((before, after + max(ROUNDINGS[dim_rounding_mode](room / step) * step - room, 0)))
    return sides


def gradient(function, x, dy):
    """Kernels of gradients are not functions here. They are what `vjp` makes of the forward ones."""
    _, back = tw.vjp(function, x.astype("float32"))
    return back(dy.astype("float32"))
