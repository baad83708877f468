"""Each layer takes the state of PyTorch's, and then gives its results, gradients and buffers."""

import functools

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.transforms.pytree.tree import leaves
from tests.support.helpers import EXHAUSTIVE, check, check_mistake, on_host, sample


def called(layer, call):
    """`layer`, as one of a subclass whose `forward` is `call`, given the usual one and the inputs."""
    usual = type(layer).forward
    layer.__class__ = type("Called", (type(layer),), {"forward": lambda self, *xs: call(usual.__get__(self), *xs)})
    return layer


def packed(nn, layer, lengths):
    def torchs(forward, x):
        y, state = forward(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(y)[0], state

    return called(layer, (lambda forward, x: forward(x, lengths=lengths)) if nn is tw.nn else torchs)


def pools(rank, nn):
    most, mean, adaptive = (getattr(nn, f"{kind}Pool{rank}d") for kind in ("Max", "Avg", "AdaptiveAvg"))
    return nn.Sequential(
        nn.ReLU(), most(2, 2, 0, 1, False, True), mean(2, 1, 1, False, False), adaptive(3), nn.Flatten()
    )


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
    "layer norm": (lambda nn: nn.LayerNorm((3, 4), 0.01), sample((2, 3, 4))),
    "layer norm without bias": (lambda nn: nn.LayerNorm(4, bias=False), sample((2, 4))),
    "rms norm": (lambda nn: nn.RMSNorm(4), sample((2, 3, 4))),
    "group norm": (lambda nn: nn.GroupNorm(2, 4), sample((2, 4, 3))),
    "batch norm 1d": (lambda nn: nn.BatchNorm1d(3, momentum=None, affine=False), sample((5, 3))),
    "batch norm 2d": (lambda nn: nn.BatchNorm2d(3, 0.01, 0.3), sample((2, 3, 2, 2))),
    "batch norm 2d in eval": (lambda nn: nn.BatchNorm2d(3).eval(), sample((2, 3, 2, 2))),
    "batch norm 3d": (lambda nn: nn.BatchNorm3d(2, track_running_stats=False).eval(), sample((2, 2, 1, 2, 2))),
    "activations": (
        lambda nn: nn.Sequential(
            nn.Linear(4, 4),
            nn.LeakyReLU(0.2),
            nn.ELU(2.0),
            nn.GELU("tanh"),
            nn.SiLU(),
            nn.Tanh(),
            nn.Softmax(0),
            nn.ReLU6(),
            nn.Sigmoid(),
            nn.LogSoftmax(1),
            nn.Identity(),
            nn.Dropout().eval(),
        ),
        sample((3, 4)),
    ),
    **{f"pooling {rank}d": (functools.partial(pools, rank), sample((2, 2, *[5] * rank))) for rank in (1, 2, 3)},
    "self-attention": (lambda nn: called(nn.MultiheadAttention(6, 2), lambda f, x: f(x, x, x)), sample((4, 2, 6))),
    "attention with masks": (
        lambda nn: called(
            nn.MultiheadAttention(6, 2, batch_first=True), lambda f, x, y, *masks: f(x, y, y, masks[0], False, masks[1])
        ),
        sample((2, 3, 6)),
        sample((2, 4, 6), seed=1),
        np.arange(4) >= [[4], [2]],
        np.eye(3, 4, 1, bool),
    ),
    "attention of other widths": (
        lambda nn: called(
            nn.MultiheadAttention(6, 3, bias=False, kdim=2, vdim=5),
            lambda f, *xs: f(*xs[:3], attn_mask=xs[3], average_attn_weights=False),
        ),
        sample((3, 2, 6)),
        sample((4, 2, 2), seed=1),
        sample((4, 2, 5), seed=2),
        sample((6, 3, 4), seed=3),
    ),
    "causal attention without a batch": (
        lambda nn: called(
            nn.MultiheadAttention(4, 2, 0.5).eval(),
            lambda f, x, mask: f(x, x, x, attn_mask=None if nn is tw.nn else mask, is_causal=True),
        ),
        sample((3, 4)),
        ~np.tri(3, dtype=bool),
    ),
    "lstm": (lambda nn: nn.LSTM(3, 4), sample((3, 2, 3))),
    "lstm with all options": (
        lambda nn: called(nn.LSTM(3, 2, 2, True, True, 0.5, True).eval(), lambda f, x, h, c: f(x, (h, c))),
        sample((2, 3, 3)),
        sample((4, 2, 2), seed=1),
        sample((4, 2, 2), seed=2),
    ),
    "lstm of several lengths": (lambda nn: packed(nn, nn.LSTM(2, 3, bidirectional=True), [2, 4, 1]), sample((4, 3, 2))),
    "gru": (lambda nn: nn.GRU(3, 4, 2, bidirectional=True), sample((3, 2, 3)), sample((4, 2, 4), seed=1)),
    "gru without a batch": (lambda nn: nn.GRU(3, 2, bias=False, batch_first=True), sample((4, 3))),
    "gru that drops all": (lambda nn: nn.GRU(3, 2, 2, dropout=1.0), sample((2, 2, 3))),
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


@pytest.mark.parametrize("name", ["conv2d", "group norm", "self-attention", "lstm", "batch norm 2d in eval"])
def test_gradients_of_each_example(cpu, name):
    build, x = LAYERS[name]
    before, _, gradients, _ = torchs_answers(name)
    (layer := build(tw.nn)).load_state_dict(before)
    found = tw.jit(tw.vmap(forward_and_back, (None, 0)))(layer, tw.array([x * 2, x]))[1]
    for key, want in gradients.items():
        check(found.state_dict()[key][1], want, 1e-4, 1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: tw.nn.Dropout(0.5),
        lambda: tw.nn.MultiHeadAttention(8, 2, 0.5),
        lambda: tw.nn.LSTM(8, 8, 2, dropout=0.5),
    ],
)
def test_each_jitted_call_drops_others_in_training_only(cpu, build):
    run, x = tw.jit(layer := build()), tw.array(sample((4, 3, 8)))
    for mode in (True, False):
        layer.train(mode)
        assert tw.array_equal(leaves(run(x))[0], leaves(run(x))[0]).item() is not mode


