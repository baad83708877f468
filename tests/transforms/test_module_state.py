"""Transforms work on a module itself: what its `forward` assigns stays, and every way to a weight has its gradient."""

import collections
import contextvars
import copy
import dataclasses
import functools
import gc
import random
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn, optim
from tensorweft.engine.backends.value import Concrete
from tensorweft.engine.tensor import Outdated
from tests.support.helpers import check, check_mistake, in_threads, needs_threads, sample

XS, W = sample((3, 2)), np.float32([0.5, -1.5])
both_ways = pytest.mark.parametrize("outer", [lambda f: f, tw.jit], ids=["eager", "jit"])


def step(self, x, tanh=tw.tanh):
    """For our modules, and for NumPy arrays in a namespace."""
    self.before = self.h
    self.h = tanh(0.5 * self.h + self.w * x)
    self.pair = self.pair[1], self.h[:1]
    self.table["sum"] = self.table["sum"] + self.h.sum()
    if self.logs:
        self.calls += 1
        self.last = self.h * 2
        self.history.append(self.h)
    return (self.h * self.before).sum() + self.pair[0].sum() + self.table["sum"]


class Cell(nn.Module):
    """With `logs` it changes more than the elements of its tensors."""

    def __init__(self, logs):
        self.w, self.logs, self.calls, self.history = tw.array(W), logs, 0, []
        for name, start in {"h": tw.ones(2), "before": tw.zeros(2), "pair": None, "table": None}.items():
            self.register_buffer(name, start)
        self.pair, self.table = (tw.zeros(1), tw.zeros(1)), {"sum": tw.zeros(())}

    forward = step


def state_of(cell):
    logged = [cell.last, *cell.history] if cell.calls else []
    return [cell.h, cell.before, *cell.pair, cell.table["sum"], *logged]


@functools.cache
def numpys_epochs(logs):
    """The gradient and the state after each of two passes over XS. An imaginary step in w gives each derivative."""
    cell, epochs = types.SimpleNamespace(w=W, logs=logs, calls=0, history=[]), []
    cell.h, cell.pair, cell.table = np.ones(2), (np.zeros(1), np.zeros(1)), {"sum": np.zeros(())}
    for _ in range(2):
        probes = [types.SimpleNamespace(**copy.deepcopy(vars(cell)) | {"w": W + 1e-20j * e}) for e in np.eye(2)]
        gradient = [sum(step(probe, x, np.tanh) for x in XS).imag * 1e20 for probe in probes]
        for x in XS:
            step(cell, x, np.tanh)
        epochs.append((np.float32(gradient), [np.asarray(x, "float32") for x in state_of(cell)]))
    return epochs


def check_state(cell, wanted):
    for x, want in zip(state_of(cell), wanted, strict=True):
        assert type(x._value) in (Concrete, Outdated)
        check(x * 1, want, 1e-5, 1e-6)


def with_own_rule(function):
    """It covers no argument, so the weights get the gradient of the function's steps."""
    custom = tw.custom_vjp(function)
    custom.defvjp(lambda x: (custom(x), None), lambda *_: (None,))
    return custom


def by_while(m, xs):
    return tw.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + m(xs[s[0]])), (0, 0.0))[1]


def by_cond(m, xs):
    taken = sum(tw.cond(x[0] < 9, lambda m, x: m(x), lambda m, x: x[0], m, x) for x in xs)
    return taken + tw.cond(xs[0, 0] > 9, lambda: m(xs[0]), lambda: 0.0)


