"""Train a small network on handwritten digits, then let it read yours.

Data: Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI).
"""

import numpy as np

import playground
import tensorweft as tw

STEPS, BATCH, HIDDEN, COPIES, HELD_OUT = 200, 96, 96, 24, 297
Weights = dict[str, tw.Tensor]
rng = np.random.default_rng(0)


def scores(weights: Weights, images: tw.Tensor) -> tw.Tensor:
    hidden = tw.nn.relu(images @ weights["w1"] + weights["b1"])
    return hidden @ weights["w2"] + weights["b2"]


def loss(weights: Weights, images: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
    log_probabilities = tw.nn.log_softmax(scores(weights, images))
    is_label = labels[:, None] == tw.arange(10)
    return -tw.where(is_label, log_probabilities, 0).sum() / len(labels)


@tw.jit
def update(
    weights: Weights, velocities: Weights, batch: tuple, rate: float
) -> tw.Tensor:
    """One step, in place. It is traced once, then replayed as fused shaders."""
    value, gradients = tw.value_and_grad(loss)(weights, *batch)
    for name, gradient in gradients.items():
        velocities[name] *= 0.9
        velocities[name] += gradient
        weights[name] -= rate * velocities[name]
    return value


async def train(images: tw.Tensor, labels: tw.Tensor) -> Weights:
    weights = {
        "w1": tw.random.normal((64, HIDDEN), stddev=0.18, seed=1),
        "b1": tw.zeros(HIDDEN),
        "w2": tw.random.normal((HIDDEN, 10), stddev=0.1, seed=2),
        "b2": tw.zeros(10),
    }
    velocities = {name: tw.zeros_like(each) for name, each in weights.items()}
    plot, losses = playground.Plot("Training loss, by step"), []
    for step in range(1, STEPS + 1):
        chosen = rng.integers(len(labels), size=BATCH)
        batch = tw.take(images, chosen, axis=0), tw.take(labels, chosen)
        losses.append(update(weights, velocities, batch, 0.2 * (1 - step / STEPS)))
        if step % 5 == 0:
            plot.add(step, await tw.stack(losses[-5:]).mean().read())
    return weights


def upright(images: tw.Tensor) -> tw.Tensor:
    """Slide the rows sideways, so that the ink is centred and has no slant."""
    images, x = images.reshape(-1, 8, 8), tw.arange(8) - 3.5
    total = images.sum(axis=(1, 2), keepdims=True)

    def average(values: tw.Tensor) -> tw.Tensor:
        return (images * values).sum(axis=(1, 2), keepdims=True) / total

    y = x[:, None] - average(x[:, None])
    source = x + average(x) + y * average(x * y) / average(y * y)
    slid = (images[:, :, None] * overlap(source[..., None], x)).sum(axis=-1)
    return slid.reshape(-1, 64)


def distorted(images: tw.Tensor) -> tw.Tensor:
    """Stretch, slant and bend the images at random, as another hand might."""
    stretch, slant, bend = rng.uniform(-1, 1, 3).tolist()
    y, x = tw.arange(64) // 8 - 3.5, tw.arange(64) % 8 - 3.5
    source_x = x + 0.2 * stretch * x + 0.1 * slant * y
    source_y = y + 0.06 * bend * (3.5**2 - y * y)
    return images @ (overlap(x[:, None], source_x) * overlap(y[:, None], source_y))


def overlap(a: tw.Tensor, b: tw.Tensor) -> tw.Tensor:
    """How much cells at two positions cover each other."""
    return tw.nn.relu(1 - tw.abs(a - b))


def shrinker(inked: np.ndarray, span: float, pixels: int) -> tw.Tensor:
    """A matrix that averages `span` of the pixels, around the ink, into 8 cells."""
    middle, cell = float(inked[0] + inked[-1]) / 2, span / 8
    centres = middle + cell * (tw.arange(8)[:, None] - 3.5)
    distance = tw.abs(tw.arange(pixels) - centres)
    return tw.minimum(tw.nn.relu(cell / 2 + 0.5 - distance), 1) / cell


async def like_the_data(ink: tw.Tensor) -> tw.Tensor:
    """A drawing as 8 x 8 cells: upright, of full height, and at most 6 cells wide."""
    rows = np.flatnonzero(await ink.any(axis=1).read())
    columns = np.flatnonzero(await ink.any(axis=0).read())
    if not len(rows):
        return tw.zeros((8, 8))
    height, width = float(np.ptp(rows) + 1), float(np.ptp(columns) + 1)
    down = shrinker(rows, height, ink.shape[0])
    across = shrinker(columns, max(height, width * 8 / 6), ink.shape[1])
    cells = down @ ink @ across.T
    return upright(tw.minimum(1.3 * cells / cells.max(), 1)).reshape(8, 8)


data = np.load(await playground.load("digits.npz"))
order = rng.permutation(len(data["labels"]))
images = upright(tw.array(data["images"][order]) / 16)
labels = tw.array(data["labels"][order], "int32")
print(f"Training on {images.device}")
weights = await train(
    tw.concatenate([distorted(images[HELD_OUT:]) for _ in range(COPIES)]),
    tw.concatenate([labels[HELD_OUT:]] * COPIES),
)
right = scores(weights, images[:HELD_OUT]).argmax(axis=1) == labels[:HELD_OUT]
print(f"Held-out accuracy: {await right.mean().read():.1%} on {HELD_OUT} images")

pad = playground.Pad("Draw a digit")
canvas = await playground.canvas("The network sees")
bars = playground.Bars("It reads", range(10))
async for drawing in pad:
    pixels = tw.browser.from_pixels(drawing, channels=1)
    image = await like_the_data(pixels[..., 0] / 255)
    tw.browser.draw(image, canvas)
    probabilities = tw.nn.softmax(scores(weights, image.reshape(64)))
    bars.show(await tw.where(image.any(), probabilities, 0).read())
