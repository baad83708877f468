"""Both forms of a gradient rule: their results, how often they run, and what they keep alive."""

import functools
import operator

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.plugin import (
    ENGINE,
    register_batching,
    register_decomposition,
    register_gradient,
    register_kernel,
    register_shape,
    register_vjp,
)
from tensorweft.transforms.autodiff.thunk_analysis import only_defines_thunks
from tests.support.helpers import check, on_host, sample

RUNS = []


def attend(s, v):
    """The mean of `v` along the last axis, weighted by the softmax of `s`."""
    return ENGINE.run_kernel("Attend", {"s": s, "v": v}, {})


def attend_and_save(s, v):
    return ENGINE.run_kernel("AttendAndSave", {"s": s, "v": v}, {})


def in_ops(xp, s, v):
    log_sum = xp.log(xp.exp(s).sum(-1))
    return (xp.exp(s - log_sum[..., None]) * v).sum(-1), log_sum


def of_s(dy, y, weights, v):
    return dy[..., None] * weights * (v - y[..., None])


def together(y, needed, /, s, v):
    RUNS.append("rule")

    def backward(dy):
        RUNS.append("backward")
        weights = tw.nn.softmax(s, -1)
        return {"s": of_s(dy, y, weights, v) if "s" in needed else None, "v": dy[..., None] * weights}

    return backward


def from_saved(forwarded, needed, /, s, v):
    RUNS.append("rule")
    y, log_sum = forwarded

    def backward(dy):
        RUNS.append("backward")
        weights = tw.exp(s - log_sum[..., None])
        return {"s": of_s(dy, y, weights, v), "v": dy[..., None] * weights}

    return backward


def for_each_input(y, needed, /, s, v):
    RUNS.append("rule")
    return {"s": lambda dy: of_s(dy, y, tw.nn.softmax(s, -1), v), "v": lambda dy: dy[..., None] * tw.nn.softmax(s, -1)}


def thunks(dy, y, /, s, v):
    RUNS.append("rule")
    return {"s": lambda: of_s(dy, y, tw.nn.softmax(s, -1), v), "v": lambda: dy[..., None] * tw.nn.softmax(s, -1)}


def outside_thunks(dy, y, /, s, v):
    RUNS.append("rule")
    weighted = dy[..., None] * tw.nn.softmax(s, -1)
    return {"s": lambda: weighted * (v - y[..., None]), "v": lambda: weighted}


def through_a_helper(dy, y, /, s, v):
    RUNS.append("rule")

    def compute():
        return dy[..., None] * tw.nn.softmax(s, -1)

    weighted = compute()
    return {"s": lambda: weighted * (v - y[..., None]), "v": lambda: weighted}


@pytest.fixture(params=[together, from_saved, for_each_input, thunks, outside_thunks, through_a_helper])
def rule(request, cpu):
    register_kernel("Attend", "cpu")(lambda s, v: in_ops(np, s, v)[0])
    register_shape("Attend")(lambda s, v: (np.broadcast_shapes(s.shape, v.shape)[:-1], s.dtype))
    register_batching("Attend")(lambda batched, /, s, v: attend(s, v))
    register_kernel("AttendAndSave", "cpu")(functools.partial(in_ops, np))
    register_decomposition("AttendAndSave")(functools.partial(in_ops, tw))
    if request.param in (thunks, outside_thunks, through_a_helper):
        register_gradient("Attend")(request.param)
    else:
        register_vjp("Attend", forward=attend_and_save if request.param is from_saved else None)(request.param)
    RUNS.clear()
    return request.param


def loss(f):
    return lambda s, v: (f(s, v) ** 2).sum()


TRANSFORMED = {
    "grad": lambda t, f: t.grad(loss(f), (0, 1)),
    "grad of one input": lambda t, f: t.grad(loss(f), (1,)),
    "second order": lambda t, f: t.grad(lambda s, v: sum((g**2).sum() for g in t.grad(loss(f), (0, 1))(s, v)), (0, 1)),
    "jvp": lambda t, f: lambda s, v: t.jvp(f, (s, v), (s * s, v + 1)),
    "jvp of grad": lambda t, f: lambda s, v: t.jvp(t.grad(loss(f)), (s, v), (s * s, v + 1)),
    "vmap of grad": lambda t, f: t.vmap(t.grad(loss(f), (0, 1)), (0, None)),
    "grad of vmap": lambda t, f: t.grad(loss(t.vmap(f, (0, None))), (0, 1)),
    "jit of grad": lambda t, f: t.jit(t.grad(loss(f), (0, 1))),
    "grad of jit": lambda t, f: t.grad(loss(t.jit(f)), (0, 1)),
    "checkpoint": lambda t, f: t.grad(loss(t.checkpoint(f)), (0, 1)),
}
ARRAYS = sample((3, 4)), sample(4, seed=1)  # the second is broadcast