PASSES = {
    "plain": lambda m, xs: sum(map(m, xs)),
    "a method": lambda m, xs: sum(map(m.forward, xs)),
    "checkpoint": lambda m, xs: sum(map(tw.checkpoint(m), xs)),
    "jit": lambda m, xs: sum(map(tw.jit(m), xs)),
    "scan": lambda m, xs: tw.scan(lambda total, x: (total + m(x), None), 0.0, xs)[0],
    "checkpoint in scan": lambda m, xs: tw.scan(lambda _, x: (None, tw.checkpoint(m)(x)), None, xs)[1].sum(),
    "scan in checkpoint": tw.checkpoint(lambda m, xs: tw.scan(lambda _, x: (None, m(x)), None, xs)[1].sum()),
    "scan in scan": lambda m, xs: tw.scan(lambda _, x: tw.scan(lambda _, x: (None, m(x)), None, x[None]), None, xs)[
        1
    ].sum(),
    "both branches": lambda m, xs: sum(tw.cond(x[0] < 0, m, m.forward, x) for x in xs),
    "a known branch": lambda m, xs: sum(tw.cond(False, lambda x: m(-x), m, x) for x in xs),
    "a gradient in the data": lambda m, xs: sum(tw.value_and_grad(m)(x)[0] for x in xs),
    "a tangent of the data": lambda m, xs: sum(tw.jvp(m, (x,), (x,))[0] for x in xs),
    "a vmap of one": lambda m, xs: tw.vmap(lambda _: sum(map(m, xs)))(xs[:1])[0],
    "custom_vjp": lambda m, xs: sum(map(with_own_rule(m), xs)),
}
ONLY_TENSORS = {
    "cond": by_cond,
    "case": lambda m, xs: sum(tw.case([(x[0] > 9, lambda: 0.0)], functools.partial(m, x)) for x in xs),
    "cond in scan": lambda m, xs: tw.scan(lambda _, x: (None, tw.cond(x[0] < 9, m, tw.sum, x)), None, xs)[1].sum(),
}
DERIVATIVES = {
    "grad": lambda f, m: tw.grad(f)(m).w,
    "through a closure": lambda f, m: tw.grad(lambda _: f(m))(m).w,
    "vjp": lambda f, m: tw.vjp(f, m)[1](1.0)[0].w,
    "jacrev": lambda f, m: tw.jacrev(f)(m).w,
    "jacfwd": lambda f, m: tw.jacfwd(f)(m).w,
}
EVERY_PASS = [*((name, logs) for name in PASSES for logs in (False, True)), *((name, False) for name in ONLY_TENSORS)]


def check_epochs(run, cell, has_gradient):
    for gradient, state in numpys_epochs(cell.logs):
        found = run(tw.array(XS))
        if has_gradient:
            check(found, gradient, 1e-4, 1e-5)
        check_state(cell, state)
    assert cell.calls == 6 * cell.logs


@both_ways
@pytest.mark.parametrize(("name", "logs"), EVERY_PASS)
def test_assignments_stay_and_keep_their_gradient(cpu, outer, name, logs):
    function, cell, other = (PASSES | ONLY_TENSORS)[name], Cell(logs), Cell(logs)
    start = cell.h
    check_epochs(outer(lambda xs: tw.grad(function)(cell, xs).w), cell, True)
    check_epochs(outer(lambda xs: function(other, xs)), other, False)
    assert start.tolist() == [1, 1]
    assert list(cell.state_dict()) == list(Cell(logs).state_dict())


@both_ways
@pytest.mark.parametrize("name", DERIVATIVES)
@pytest.mark.parametrize("way", ["plain", "scan"])
def test_each_derivative(cpu, outer, name, way):
    cell = Cell(way == "plain")
    check_epochs(outer(lambda xs: DERIVATIVES[name](lambda m: PASSES[way](m, xs), cell)), cell, True)


@both_ways
def test_while_loop(backend, outer):
    cell = Cell(False)
    check_epochs(outer(lambda xs: tw.jacfwd(by_while)(cell, xs).w), cell, True)


@both_ways
@pytest.mark.parametrize("logs", [False, True])
def test_a_carried_module(cpu, outer, logs):
    cell = Cell(logs)
    after = outer(lambda xs: tw.scan(lambda m, x: (m, m(x)), cell, xs)[0])(tw.array(XS))
    check_state(after, numpys_epochs(logs)[0][1])
    assert (cell.h.tolist(), cell.history) == ([1, 1], [])


def test_a_traced_scan_of_tensors_is_not_unrolled(cpu):
    cell = Cell(False)
    assert "Scan" in str(tw.jit(lambda xs: PASSES["scan"](cell, xs)).lower(tw.array(XS)).graph)


