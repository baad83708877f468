"""Convolutions and their gradients: plain, transposed, depthwise and in small groups."""

from functools import partial
from typing import Any

import tensorweft as tw
from benchmarks.dry.jobs import Job, gradient, ones


def layer(
    weight: tuple[int, ...], x: tuple[int, ...] = (8, 128, 56, 56), dtype: str = "float32", **options: Any
) -> tuple[Any, ...]:
    convolve = getattr(tw.nn, f"conv{len(x) - 2}d")
    return partial(convolve, **options), ones(*x, dtype=dtype), ones(*weight, dtype=dtype)


def transposed(dtype: str) -> tuple[Any, ...]:
    convolve = partial(tw.nn.conv_transpose2d, stride=2, padding=1)
    return convolve, ones(8, 256, 28, 28, dtype=dtype), ones(256, 128, 4, 4, dtype=dtype)


def with_bias_and_activation(convolve: Any, x: tw.Tensor, weight: tw.Tensor) -> tuple[Any, ...]:
    return tw.jit(lambda *xs: tw.nn.silu(convolve(*xs))), x, weight, ones(len(weight))


plain = partial(layer, (128, 128, 3, 3), padding=1)
depthwise = partial(layer, (128, 1, 3, 3), padding=1, groups=128)
stem = partial(layer, (64, 3, 7, 7), (8, 3, 224, 224), stride=2, padding=3)
grouped = partial(layer, (128, 8, 3, 3), padding=1, groups=16)
volume = partial(layer, (128, 30, 3, 3, 3), (4, 30, 16, 32, 32), padding=1)

JOBS = {
    "conv": Job(plain, dispatches=2, workgroups=128),
    "conv float16": Job(partial(plain, dtype="float16"), dispatches=2, workgroups=128),
    "conv 1 by 1": Job(partial(layer, (256, 128, 1, 1)), dispatches=1, workgroups=256),
    "conv of one pixel": Job(partial(layer, (20, 480, 1, 1), (8, 480, 1, 1)), dispatches=1, workgroups=32),
    "conv 3-d bfloat16": Job(partial(volume, dtype="bfloat16"), dispatches=2, workgroups=256),
    "conv of an RGB image": Job(stem, dispatches=2, workgroups=512),
    "conv gradient": Job(lambda: gradient(*layer((128, 128, 3, 3), stride=2)), dispatches=7, workgroups=512),
    "conv gradient, padded": Job(lambda: gradient(*plain()), dispatches=7, workgroups=128),
    "conv gradient of an RGB image": Job(lambda: gradient(*stem()), dispatches=6, workgroups=512),
    "transposed conv": Job(partial(transposed, "float32"), dispatches=2, workgroups=128),
    "transposed conv gradient float16": Job(lambda: gradient(*transposed("float16")), dispatches=10, workgroups=128),
    "depthwise conv": Job(depthwise, dispatches=1, workgroups=4096),
    "depthwise conv, bias and activation": Job(
        lambda: with_bias_and_activation(*depthwise()), dispatches=1, workgroups=4096
    ),
    "depthwise conv gradient": Job(lambda: gradient(*depthwise(stride=2)), dispatches=3, workgroups=4096),
    "depthwise conv gradient 1-d float16": Job(
        lambda: gradient(*layer((512, 1, 31), (8, 512, 1000), "float16", padding=15, groups=512)),
        dispatches=3,
        workgroups=4096,
    ),
    "grouped conv gradient": Job(lambda: gradient(*grouped()), dispatches=4, workgroups=1024),
}