@functools.cache
def expected(name):
    return from_jax(name)


@on_host
def from_jax(name):
    import jax

    return list(map(np.asarray, TRANSFORMED[name](jax, lambda s, v: in_ops(jax.numpy, s, v)[0])(*ARRAYS)))


@pytest.mark.parametrize("name", TRANSFORMED)
def test_every_form_agrees_with_jax(rule, name):
    for got, want in zip(TRANSFORMED[name](tw, attend)(*map(tw.array, ARRAYS)), expected(name), strict=True):
        check(got, want, 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["grad", "jvp", "vmap of grad", "grad of vmap", "jit of grad"])
def test_a_rule_runs_once(rule, name):
    TRANSFORMED[name](tw, attend)(*map(tw.array, ARRAYS))
    assert (["rule", "backward"] if rule in (together, from_saved) else ["rule"]) == RUNS


def test_the_saving_kernel_runs_only_when_differentiating(rule):
    s, v = map(tw.array, ARRAYS)
    with tw.profile() as plain:
        attend(s, v)
    with tw.profile() as differentiated:
        tw.vjp(attend, s, v)
    assert plain.kernels == ["Attend"]
    assert differentiated.kernels == ["AttendAndSave" if rule is from_saved else "Attend"]


def test_a_pullback_serves_several_cotangents(rule):
    _, pullback = tw.vjp(attend, *map(tw.array, ARRAYS))
    for once, twice in zip(pullback(tw.ones(3)), pullback(tw.full(3, 2.0)), strict=True):
        check(twice, 2 * once.numpy())


def product(a, b):
    return ENGINE.run_kernel("Product", {"xs": [a, b]}, {})


def test_a_rule_that_reads_its_cotangent_gets_the_real_one(cpu):
    register_kernel("Product", "cpu")(lambda xs: xs[0] * xs[1])
    seen = []

    @register_gradient("Product")
    def rule(dy, y, /, xs):
        seen.append(dy.tolist())
        return {"xs": [lambda: dy * xs[1], lambda: 1 / 0]}  # only the needed thunk runs

    assert tw.grad(lambda a: 3 * product(a, tw.array(5.0)))(2.0).item() == 15
    assert seen == [3]


def lean_thunks(dy, y, /, xs):
    others, dtype = xs[::-1], dy.dtype
    return {"xs": [lambda other=other: (dy * other).astype(dtype) for other in others]}


def lean_functions(y, needed, /, xs):
    return {"xs": [lambda dy, other=other: dy * other for other in xs[::-1]]}


def lean_function(y, needed, /, xs):
    b = xs[1]
    return lambda dy: {"xs": [dy * b, None]}


@pytest.mark.parametrize("rule", [lean_thunks, lean_functions, lean_function])
def test_the_tape_keeps_only_what_the_backward_pass_uses(cpu, rule):
    register_kernel("Product", "cpu")(lambda xs: xs[0] * xs[1])
    (register_gradient if rule is lean_thunks else register_vjp)("Product")(rule)
    a, b = tw.ones(1000), tw.full(1000, 2.0)
    before = tw.memory().live_bytes
    total, pullback = tw.vjp(lambda a: product(a + 1, b).sum(), a)
    assert tw.memory().live_bytes - before == total.nbytes
    assert pullback(1.0)[0].tolist() == [2] * 1000
    assert tw.memory().live_bytes - before == total.nbytes


def writes_to_an_input(dy, y, /, xs):
    xs[0] *= dy
    xs[1] *= dy
    return {"xs": lambda: xs[::-1]}


def writes_to_the_result(dy, y, /, xs):
    y /= xs[0]
    return {"xs": [lambda: dy * y, lambda: dy * xs[0]]}


def thunks_write_to_the_cotangent(dy, y, /, xs):
    return {"xs": [lambda other=other: operator.imul(dy, other) for other in xs[::-1]]}