MEMBERS = {
    "vmap": lambda cells, x: tw.vmap(lambda m: m(x))(cells),
    "vmap of grad": lambda cells, x: tw.vmap(tw.value_and_grad(lambda m: m(x)))(cells)[0],
    "grad of vmap": lambda cells, x: tw.grad(lambda cells: tw.vmap(lambda m: m(x))(cells).sum())(cells),
    "scan": lambda cells, x: tw.scan(lambda _, m: (None, m(x)), None, cells)[1],
    "a batched branch": lambda cells, x: tw.vmap(lambda m: tw.cond(m.w[0] > 0, m, m.forward, x))(cells),
}


@both_ways
@pytest.mark.parametrize("name", MEMBERS)
def test_each_member_keeps_its_own(cpu, outer, name):
    cells, singles = tw.vmap(lambda _: Cell(True))(tw.arange(2)), [Cell(True), Cell(True)]
    cells.w, singles[1].w, start = tw.stack([W, -W]), tw.array(-W), cells.h
    run = outer(lambda x: MEMBERS[name](cells, x))
    for x in tw.array(XS):
        run(x), singles[0](x), singles[1](x)
    check_state(cells, [np.stack(pair) for pair in zip(*map(state_of, singles), strict=True)])
    assert (cells.calls, start.tolist()) == (3, [[1, 1], [1, 1]])
    assert list(dict(cells.named_parameters())) == ["w"]


@both_ways
def test_stacked_batch_norms_in_a_scan(cpu, outer):
    norms, singles = tw.vmap(lambda _: nn.BatchNorm1d(2))(tw.arange(2)), [nn.BatchNorm1d(2), nn.BatchNorm1d(2)]
    outer(lambda x: tw.scan(lambda x, norm: (norm(x), None), x, norms))(tw.array(XS))
    nn.Sequential(*singles)(XS)
    check(norms.running_var, np.stack([each.running_var for each in singles]), 1e-5)


def test_assignment_rebinds(backend):
    model, data, seen = nn.Module(), tw.array(XS), []
    model.register_buffer("h", tw.zeros(2))
    for row in data:
        model.h = row
        seen.append(model.h)
    check(tw.stack(seen), XS)
    model.h = tw.arange(5)
    assert model.state_dict()["h"].tolist() == [0, 1, 2, 3, 4]


@both_ways
def test_writes_in_place_stay_too(cpu, outer):
    cell = Cell(False)
    cell.queue, cell.record = collections.deque(maxlen=2), types.SimpleNamespace()

    def loss(m):
        m.w *= 2
        m.h[1:] += m.w[1:]
        m.queue.append(m.w + 1)
        m.record.top = m.w.max()
        return m.h.sum()

    assert outer(tw.grad(loss))(cell).w.tolist() == [0, 2]
    assert [(x * 1).tolist() for x in (cell.w, cell.h, *cell.queue, cell.record.top)] == [[1, -3], [1, -2], [2, -2], 1]


def test_no_tape_is_kept_alive(backend):
    cell, x = Cell(True), tw.array(XS[0])
    large = lambda m: m(x + tw.exp(m.w * tw.ones((4096, 2))).mean(0))  # noqa: E731
    gc.disable()
    try:
        before = tw.memory().live_bytes
        tw.vjp(large, cell)
        assert tw.memory().live_bytes - before < 4096 * 4
        weight = weakref.ref(cell.w)
        del cell
        assert weight() is None
    finally:
        gc.enable()


class Keeper(nn.Linear):
    def __init__(self, placeholder):
        super().__init__(2, 1)
        self.last, self.history = placeholder, []

    def forward(self, x):
        self.last = super().forward(x)
        self.history.append(self.last.mean())
        return self.history[-1] + self.weight.sum() ** 2


@both_ways
@pytest.mark.parametrize("first_call", ["none", "before the optimizer", "after the optimizer"])
def test_kept_activations_are_no_parameters(cpu, outer, first_call):
    model, plain = Keeper(None), nn.Linear(2, 1)
    plain.load_state_dict(model.state_dict())
    if first_call == "before the optimizer":
        model(XS)
    optimizer, other = optim.AdamW(model, 0.1), optim.AdamW(plain, 0.1)
    if first_call == "after the optimizer":
        model(XS)
    train = outer(lambda x: optimizer.step(tw.grad(lambda m: m(x))(model)))
    for rows in (3, 3, 2):
        train(tw.array(XS[:rows]))
        other.step(tw.grad(lambda m, x: m(x).mean() + m.weight.sum() ** 2)(plain, XS[:rows]))
    check(model.weight, plain.weight.numpy(), 1e-5)
    Keeper(None).load_state_dict(model.state_dict())


