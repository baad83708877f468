"""Each layer takes the state of PyTorch's, and then gives its results, gradients and buffers."""

import functools

import numpy as np
import pytest
from helpers import EXHAUSTIVE, check, check_mistake, on_host, sample

import tensorweft as tw
from tensorweft.transforms.tree import leaves

LAYERS = {
    "linear": (lambda nn: nn.Linear(5, 3), sample((2, 4, 5))),
    "linear without bias": (lambda nn: nn.Linear(5, 3, False), sample((5,))),
    "embedding": (lambda nn: nn.Embedding(6, 3, -1), np.int32([[5, 0], [2, 2]])),
    "conv1d": (lambda nn: nn.Conv1d(4, 6, 3, 2, 1, 1, 2), sample((2, 4, 7))),
    "conv1d circular": (lambda nn: nn.Conv1d(2, 2, 3, padding=2, padding_mode="circular"), sample((2, 5))),
    "conv2d": (lambda nn: nn.Conv2d(2, 3, (3, 2), padding="same", dilation=2, bias=False), sample((2, 2, 5, 4))),
    "conv2d reflect": (lambda nn: nn.Conv2d(1, 2, 3, 2, (1, 2), padding_mode="reflect"), sample((1, 1, 4, 4))),
    "conv3d": (lambda nn: nn.Conv3d(1, 2, 2, padding=1, padding_mode="replicate"), sample((1, 1, 2, 3, 2))),
    "conv_transpose1d": (lambda nn: nn.ConvTranspose1d(4, 2, 3, 2, 1, 1, 2, True, 2), sample((2, 4, 3))),
    "conv_transpose2d": (lambda nn: nn.ConvTranspose2d(2, 3, 2, 2), sample((1, 2, 2, 3))),
    "conv_transpose3d": (lambda nn: nn.ConvTranspose3d(2, 1, 2, bias=False), sample((1, 2, 2, 2, 2))),
}


def arrays(tensors):
    return {name: np.array(x.detach().numpy()) for name, x in tensors}


@functools.cache
@on_host
def torchs_answers(name):
    """The state, the results, the parameters' gradients, and the state afterwards."""
    import torch

    torch.manual_seed(0)
    build, *inputs = LAYERS[name]
    layer = build(torch.nn)
    for x in layer.state_dict().values():
        if x.is_floating_point():
            x += torch.rand(x.shape) / 2
    before = arrays(layer.state_dict().items())
    xs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    ys = leaves(layer(*xs))
    sum((y * torch.tensor(sample(tuple(y.shape), seed=9))).sum() for y in ys).backward()
    gradients = arrays((key, x.grad) for key, x in layer.named_parameters())
    results = arrays(enumerate([*ys, *(x.grad for x in xs if x.requires_grad)]))
    return before, list(results.values()), gradients, arrays(layer.state_dict().items())


def forward_and_back(layer, *xs):
    def loss(layer, floats):
        ys = leaves(layer(*(floats.get(i, x) for i, x in enumerate(xs))))
        return sum((y * sample(y.shape, seed=9)).sum() for y in ys), ys

    floats = {i: x for i, x in enumerate(xs) if x.dtype.kind == "f"}
    (gradients, of_inputs), ys = tw.grad(loss, (0, 1), has_aux=True)(layer, floats)
    return [*ys, *of_inputs.values()], gradients


def check_layer(name, transform):
    build, *inputs = LAYERS[name]
    before, results, gradients, after = torchs_answers(name)
    layer = build(tw.nn)
    assert list(layer.state_dict()) == list(before)
    layer.load_state_dict(before)
    ys, found = transform(forward_and_back)(layer, *map(tw.array, inputs))
    assert list(found.state_dict()) == list(gradients)
    pairs = [ys, results], [found.parameters(), gradients.values()], [layer.state_dict().values(), after.values()]
    for got, want in (pair for each in pairs for pair in zip(*each, strict=True)):
        check(got, want, 1e-4, 1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_like_torch(cpu, name):
    check_layer(name, lambda f: f)
    check_layer(name, tw.jit)


@pytest.mark.parametrize("name", LAYERS if EXHAUSTIVE else list(LAYERS)[::3])
def test_like_torch_on_the_gpu(gpu, name):
    check_layer(name, tw.jit if len(name) % 2 else lambda f: f)


LARGE = {
    "linear": lambda nn: nn.Linear(50, 600),
    "embedding": lambda nn: nn.Embedding(50, 60),
    "conv": lambda nn: nn.Conv2d(8, 600, 3, groups=2),
    "conv_transpose": lambda nn: nn.ConvTranspose1d(8, 600, 3, groups=2),
}


@on_host
def torchs_initial_state(name):
    import torch

    torch.manual_seed(0)
    return arrays(LARGE[name](torch.nn).state_dict().items())


@pytest.mark.parametrize("name", LARGE)
def test_parameters_start_as_torchs_do(cpu, name):
    tw.random.seed(0)
    state = LARGE[name](tw.nn).state_dict()
    for key, want in torchs_initial_state(name).items():
        shares = [0.05, 0.25, 0.5, 0.75, 0.95]
        got, want = np.quantile(state[key].numpy(), shares), np.quantile(want, shares)
        np.testing.assert_allclose(got, want, atol=0.12 * abs(want).max())


MISTAKES = [
    (lambda x: tw.nn.Linear(-1, 2), ValueError, "Linear: in_features"),
    (lambda x: tw.nn.Linear(2, 2, dtype="int32"), TypeError, "Linear: dtype"),
    (lambda x: tw.nn.Linear(2, 2)(x), ValueError, r"linear: weight \(shape \(2, 2\)\)"),
    (lambda x: tw.nn.Embedding(2, 2, 5), IndexError, "Embedding: "),
    (lambda x: tw.nn.Conv2d(3, 4, 3, groups=2), ValueError, r"Conv2d: groups \(2\) .* in_channels \(3\)"),
    (lambda x: tw.nn.Conv2d(3, 4, (1, 2, 3)), ValueError, "Conv2d: kernel_size"),
    (lambda x: tw.nn.Conv1d(3, 4, 1, padding_mode="edge"), ValueError, "Conv1d: padding_mode"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
