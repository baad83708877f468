"""A program such as a user writes. test_packaging.py gives it to mypy and pyright, and runs it."""

from typing import assert_type

import numpy as np

import tensorweft as tw
from tensorweft import nn, optim


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.last = nn.Linear(3, 8), nn.Linear(8, 2)

    def forward(self, x: tw.Tensor) -> tw.Tensor:
        return self.last(nn.relu(self.hidden(x)))


def loss_of(model: Network, x: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
    return nn.cross_entropy(model(x), labels)


model = Network()
optimizer = optim.AdamW(model, lr=0.01)


@tw.jit
def step(x: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
    loss, gradients = tw.value_and_grad(loss_of)(model, x, labels)
    optimizer.step(gradients)
    return tw.copy(loss)


x = tw.random.normal((16, 3), seed=0)
assert_type(model(x), tw.Tensor)
assert_type(step(x, tw.arange(16) % 2), tw.Tensor)
assert_type(2 * x[1:, None] + np.ones(3, np.float32) - 1, tw.Tensor)
assert_type((x.T @ x).sum(axis=0, keepdims=True).astype(tw.float16), tw.Tensor)
assert_type(tw.where(x > 0, tw.exp(x), 0.0).to_device("cpu"), tw.Tensor)
assert_type(tw.linalg.norm(tw.fft.rfft(tw.concatenate([x, x]))), tw.Tensor)
assert_type(tw.einsum("ij,ik->jk", x, x).shape, tuple[int, ...])
assert_type(tw.memory().live_bytes, int)
x[0] += 1
with tw.profile() as profile:
    print(np.asarray(tw.vmap(tw.grad(tw.sum))(x)).shape, float(x.max()))
assert_type(profile.dispatches, int)