@dataclasses.dataclass
class Output:
    mean: object


class Distribution:
    def __init__(self, mean):
        self.mean = mean


@both_ways
@pytest.mark.parametrize("inner", [lambda f: f, tw.checkpoint])
@pytest.mark.parametrize("kind", [Output, Distribution])
def test_an_activation_within_an_object_stays(cpu, outer, inner, kind):
    class Policy(nn.Linear):
        def forward(self, x):
            self.output = kind(super().forward(x))
            return self.output.mean.sum()

    model = Policy(2, 1)
    gradient = outer(tw.grad(lambda m, x: inner(m)(x)))
    for x in tw.array(XS):
        check(gradient(model, x).weight, x.numpy()[None])
        check(model.output.mean * 1, model.weight.numpy() @ x.numpy() + model.bias.numpy(), 1e-5, 1e-6)
    model(W)
    assert list(model.state_dict()) == ["weight", "bias"]


def test_a_call_method_keeps_state_as_forward_does(cpu):
    class Calling(nn.Module):
        def __call__(self, x):
            self.last = tw.array(x)

    model = Calling()
    model(W), model(W)
    assert not model.state_dict()


@pytest.mark.parametrize("mark", [lambda m: m.register_buffer("bias", m.bias, False), nn.Module.freeze])
def test_what_takes_a_name_is_trained(cpu, mark):
    first, second = nn.Linear(2, 1), nn.Linear(2, 1)
    mark(first), mark(second)
    del first.bias
    first.bias, second.bias = tw.ones(1), nn.Linear(2, 1)
    assert "bias" in tw.grad(lambda m: m(W).sum())(first).state_dict()
    assert "bias.weight" in tw.grad(lambda m: m.bias(W).sum())(second).state_dict()


def test_a_checkpoint_need_not_have_what_one_call_made(cpu):
    model, saved = Keeper(None), Keeper(None)
    model(XS), model.history.clear()
    model.load_state_dict(saved.state_dict())
    check(model.weight, saved.weight.numpy())


def test_a_placeholder_that_is_never_read_has_no_gradient(cpu):
    assert tw.grad(lambda m: m(XS))(Keeper(tw.zeros(()))).last is None


def test_what_forward_assigns_once_is_a_parameter(cpu):
    class Lazy(nn.Module):
        def forward(self, x):
            self.gain = getattr(self, "gain", None) if hasattr(self, "gain") else tw.ones(x.shape)
            self.last = self.gain * x
            return self.last.sum()

    model = Lazy()
    model(W), model(W)
    assert list(model.state_dict()) == ["gain"]
    check(tw.grad(lambda m: m(W))(model).gain, W)


@both_ways
def test_a_buffer_that_holds_a_parameter_does_not_freeze_it(cpu, outer):
    cell = Cell(False)
    cell.h, optimizer = cell.w, optim.SGD(cell, 1.0)
    outer(lambda: optimizer.step(tw.grad(lambda m: (m.h + m.w).sum())(cell)))()
    check(cell.w, W - 2)


# Ways to a weight

GLOBAL = nn.Module()


class Scaling:
    def __init__(self, owner):
        self.owner = owner

    def __call__(self, x):
        return self.owner.gain * x


def through_a_global(model):
    global GLOBAL
    GLOBAL = model
    return lambda x: GLOBAL.gain * x


STORED = {
    "a lambda": lambda m: lambda x: m.gain * x,
    "a closure over the weight": lambda m: (lambda gain: lambda x: gain * x)(m.gain),
    "a default": lambda m: lambda x, gain=m.gain: gain * x,
    "a method": lambda m: m.scale,
    "a partial": lambda m: functools.partial(tw.multiply, m.gain),
    "a partial of a method": lambda m: functools.partial(type(m).scale, m),
    "a weak reference": lambda m: (lambda parent: lambda x: parent().gain * x)(weakref.ref(m)),
    "an object": Scaling,
    "checkpoint": lambda m: tw.checkpoint(lambda x: m.gain * x),
    "jit": lambda m: tw.jit(lambda x: m.gain * x),
    "a global": through_a_global,
}


