"""Modules as trees: their names, their state, and what the transforms make of them."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn
from tests.support.helpers import check, check_mistake, sample

X, TOKENS = sample((4, 3)), np.int32([[1, 5, 2]])
both_ways = pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = tw.full(2, 2.0)
        self.register_buffer("calls", tw.zeros(()))
        self.register_buffer("shift", [1.0, -1.0], persistent=False)
        self.order = tw.array([1, 0])
        self.body = [nn.Linear(3, 2), tw.tanh]
        self.heads = {"a": nn.Linear(2, 2, bias=False)}
        self.gain = 1.5

    def forward(self, x):
        if self.training:
            self.calls = self.calls + 1
        hidden = self.body[1](self.body[0](x)) * self.scale + self.shift
        return self.gain * self.heads["a"](hidden)[..., self.order]


def plain(state, x):
    hidden = tw.tanh(x @ state["body.0.weight"].T + state["body.0.bias"]) * state["scale"] + tw.array([1.0, -1.0])
    return 1.5 * (hidden @ state["heads.a.weight"].T)[..., ::-1]


def loss(model, x):
    return (model(x) ** 2).sum()


def check_gradients(gradients, model, x):
    want = tw.grad(lambda state: (plain(state, x) ** 2).sum())(dict(model.named_parameters()))
    assert list(gradients.state_dict()) == list(want)
    for name, got in gradients.state_dict().items():
        check(got, want[name].numpy(), 1e-4, 1e-5)


class Tied(nn.Module):
    def __init__(self):
        self.embed, self.head = nn.Embedding(8, 32), nn.Linear(32, 8, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.embed(tokens).astype("float32"))

    def is_tied(self):
        state = self.state_dict()
        return all(x is state[name.replace("embed", "head")] for name, x in state.items())


def test_names(cpu):
    model = Net()
    assert list(model.state_dict()) == ["scale", "calls", "order", "body.0.weight", "body.0.bias", "heads.a.weight"]
    assert list(dict(model.named_parameters())) == ["scale", "body.0.weight", "body.0.bias", "heads.a.weight"]
    assert list(dict(model.named_modules())) == ["", "body.0", "heads.a"]
    assert "Linear(in_features=3, out_features=2, weight=float32[2, 3], bias=float32[2])" in repr(model)


@both_ways
def test_grad(backend, transform):
    model, function = Net(), transform(tw.grad(loss))
    for _ in range(2):
        gradients = function(model, tw.array(X))
    check_gradients(gradients, model, X)
    assert type(gradients) is Net
    assert gradients.calls is gradients.order is None
    assert model.calls.item() == 2


def test_the_other_transforms(cpu):
    model, x = Net().eval(), tw.array(X)
    gradients = tw.grad(loss)(model, x)
    check_gradients(tw.grad(tw.checkpoint(loss))(model, x), model, X)
    check_gradients(tw.jacfwd(loss)(model, x), model, X)
    check_gradients(tw.grad(tw.jit(loss))(model, x), model, X)
    slope = tw.jvp(lambda model: loss(model, x), (model,), (gradients,))[1]
    check(slope, sum((each**2).sum() for each in gradients.parameters()).numpy(), 1e-4)
    each = tw.vmap(tw.grad(loss), (None, 0))(model, x)
    check(each.scale.sum(0), gradients.scale.numpy(), 1e-4)


def test_an_ensemble(backend):
    models = tw.vmap(lambda _: Net())(tw.arange(3))
    ys = tw.vmap(lambda model: model(tw.array(X)))(models)
    check(ys[2], plain({name: x[2] for name, x in models.state_dict().items()}, X).numpy(), 1e-5, 1e-6)
    assert not tw.allclose(ys[0], ys[1])
    assert models.calls.tolist() == [1, 1, 1]


def test_stacked_layers_in_a_scan(cpu):
    layers = tw.vmap(lambda _: nn.Linear(3, 3, bias=False))(tw.arange(2))
    y, _ = tw.scan(lambda x, layer: (layer(x), None), tw.array(X), layers)
    check(y, X @ layers.weight[0].numpy().T @ layers.weight[1].numpy().T, 1e-5, 1e-6)


@pytest.mark.parametrize("way", ["captured", "passed", "itself", "method"])
def test_jit_follows_modes_settings_and_weights(cpu, way):
    model, x = Net(), tw.array(X)
    passed = tw.jit(lambda model, x: model(x))
    run = {
        "captured": tw.jit(lambda x: model(x)),
        "passed": lambda x: passed(model, x),
        "itself": tw.jit(model),
        "method": tw.jit(model.forward),
    }[way]
    for mode in (True, False, True, False):
        model.train(mode)
        run(x)
    assert model.calls.item() == 2
    changes = [
        lambda: model.load_state_dict(Net().state_dict()),
        lambda: model.load_state_dict(Net().state_dict(), assign=True),
        lambda: setattr(model, "gain", 4.0),
        lambda: model.heads.update(a=nn.Linear(2, 2)),
        lambda: setattr(model.body[0], "bias", None),
        lambda: setattr(model.body[0], "bias", tw.ones(2)),
    ]
    for change in changes:
        change()
        check(run(x), model(x).numpy(), 1e-6, 1e-6)


def test_each_mode_is_traced_once(cpu):
    model, traces = Net(), []
    run = tw.jit(lambda x: (traces.append(None), model(x)))
    for i in range(20):
        model.train(i % 2 == 0)
        run(X)
    assert len(traces) == 2


@pytest.mark.parametrize("way", ["captured", "passed"])
def test_a_jitted_function_sets_the_mode(cpu, way):
    model, traces = nn.Sequential(nn.Dropout(1.0)), []

    def run(given, during, after):
        traces.append(None)
        y = (given or model).train(during)(tw.ones(()))
        (given or model).train(after)
        return y

    jitted, modes = tw.jit(run, static_argnums=(1, 2)), [(False, False), (True, True), (False, True)]
    for during, after in modes * 3:
        assert jitted(model if way == "passed" else None, during, after).item() == (not during)
        assert model.training is model[0].training is after
    assert len(traces) == 3


@both_ways
def test_a_stored_method(cpu, transform):
    model = Net().eval()
    model.chosen = model.forward
    check_gradients(transform(tw.grad(lambda model: loss(model.chosen, X)))(model), model, X)


def test_jit_keeps_no_model_alive(cpu):
    run, model = tw.jit(loss), Net()
    run(model, X)
    gc.disable()
    try:
        weight = weakref.ref(model.scale)
        del model
        assert weight() is None
    finally:
        gc.enable()


@both_ways
def test_frozen_layers(cpu, transform):
    model = Net()
    gradients = transform(lambda x: tw.grad(loss)(model, x))
    whole = gradients(X)
    model.body[0].freeze()
    assert list(gradients(X).state_dict()) == ["scale", "heads.a.weight"]
    check(gradients(X).scale, whole.scale.numpy(), 1e-6)
    model.freeze().heads["a"].unfreeze()
    assert list(gradients(X).state_dict()) == ["heads.a.weight"]
    model.requires_grad_()
    check_gradients(gradients(X), model, X)


@both_ways
def test_tied_weights_have_one_gradient(cpu, transform):
    model = Tied()
    gradients = transform(tw.grad(loss))(model, TOKENS)
    want = tw.grad(lambda w: ((w[TOKENS] @ w.T) ** 2).sum())(model.embed.weight)
    check(gradients.embed.weight, want.numpy(), 1e-5, 1e-3)
    assert gradients.head.weight is gradients.embed.weight
    assert list(gradients.state_dict()) == ["embed.weight"]
    assert len(list(model.parameters())) == 1
    model.head.freeze()
    assert not transform(tw.grad(loss))(model, TOKENS).state_dict()


@pytest.mark.parametrize("target", ["float16", "float64", "cpu"])
def test_weights_that_are_views_stay_tied(backend, target):
    model, array = nn.Module(), np.arange(6, dtype=np.float32).reshape(2, 3)
    model.weight = tw.array(array).T
    model.head, model.row, model.wide = model.weight.T, model.weight[::-1, 1], model.weight.expand(2, 3, 2)
    model.to("cpu").to(target)
    model.load_state_dict(model.state_dict())
    model.row += 10
    array[1] += 10
    wanted = array.T, array, array[1, ::-1], np.stack([array.T] * 2)
    assert [x.tolist() for x in model.parameters()] == [each.tolist() for each in wanted]


def test_broadcasts_in_a_module(cpu):
    model = nn.Linear(2, 2)
    model.register_buffer("positions", tw.arange(2).expand(1, -1))
    model.bias = tw.broadcast_to(tw.zeros(()), (2,))
    model.positions = tw.array([[3, 4]])
    before = model.weight.copy()
    with pytest.raises(ValueError, match="'bias' is read-only"):
        tw.optim.SGD(model, 0.1).step(tw.grad(lambda model: model(tw.ones(2)).sum())(model))
    model.load_state_dict({**model.state_dict(), "bias": [1, 2]})
    assert (model.positions.tolist(), model.bias.tolist(), model.weight.tolist()) == ([[3, 4]], [1, 2], before.tolist())


def test_jit_tells_tied_from_untied(cpu):
    model, run, same = Tied(), tw.jit(loss), tw.jit(lambda model: model)
    run(model, TOKENS)
    assert same(model).is_tied()
    model.head.weight = model.embed.weight * 2
    check(run(model, TOKENS), loss(model, TOKENS).numpy(), 1e-6)
    assert not same(model).is_tied()


def test_copies(cpu):
    model = Tied().eval()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.is_tied()
        assert twin.embed.weight is not model.embed.weight
        assert not twin.training
        check(twin(TOKENS), model(TOKENS).numpy())


def test_load_state_dict(backend):
    model = nn.Linear(2, 1)
    weight, source = model.weight, tw.array([[1.0, 2.0]], "float16", device="cpu")
    report = model.load_state_dict({"weight": source, "other": 1}, strict=False)
    source[...] = 0
    assert (report.missing_keys, report.unexpected_keys) == (["bias"], ["other"])
    assert model.weight is weight
    assert weight.device == backend
    with pytest.raises(ValueError, match=r"1 misshapen \(bias has shape \(2,\) for \(1,\)\); 1 unexpected \(other\)"):
        model.load_state_dict({"weight": [[0, 0]], "bias": [0, 0], "other": 1})
    check(weight, np.float32([[1, 2]]))


def test_loading_a_modules_own_tensors_crosswise(cpu):
    model = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False))
    a, b = (x.item() for x in model.parameters())
    model.load_state_dict({"0.weight": model[1].weight, "1.weight": model[0].weight})
    assert [x.item() for x in model.parameters()] == [b, a]


@pytest.mark.parametrize("assign", [False, True])
def test_shapes_only(backend, assign):
    state = {"embed.weight": tw.array(sample((8, 32)), "bfloat16")}
    before, stream = tw.memory().live_bytes, tw.random.get_state().tolist()
    with nn.shapes_only():
        model = Tied()
    assert tw.random.get_state().tolist() == stream
    model.load_state_dict(state, assign=assign)
    assert model.is_tied()
    assert (model.head.weight.device, model.head.weight.dtype) == (backend, "bfloat16" if assign else "float32")
    assert tw.memory().live_bytes - before < (256 if assign else 2048)
    assert model(TOKENS).shape == (1, 3, 8)


NARROW = {
    "float16": lambda model: model.to(tw.float16),
    "bfloat16": lambda model: model.to(dtype="bfloat16"),
    "8 bits": nn.quantize_weights,
    "4 bits": lambda model: nn.quantize_weights(model, 4, 16),
}


@pytest.mark.parametrize("form", NARROW)
def test_narrow_weights(gpu, form):
    model = NARROW[form](Tied())
    weight = model.embed.weight
    matrix = (nn.dequantize(weight) if "bits" in form else weight.astype("float32")).numpy()
    fresh = Tied()
    fresh.load_state_dict(model.state_dict(), assign="bits" not in form)
    for each in (model, fresh, tw.jit(lambda model: model)(model)):
        assert each.is_tied()
        assert sum(x.nbytes for x in each.head.state_dict().values()) <= matrix.nbytes / 2
        check(tw.jit(each)(TOKENS), matrix[TOKENS] @ matrix.T, 1e-5, 1e-4)


def test_quantized_weights_are_frozen_until_floats_are_loaded(cpu):
    model = nn.Sequential(nn.Linear(3, 32), nn.Linear(32, 32), nn.Linear(32, 2))
    floats = copy.deepcopy(model.state_dict())
    nn.quantize_weights(nn.quantize_weights(model, skip="2"), skip=["2"]).unfreeze()
    trained = ["0.weight", "0.bias", "1.bias", "2.weight", "2.bias"]
    assert list(tw.grad(loss)(model, X).state_dict()) == list(dict(model.named_parameters())) == trained
    model.load_state_dict(floats)
    assert list(tw.grad(loss)(model, X).state_dict()) == list(floats)


def test_to_another_device(gpu):
    model = Net().to("cpu", "float16")
    assert {(str(x.device), x.dtype.name) for x in model.state_dict().values()} == {
        ("cpu", "float16"),
        ("cpu", "int32"),
    }


def test_containers(cpu):
    model = nn.Sequential(nn.Linear(3, 2), tw.abs).append(nn.Linear(2, 1))
    check(model(X), model[-1](model[:2](X)).numpy())
    model[1] = tw.zeros_like
    check(model(X)[0], model[2].bias.numpy())
    layers = nn.ModuleList(nn.Linear(1, 1, False) for _ in range(12))
    assert len(layers) == 12
    assert list(layers[10:].state_dict()) == ["0.weight", "1.weight"]


def test_named_layers(cpu):
    model = nn.Sequential({"first": nn.Linear(3, 2), "bend": tw.abs}).append(nn.Tanh())
    model.last = nn.Linear(2, 1, False)
    assert list(model.state_dict()) == ["first.weight", "first.bias", "last.weight"]
    check(model(X), model.last(tw.tanh(abs(model.first(X)))).numpy())
    assert list(model[2:].state_dict()) == ["last.weight"]
    delattr(model, "2")
    check(model.append(tw.negative)(X), -model.last(abs(model.first(X))).numpy())


def test_a_layer_may_have_its_own_train(cpu):
    class Settled(nn.Dropout):
        def train(self, mode=True):
            return super().train(False)

    assert [each.training for each in nn.Sequential(Settled(), nn.Dropout()).train().modules()] == [True, False, True]


def test_an_entry_that_cannot_be_converted_leaves_all_as_they_were(cpu):
    model = nn.Linear(1, 1)
    before = model.weight.item()
    with pytest.raises(TypeError):
        model.load_state_dict({"weight": [[5.0]], "bias": np.array(["a"])})
    assert model.weight.item() == before


def test_numpys_numbers_and_names_of_dtypes(cpu):
    assert nn.Dropout(np.float32(0.5)).p == 0.5
    assert [Net().to(each).scale.dtype for each in ("float16", np.float16, "cpu")] == [
        tw.float16,
        tw.float16,
        tw.float32,
    ]


def hold_the_parent(model):
    model.body[0].parent = [model]


def unloaded():
    with nn.shapes_only():
        return nn.Linear(3, 1)


MISTAKES = [
    (lambda x: hold_the_parent(Net()), ValueError, "Linear: .* within itself"),
    (lambda x: unloaded()(x), ValueError, "linear: .* load them first"),
    (lambda x: nn.Module()(x), NotImplementedError, "Module: .* forward"),
    (lambda x: nn.Sequential([nn.relu]), TypeError, "Sequential: each layer"),
    (lambda x: Net().load_state_dict("model.safetensors"), TypeError, "load_state_dict: state_dict must map"),
    (lambda x: Net().load_state_dict({}), ValueError, r"load_state_dict: .* Net, but there are 6 missing \(scale, "),
    (lambda x: Net().to(dtype="int8"), TypeError, "to: dtype"),
    (lambda x: nn.quantize_weights(x), TypeError, "quantize_weights: module must"),
    (lambda x: nn.quantize_weights(Net(), 3), ValueError, "quantize_weights: bits"),
    (lambda x: nn.quantize_weights(Net(), skip="tail"), ValueError, "quantize_weights: .* no 'tail'"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
