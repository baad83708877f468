"""Optimizers, clipping and schedules take the steps that PyTorch's do, and a checkpoint resumes them exactly."""

import copy
import functools
import io
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn, optim
from tests.support.helpers import EXHAUSTIVE, INF, NAN, check, check_mistake, on_host, sample

STEPS, SHAPES = 8, [(3, 4), (5,), ()]
OPTIMIZERS = {
    "sgd": ("SGD", {"lr": 0.1}),
    "sgd with momentum": ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    "nesterov": ("SGD", {"momentum": 0.8, "nesterov": True}),
    "adam": ("Adam", {}),
    "amsgrad": ("Adam", {"lr": 0.1, "betas": (0.0, 0.5), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    "adamw": ("AdamW", {"lr": 0.1}),
    "rmsprop": ("RMSprop", {}),
    "centered rmsprop": ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1, "centered": True}),
}
SCHEDULES = {
    "step": (lambda: optim.step_decay(0.1, 3, 0.5), lambda s, o: s.StepLR(o, 3, 0.5)),
    "exponential": (lambda: optim.exponential_decay(0.1, 0.8), lambda s, o: s.ExponentialLR(o, 0.8)),
    "linear": (lambda: optim.linear_schedule(0.1, 0.02, 5), lambda s, o: s.LinearLR(o, 1, 0.2, 5)),
    "cosine": (lambda: optim.cosine_decay(0.1, STEPS, 0.01), lambda s, o: s.CosineAnnealingLR(o, STEPS, 0.01)),
    "warmup": (lambda: optim.warmup(0.1, 3, 0.25), lambda s, o: s.LinearLR(o, 0.25, 1, 3)),
    "warmup and cosine": (
        lambda: optim.warmup(optim.cosine_decay(0.1, 5), 3, 0.5),
        lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.5, 1, 3), s.CosineAnnealingLR(o, 5)], [3]),
    ),
    "one's own": (lambda: lambda step: 0.1 / (1 + step), lambda s, o: s.LambdaLR(o, lambda step: 1 / (1 + step))),
}
CLIPS = {"norm": (2.0, 2), "loose norm": (50.0, 2), "1-norm": (2.0, 1), "max norm": (1.0, INF), "value": (0.5,)}
RUNS = [
    *((name, None, None) for name in OPTIMIZERS),
    *(("adamw", name, None) for name in SCHEDULES),
    *(("sgd", None, name) for name in CLIPS),
]
both_ways = pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])


def gradients_at(step):
    """The second parameter is frozen at first."""
    return [None if i == 1 and step < 2 else sample(shape, seed=3 * step + i + 1) for i, shape in enumerate(SHAPES)]


@functools.cache
@on_host
def torchs_steps(name, schedule, clip):
    import torch

    xs = [torch.tensor(sample(shape), requires_grad=True) for shape in SHAPES]
    optimizer = getattr(torch.optim, OPTIMIZERS[name][0])(xs, **OPTIMIZERS[name][1])
    scheduler, steps = schedule and SCHEDULES[schedule][1](torch.optim.lr_scheduler, optimizer), []
    for step in range(STEPS):
        for x, gradient in zip(xs, gradients_at(step), strict=True):
            x.grad = None if gradient is None else torch.tensor(gradient)
        norm = None
        if clip:
            norm = getattr(torch.nn.utils, "clip_grad_value_" if clip == "value" else "clip_grad_norm_")(
                xs, *CLIPS[clip]
            )
        optimizer.step()
        steps.append([np.array(x.detach().numpy()) for x in [*xs, norm] if x is not None])
        if scheduler:
            scheduler.step()
    return steps


def check_steps(name, schedule, clip, transform):
    xs, (kind, options), traces = [tw.array(sample(shape)) for shape in SHAPES], OPTIMIZERS[name], []
    optimizer = getattr(optim, kind)(xs, **options | ({"lr": SCHEDULES[schedule][0]()} if schedule else {}))

    @transform
    def step(gradients):
        traces.append(norm := None)
        if clip == "value":
            gradients = optim.clip_grad_value(gradients, *CLIPS[clip])
        elif clip:
            gradients, norm = optim.clip_grad_norm(gradients, *CLIPS[clip])
        optimizer.step(gradients)
        return [] if norm is None else [norm]

    for i, wanted in enumerate(torchs_steps(name, schedule, clip)):
        norm = step([each if each is None else tw.array(each) for each in gradients_at(i)])
        for got, want in zip(xs + norm, wanted, strict=True):
            check(got, want, 2e-6, 2e-7)
    assert len(traces) == (2 if transform is tw.jit else STEPS)


