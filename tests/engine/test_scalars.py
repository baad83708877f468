"""What NumPy gives as a scalar is never changed by ``+=``. A 0-d array is, and so is a parameter."""

import copy
import io
import operator
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import nn
from tests.support.helpers import check

VECTOR = np.float32([1, 2, 3])

MAKERS = {
    "sum": lambda xp, v: v.sum(),
    "max": lambda xp, v: xp.max(v),
    "a norm": lambda xp, v: xp.linalg.norm(v * 0),
    "argmax": lambda xp, v: v.argmax(),
    "an element": lambda xp, v: v[1],
    "an element of a view": lambda xp, v: v[None].T[1, 0],
    "an element at a tensor": lambda xp, v: v[v.argmin()],
    "iteration": lambda xp, v: next(iter(v)),
    "flat": lambda xp, v: v.flat[1],
    "take": lambda xp, v: xp.take(v, 1),
    "a dot product": lambda xp, v: v @ v,
    "einsum": lambda xp, v: xp.einsum("i,i", v, v),
    "trace": lambda xp, v: xp.trace(xp.diag(v)),
    "arithmetic": lambda xp, v: -v.sum() * 2,
    "arithmetic on a 0-d array": lambda xp, v: xp.ones(()) * 2,
    "a ufunc of a 0-d array": lambda xp, v: xp.positive(xp.ones(())),
    "the sum of a 0-d array": lambda xp, v: xp.ones(()).sum(),
    "the element of a 0-d array": lambda xp, v: xp.ones(())[()],
    "a scalar's real": lambda xp, v: (v * 1j).sum().real,
    "a real scalar's imag": lambda xp, v: v.sum().imag,
    "a scalar's T": lambda xp, v: v.sum().T,
    "a scalar's squeeze": lambda xp, v: v.sum().squeeze(),
    "a scalar's copy": lambda xp, v: v.sum().copy(),
    "a scalar's deep copy": lambda xp, v: copy.deepcopy(v.sum()),
    "a scalar's astype": lambda xp, v: v.sum().astype("int32"),
    "array": lambda xp, v: xp.array(1.0),
    "zeros": lambda xp, v: xp.zeros(()),
    "full": lambda xp, v: xp.full((), v[0]),
    "zeros_like a scalar": lambda xp, v: xp.zeros_like(v.sum()),
    "array of a scalar": lambda xp, v: xp.array(v.sum()),
    "asarray of a scalar": lambda xp, v: xp.asarray(v.sum()),
    "copy of a scalar": lambda xp, v: xp.copy(v.sum()),
    "an ellipsis on a scalar": lambda xp, v: v.sum()[...],
    "an ellipsis": lambda xp, v: (v + 0)[1, ...],
    "squeeze": lambda xp, v: v.sum(keepdims=True).squeeze(),
    "reshape": lambda xp, v: (v[:1] + 0).reshape(()),
    "where": lambda xp, v: xp.where(v[0] > 0, v[1], v[2]),
    "an array's copy": lambda xp, v: xp.ones(()).copy(),
    "an array's deep copy": lambda xp, v: copy.deepcopy(xp.ones(())),
    "an array's astype": lambda xp, v: xp.ones(()).astype("int32"),
}


def logged(x):
    log = [x]
    for _ in range(2):
        x += 2
        log.append(x)
    return log


def is_updated_in_place(x):
    return operator.iadd(x, 1) is x


def in_a_branch(f):
    return tw.jit(lambda v: tw.cond(v[0] > 0, f, f, v))


MODES = {
    "eager": lambda f: f,
    "jit": tw.jit,
    "grad": lambda f: lambda v: tw.grad(lambda v: (v.sum(), f(v)), has_aux=True)(v)[1],
    "checkpoint": tw.checkpoint,
    "cond": in_a_branch,
}


@pytest.mark.parametrize("name", MAKERS)
def test_updates_are_numpys(cpu, name):
    wanted = [float(x) for x in logged(MAKERS[name](np, VECTOR))]

    def inside(v):
        return tw.stack(logged(MAKERS[name](tw, v)))

    for mode in MODES.values():
        assert mode(inside)(tw.array(VECTOR)).tolist() == wanted
        made = mode(lambda v: MAKERS[name](tw, v))(tw.array(VECTOR))
        if mode is MODES["grad"]:  # its aux can be read, but not computed on
            made = tw.grad(lambda v: (v.sum(), MAKERS[name](tw, tw.stop_gradient(v))), has_aux=True)(VECTOR)[1]
        assert [x.item() for x in logged(made)] == wanted
    assert tw.vmap(inside)(tw.array([VECTOR] * 2)).tolist() == [wanted] * 2


def test_an_energy_is_logged(backend):
    energy, trace = tw.full(4, 4.0).sum(), []
    for _ in range(3):
        energy += 2
        trace.append(energy)
    check(tw.stack(trace), np.float32([18, 20, 22]))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "lshift"])
def test_every_operator_leaves_a_scalar_alone(cpu, name):
    x, update = tw.array([2, 5]).sum(), getattr(operator, f"i{name}")
    assert (update(x, 2).item(), x.item()) == (update(7, 2), 7)


def test_a_scalar_may_grow(cpu):
    total = tw.ones(2, "int32").sum()
    total += VECTOR
    check(total, VECTOR + 2)


def test_a_scalar_has_no_views_but_can_be_assigned_to(backend):
    x = tw.ones(2, "complex64").sum()
    for part in (x[None], x.reshape(1), x[...], tw.asarray(x), tw.atleast_1d(x)):
        part += 1
    assert x.item() == 2
    x[...] -= 1
    tw.multiply(x, 3, out=x)
    x.imag = 4
    assert x.item() == 3 + 4j


