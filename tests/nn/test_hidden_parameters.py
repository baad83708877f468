"""A layer or a weight that a module holds is trained and saved, or else it is an error."""

import collections
import copy
import dataclasses
import functools
import logging
import pickle
import types
import weakref

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn, optim
from tests.support.helpers import check, check_mistake, sample

X = sample((4, 2))
both_ways = pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])
WRAPPERS = {
    "checkpoint": tw.checkpoint,
    "jit": tw.jit,
    "vmap": tw.vmap,
    "partial": functools.partial,
    "nested": lambda layer: tw.jit(functools.partial(tw.checkpoint(layer, static_argnums=()))),
}


def loss(model, x=X):
    return (model(tw.asarray(x)) ** 2).sum()


class Appended(nn.Module):
    def __init__(self, *layers):
        self.layers = []
        self.layers.extend(layers)

    def forward(self, x):
        return functools.reduce(lambda x, layer: layer(x), self.layers, x)


def twins(wrap, container=nn.Sequential):
    wrapped, plain = (container(each(nn.Linear(2, 2)), nn.Linear(2, 2)) for each in (wrap, lambda layer: layer))
    plain.load_state_dict(wrapped.state_dict())
    return wrapped, plain


def check_same_state(got, want):
    assert list(got.state_dict()) == list(want.state_dict())
    for name, x in got.state_dict().items():
        check(x, want.state_dict()[name].numpy(), 1e-5, 1e-6)


def train(model, transform=lambda f: f):
    optimizer, traces = optim.Adam(model, 0.1), []
    step = transform(lambda: traces.append(optimizer.step(optim.clip_grad_norm(tw.grad(loss)(model), 1.0)[0])))
    for _ in range(3):
        step()
    assert len(traces) == (1 if transform is tw.jit else 3)
    return model


@both_ways
@pytest.mark.parametrize("container", [nn.Sequential, Appended])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_layer_is_trained(cpu, wrapper, container, transform):
    wrapped, plain = twins(WRAPPERS[wrapper], container)
    check_same_state(transform(tw.grad(loss))(wrapped), tw.grad(loss)(plain))
    check_same_state(train(wrapped, transform), train(plain))


@both_ways
def test_a_wrapped_layer_is_trained_on_the_gpu(gpu, transform):
    wrapped, plain = twins(WRAPPERS["nested"])
    check_same_state(transform(tw.grad(loss))(wrapped), tw.grad(loss)(plain))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_layer_is_a_part_of_the_model(cpu, wrapper):
    model = nn.Sequential({"first": WRAPPERS[wrapper](layer := nn.Linear(2, 2)), "last": nn.Identity()})
    model(X)
    assert list(dict(model.named_modules())) == ["", "first", "last"]
    assert model.eval().freeze().to("float16")(tw.array(X, "float16")).dtype == "float16"
    assert (layer.training, layer.weight.dtype, tw.grad(loss)(model).state_dict()) == (False, "float16", {})
    assert "Linear(in_features=2" in repr(model)


@pytest.mark.parametrize("wrapper", ["checkpoint", "jit", "vmap"])
def test_attributes_go_through_a_wrapper(cpu, wrapper):
    wrapped, plain = twins(WRAPPERS[wrapper])
    wrapped[0].weight, plain[0].weight = tw.ones((2, 2)), tw.ones((2, 2))
    check(tw.grad(loss)(wrapped)[0].weight, tw.grad(loss)(plain)[0].weight.numpy(), 1e-5)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_copy_wraps_a_layer_of_its_own(cpu, wrapper, duplicate):
    wrapped, plain = twins(WRAPPERS[wrapper])
    check_same_state(train(duplicate(wrapped)), train(copy.deepcopy(plain)))
    check_same_state(wrapped, plain)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrapped_layers_under_the_other_transforms(cpu, wrapper):
    wrapped, plain = twins(WRAPPERS[wrapper])
    x, gradient = tw.array(X), tw.grad(loss)(wrapped)
    slope = sum((each**2).sum() for each in gradient.parameters())
    check(tw.jvp(loss, (wrapped,), (gradient,))[1], slope.numpy(), 1e-4)
    check_same_state(*(tw.vmap(tw.grad(loss), (None, 0))(each, x[:, None]) for each in (wrapped, plain)))
    check(tw.jit(lambda layer: layer(x))(wrapped[0]), plain[0](x).numpy(), 1e-5, 1e-6)
    check(tw.cond(tw.array(True), loss, loss, wrapped), loss(plain).numpy(), 1e-5)

    stacked = tw.vmap(lambda _: nn.Sequential(WRAPPERS[wrapper](nn.Linear(2, 2, bias=False))))(tw.arange(2))
    weights = stacked.state_dict()["0.weight"].numpy()
    check(tw.vmap(lambda member: member(x))(stacked), X @ weights.transpose(0, 2, 1), 1e-5, 1e-6)
    check(tw.scan(lambda x, layer: (layer(x), None), x, stacked)[0], X @ weights[0].T @ weights[1].T, 1e-5, 1e-6)


