"""Train a classifier on scikit-learn's handwritten digits: a 64-128-10 perceptron, with SGD and momentum.

It runs on WebGPU, unless TENSORWEFT_BACKEND names another backend or the machine has no adapter.
"""

import os
import time
from collections.abc import Iterator

import numpy as np

import tensorweft as tw

Parameters = dict[str, tw.Tensor]
Examples = tuple[tw.Tensor, tw.Tensor]

EPOCHS, BATCH, HIDDEN, HELD_OUT = 20, 64, 128, 389
LEARNING_RATE, MOMENTUM = 0.1, 0.9


def load() -> tuple[np.ndarray, np.ndarray]:
    """The pixels of each image, from 0 to 16, and its digit."""
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


def split(pixels: np.ndarray, digits: np.ndarray) -> tuple[Examples, Examples]:
    """Images and labels, to train on and to test on."""
    order = np.random.default_rng(0).permutation(len(digits))
    images, labels = tw.array(pixels[order] / 16, "float32"), tw.array(digits[order], "int32")
    return (images[HELD_OUT:], labels[HELD_OUT:]), (images[:HELD_OUT], labels[:HELD_OUT])


def batches(examples: Examples, rng: np.random.Generator) -> Iterator[Examples]:
    """One epoch, shuffled."""
    images, labels = examples
    for chosen in rng.permutation(len(labels)).reshape(-1, BATCH):
        yield tw.take(images, chosen, axis=0), tw.take(labels, chosen)


def initial_parameters() -> Parameters:
    return {
        "w1": tw.random.normal((64, HIDDEN), stddev=(2 / 64) ** 0.5, seed=1),
        "b1": tw.zeros(HIDDEN),
        "w2": tw.random.normal((HIDDEN, 10), stddev=(1 / HIDDEN) ** 0.5, seed=2),
        "b2": tw.zeros(10),
    }


def scores(parameters: Parameters, images: tw.Tensor) -> tw.Tensor:
    hidden = tw.nn.relu(images @ parameters["w1"] + parameters["b1"])
    return hidden @ parameters["w2"] + parameters["b2"]


def cross_entropy(parameters: Parameters, images: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
    log_probabilities = tw.nn.log_softmax(scores(parameters, images))
    return tw.where(labels[:, None] == tw.arange(10), log_probabilities, 0).sum() / -len(labels)


@tw.jit
def train_step(parameters: Parameters, velocities: Parameters, batch: Examples) -> tw.Tensor:
    """Update `parameters` and `velocities` in place, and return the loss."""
    loss, gradients = tw.value_and_grad(cross_entropy)(parameters, *batch)
    for name, gradient in gradients.items():
        velocities[name] *= MOMENTUM
        velocities[name] += gradient
        parameters[name] -= LEARNING_RATE * velocities[name]
    return loss


def accuracy(parameters: Parameters, examples: Examples) -> float:
    images, labels = examples
    return float(tw.mean(scores(parameters, images).argmax(axis=1) == labels))


def main() -> None:
    if not os.environ.get("TENSORWEFT_BACKEND"):
        try:
            tw.set_backend("webgpu")
        except RuntimeError as error:
            print(f"{error}\nGoing on with the CPU.")
            tw.set_backend("cpu")
    tw.set_fallback("raise")

    training, held_out = split(*load())
    device, steps = training[0].device, len(training[0]) // BATCH
    print(f"Backend: {device}\nAdapter: {device.description}")
    parameters = initial_parameters()
    velocities = {name: tw.zeros_like(value) for name, value in parameters.items()}
    rng, step_times = np.random.default_rng(0), []
    with tw.profile(timed=False) as profile:
        for epoch in range(1, EPOCHS + 1):
            start = time.perf_counter()
            losses = [train_step(parameters, velocities, batch) for batch in batches(training, rng)]
            loss = float(tw.stack(losses).mean())  # the only read of the epoch
            step_times.append((time.perf_counter() - start) / steps)
            print(f"epoch {epoch:2}/{EPOCHS}  loss {loss:.4f}  {step_times[-1] * 1e3:6.2f} ms/step", flush=True)

    print(f"Held-out accuracy: {accuracy(parameters, held_out):.1%} on {HELD_OUT} images")
    print(f"Time per step: {np.median(step_times) * 1e3:.2f} ms (median over the epochs, batches of {BATCH})")
    print(f"Kernels: {len(profile.kernels)}; dispatches: {profile.dispatches}; CPU fallbacks: {len(profile.fallbacks)}")


if __name__ == "__main__":
    main()