class Storing(nn.Module):
    def __init__(self, way, gain):
        self.gain = tw.array(gain)
        self.child = nn.Sequential(STORED[way](self))
        self.functions = [STORED[way](self)]

    def scale(self, x):
        return self.gain * x

    def forward(self, x):
        return self.functions[0](self.child(x)).sum()


@both_ways
@pytest.mark.parametrize("way", STORED)
def test_stored_functions(cpu, outer, way):
    model, x = Storing(way, W), tw.array(XS[0])
    model(x)
    check(outer(tw.grad(lambda m: m(x)))(model).gain, 2 * W * XS[0], 1e-5)
    check(outer(tw.hessian(lambda m: m(x)))(model).gain.gain, np.diag(2 * XS[0]), 1e-5)
    check(outer(tw.grad(lambda m: m(x) + tw.stop_gradient(m)(x)))(model).gain, 2 * W * XS[0], 1e-5)
    check(outer(tw.grad(lambda a, b: a(x) + 3 * b(x)))(model, model).gain, 2 * W * XS[0], 1e-5)


@both_ways
@pytest.mark.parametrize("way", STORED)
def test_stored_functions_in_an_ensemble(cpu, outer, way):
    x, want = tw.array(W), (XS**2 * W).sum(1)
    for make in (lambda: Storing(way, XS), lambda: tw.vmap(functools.partial(Storing, way))(tw.array(XS))):
        models = make()
        check(outer(tw.vmap(lambda m: m(x)))(models), want, 1e-5)
        check(outer(lambda models: tw.scan(lambda _, m: (None, m(x)), None, models)[1])(models), want, 1e-5)
        check(outer(tw.vmap(tw.grad(lambda m: m(x))))(models).gain, 2 * XS * W, 1e-5)


class Helper:
    def __init__(self, owner):
        self.owner = owner

    def total(self):
        return self.owner.gain.sum()


OVER_COPIES = {
    "vmap": lambda f, m: tw.vmap(f)(m),
    "rows": lambda f, m: tw.scan(lambda _, m: (None, f(m)), None, m)[1],
    "carry": lambda f, m: tw.scan(lambda m, _: (m, f(m)), m, length=3)[1],
}


@both_ways
@pytest.mark.parametrize("name", OVER_COPIES)
def test_a_copy_that_reaches_the_original_is_refused(cpu, outer, name):
    model, over = nn.Module(), OVER_COPIES[name]
    model.gain = tw.array(XS)
    check(outer(lambda: over(lambda _: model.gain.sum(), model))(), np.full(3, XS.sum()), 1e-5)
    model.helper, column = Helper(model), model.gain[:, 0]
    model.first = lambda: column.sum()
    for function in (lambda m: m.helper.total(), lambda m: m.first()):
        with pytest.raises(ValueError, match="reaches the original's"):
            outer(functools.partial(over, function, model))()


@both_ways
@pytest.mark.parametrize("inner", [lambda f: f, tw.checkpoint])
def test_a_kept_window(cpu, outer, inner):
    def loss(m, i):
        m.h = (m.w[0] * tw.arange(6.0))[i : i + 2]
        return m.h.sum()

    cell = Cell(False)
    assert outer(tw.grad(inner(loss)))(cell, tw.array(2)).w.tolist() == [5, 0]
    assert (cell.h * 1).tolist() == [1, 1.5]


def test_a_rule_leaves_no_made_up_cotangent(cpu):
    cell, same = Cell(False), tw.custom_vjp(lambda x: x * 1)
    same.defvjp(lambda x: (x * 1, None), lambda _, dy: (setattr(cell, "h", dy * 1), dy)[1:])
    tw.grad(lambda x: (3 * same(x)).sum())(W), tw.jacrev(same)(W), tw.jacfwd(same)(W)
    assert (cell.h * 1).tolist() == [3, 3]


@both_ways
def test_the_tensors_of_a_model_that_is_used_in_their_place(cpu, outer):
    model = nn.Linear(2, 1)
    with pytest.raises(ValueError, match=r"grad: .* Differentiate in the module itself"):
        outer(lambda: tw.grad(lambda _: model(W).sum())(model.state_dict()))()
    with pytest.raises(ValueError, match=r"vjp: .* Differentiate in the module itself"):
        outer(lambda: tw.vjp(lambda _: model(W), model.state_dict())[0])()
    assert outer(lambda: tw.grad(lambda _: tw.ones(()))(model.bias))().tolist() == [0]