def test_an_optimizer_takes_wrapped_layers(cpu):
    wrapped, plain = twins(tw.jit)
    for model in (wrapped, plain):
        optim.SGD(list(model), 0.1).step(tw.grad(lambda layers: loss(lambda x: layers[1](layers[0](x))))(list(model)))
    check_same_state(wrapped, plain)


class Holder:
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        return self.layer(x)


@dataclasses.dataclass(slots=True)
class Record:
    field: object


HIDERS = {
    "closure": lambda layer: lambda x: layer(x),
    "default": lambda layer: lambda x, layer=layer: layer(x),
    "global": lambda layer: eval("lambda x: layer(x)", {"layer": layer}),
    "method": lambda layer: layer.forward,
    "jitted method": lambda layer: tw.jit(layer.forward),
    "checkpointed closure": lambda layer: tw.checkpoint(lambda x: layer(x)),
    "grad": tw.grad,
    "custom_vjp": tw.custom_vjp,
    "argument": lambda layer: functools.partial(loss, layer),
    "argument of a layer": lambda layer: functools.partial(nn.Identity(), other=layer),
    "object": Holder,
    "dataclass": Record,
    "namespace": lambda layer: types.SimpleNamespace(heads={"a": [layer]}),
    "deque": lambda layer: collections.deque([layer]),
    "set": lambda layer: {layer},
    "frozenset": lambda layer: frozenset([layer]),
    "UserDict": lambda layer: collections.UserDict(a=layer),
    "array": lambda layer: np.array([layer]),
}
USES = [
    lambda model: model.state_dict(),
    lambda model: model.to("float16"),
    lambda model: model.freeze(),
    tw.grad(loss),
    tw.jit(tw.grad(loss)),
    optim.SGD,
]


@pytest.mark.parametrize("hider", HIDERS)
def test_a_hidden_layer_is_an_error(cpu, hider):
    model, hide = nn.Linear(2, 2), HIDERS[hider]
    for layer in (nn.Linear(2, 2), nn.Dropout()):
        pattern = f"Linear: 'extra' refers to a {type(layer).__name__} that is no part"
        check_mistake(lambda _, layer=layer: setattr(model, "extra", hide(layer)), TypeError, pattern)
    model.extra = []
    model.extra.append(hide(layer := nn.Linear(2, 2)))
    for use in [*USES, nn.Module.eval]:
        check_mistake(lambda _, use=use: use(nn.Sequential(model)), TypeError, ".* 'extra' refers to a Linear")
    model.own = layer
    model.more = hide(layer)
    assert list(model.state_dict()) == ["weight", "bias", "own.weight", "own.bias"]


def test_a_layer_that_only_a_closure_still_has(cpu):
    model = nn.Module()
    model.layer = layer = nn.Linear(2, 2)
    model.call = lambda x: layer(x)
    model.layer = nn.Linear(2, 2)
    check_mistake(lambda _: model.state_dict(), TypeError, "Module: 'call' refers to a Linear")


def test_a_layer_of_the_class(cpu):
    model = type("Net", (nn.Module,), {"head": nn.Linear(2, 2)})()
    check_mistake(lambda _: model.state_dict(), TypeError, "Net: 'head' refers to a Linear")


