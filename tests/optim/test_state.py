"""An optimizer never steps a tensor that its model has let go, loses no small update, and loads its state by name."""

import copy
import functools
import io
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn, optim
from tests.support.helpers import DATA, check, check_mistake, on_host, rounded, sample

both_ways = pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])
duplicates = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)


def through_a_file(tree):
    tw.save(file := io.BytesIO(), tree)
    return tw.load(file.getvalue())


def bits(tensors):
    return {name: x.tobytes() for name, x in tensors.items()}


# Replaced parameters


class Net(nn.Module):
    def __init__(self):
        self.first, self.rest = nn.Linear(4, 2), [nn.Linear(2, 2)]

    def forward(self, x):
        for layer in (self.first, *self.rest):
            x = layer(x)
        return x


def gradient_of(model):
    return tw.grad(lambda model: model(tw.ones(4)).sum())(model)


GIVEN = {
    "the model": lambda model: model,
    "a dict": lambda model: dict(model.named_parameters()),
    "its state": lambda model: model.state_dict(),
    "a list": lambda model: [model.rest[0].weight, model.rest[0].bias],
    "a tensor": lambda model: model.rest[0].weight,
    "a view": lambda model: model.rest[0].weight[:1],
    "a layer": lambda model: model.rest[0],
}
REPLACEMENTS = {
    "to": lambda model: model.to("float16"),
    "assign": lambda model: model.load_state_dict(model.state_dict(), assign=True),
    "weight": lambda model: setattr(model.rest[0], "weight", tw.ones((2, 2))),
    "item": lambda model: model.rest.__setitem__(0, nn.Linear(2, 2)),
    "list": lambda model: setattr(model, "rest", [nn.Linear(2, 2)]),
    "moved": lambda model: model.rest.insert(0, nn.Linear(2, 2)),
}


@both_ways
@pytest.mark.parametrize("replacement", REPLACEMENTS)
@pytest.mark.parametrize("given", GIVEN)
def test_a_replaced_parameter_is_an_error(cpu, given, replacement, transform):
    model, part = Net(), GIVEN[given]
    optimizer = optim.SGD(part(model))
    step = transform(lambda: optimizer.step(part(gradient_of(model))))
    step()
    REPLACEMENTS[replacement](model)
    before = bits(model.state_dict())
    with pytest.raises(RuntimeError, match=r"SGD: the parameter '.*' has been replaced"):
        step()
    assert bits(model.state_dict()) == before


@both_ways
@pytest.mark.parametrize("given", ["the model", "a dict"])
@pytest.mark.parametrize("change", [lambda m: nn.quantize_weights(m, 8, 4), lambda m: m.rest.clear()])
def test_a_quantized_or_removed_parameter_is_an_error(cpu, given, change, transform):
    model = Net()
    optimizer = optim.SGD(GIVEN[given](model))
    step = transform(lambda: optimizer.step(gradient_of(model)))
    step()
    change(model)
    with pytest.raises(RuntimeError, match="replaced or removed"):
        step()


@both_ways
@pytest.mark.parametrize("given", ["a dict", "a layer"])
def test_a_step_that_is_given_only_gradients_notices_too(cpu, given, transform):
    model, part = Net(), GIVEN[given]
    step = transform(optim.SGD(part(model)).step)
    step(grads := part(gradient_of(model)))
    model.rest[0] = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="has been replaced"):
        step(grads)


@both_ways
@pytest.mark.parametrize("calls_before", [0, 1])
def test_what_forward_assigns_is_no_parameter(cpu, calls_before, transform):
    class Keeping(Net):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last

    model = Keeping()
    for _ in range(calls_before):
        model(tw.ones(4))
    optimizer, before = optim.Adam(model, 0.25), model.rest[0].bias.numpy().copy()
    step = transform(lambda: optimizer.step(gradient_of(model)))
    for _ in range(4):
        step()
    check(model.rest[0].bias, before - 1, 1e-5)
    optim.Adam(Keeping()).load_state_dict(optimizer.state_dict())


