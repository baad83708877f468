"""Training with random edits between steps: the jitted step does as the eager one, and that as PyTorch."""

import copy
import io
import random

import numpy as np
import pytest
import torch

import tensorweft as tw
from tests.support.helpers import check

SIZE = 3


def network(library, as_list):
    class Net(library.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = as_list([library.nn.Linear(SIZE, SIZE)])
            self.norm, self.head = library.nn.BatchNorm1d(SIZE), library.nn.Linear(SIZE, SIZE)
            self.register_buffer("h", library.zeros(SIZE))
            self.beta, self.activation, self.calls = 0.5, library.tanh, 0

        def forward(self, x):
            for layer in self.layers:
                x = self.activation(layer(x))
            self.h = self.beta * self.h + x.mean(0)
            return self.head(self.norm(x) + self.h)

    return Net()


class Run:
    """A training script, with what it keeps beside the model."""

    def __init__(self, library, as_list):
        self.library, self.model = library, network(library, as_list)
        self.settings, self.target, self.penalties = {"scale": 1.0}, np.zeros(SIZE, np.float32), []
        self.losses, self.saved = [], None

    def loss(self, model, x):
        error = (model(x) - self.library.asarray(self.target.copy())) ** 2
        return error.mean() * self.settings["scale"] + sum(k * (model.head.weight**2).sum() for k in self.penalties)

    def fill(self, layer, seed):
        rng = np.random.default_rng(seed)
        state = {name: rng.uniform(-1, 1, x.shape).astype(np.float32) for name, x in sorted(layer.named_parameters())}
        layer.load_state_dict({name: self.library.asarray(x) for name, x in state.items()}, strict=False)
        return layer

    def new_layer(self, seed):
        return self.fill(self.library.nn.Linear(SIZE, SIZE), seed)

    def new_optimizer(self, seed):
        """Adam's eps is large, since a gradient that is zero but for rounding would else make whole steps."""
        kind, options = [("SGD", {"momentum": 0.5}), ("Adam", {"eps": 0.01}), ("SGD", {})][seed % 3]
        self.optimizer = getattr(self.library.optim, kind)(self.parameters(), lr=0.02 + seed % 2 / 50, **options)
        self.saved = None


class Ours(Run):
    def __init__(self, wrap):
        super().__init__(tw, list)
        self.step = wrap(self.step)

    def step(self, x):
        loss, grads = tw.value_and_grad(self.loss)(self.model, x)
        self.optimizer.step(grads)
        self.losses.append(loss)

    def parameters(self):
        return self.model

    def set_rate(self, rate):
        self.optimizer.lr = rate

    def save(self):
        tw.save(file := io.BytesIO(), {"model": self.model, "optimizer": self.optimizer})
        self.saved = tw.load(file.getvalue())


class PyTorchs(Run):
    def __init__(self):
        super().__init__(torch, torch.nn.ModuleList)

    def step(self, x):
        self.optimizer.zero_grad()
        (loss := self.loss(self.model, x)).backward()
        self.optimizer.step()
        self.model.h = self.model.h.detach()
        self.losses.append(loss.detach())

    def parameters(self):
        return self.model.parameters()

    def set_rate(self, rate):
        self.optimizer.param_groups[0]["lr"] = rate

    def save(self):
        self.saved = copy.deepcopy({"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()})


def rebind_the_buffer(run, n):
    run.model.h = run.library.asarray(np.arange(30, dtype=np.float32).reshape(10, SIZE) / 30)[n % 10]


def replace_a_layer(run, n):
    run.model.layers[n % len(run.model.layers)] = run.new_layer(n)
    run.new_optimizer(n)


def add_a_layer(run, n):
    run.model.layers.append(run.new_layer(n))
    run.new_optimizer(n)


def tie_weights(run, n):
    run.model.layers[0].weight = run.model.head.weight
    run.model.requires_grad_(True)
    run.new_optimizer(n)


def load(run, n):
    if run.saved:
        run.model.load_state_dict(run.saved["model"])
        run.optimizer.load_state_dict(copy.deepcopy(run.saved["optimizer"]))


EDITS = [
    rebind_the_buffer,
    replace_a_layer,
    add_a_layer,
    tie_weights,
    load,
    lambda run, n: run.save(),
    lambda run, n: run.save(),
    lambda run, n: run.new_optimizer(n),
    lambda run, n: run.set_rate(n % 5 / 100),
    lambda run, n: run.fill(run.model.head, n),
    lambda run, n: run.model.train(n % 2 == 0),
    lambda run, n: (run.model.norm, run.model.layers[-1])[n % 2 * (len(run.model.layers) > 1)].requires_grad_(
        n % 3 == 0
    ),
    lambda run, n: setattr(run.model, "beta", n % 4 / 4),
    lambda run, n: setattr(run.model, "calls", n),
    lambda run, n: setattr(run.model, "activation", (run.library.tanh, run.library.sin)[n % 2]),
    lambda run, n: run.settings.update(scale=1 + n % 3),
    lambda run, n: run.target.__setitem__(n % SIZE, n % 7 / 7),
    lambda run, n: run.penalties.append(0.01),
]


def compare(seed, steps):
    rng, runs = random.Random(seed), [Ours(tw.jit), Ours(lambda step: step), PyTorchs()]
    for run in runs:
        run.fill(run.model, seed)
        run.new_optimizer(seed)
    for step in range(steps):
        for edit, n in [(rng.choice(EDITS), rng.randrange(1000)) for _ in range(rng.choice([0, 1, 1, 2]))]:
            for run in runs:
                edit(run, n)
        x = np.random.default_rng(step).normal(size=(8, SIZE)).astype(np.float32)
        for run in runs:
            run.step(run.library.asarray(x))
        jitted, eager, theirs = ({**run.model.state_dict(), "loss": run.losses[step]} for run in runs)
        assert jitted.keys() == eager.keys() == theirs.keys()
        for name in eager:
            check(jitted[name], eager[name].numpy(), 1e-4, 1e-5)
            np.testing.assert_allclose(eager[name].numpy(), theirs[name].numpy(), 1e-3, 1e-4, err_msg=name)


@pytest.mark.filterwarnings("ignore:jit. .* has been traced")
@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 100))])
def test_on_cpu(cpu, seed):
    compare(seed, 30)


@pytest.mark.filterwarnings("ignore:jit. .* has been traced")
def test_on_webgpu(gpu):
    compare(100, 8)