@pytest.mark.parametrize("hider", ["dataclass", "namespace", "deque", "object", "argument", "argument of a layer"])
def test_tensors_in_an_object_are_an_error(cpu, hider):
    model, hide, pattern = nn.Module(), HIDERS[hider], "Module: 'w' keeps float tensors"
    check_mistake(lambda x: setattr(model, "w", hide(x)), TypeError, pattern)
    check_mistake(lambda x: setattr(model, "w", [tw.jit(Holder({"a": hide(x)}))]), TypeError, pattern)
    model.gain, model.child = tw.ones(2), nn.Module()
    model.w, model.child.w, model.ids = hide(model.gain), hide(model.gain), hide(tw.arange(2))
    model.trainer = types.SimpleNamespace(model=model, data=tw.array(X))
    assert list(model.state_dict()) == ["gain"]


class Child(nn.Module):
    def __init__(self, parent):
        self.gain = lambda: parent.gain
        self.eval()


class Closures(nn.Module):
    def __init__(self, teacher):
        self.gain, self.shared = (gain := tw.ones(2)), (shared := nn.Linear(2, 2))
        mask = tw.array([1.0, 0.0], "float16")
        self.body = nn.Sequential(lambda x: gain * x * mask, self.scaled, lambda x: shared(x), nn.Linear(2, 2))
        self.settings = types.SimpleNamespace(activation=nn.GELU(), table=np.ones(3), log=logging.getLogger("test"))
        self.body.context = types.SimpleNamespace(parent=self)
        self.child = Child(self)
        self.teacher, self.fast = weakref.ref(teacher), tw.jit(self)
        self.optimizer, self.other = optim.SGD(self), type("Mine", (optim.SGD,), {})(shared)

    def scaled(self, x):
        return self.gain * x

    def forward(self, x):
        return self.body(x)


def test_what_refers_to_the_models_own_hides_nothing(cpu):
    model = Closures(teacher := nn.Linear(2, 2))
    names = ["gain", "shared.weight", "shared.bias", "body.3.weight", "body.3.bias"]
    assert list(model.state_dict()) == list(tw.grad(loss)(model).state_dict()) == names
    assert list(model.body.state_dict()) == ["3.weight", "3.bias"]
    assert model.teacher() is teacher


@pytest.mark.parametrize(
    "renew",
    [copy.deepcopy, lambda model: model.load_state_dict(model.state_dict(), assign=True) and model],
    ids=["copy", "assign"],
)
def test_closures_follow_new_tensors(cpu, renew):
    want = tw.grad(loss)(model := Closures(nn.Identity()))
    check_same_state(tw.grad(lambda model: loss(model.fast))(renew(model)), want)


class Foreign:
    def __dlpack__(self):
        raise AssertionError


@pytest.mark.parametrize("value", [np.ones(2, "float32"), [1.0, 2.0], Foreign()], ids=["NumPy", "list", "DLPack"])
def test_an_array_over_a_weight_is_an_error(cpu, value):
    own = nn.Module()
    own.gain, own.gains, own.named = tw.ones(2), [tw.ones(2)], {"a": tw.ones(2), "mask": np.ones(2)}
    places = [(nn.Linear(2, 2), "weight"), (nn.Linear(2, 2, False), "bias"), (nn.BatchNorm1d(2), "running_mean")]
    for module, name in [*places, (nn.quantize_weights(nn.Linear(32, 2)), "weight"), (own, "gain")]:
        pattern = f".*'{name}' is a weight or a buffer"
        check_mistake(lambda _, place=(module, name): setattr(*place, value), TypeError, pattern)
    check_mistake(lambda _: setattr(own, "gains", [value]), TypeError, "Module: 'gains.0' is a weight")
    own.mask, own.weight = value, value
    assert list(own.state_dict()) == ["gain", "gains.0", "named.a"]
    own.named["a"] = value
    for use in USES[:-1]:
        check_mistake(lambda _, use=use: use(own), TypeError, ".*'named.a' is a weight")


def test_an_array_among_appended_weights_is_an_error(cpu):
    model = Appended(tw.ones(2), tw.ones(2))
    model.layers[1] = np.ones(2)
    check_mistake(lambda _: model.state_dict(), TypeError, "Appended: 'layers.1' is a weight")