@both_ways
def test_an_added_layer_is_an_error_unless_it_is_frozen(backend, transform):
    model = Net()
    optimizer = optim.SGD(model)
    step = transform(lambda: optimizer.step(gradient_of(model)))
    step()
    model.rest.append(nn.Linear(2, 2).freeze())
    step()
    model.unfreeze()
    with pytest.raises(RuntimeError, match=r"SGD: the parameter 'rest\.1\.weight' has been added"):
        step()


@both_ways
@pytest.mark.parametrize("part", [GIVEN["a dict"], lambda model: list(model.parameters())], ids=["dict", "list"])
def test_a_layer_added_to_all_the_parameters_needs_an_optimizer(cpu, part, transform):
    model = Net()
    optimizer = optim.SGD(part(model))
    step = transform(lambda: optimizer.step(part(gradient_of(model))))
    step()
    model.rest.append(nn.Linear(2, 2))
    with pytest.raises(RuntimeError, match=r"SGD: the parameter 'rest\.1\.weight' has been added"):
        step()
    second = optim.SGD(model.rest[1])
    step()
    second.step(gradient_of(model).rest[1])


@both_ways
def test_an_added_tensor_is_an_error(cpu, transform):
    model = nn.Linear(4, 2, bias=False)
    optimizer = optim.SGD(model)
    step = transform(lambda: optimizer.step(gradient_of(model)))
    step()
    model.bias = tw.zeros(2)
    with pytest.raises(RuntimeError, match="'bias' has been added"):
        step()


