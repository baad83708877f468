"""Animate a Julia set. On webgpu, frames reach the canvas without leaving the GPU."""

import cmath
import itertools

import playground
import tensorweft as tw

WIDTH, HEIGHT, ITERATIONS = 384, 256, 40  # a real GPU can take far more


@tw.jit
def advance(x: tw.Tensor, y: tw.Tensor, steps: tw.Tensor, c: complex) -> None:
    """z = z² + c, in place. A new value of c needs no new trace."""
    square = x * x + y * y
    # A point fades out as it leaves, so the colours have no bands.
    steps += tw.where(square < 50, 5 / (5 + square), 0)
    x[...], y[...] = x * x - y * y + c.real, 2 * x * y + c.imag


def escape_time(c: complex) -> tw.Tensor:
    """For each pixel z, the share of the steps z = z² + c that stay near zero."""
    x, y = tw.meshgrid(tw.linspace(-1.65, 1.65, WIDTH), tw.linspace(1.1, -1.1, HEIGHT))
    steps = tw.zeros((HEIGHT, WIDTH))
    for _ in range(ITERATIONS):
        advance(x, y, steps, c)
    return steps / ITERATIONS


@tw.jit
def colour(shade: tw.Tensor) -> tw.Tensor:
    """From night blue to cream: red, green and blue each rise at their own pace."""
    middles, slopes = tw.array([0.22, 0.48, 0.45]), tw.array([14.0, 8.0, 2.2])
    return tw.sigmoid((shade[..., None] - middles) * slopes)


canvas = await playground.canvas("z² + c")
print(f"Drawing on {tw.get_backend()}. Press Stop to end the animation.")
for frame in itertools.count():
    c = cmath.rect(0.7885, 2.9 + frame / 300)
    tw.browser.draw(colour(escape_time(c)), canvas)
    await playground.next_frame()