def functions_write_to_the_cotangent(y, needed, /, xs):
    y /= xs[0]
    return {"xs": [lambda dy: operator.imul(dy, y), lambda dy: operator.imul(dy, xs[0])]}


@pytest.mark.parametrize(
    "rule", [writes_to_an_input, writes_to_the_result, thunks_write_to_the_cotangent, functions_write_to_the_cotangent]
)
def test_a_rule_may_write_to_the_tensors_that_it_gets(cpu, rule):
    register_kernel("Product", "cpu")(lambda xs: xs[0] * xs[1])
    (register_vjp if rule is functions_write_to_the_cotangent else register_gradient)("Product")(rule)
    y, pullback = tw.vjp(lambda a, b: 2 * product(a, b), tw.array([1.0, 2.0]), tw.array([3.0, 5.0]))
    assert y.tolist() == [6, 20]
    for _ in range(2):
        assert [each.tolist() for each in pullback(tw.ones(2))] == [[6, 10], [2, 4]]


def calls_in_a_loop(dy, y, /, x):
    found = [lambda: x]
    for _ in range(2):
        x = found[-1]()
        found += [lambda: dy]
    return {"x": found[-1]}


@pytest.mark.parametrize(
    "rule",
    [
        lambda dy, y, /, x: {"x": functools.partial(tw.negative, dy)},
        lambda dy, y, /, x: {"x": (lambda slope: lambda: slope)((lambda: dy * x)())},
        lambda dy, y, /, x: {"x": [lambda each=each: each for each in [dy * k for k in x]]},
        lambda dy, y, /, x: {"x": [f() for f in [lambda: dy]]},
        lambda dy, y, /, x: {"x": [*(dy for _ in x)]},
        lambda dy, y, /, x: {"x": lambda: dy, "y": dy.T},
        lambda dy, y, /, x: (y, dy),
        lambda *args, x: {"x": lambda: args[0]},
        lambda dy, y, /, x: of_s(**locals()),
        calls_in_a_loop,
    ],
)
def test_a_rule_that_may_use_its_cotangent_waits_for_it(rule):
    assert not only_defines_thunks(rule.__code__)


@pytest.mark.parametrize(
    ("rule", "forward", "pattern"),
    [
        (lambda y, needed, /, xs: y, None, "a Tensor, where a dict with a function of dy"),
        (lambda y, needed, /, xs: {"xs": [y, y]}, None, r"a Tensor for xs\[0\], where a function of dy"),
        (lambda y, needed, /, xs: lambda dy: dy, None, "a Tensor, where a dict with a cotangent"),
        (lambda y, needed, /, xs: lambda dy: {"x": dy}, None, r"the keys \['x'\]"),
        (lambda y, needed, /, xs: lambda dy: {"xs": dy}, None, ".* for xs, where a list of 2"),
        (lambda y, needed, /, xs: lambda dy: {"xs": [dy[:2], dy]}, None, r"shape \(2,\) for xs\[0\]"),
        (lean_function, lambda xs: xs[0] * xs[1], ".* from forward, where a pair"),
        (lean_function, lambda xs: (xs[0][:2], None), r"shape \(2,\) of float32 .* where shape \(3,\)"),
    ],
)
def test_a_wrong_rule_is_named(cpu, rule, forward, pattern):
    register_kernel("Product", "cpu")(lambda xs: xs[0] * xs[1])
    register_shape("Product")(lambda xs: xs[0])
    register_vjp("Product", forward=forward)(rule)
    with pytest.raises(RuntimeError, match=rf"the gradient rule 'Product' of module {__name__} returned {pattern}"):
        tw.grad(lambda x: product(x, x).sum())(tw.ones(3))


@pytest.mark.parametrize(
    ("function", "kernel"),
    [
        (lambda a, b: tw.linalg.solve(a, b), "Solve"),
        (lambda a, b: tw.nn.scaled_dot_product_attention(a, a, a, b), "Exp"),
    ],
)
def test_built_in_rules_share_work_among_their_inputs(cpu, function, kernel):
    def count(argnums):
        with tw.profile() as p:
            tw.grad(lambda a, b: function(a, b).sum(), argnums)(tw.eye(3), tw.ones((3, 3)))
        return p.kernels.count(kernel)

    assert count((0, 1)) == count(0) > 0