@both_ways
@pytest.mark.parametrize("run", RUNS, ids=str)
def test_like_torch(cpu, run, transform):
    check_steps(*run, transform)


@both_ways
@pytest.mark.parametrize("run", RUNS if EXHAUSTIVE else [RUNS[i] for i in (1, 4, 7, 13, 15)], ids=str)
def test_like_torch_on_the_gpu(gpu, run, transform):
    check_steps(*run, transform)


def test_a_jitted_step_follows_an_assigned_rate(cpu):
    x, traces = tw.zeros(()), []
    optimizer = optim.SGD(x, 1)
    step = tw.jit(lambda: traces.append(optimizer.step(tw.ones(()))))
    for rate, want in [(1, -1), (2, -3), (tw.array(4.0), -7), (lambda step: 10 * step, -37), (0.5, -37.5)]:
        optimizer.lr = rate
        step()
        assert x.item() == want
    assert len(traces) == 2


def test_sixteen_bit_parameters_have_wide_state(gpu):
    x = tw.ones(2, "float16")
    optimizer = optim.Adam(x, 0.25)
    optimizer.step(tw.array([1e-4, -300], "float16"))  # whose squares float16 cannot hold
    check(x, np.float16([0.75, 1.25]))


def test_clipping_spreads_nan_and_takes_nothing(cpu):
    clipped, norm = optim.clip_grad_norm([tw.ones(1), tw.array([NAN])], 1.0)
    assert np.isnan([clipped[0].item(), norm.item()]).all()
    assert optim.clip_grad_norm({"frozen": None}, 1.0)[1].item() == 0


def network(library):
    layers = library.Linear(4, 4), library.BatchNorm1d(4), library.Tanh(), library.Linear(4, 4), library.Linear(4, 4)
    layers[4].weight = layers[0].weight
    layers[3].requires_grad_(False)
    return library.Sequential(*layers)


@functools.cache
@on_host
def torchs_training():
    import torch

    torch.manual_seed(0)
    model, states = network(torch.nn), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9, weight_decay=0.1)
    for i in range(4):
        states.append({name: np.array(x.numpy()) for name, x in model.state_dict().items()})
        optimizer.zero_grad()
        (model(torch.tensor(sample((6, 4), seed=i))) ** 2).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return states


def train(model, optimizer, x):
    loss, gradients = tw.value_and_grad(lambda model: (model(x) ** 2).sum())(model)
    optimizer.step(optim.clip_grad_norm(gradients, 1.0)[0])
    return loss


WAYS = {
    "eager": lambda *given: functools.partial(train, *given),
    "captured": lambda *given: tw.jit(lambda x: train(*given, x)),
    "passed": lambda *given: functools.partial(tw.jit(train), *given),
}


@pytest.mark.parametrize("way", WAYS)
def test_training_with_tied_and_frozen_layers(cpu, way):
    model, (first, *states) = network(nn), torchs_training()
    model.load_state_dict(first)
    step = WAYS[way](model, optim.SGD(model, 0.1, 0.9, weight_decay=0.1))
    for i, state in enumerate(states):
        step(sample((6, 4), seed=i))
        for name, x in model.state_dict().items():
            check(x, state[name], 1e-4, 1e-6)


@pytest.mark.parametrize("way", WAYS)
def test_replaced_parameters_are_noticed(cpu, way):
    model = network(nn)
    step = WAYS[way](model, optim.SGD(model))
    step(x := sample((6, 4)))
    model.load_state_dict(network(nn).state_dict(), assign=True)
    with pytest.raises(RuntimeError, match=r"SGD: the parameter '0\.weight' has been replaced"):
        step(x)