def test_a_module_without_a_constructor_takes_no_arguments():
    with pytest.raises(TypeError, match="takes no arguments"):
        nn.Tanh(3)


def test_the_function_gets_the_module_itself(cpu):
    model, seen = nn.Linear(2, 1), []
    note = lambda m, *_: (seen.append(m), m.bias.sum())[1]  # noqa: E731
    tw.grad(note)(model), tw.vmap(note, (None, 0))(model, XS), tw.cond(True, note, note, model)
    assert all(each is model for each in seen)


@both_ways
def test_other_arguments_are_constants(cpu, outer):
    cell = Cell(False)
    first, second = outer(tw.grad(lambda a, b: (a.w * 2 + b.w * 3).sum(), (0, 1)))(cell, cell)
    assert (first.w.tolist(), second.w.tolist()) == ([2, 2], [3, 3])
    check(outer(tw.grad(lambda m, anchor: (m.w * anchor["w"]).sum()))(cell, dict(cell.named_parameters())).w, W)
    check(outer(tw.grad(lambda w: (w * cell.w).sum()))(cell.w), W)


@both_ways
@pytest.mark.parametrize("inner", [lambda f: f, tw.checkpoint, tw.jit])
def test_weights_that_are_views(cpu, outer, inner):
    model, flat = nn.Module(), tw.arange(12.0)
    model.a, model.b = tw.array(XS), flat[2:6].reshape(2, 2)
    model.c, early = model.a.T, model.a[0]

    def loss(m):
        row = m.c[0]
        return inner(
            lambda: model.a.sum() + 2 * model.c.sum() + row.sum() + 3 * tw.diagonal(model.b).sum() + early[0]
        )()

    jitted = tw.jit(lambda: model.b.sum())
    jitted()
    gradients = outer(tw.grad(lambda m: loss(m) + jitted()))(model)
    assert [x.tolist() for x in gradients.parameters()] == [
        [[2, 1], [1, 1], [1, 1]],
        [[4, 1], [1, 4]],
        [[3] * 3, [2] * 3],
    ]
    flat += 1
    assert model.b.tolist() == [[3, 4], [5, 6]]


@both_ways
def test_a_module_as_an_argument_of_custom_vjp(cpu, outer):
    model, x = Storing("a lambda", W), tw.array(XS[0])
    model.twin = model.gain
    model.register_buffer("total", tw.zeros(()))

    @tw.custom_vjp
    def doubled(m):
        m.total = m.total + 1
        return m(x)

    doubled.defvjp(lambda m: (doubled(m), m), lambda m, dy: tw.vjp(lambda m: m(x), m)[1](2 * dy))
    check(outer(tw.grad(doubled))(model).gain, 4 * W * XS[0], 1e-5)
    assert model.total.item() == 1


# Threads


@needs_threads
def test_threads_share_a_model(cpu):
    class Averaging(Storing):
        def forward(self, x):
            y = super().forward(x)
            self.mean, self.last = 0.5 * self.mean + y, y
            self.history.append(y * 2)
            self.calls[threading.get_ident()] = self.calls.get(threading.get_ident(), 0) + 1
            return y

    model = Averaging("a lambda", W)
    model.history, model.calls, model.unused = [], {}, tw.ones(3)
    model.register_buffer("mean", tw.zeros(()))

    def work(i):
        x = tw.array(XS[i])
        for _ in range(30):
            if i:
                gradients = tw.grad(lambda models: models[0](x))([model])[0]
                check(gradients.gain, 2 * W * XS[i], 1e-5)
                assert gradients.unused.tolist() == [0, 0, 0]
            else:
                check(tw.array(np.asarray(model(x))), (W**2 * XS[0]).sum(), 1e-5)

    in_threads(work, 3)
    assert {type(x._value) for x in (model.gain, model.mean, model.last, *model.history)} == {Concrete}
    assert len(model.history) == sum(model.calls.values()) == 90


