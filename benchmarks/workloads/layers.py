"""Convolution against matmul, and fused attention against unfused.

`python -m benchmarks.workloads.layers` runs these alone.
"""

import functools
import sys
from collections.abc import Callable, Iterator

import tensorweft as tw
from benchmarks.report import Row, best_times, in_words, report

SIDE, IMAGES, HEADS, TOKENS, HEAD_SIZE = 1024, 8, 8, 1024, 64
STAGES = (64, 56), (128, 28), (256, 14)
"""The channels and the side of ResNet's feature maps."""


def race(rounds: int, *sides: Callable[[], tw.Tensor]) -> list[float]:
    """The best time in seconds of each function, until one element of its result is on the host."""

    def finish(side: Callable[[], tw.Tensor]) -> None:
        result = side()
        result[(0,) * result.ndim].item()

    return best_times(*(functools.partial(finish, side) for side in sides), rounds=rounds)


def convolution(channels: int, side: int, rounds: int) -> Row:
    a, b = (tw.random.normal((SIDE, SIDE), seed=seed) for seed in (0, 1))
    x, weight = (
        tw.random.normal(shape, seed=2) for shape in [(IMAGES, channels, side, side), (channels, channels, 3, 3)]
    )
    want = tw.nn.conv2d(x[-1:].to_device("cpu"), weight.to_device("cpu"), padding=1)
    tw.testing.assert_allclose(tw.nn.conv2d(x, weight, padding=1)[-1:], want, atol=2e-3)
    times = race(rounds, lambda: tw.nn.conv2d(x, weight, padding=1), lambda: a @ b)
    rates = [2e-9 * work / time for work, time in zip((IMAGES * side**2 * weight.size, SIDE**3), times, strict=True)]
    name, detail = f"conv2d, {channels} x {side} x {side}", f"{rates[0]:.3g} GFLOP/s against {rates[1]:.3g}"
    return Row(f"{name}: FLOP rate / matmul's", rates[0] / rates[1], ">=", 0.8, detail)


@functools.partial(tw.jit, static_argnames="is_causal")
def unfused(q: tw.Tensor, k: tw.Tensor, v: tw.Tensor, is_causal: bool) -> tw.Tensor:
    positions = tw.arange(TOKENS)
    scores = q @ k.mT * HEAD_SIZE**-0.5
    return tw.nn.softmax(tw.where(positions <= positions[:, None], scores, -tw.inf) if is_causal else scores) @ v


def attention(is_causal: bool, rounds: int) -> Row:
    q, k, v = (tw.random.normal((1, HEADS, TOKENS, HEAD_SIZE), seed=seed) for seed in range(3))
    sides = (
        lambda: tw.nn.scaled_dot_product_attention(q, k, v, is_causal=is_causal),
        lambda: unfused(q, k, v, is_causal),
    )
    tw.testing.assert_allclose(sides[0](), sides[1](), atol=1e-5)
    times = race(rounds, *sides)
    name = f"{'causal ' * is_causal}attention, {TOKENS} tokens: speed / unfused"
    return Row(name, times[1] / times[0], ">=", 1.5, in_words(*times))


def rows(rounds: int = 7) -> Iterator[Row]:
    yield from (convolution(*stage, rounds) for stage in STAGES)
    yield from (attention(is_causal, rounds) for is_causal in (False, True))


if __name__ == "__main__":
    tw.set_backend("webgpu")
    sys.exit(report(rows()))
