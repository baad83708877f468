"""custom_vjp, checkpoint, and derivatives and batches of jitted functions."""

import functools
import gc

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, check_mistake
from tests.transforms.test_control import modes, peak_of

pytestmark = pytest.mark.usefixtures("cpu")

GRADS = {
    "grad": tw.grad,
    "jit grad": lambda f, *args: tw.jit(tw.grad(f, *args)),
    "grad jit": lambda f, *args: tw.grad(tw.jit(f), *args),
}
grads = pytest.mark.parametrize("grad", GRADS.values(), ids=GRADS)


def with_rule(fun, bwd, fwd=None, **options):
    f = tw.custom_vjp(fun, **options)
    f.defvjp(fwd or (lambda *args: (fun(*args), None)), bwd)
    return f


@grads
def test_trees_none_keywords_and_fixed_arguments(grad):
    @functools.partial(tw.custom_vjp, nondiff_argnums=(0,))
    def f(function, pair, index, scale=2.0):
        return {"y": function(pair["a"]) * pair["b"][0] * scale, "index": index + 1, "unused": pair["a"]}

    def backward(function, kept, dy):
        assert (function, kept["label"], dy["index"].dtype) == (tw.square, "text", tw.int32)
        return {"b": None, "a": dy["y"] * kept["b"] + dy["unused"]}, None, None

    f.defvjp(lambda *args: (f(*args), {"label": "text", "b": args[1]["b"][0]}), backward)
    slopes = grad(lambda p: f(tw.square, p, index=tw.array(1))["y"])({"a": 3.0, "b": [5.0, 7.0]})
    assert (slopes["a"].item(), [each.item() for each in slopes["b"]]) == (5, [0, 0])
    assert f(tw.square, {"a": tw.array(3.0), "b": [5.0]}, 1)["y"].item() == 90


def test_without_jit_or_vmap_the_functions_are_plain_python():
    calls = []

    def forward(x):
        calls.append("fwd")
        return abs(x), x.item()

    f = with_rule(
        lambda x: calls.append("fun") or (x if x > 0 else -x), lambda x, dy: (dy * 3 if x > 0 else -dy,), forward
    )
    assert [f(tw.array(-2.0)).item(), tw.grad(f)(2.0).item(), tw.jvp(f, (-2.0,), (5.0,))[1].item()] == [2, 3, -5]
    assert calls == ["fun", "fwd", "fwd"]


def scaled_gradient(x, scale):
    return with_rule(lambda x: x, lambda _, dy: (dy * scale,))(x)


@grads
def test_bwd_closes_over_a_traced_tensor(grad):
    assert [each.item() for each in grad(scaled_gradient, (0, 1))(tw.array(1.0), tw.array(3.0))] == [3, 0]
    scales = tw.array([2.0, 5.0])
    assert grad(lambda x: tw.vmap(lambda scale: scaled_gradient(x, scale))(scales).sum())(1.0).item() == 7
    assert tw.vmap(grad(scaled_gradient), (None, 0))(tw.array(1.0), scales).tolist() == [2, 5]


@grads
def test_a_closed_over_tensor_gets_the_functions_own_gradient(grad):
    def f(x, w):
        return with_rule(lambda x: x * w * w, lambda _, dy: (dy * w * 100,))(x)

    assert [each.item() for each in grad(f, (0, 1))(tw.array(2.0), tw.array(3.0))] == [300, 12]
    assert tw.jvp(f, (2.0, 3.0), (1.0, 1.0))[1].item() == 312


@grads
def test_a_fixed_tensor_is_a_constant(grad):
    f = with_rule(tw.multiply, lambda limit, _, dy: (tw.minimum(dy, limit),), nondiff_argnums=0)
    assert grad(lambda x: 9 * f(x * 2, x))(tw.array(2.0)).item() == 4


@grads
def test_the_three_functions_write_once(grad):
    runs, seen = tw.zeros(()), tw.zeros(())

    def fun(x):
        runs[...] += 1
        return x

    def backward(_, dy):
        seen[...] += dy
        return (dy,)

    gradient = grad(lambda x: 3 * with_rule(fun, backward)(x))
    assert [gradient(tw.array(1.0)).item() for _ in range(2)] + [(runs + 0).item(), (seen + 0).item()] == [3, 3, 2, 6]