def test_recurrence_ignores_its_padding_and_has_one_trace_for_all_steps(cpu):
    layer, x = tw.nn.GRU(2, 2), tw.array([[[1.0, 2.0]], [[np.nan, 0.0]]])
    gradients = tw.grad(lambda layer: layer(x, lengths=[1])[0].sum())(layer)
    check(gradients.weight_ih_l0, tw.grad(lambda layer: layer(x[:1])[0].sum())(layer).weight_ih_l0.numpy(), 1e-6)
    assert len({len(tw.jit(layer).lower(tw.ones((length, 1, 2))).graph.nodes) for length in (5, 50)}) == 1
    assert [each.shape for each in layer(tw.ones((0, 3, 2)))] == [(0, 3, 2), (1, 3, 2)]


LARGE = {
    "attention": lambda nn: nn.MultiheadAttention(40, 2),
    "attention of other widths": lambda nn: nn.MultiheadAttention(40, 2, kdim=100, vdim=20),
    "lstm": lambda nn: nn.LSTM(10, 150),
    "norms": lambda nn: nn.Sequential(nn.BatchNorm1d(2), nn.LayerNorm(2), nn.RMSNorm(2), nn.GroupNorm(1, 2)),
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
    (lambda x: tw.nn.Dropout(2), ValueError, "Dropout: p must"),
    (lambda x: tw.nn.GroupNorm(2, 3), ValueError, "GroupNorm: num_groups"),
    (lambda x: tw.nn.BatchNorm2d(3)(x), ValueError, r"BatchNorm2d: x must have 4 axes .* \(2, 3\)"),
    (lambda x: tw.nn.MultiHeadAttention(3, 2), ValueError, "MultiHeadAttention: num_heads"),
    (lambda x: tw.nn.MultiHeadAttention(4, 2)(x), ValueError, "MultiHeadAttention: query, key and value"),
    (lambda x: tw.nn.MultiHeadAttention(3, 1)(x, attn_mask=x), ValueError, "MultiHeadAttention: attn_mask must"),
    (lambda x: tw.nn.LSTM(2, 2)(x), ValueError, "LSTM: x must"),
    (lambda x: tw.nn.LSTM(3, 2)(x, x), TypeError, "LSTM: hx must be a pair"),
    (lambda x: tw.nn.GRU(3, 2)(x, x), ValueError, r"GRU: the state must have shape \(1, 2\)"),
    (lambda x: tw.nn.GRU(3, 2, 0), ValueError, "GRU: num_layers"),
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