def test_files_pickles_devices_and_draws(backend):
    file, rng, scalar, array = io.BytesIO(), tw.random.default_rng(0), tw.ones(2).sum(), tw.ones(())
    tw.save(file, [scalar, {"x": scalar * 1}])
    first, rest = tw.load(file.getvalue())
    arrays = [first, rest["x"], pickle.loads(pickle.dumps(array)), array.to_device("cpu"), tw.from_dlpack(np.ones(()))]
    arrays += [tw.random.normal(()), tw.random.uniform(size=()), rng.normal(size=()), rng.integers(5, size=())]
    assert [is_updated_in_place(x) for x in arrays] == [True] * len(arrays)
    scalars = [pickle.loads(pickle.dumps(scalar)), scalar.to_device("cpu"), rng.normal(), rng.integers(5)]
    assert [is_updated_in_place(x) for x in scalars] == [False] * len(scalars)


# Transforms


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: lambda x: tw.value_and_grad(f)(x)[0]], ids=["directly", "within grad"]
)
def test_jit_tells_its_arguments_apart(backend, wrap, first):
    def update(x):
        before = x
        x += 1
        return before * 1

    jitted = tw.jit(wrap(update))
    for i in (first, 1 - first):
        given, same = ([tw.ones(1).sum(), tw.ones(())][i] for _ in range(2))
        assert (jitted(given).item(), given.item()) == (wrap(update)(same).item(), same.item())
        assert jitted(given - given).item() == 0


def test_jit_traces_once_where_it_makes_no_difference(cpu):
    traces = []
    step = tw.jit(lambda x: traces.append(1) or x - 0.25 * tw.grad(tw.square)(x))
    assert (step(step(tw.array(4.0))).item(), traces) == (1, [1])


@pytest.mark.parametrize("make", [lambda: tw.zeros(()), lambda: tw.zeros(2).sum()], ids=["array", "scalar"])
def test_state_in_a_dict_advances_under_jit(backend, make):
    passed, captured = {"t": make()}, {"t": make()}

    @tw.jit
    def advance(state):
        state["t"] += 1
        captured["t"] += 2

    for _ in range(3):
        advance(passed)
    assert (passed["t"].item(), captured["t"].item()) == (3, 6)


def test_vmap_passes_elements_as_scalars_but_writes_to_trees(backend):
    def advance(x, state):
        x += 1
        state["t"] += x
        return x

    for x in (tw.array(VECTOR), tw.array(VECTOR[::-1])[::-1]):
        state = {"t": tw.zeros(3)}
        check(tw.vmap(advance)(x, state), VECTOR + 1)
        check(x, VECTOR)
        check(state["t"], VECTOR + 1)


@pytest.mark.parametrize("mode", [lambda f: f, tw.jit], ids=["eager", "jit"])
def test_a_carry_keeps_its_kind(backend, mode):
    def step(carry, x):
        before = list(carry)
        for each in carry:
            each += x
        return carry, before

    def run(v):
        return tw.scan(step, [tw.zeros(()), v.sum()], v)

    (array, scalar), (arrays, scalars) = mode(run)(tw.array(VECTOR))
    assert (array.item(), arrays.tolist(), scalar.item(), scalars.tolist()) == (6, [1, 3, 6], 6, [6, 6, 6])
    assert (is_updated_in_place(array), is_updated_in_place(scalar)) == (True, False)


# Parameters


@pytest.mark.parametrize("mode", ["eager", "a jitted gradient", "a jitted step"])
def test_computed_parameters_in_a_list_are_updated(backend, mode):
    gradient = tw.grad(lambda params: (params[0] - 3) ** 2 + (params[1] ** 2).sum())
    gradient = tw.jit(gradient) if mode == "a jitted gradient" else gradient

    def step(params):
        gradients = gradient(params)
        for each in gradients:
            each *= 0.5
        for parameter, each in zip(params, gradients, strict=True):
            parameter -= each

    step = tw.jit(step) if mode == "a jitted step" else step
    for make in (lambda: tw.ones(()), lambda: tw.ones(()) * 0.5):
        step(params := [make(), tw.ones(2)])
        assert [x.tolist() for x in params] == [3, [0, 0]]


def test_descent_on_a_bare_scalar_logs_its_path(backend):
    x, path = tw.ones(8).sum(), []
    for _ in range(3):
        x -= 0.25 * tw.grad(tw.square)(x)
        path.append(x)
    check(tw.stack(path), np.float32([4, 2, 1]))


def test_what_a_module_or_an_optimizer_holds_is_updated(backend):
    def computed():
        return tw.log(tw.array(1.0))

    model, alone = nn.Module(), computed()
    model.scale, model.pair, model.grown = (scale := computed()), (pair := [computed(), computed()]), []
    model.grown.append(computed())
    model.register_buffer("count", count := computed())
    tw.optim.SGD([alone], 0.1)
    assert all(map(is_updated_in_place, [scale, *pair, count, alone]))
    assert all(map(is_updated_in_place, model.parameters()))
    assert is_updated_in_place(model.to("float16").scale)


def test_a_fetch_is_a_scalar(cpu):
    variable, session = tw.graph.Variable(tw.ones(2).sum()), tw.graph.Session()
    assert not is_updated_in_place(session.run(variable.assign_add(1)))
    assert session.run(variable).item() == 3