def test_an_optimizer_takes_its_own_from_all_the_gradients(cpu):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    before = {name: x.numpy() for name, x in model.state_dict().items()}
    optim.SGD({name: x for name, x in model.named_parameters() if x.ndim == 2}, 1).step(model)
    for name, x in model.state_dict().items():
        check(x, before[name] * ("bias" in name))


@pytest.mark.parametrize("way", ["eager", "captured"])
@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_checkpoint_resumes_identically(request, device, way):
    def start():
        model = network(nn).append(nn.Dropout(0.3))
        optimizer = optim.AdamW(model, optim.warmup(optim.cosine_decay(0.1, 9), 2))
        step = WAYS[way](model, optimizer)
        return model, optimizer, lambda: [step(tw.random.normal((6, 4))).item() for _ in range(3)]

    request.getfixturevalue(device)
    model, optimizer, go_on = first = start()
    go_on()
    tw.save(file := io.BytesIO(), {"model": model, "optimizer": optimizer, "random": tw.random.get_state()})
    wanted = go_on(), [x.tobytes() for x in model.state_dict().values()]
    for model, optimizer, go_on in (start(), first):
        checkpoint = tw.load(file.getvalue())
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        tw.random.set_state(checkpoint["random"])
        assert (go_on(), [x.tobytes() for x in model.state_dict().values()]) == wanted


def stepped(optimizer):
    optimizer.step(optimizer.params)
    return optimizer.state_dict()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_copy_goes_on_alone(cpu, duplicate):
    stepped(first := optim.Adam([tw.ones(2)], 0.25))
    stepped(second := duplicate(first))
    check(first.params[0], np.float32([0.75, 0.75]), 1e-6)
    stepped(first)
    assert first.params[0].tolist() == second.params[0].tolist()


def test_a_schedule_saves_its_rate(cpu):
    plain = optim.SGD([tw.ones(2)])
    plain.load_state_dict(stepped(optim.SGD([tw.ones(2)], optim.exponential_decay(0.5, 0.5))))
    assert plain.lr.item() == 0.25


def test_clipping_takes_numpys_numbers(cpu):
    x = tw.array([3, 4], "float16")
    check(optim.clip_grad_norm(x, np.float32(2.5))[0], np.float16([1.5, 2]))
    check(optim.clip_grad_value(x, np.float32(3.5)), np.float16([3, 3.5]))


def narrowed(state):
    tw.save(file := io.BytesIO(), state)
    return tw.load(file.getvalue(), dtype="float16")


MISTAKES = [
    (lambda x: optim.Adam([x]).load_state_dict(stepped(optim.SGD([-x]))), ValueError, "load_state_dict: .* 'exp_avg'"),
    (
        lambda x: optim.Adam([x]).load_state_dict(narrowed(stepped(optim.Adam([-x])))),
        ValueError,
        "load_state_dict: .* narrowed to float16",
    ),
    (lambda x: optim.SGD(nn.Linear(1, 1).parameters()), TypeError, "SGD: .* Pass the module"),
    (lambda x: optim.SGD([np.ones(2)]), TypeError, "SGD: each parameter"),
    (lambda x: optim.SGD({}), ValueError, "SGD: .* no float tensor"),
    (lambda x: optim.SGD(tw.ones(1, device="meta")), ValueError, "SGD: .* no elements"),
    (lambda x: optim.SGD(x, -1), ValueError, "SGD: lr must"),
    (lambda x: optim.SGD(x, nesterov=True), ValueError, "SGD: nesterov"),
    (lambda x: optim.Adam(x, betas=(0.9, 1)), ValueError, "Adam: each of betas"),
    (lambda x: optim.Adam([x]).step([x.T]), ValueError, r"Adam: the gradient of '0' \(shape \(3, 2\)"),
    (lambda x: optim.Adam({"w": x}).step({"v": x}), ValueError, "Adam: grads must have an entry for 'w'"),
    (
        lambda x: optim.Adam([x]).load_state_dict(stepped(optim.RMSprop([-x]))),
        ValueError,
        "load_state_dict: .* 'square_avg.0'",
    ),
    (lambda x: optim.clip_grad_norm([x], -1), ValueError, "clip_grad_norm: max_norm"),
    (lambda x: optim.cosine_decay(1, 0), ValueError, "cosine_decay: steps"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