@needs_threads
def test_a_write_from_another_thread_is_kept(cpu):
    cell = Cell(False)

    def loss(m):
        (writer := threading.Thread(target=lambda: m.w.__iadd__(1))).start()
        writer.join()
        return (m.w**2).sum()

    check(tw.grad(loss)(cell).w, 2 * W)
    check(cell.w, W + 1)


@needs_threads
def test_a_worker_gives_the_gradient_or_an_error(cpu):
    model, interval = nn.Linear(2, 1), sys.getswitchinterval()
    with ThreadPoolExecutor(1) as pool:
        gradients = tw.grad(lambda m: pool.submit(contextvars.copy_context().run, m, W).result().sum())(model)
        check(gradients.weight, W[None])
        try:
            sys.setswitchinterval(10)
            with pytest.raises(RuntimeError, match=r"grad: another thread used Linear\.weight"):
                tw.grad(lambda m: pool.submit(m, W).result().sum())(model)
        finally:
            sys.setswitchinterval(interval)


def by_pool(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def by_thread(function):
    results = []
    (thread := threading.Thread(target=lambda: results.append(function()))).start()
    thread.join()
    return results[0]


@needs_threads
@pytest.mark.parametrize("in_worker", [by_pool, by_thread])
@pytest.mark.parametrize("inner", [lambda f: f, tw.jit])
def test_a_workers_share_is_not_lost(cpu, in_worker, inner):
    model, x, kept, interval = nn.Linear(2, 1), tw.array(W), [], sys.getswitchinterval()
    (forward := inner(model))(x)

    def gradient(outer, use):
        return outer(tw.grad(lambda m: m(x).sum() + use(in_worker(lambda: forward(x)).sum() * 2)))(model).weight

    try:
        sys.setswitchinterval(10)
        for outer in (lambda f: f, tw.jit):
            with pytest.raises(RuntimeError, match=r"grad: another thread used Linear\.weight"):
                gradient(outer, lambda y: y)
        check(gradient(lambda f: f, tw.stop_gradient), W[None])
        check(gradient(lambda f: f, lambda y: kept.extend([y, np.asarray(y)]) or 0), W[None])
    finally:
        sys.setswitchinterval(interval)
    check(tw.jit(tw.grad(lambda y: y * y))(kept[0]), 4 * model(x).numpy().sum(), 1e-5)


# Ties and random numbers


def tied(_=None):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    model[1].weight = model[0].weight
    return model


RETURNING = {
    "vmap": lambda m: tw.vmap(lambda _: m)(tw.arange(2)),
    "an ensemble": lambda _: tw.vmap(lambda m: m)(tw.vmap(tied)(tw.arange(2))),
    "gradients for each example": lambda m: tw.vmap(tw.grad(lambda m, x: m(x).sum()), (None, 0))(m, XS),
    "rows of scan": lambda _: tw.scan(lambda _, m: (None, m), None, tw.vmap(tied)(tw.arange(2)))[1],
    "a carry": lambda m: tw.scan(lambda m, _: (m, None), m, length=2)[0],
    "cond": lambda m: tw.cond(m[0].weight.sum() > 0, lambda: m, tied),
    "checkpoint": tw.checkpoint(lambda m: m),
    "aux": lambda m: tw.grad(lambda m: (m(W).sum(), m), has_aux=True)(m)[1],
    "stop_gradient": tw.stop_gradient,
}


@both_ways
@pytest.mark.parametrize("name", RETURNING)
def test_ties_are_kept(cpu, outer, name):
    model = outer(RETURNING[name])(tied())
    assert model[0].weight is model[1].weight


@both_ways
@pytest.mark.parametrize("owner", [0, 1, slice(None)])
def test_either_owner_updates_a_tied_weight_once(cpu, outer, owner):
    model = tied()
    optimizer, w = optim.SGD(model[owner], 0.1), model[0].weight.copy()
    outer(lambda: optimizer.step(tw.grad(lambda m: m(XS).sum())(model)[owner]))()
    check(model[1].weight, (w - 0.1 * tw.grad(lambda w: (XS @ w.T @ w.T).sum())(w)).numpy(), 1e-5, 1e-6)


def test_a_copy_keeps_a_tie_through_a_view(backend):
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 3))
    model[0].weight = tw.array(XS).T.copy()
    model[1].weight = model[0].weight.T
    twin = copy.deepcopy(model)
    twin[0].weight += 1
    check(twin[1].weight, XS + 1)
    check(model[1].weight, XS)