@pytest.mark.parametrize("given", ["the model", "a dict"])
def test_a_buffer_that_was_a_parameter_can_be_rebound(cpu, given):
    model = nn.Linear(4, 2)
    model.register_buffer("state", model.bias)
    optimizer = optim.SGD(GIVEN[given](model), 1)
    model.register_buffer("state", tw.ones(2))
    optimizer.step({"weight": None, "bias": model.bias.copy()})
    assert (model.bias.tolist(), model.state.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("second", [lambda x: x, lambda x: x.copy()], ids=["tied", "mapped"])
def test_a_tied_weight_of_a_module_takes_its_gradient_once(cpu, second):
    model, grads, x = nn.Module(), nn.Module(), tw.ones(2)
    model.a = model.b = x
    grads.a = tw.array([3.0, 4.0])
    grads.b = second(grads.a)
    optim.SGD(model, 1).step(grads)
    assert x.tolist() == [-2, -3]
    optim.SGD({"a": x, "b": x}, 1).step({"a": grads.a, "b": grads.a})
    assert x.tolist() == [-8, -11]


def test_clipping_counts_a_tied_gradient_once(cpu):
    grads = nn.Module()
    grads.a = grads.b = tw.array([3.0, 4.0])
    clipped, norm = optim.clip_grad_norm(grads, 1.0)
    assert norm.item() == 5 and clipped.a is clipped.b
    assert optim.clip_grad_norm([grads.a] * 4, 1.0)[1].item() == 10


@pytest.mark.parametrize("given", ["the model", "a dict"])
def test_what_other_models_replace_does_not_matter(cpu, given):
    model, other = Net(), nn.Linear(2, 2)
    other.weight = model.first.weight
    optimizer, before = optim.SGD(GIVEN[given](model), 1), model.rest[0].bias.numpy().copy()
    other.to("float16")
    optimizer.step(gradient_of(copy.deepcopy(model)))
    check(model.rest[0].bias, before - 1)


@duplicates
@pytest.mark.parametrize("given", ["the model", "a dict"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_copy_follows_the_copy_of_its_model(cpu, duplicate, given, order):
    first = Net().to("bfloat16")
    original = optim.Adam(GIVEN[given](first), optim.warmup(optim.cosine_decay(0.01, 9), 1, 0.5))
    original.step(gradient_of(first))
    model, optimizer = duplicate((first, original)[::order])[::order]
    original.step(gradient_of(first))
    wanted = bits(first.state_dict()), bits(original.state_dict())
    first.to("float32")
    optimizer.step(gradient_of(model))
    assert (bits(model.state_dict()), bits(optimizer.state_dict())) == wanted
    with pytest.raises(RuntimeError, match="has been replaced"):
        optimizer.step(gradient_of(model.to("float32")))


@duplicates
@pytest.mark.parametrize("given", ["a dict", "a list", "a layer"])
@pytest.mark.parametrize("replacement", ["assign", "item"])
def test_a_copy_that_precedes_its_model_notices_from_the_start(cpu, duplicate, given, replacement):
    optimizer, model = duplicate((optim.SGD(GIVEN[given](first := Net())), first))
    REPLACEMENTS[replacement](model)
    with pytest.raises(RuntimeError, match="has been replaced"):
        optimizer.step(GIVEN[given](gradient_of(model)))


def test_the_state_of_a_tied_gradient_is_enough(cpu):
    model = nn.Module()
    model.a = model.b = tw.ones(2)
    optim.SGD(model, 1).step(tw.grad(lambda m: (m.a + 2 * m.b).sum())(model).state_dict())
    assert model.a.tolist() == [-2, -2]


# Master copies


def in_float32(name, start, gradient, steps):
    """With a constant gradient, Adam's corrected moments are the gradient and its square."""
    update = np.float32(1e-4) * (gradient / (abs(gradient) + np.float32(1e-8)) if name == "Adam" else gradient)
    return functools.reduce(np.subtract, [update] * steps, start)


@both_ways
@pytest.mark.parametrize(("name", "dtype"), [("SGD", "float16"), ("Adam", "bfloat16")])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_small_updates_add_up(backend, name, dtype, is_sparse, transform):
    start, gradient, traces = np.float32([[1, -2], [1.5, 3]]), np.float32([[0, 0], [1, -2]]), []
    optimizer = getattr(optim, name)(x := tw.array(start, dtype), 1e-4)
    grads = tw.sparse.IndexedSlices(gradient[1:], [1], (2, 2)) if is_sparse else tw.array(gradient, dtype)
    step = transform(lambda grads: traces.append(optimizer.step(grads)))
    for _ in range(45):
        step(grads)
    want = in_float32(name, start, gradient, 45)
    check(optimizer.state_dict()["master."], want, 1e-6)
    check(x, rounded(want, dtype))
    assert x[1, 0] < 1.5
    assert len(traces) == (1 if transform is tw.jit else 45)


@both_ways
def test_a_write_to_the_weight_wins_over_the_master_copy(backend, transform):
    optimizer = optim.SGD(x := tw.ones(3, "bfloat16"), 2**-10)
    step = transform(lambda: optimizer.step(tw.array([1.0, 1.0, -4.0])))
    for _ in range(16):
        step()
        x[...] = x.clip(max=1)  # which leaves the others to add up
    check(x, rounded([1 - 2**-6, 1 - 2**-6, 1], "bfloat16"))
    x[0] = 0
    step()
    assert x[0].item() == -(2**-10)


@both_ways
def test_master_copies_in_control_flow(cpu, transform):
    optimizer = optim.SGD(x := tw.ones(2, "bfloat16"), 2**-10)
    transform(lambda: tw.scan(lambda carry, gradient: (carry, optimizer.step(gradient)), 0, tw.ones((16, 2))))()
    check(x, rounded([1 - 2**-6] * 2, "bfloat16"))


@both_ways
@pytest.mark.parametrize("head_start", [0, 16])
def test_two_optimizers_of_one_weight_lose_no_update(cpu, transform, head_start):
    first, gradient = optim.SGD(x := tw.ones(2, "bfloat16"), 2**-12), tw.ones(2)
    for _ in range(head_start):
        first.step(gradient)
    second = optim.SGD(x, 3 * 2**-12)
    step = transform(lambda: (second.step(gradient), first.step(gradient)))
    for _ in range(12):
        step()
    check(second.state_dict()["master."], np.full(2, 1 - (head_start + 48) * 2**-12, "float32"), 0, 0)


@both_ways
def test_a_later_optimizer_starts_from_the_weight(cpu, transform):
    (first := optim.SGD(x := tw.ones(2, "bfloat16"), 2**-12)).step(tw.ones(2))
    step = transform((second := optim.SGD(x, 2**-14)).step)
    step(tw.ones(2)), step(tw.ones(2))
    assert first.state_dict()["master."].tolist() == second.state_dict()["master."].tolist() == [1 - 2**-13] * 2


def test_views_of_one_weight_share_a_master_copy(cpu):
    x = tw.ones((2, 2), "bfloat16")
    optimizer = optim.SGD([x, x.T], 2**-12)
    for _ in range(64):
        optimizer.step([tw.array([[0.0, 3], [0, 0]]), tw.array([[0.0, 0], [1, 0]])])
    check(x, rounded([[1, 1 - 2**-4], [1, 1]], "bfloat16"))


@both_ways
@pytest.mark.parametrize("order", [1, -1])
def test_master_copies_resume_bit_for_bit(cpu, transform, order):
    def start():
        model = Net().to("bfloat16")
        optimizer = optim.Adam(model, 1e-3)
        return model, optimizer, transform(lambda: optimizer.step(gradient_of(model)))

    def go_on(model, optimizer, step):
        for _ in range(5):
            step()
        return bits(model.state_dict()), bits(optimizer.state_dict())

    go_on(*(first := start()))
    checkpoint, wanted = through_a_file(first[:2]), go_on(*first)
    for run in (start(), first):
        for each, state in list(zip(run, checkpoint, strict=False))[::order]:
            each.load_state_dict(state)
        assert go_on(*run) == wanted


@pytest.mark.parametrize(("old", "new"), [("float16", "float32"), ("float32", "float16")])
def test_state_outlasts_a_change_of_dtype(cpu, old, new):
    model = nn.Linear(4, 2, dtype=old)
    model.bias[...] = 1
    (first := optim.SGD(model, 0.25, 0.5)).step(gradient_of(model))
    (second := optim.SGD(model.to(new), 0.25, 0.5)).load_state_dict(first.state_dict())
    second.step(gradient_of(model))
    check(model.bias, np.full(2, 1 - 0.25 * (1 + 1.5), new))


# Optimizers that a trace makes


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("in_scan", [False, True])
def test_an_inner_loop_is_traced_once(cpu, dtype, in_scan):
    traces = []

    @tw.jit
    def descended(gradient):
        traces.append(None)
        optimizer = optim.SGD(x := tw.ones(2, dtype), 0.25, 0.5)
        if in_scan:
            tw.scan(lambda *_: (None, optimizer.step(gradient)), None, length=2)
        else:
            optimizer.step(gradient), optimizer.step(gradient)
        return x

    for size in (1, 2, 3):
        assert descended(tw.full(2, size, "float32")).tolist() == [1 - 0.625 * size] * 2
    assert len(traces) == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_optimizer_outlasts_the_trace_that_made_it(cpu, dtype):
    x, kept = tw.ones(2, dtype), {}

    @tw.jit
    def step(gradient):
        if not kept:
            kept["optimizer"] = optim.SGD(x, 0.25, 0.5)
        kept["optimizer"].step(gradient)

    step(tw.ones(2)), step(tw.ones(2)), kept["optimizer"].step(tw.ones(2))
    assert x.tolist() == [1 - 0.25 * (1 + 1.5 + 1.75)] * 2


# Names


def ones(names):
    return {name: tw.ones(2) for name in names}


def test_counts_load_by_name(backend):
    first, second = optim.Adam(ones("abc"), 0.5), optim.Adam(ones("cba"), 0.5)
    for names in ("a", "a", "ab"):
        first.step(dict.fromkeys("abc") | ones(names))
    second.load_state_dict(through_a_file(first))
    state = second.state_dict()
    assert [state[key].item() for key in ("steps", "step.a", "step.b", "step.c")] == [3, 3, 1, 0]
    assert bits(state) == bits(first.state_dict())


def test_a_tied_parameter_loads_under_any_name(cpu):
    first, second = (optim.Adam(dict.fromkeys(names, tw.ones(2))) for names in ("ab", "ba"))
    first.step({"a": sample((2,)), "b": None})
    second.load_state_dict(first.state_dict())
    check(second.state_dict()["exp_avg.b"], 0.1 * sample((2,)), 1e-6)


def test_its_own_state_loads_with_the_names_swapped(cpu):
    (optimizer := optim.SGD(ones("ab"), momentum=0.5)).step({"a": np.float32([1, 2]), "b": np.float32([3, 4])})
    state, a, b = optimizer.state_dict(), "momentum_buffer.a", "momentum_buffer.b"
    optimizer.load_state_dict(state | {a: state[b], b: state[a]})
    assert (state[a].tolist(), state[b].tolist()) == ([3, 4], [1, 2])


def load(names, state):
    optim.SGD(ones(names)).load_state_dict(state)


MISTAKES = [
    (lambda x: load("ac", optim.SGD(ones("ab")).state_dict()), ValueError, "load_state_dict: .*'step.b' is unexpected"),
    (lambda x: load("ab", optim.SGD(ones("a")).state_dict()), ValueError, "load_state_dict: .*'step.b' is missing"),
    (lambda x: load("a", {}), ValueError, "load_state_dict: .*'steps' is missing"),
    (lambda x: load("a", "last.safetensors"), TypeError, "load_state_dict: the state must map"),
    (lambda x: optim.SGD({1: x, "1": -x}), ValueError, "SGD: .* two are '1'"),
    (lambda x: setattr(optim.SGD(x), "momentum", 0.5), AttributeError, "SGD: .* 'momentum' would have no effect"),
    (lambda x: setattr(optim.Adam(x), "learning_rate", 0.5), AttributeError, "Adam: .* only lr"),
    (lambda x: setattr(optim.Adam(x), "param_groups", []), AttributeError, "Adam: .* only lr"),
    (lambda x: setattr(type("Mine", (optim.Adam,), {})(x), "eps", 1), AttributeError, "Mine: .* only lr"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


# Stored state. Each run has its tensors "before", the "optimizer", and the tensors "after" its writer's `go_on`.


@on_host
def stored(name):
    return (DATA / name).read_bytes()


def go_on(optimizer, tensors):
    floats = {name: x for name, x in tensors.items() if x.dtype.kind == "f"}
    for step in (5, 6):
        ramps = {
            name: np.linspace(-1, 2 + step, x.size, dtype="float32").reshape(x.shape) for name, x in floats.items()
        }
        optimizer.step({name: None if "running" in name else ramp for name, ramp in ramps.items()})


def check_goes_on(run, optimizer, tensors):
    go_on(optimizer, tensors)
    for name, x in tensors.items():
        assert x.dtype == run["after"][name].dtype
        check(x.astype("float32"), run["after"][name].astype("float32").numpy(), 1e-6)


def resumed(run, names, keys=list):
    tensors = {name: run["before"][name] for name in names}
    (optimizer := optim.Adam(tensors)).load_state_dict({key: run["optimizer"][key] for key in keys(run["optimizer"])})
    return optimizer, tensors


@pytest.mark.parametrize(
    ("run", "names", "keys"),
    [
        ("dict", "bca", list),
        ("dict", "cab", list),
        ("equal counts", "acb", sorted),
        ("rewound", "bca", list),
    ],
)
def test_format_1(cpu, run, names, keys):
    run = tw.load(stored("optimizer_format_1.safetensors"))[run]
    check_goes_on(run, *resumed(run, names, keys))


@pytest.mark.parametrize(("run", "names", "keys"), [("dict", "bca", sorted), ("rewound", "abc", list)])
def test_format_1_is_refused_where_its_counts_are_ambiguous(cpu, run, names, keys):
    run = tw.load(stored("optimizer_format_1.safetensors"))[run]
    check_mistake(lambda _: resumed(run, names, keys), ValueError, "load_state_dict: .* counts steps by position")


def test_format_1_of_a_module_with_buffers(cpu):
    run = tw.load(stored("optimizer_format_1.safetensors"))["module"]
    model = nn.Sequential(nn.Linear(1, 2), nn.BatchNorm1d(2), nn.Linear(2, 1))
    model.load_state_dict(run["before"])
    (optimizer := optim.Adam(model)).load_state_dict(run["optimizer"])
    check_goes_on(run, optimizer, model.state_dict())


def test_a_pickle_of_format_1(cpu):
    run = tw.load(stored("optimizer_format_1.safetensors"))["module"]
    model, optimizer = pickle.loads(stored("optimizer_format_1.pickle"))
    optim.Adam(model).load_state_dict(optimizer.state_dict())
    check_goes_on(run, optimizer, model.state_dict())


def test_format_2(cpu):
    run = tw.load(stored("optimizer_format_2.safetensors"))
    optimizer, tensors = resumed(run, "abc")
    check_goes_on(run, optimizer, tensors)
    check(optimizer.state_dict()["master.a"], run["master after"].numpy(), 1e-6)
