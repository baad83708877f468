"""Train a small convolutional network on scikit-learn's handwritten digits, with batch norm, dropout and AdamW.

It runs on the default backend. Set TENSORWEFT_BACKEND to choose another.
"""

import numpy as np

import tensorweft as tw
from tensorweft import nn, optim

EPOCHS, BATCH, HELD_OUT = 10, 64, 389


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(32 * 4 * 4, 10),
    )


def loss_of(model: nn.Module, images: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
    return nn.cross_entropy(model(images), labels)


def train(model: nn.Module, images: tw.Tensor, labels: tw.Tensor) -> None:
    steps = len(labels) // BATCH
    optimizer = optim.AdamW(model, lr=optim.warmup(optim.cosine_decay(0.01, (EPOCHS - 1) * steps), steps))

    @tw.jit
    def train_step(images: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
        loss, grads = tw.value_and_grad(loss_of)(model, images, labels)
        grads, _ = optim.clip_grad_norm(grads, 1.0)
        optimizer.step(grads)
        return loss

    model.train()
    rng = np.random.default_rng(0)
    for epoch in range(1, EPOCHS + 1):
        batches = rng.permutation(len(labels))[: steps * BATCH].reshape(steps, BATCH)
        losses = [train_step(images[batch], labels[batch]) for batch in batches]
        print(f"epoch {epoch:2}/{EPOCHS}  loss {tw.stack(losses).mean():.4f}", flush=True)  # the epoch's only read


def main() -> None:
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    images, labels = tw.array(pixels[order].reshape(-1, 1, 8, 8) / 16, "float32"), tw.array(digits[order], "int32")
    print(f"Backend: {images.device}")

    tw.random.seed(0)
    model = network()
    train(model, images[HELD_OUT:], labels[HELD_OUT:])
    guesses = model.eval()(images[:HELD_OUT]).argmax(axis=1)
    print(f"Held-out accuracy: {tw.mean(guesses == labels[:HELD_OUT]):.1%} on {HELD_OUT} images")


if __name__ == "__main__":
    main()