class Noisy(nn.Module):
    def __init__(self, seed):
        self.bias, self.rng = tw.zeros(()), tw.random.default_rng(seed)

    def forward(self, x):
        return x + self.bias + self.rng.normal()


DRAWS = {
    "a shared module": lambda: tw.vmap(Noisy(0)),
    "an ensemble": lambda: functools.partial(tw.vmap(Noisy.forward), tw.vmap(lambda _: Noisy(0))(tw.arange(4))),
    "nested": lambda: functools.partial(lambda m, x: tw.vmap(tw.vmap(m))(x.reshape(2, 2)).ravel(), Noisy(0)),
    "checkpoint": lambda: tw.vmap(tw.checkpoint(Noisy(0))),
    "jit": lambda: tw.vmap(tw.jit(Noisy(0))),
    "made inside with no seed": lambda: tw.vmap(lambda x: Noisy(None)(x)),
}


@both_ways
@pytest.mark.parametrize("name", DRAWS)
def test_each_example_has_its_own_draw(cpu, outer, name):
    draw = outer(DRAWS[name]())
    assert len({*draw(tw.zeros(4)).tolist(), *draw(tw.zeros(4)).tolist()}) == 8


# Failures

ROWS = tw.array(XS, device="cpu")
REFUSED = [
    (lambda m: tw.vmap(m)(ROWS), ValueError, r"vmap: .* differs between the examples to Cell\.h, which they share"),
    (lambda m: tw.vmap(tw.grad(Cell.forward), (None, 0))(m, ROWS), ValueError, r"vmap: .* Cell\.h"),
    (lambda m: tw.vmap(lambda x: m.history.append(x))(ROWS), ValueError, r"vmap: .* Cell\.history\[0\]"),
    (lambda m: tw.vmap(lambda x: m.h.__iadd__(x))(ROWS), ValueError, "vmap: the function wrote"),
    (lambda m: tw.vmap(lambda x: tw.cond(x[0] > 0, m, tw.sum, ROWS[0]))(ROWS), TypeError, r"cond: .* Cell\."),
    (lambda m: tw.jit(by_while)(m, ROWS), TypeError, r"while_loop: .* Cell\.calls goes from 0 to 1"),
    (lambda m: tw.jit(by_cond)(m, ROWS), TypeError, r"cond: .* Cell\."),
    (lambda m: tw.checkpoint(lambda x: m(x) + x[2])(ROWS[0]), IndexError, ".* 2"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), REFUSED)
def test_a_refusal_leaves_the_module_as_it_was(cpu, mistake, kind, pattern):
    cell = Cell(True)
    before = dict(vars(cell))
    check_mistake(lambda _: mistake(cell), kind, pattern)
    assert vars(cell).keys() == before.keys()
    assert all(vars(cell)[name] is each for name, each in before.items())
    check_state(cell, [x.numpy() for x in state_of(Cell(True))])
    assert cell.history == []


@pytest.mark.parametrize("name", ["plain", "checkpoint", "scan in checkpoint", "a vmap of one"])
def test_an_interrupt_leaves_no_tracer(cpu, name):
    def run(cell, stop):
        """Raises at the start of that call of a Python function, which is where Ctrl-C is taken."""
        calls = 0

        def count(frame, event, _):
            nonlocal calls
            if "tensorweft" in frame.f_code.co_filename and not frame.f_code.co_flags & 0x20:  # no generator
                calls += 1
                if calls == stop:
                    raise KeyboardInterrupt

        tracer = sys.gettrace()
        try:
            sys.settrace(count)
            tw.grad(PASSES[name])(cell, ROWS[:1])
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        return calls

    run(Cell(True), 0)
    for stop in random.Random(0).sample(range(1, run(Cell(True), 0)), 20):
        run(cell := Cell(True), stop)
        for x in [cell.w, *cell.state_dict().values(), *cell.history, getattr(cell, "last", cell.w)]:
            assert type(x._value) in (Concrete, Outdated), stop
            assert np.isfinite(x * 1).all()