@modes
def test_a_checkpoint_keeps_only_its_inputs(mode):
    def block(x):
        for _ in range(6):
            x = tw.tanh(x)
        return x

    def kept_by(f):
        gc.collect()
        before, held = tw.memory().live_bytes, tw.vjp(mode(f), x)
        return (tw.memory().live_bytes - before) // x.nbytes, held[1](x)[0]

    def network(block):
        return mode(tw.grad(lambda x: functools.reduce(lambda x, _: block(x), range(6), x).sum()))

    x = tw.ones(10_000)
    (plain, want), (saved, got) = kept_by(block), kept_by(tw.checkpoint(block))
    assert (plain, saved) == (6, 1)
    check(got, want.numpy(), 1e-6)
    assert peak_of(network(tw.checkpoint(block)), x) < peak_of(network(block), x) / 2


@grads
def test_a_checkpoint_repeats_its_random_numbers_and_not_its_effects(grad, capsys):
    noise, runs = tw.zeros(3), tw.zeros(())

    def f(w):
        @tw.checkpoint
        def noisy(x):
            noise[...] = tw.random.normal(3)
            runs[...] += tw.stop_gradient(w[0])
            return tw.debug.print(x * w * noise, "here").sum()

        return noisy(2.0)

    gradient, draws = grad(f), []
    for _ in range(2):
        check(gradient(tw.ones(3)), 2 * noise.numpy(), 1e-6)
        draws += noise.tolist()
    assert ((runs + 0).item(), capsys.readouterr().out, len(set(draws))) == (2, "here\nhere\n", 6)


def test_static_arguments_of_a_checkpoint():
    f = tw.checkpoint(lambda x, flag, n: (x**n if flag else x, "label"), static_argnums=1)
    slope, label = tw.grad(f, has_aux=True)(2.0, tw.array(True), n=3)
    assert (slope.item(), label) == (12, "label")


@pytest.mark.parametrize("transform", [tw.grad, tw.jacfwd, tw.hessian, tw.vmap, lambda f: tw.vmap(tw.grad(f))])
def test_what_a_transform_makes_of_a_jitted_function_is_derived_once(transform, monkeypatch):
    def f(x):
        return (tw.sin(x) * x).sum()

    transformed, x = transform(tw.jit(f)), tw.arange(4.0).reshape(2, 2)
    transformed(x)
    monkeypatch.setattr("tensorweft.transforms.staging.tracing.Trace.run", None)
    check(transformed(x + 1), transform(f)(x + 1).numpy(), 1e-5)


def test_the_gradient_of_a_jitted_function_runs_nothing_twice_or_unasked():
    f = tw.jit(lambda a, b: (tw.exp(a) * tw.sin(b), tw.sqrt(a - 1)))
    with tw.profile() as profile:
        slope, _ = tw.grad(f, has_aux=True)(tw.array(1.0), tw.array(2.0))
    check(slope, np.float32(np.e * np.sin(2)), 1e-6)
    assert [profile.kernels.count(name) for name in ("Exp", "Sin", "Cos", "Divide")] == [1, 1, 0, 0]


def test_a_pull_back_can_be_jitted():
    pull_back = tw.vjp(tw.jit(lambda x: x * x), tw.array([1.0, 2.0]))[1]
    assert tw.jit(pull_back)(tw.array([1.0, 10.0]))[0].tolist() == [2, 40]


def gradient_with(bwd, fwd=None, mode=lambda f: f):
    return mode(tw.grad(lambda x: with_rule(tw.sin, bwd, fwd)(x).sum()))


def closes_over_an_inner_variable(x):
    return tw.grad(lambda w: with_rule(lambda x: x * w, lambda _, dy: (dy,))(x).sum())(1.0)


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (tw.custom_vjp(tw.sin), AttributeError, r"custom_vjp: for sin, .*sin\.defvjp"),
        (with_rule(tw.sin, print, nondiff_argnums=1), TypeError, "custom_vjp: .*nondiff_argnums"),
        (gradient_with(lambda _, dy: dy), TypeError, "custom_vjp: .*bwd must return a tuple"),
        (gradient_with(lambda _, dy: (dy, dy), mode=tw.jit), TypeError, "custom_vjp: .*each of 1 .*tuple of 2"),
        (gradient_with(lambda _, dy: (dy[0],)), ValueError, r"custom_vjp: .*\(2, 3\).*\(3,\)"),
        (gradient_with(print, tw.sin), TypeError, "custom_vjp: .*fwd must return a pair"),
        (gradient_with(print, lambda x: (x[0], x), tw.jit), TypeError, r"custom_vjp: .*\(2, 3\).*fwd gives"),
        (tw.jacfwd(with_rule(tw.sin, lambda _, dy: (dy.numpy(),))), TypeError, "jacfwd: .*reads its cotangent"),
        (tw.grad(closes_over_an_inner_variable), TypeError, "custom_vjp: the function closes over"),
        (tw.checkpoint(tw.sin, static_argnums=1), ValueError, "checkpoint: static_argnums"),
    ],
)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
