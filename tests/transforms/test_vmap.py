"""`vmap` as a user meets it. Its rules have tests of their own, in test_batching.py."""

import functools
import gc
import itertools
import math
import operator
import re
import warnings

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.backends.devices import find_backend
from tensorweft.plugin import (
    ENGINE,
    register_batching,
    register_decomposition,
    register_gradient,
    register_kernel,
    register_shape,
)
from tensorweft.transforms.pytree.tree import leaves, tree_map
from tensorweft.transforms.vmap import interpreter
from tensorweft.transforms.vmap.interpreter import flat_vmap
from tests.conftest import shared_backend
from tests.ops.every_op.test_catalogue import SIZE_FROM_DATA, run, usual_arguments
from tests.support import minimal_backend
from tests.support.catalogue import CALLS, function, results
from tests.support.helpers import check, check_mistake, on_host, sample

pytestmark = pytest.mark.usefixtures("cpu")

A, B, V = sample((2, 3, 4)), sample((4, 3), seed=1), sample(3, seed=2)

AXES = {
    "negative axes": lambda vmap: vmap(lambda a, b: a * b, (-2, -1), -1)(A, B),
    "a list": lambda vmap: vmap(lambda a, b: a @ b, [0, None], 2)(A, B),
    "a prefix": lambda vmap: vmap(lambda p, v: p["a"][0] * p["a"][1] + p["b"] * v, ({"b": None, "a": 1}, 0))(
        {"a": (A, B), "b": A[0, 0]}, V
    ),
    "results": lambda vmap: vmap(lambda v: (v, {"x": [v * B, None], "y": B}), 0, (0, {"x": 1, "y": None}))(V),
    "keywords": lambda vmap: vmap(lambda a, *, v: a * v, None)(B, v=V),
    "constants": lambda vmap: vmap(lambda v: (1.5, B), out_axes=-1)(V),
    "only a size": lambda vmap: vmap(lambda b: b, None, axis_size=2)(B),
    "no arguments": lambda vmap: vmap(lambda: 7, axis_size=3)(),
    "None": lambda vmap: vmap(lambda v, nothing: (v, nothing))(V, None),
    "empty": lambda vmap: vmap(lambda a: (a @ B).max(0), out_axes=1)(A[:0]),
    "outer": lambda vmap: vmap(vmap(operator.sub, (None, 0)), (1, None), 2)(B, V),
    "a closure": lambda vmap: vmap(lambda a: vmap(lambda row, v: (a * row).sum(1) + v)(a, V))(A),
    "out of a closure": lambda vmap: vmap(lambda v: vmap(lambda _: v, out_axes=None)(B))(V),
}


@on_host
def by_jax(name):
    import jax

    return tree_map(np.asarray, AXES[name](jax.vmap))


@pytest.mark.parametrize("name", AXES)
def test_axes_mean_what_they_do_in_jax(name):
    got, want = AXES[name](tw.vmap), by_jax(name)
    assert tree_map(np.shape, got) == tree_map(np.shape, want)
    for ours, theirs in zip(leaves(got), leaves(want), strict=True):
        check(tw.asarray(ours), theirs, 1e-5, 1e-6)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - SIZE_FROM_DATA))
def test_every_function_agrees_with_a_loop(name):
    first = usual_arguments(name, 4)
    examples = [first, [x.T for x in first], [x[::-1] for x in first]]
    mapped = tw.vmap(lambda *xs: results(CALLS[name](function(tw, name), *xs)))
    loop = zip(*(run(name, each) for each in examples), strict=True)
    for got, want in zip(mapped(*map(np.stack, zip(*examples, strict=True))), loop, strict=True):
        check(got, np.stack(want), *(1e-5, 1e-6) * (got.dtype.kind in "fc"))


def test_what_is_not_mapped_passes_as_it_is():
    x, seen = tw.ones(2), []
    label = tw.vmap(lambda *args: seen.extend(args) or "done", (0, None, None, None), None)(V, x, B, "text")
    assert (label, seen[0].shape) == ("done", ())
    assert all(map(operator.is_, seen[1:], (x, B, "text")))
    assert tw.vmap(operator.mul, (0, None))(tw.ones(2, "int8"), 3).dtype == "int8"


@pytest.mark.parametrize("product", [lambda x, w: x @ w, lambda x, w: w.T @ x.T, lambda x, w: w.T @ x[0]])
def test_a_shared_matrix_meets_the_batch_in_one_plain_product(product):
    ranks = []
    register_kernel("MatMul", "cpu", override=True)(lambda a, b, dtype: ranks.append((a.ndim, b.ndim)) or a @ b)
    check(tw.vmap(product, (0, None))(A, tw.array(B)), np.stack([product(a, B) for a in A]), 1e-5, 1e-6)
    assert ranks == [(2, 2)]


@pytest.fixture(params=["cpu", "webgpu", "minimal"])
def any_backend(request, use):
    minimal_backend.register()
    use(shared_backend("webgpu") if request.param == "webgpu" else find_backend(request.param))


def test_gradients_for_each_example(any_backend):
    def loss(w, x, label):
        return -tw.nn.log_softmax(x @ w)[label]

    x, labels = A[0], np.int32([2, 0, -1])
    weights = np.exp(x @ B)
    errors = weights / weights.sum(1, keepdims=True) - np.eye(3, dtype=np.float32)[labels]
    want = x[:, :, None] * errors[:, None]
    check(tw.vmap(tw.grad(loss), (None, 0, 0))(B, x, labels), want, 1e-5, 1e-6)
    check(tw.jit(tw.vmap(tw.grad(loss), (None, 0, 0)))(*map(tw.array, (B, x, labels))), want, 1e-5, 1e-6)
    check(tw.grad(lambda w: tw.vmap(loss, (None, 0, 0))(w, x, labels).sum())(B), want.sum(0), 1e-5, 1e-6)


def test_a_stray_index_does_not_reach_the_next_example():
    x, at = tw.array([[1, 2], [3, 4], [5, 6]]), tw.array([2, -3, -1])
    assert tw.vmap(lambda row, i: row.at[i].get(mode="fill", fill_value=0))(x, at).tolist() == [0, 0, 6]
    assert tw.vmap(lambda row, i: row.at[i].set(9, mode="drop"))(x, at).tolist() == [[1, 2], [3, 4], [5, 9]]


def test_an_infinite_tap_spoils_only_its_own_sums():
    taps = np.float32([np.inf, 1, 2])
    check(tw.vmap(lambda a: tw.convolve(a, taps))(A[0]), np.stack([np.convolve(a, taps) for a in A[0]]), 1e-6)


def test_a_singular_matrix_raises_as_in_a_loop():
    matrices = np.float32([[[2, 0], [0, 4]], [[1, 1], [1, 1]]])
    check(tw.vmap(tw.linalg.inv)(matrices[:1]), np.linalg.inv(matrices[:1]))
    for factorize in (tw.linalg.inv, tw.linalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            tw.vmap(factorize)(matrices)
    (good, bad), _ = tw.vmap(lambda x: ENGINE.run_kernel("Cholesky", {"x": x}, {}))(matrices)
    check(good, np.linalg.cholesky(matrices[0]))
    assert tw.isnan(bad).all()


@pytest.mark.parametrize("order", list(itertools.permutations(["grad", "jit", "vmap"])), ids=" of ".join)
def test_transforms_compose_in_any_order(order):
    transforms = {"grad": lambda f: tw.grad(lambda x: f(x).sum()), "jit": tw.jit, "vmap": tw.vmap}
    composed = functools.reduce(lambda f, name: transforms[name](f), order[::-1], lambda x: tw.sin(x) * x[-1])
    want = np.cos(B) * B[:, -1:]
    want[:, -1] += np.sin(B).sum(1)
    check(composed(tw.array(B)), want, 1e-5, 1e-6)


def test_writes_inside_the_function():
    def fill(x):
        y = tw.zeros((2, 3))
        row = y[1]
        y[0, 0] = x
        row[1:] += x
        y[y < 0] = 7
        return y

    assert tw.vmap(fill)(tw.array([1.0, -2.0])).tolist() == [[[1, 0, 0], [0, 1, 1]], [[7, 0, 0], [0, 7, 7]]]


@pytest.mark.parametrize("transform", [lambda f: f, tw.jit])
def test_writes_to_arguments_reach_the_caller(transform):
    def write(column, same, out, count):
        column[0] = same[1]
        tw.add(1, 2, out=out)
        count += 1
        return same

    x, out, count = tw.arange(9).reshape(3, 3), tw.zeros(2, "int32"), tw.array(0)
    part = x[:, 1:]
    result = transform(tw.vmap(write, (1, 1, 0, None)))(part, part, out, count)
    assert (x.tolist(), out.tolist(), count.item()) == ([[0, 4, 5], [3, 4, 5], [6, 7, 8]], [3, 3], 1)
    result[0] = 0
    assert (result.tolist(), x[0, 1].item()) == ([[0, 0, 0], [5, 5, 8]], 4)


@pytest.mark.parametrize(
    "write",
    [
        lambda total: tw.vmap(operator.iadd, (None, 0))(total[1:], B),
        lambda total: tw.vmap(lambda x: tw.add(total, x[0], out=total))(B),
        lambda total: tw.vmap(tw.grad(lambda x: operator.iadd(total, x[0]).sum()))(B),
        lambda total: tw.vmap(tw.jit(lambda x: operator.iadd(total, x[0])))(B),
        lambda total: tw.jit(tw.vmap(lambda x: operator.iadd(total, x[0])))(B),
        lambda total: tw.vmap(lambda v: tw.vmap(lambda: operator.iadd(total, v), axis_size=2)())(V),
    ],
)
def test_a_refused_write_leaves_the_shared_tensor_as_it_was(write):
    total = tw.ones(4)
    with pytest.raises(ValueError, match=r"^vmap: the function wrote .* \(shape \(4,\)\) that they share"):
        write(total)
    assert (total + 1).tolist() == [2, 2, 2, 2]


def test_each_example_draws_its_own_numbers():
    def draw():
        return tw.vmap(lambda: tw.vmap(lambda: tw.random.uniform(2), axis_size=3)(), axis_size=4)()

    tw.random.seed(1)
    first, second, after = draw().numpy(), draw().numpy(), tw.random.uniform(2).numpy()
    assert len({*first.flat, *second.flat, *after}) == 50
    tw.random.seed(1)
    jitted = tw.jit(draw)
    check(jitted(), first)
    check(jitted(), second)
    check(tw.vmap(lambda: tw.random.uniform(2, seed=5), axis_size=3)(), [tw.random.uniform(2, seed=5).numpy()] * 3)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: 1 if x[0] > 0 else 2,
        lambda x: math.sin(x[0]),
        lambda x: x[x > 0],
        lambda x: tw.zeros(x.argmax()),
        lambda x: tw.unique(x),
        lambda x: np.asarray(x),
    ],
)
def test_reading_an_example_names_the_line_and_the_remedy(read):
    line = re.escape(f"test_vmap.py:{read.__code__.co_firstlineno}")
    with pytest.raises(TypeError, match=rf"{line} .*vmap.*tw\.where or tw\.cond"):
        tw.vmap(read)(B)


def test_an_example_can_be_shown():
    texts = tw.vmap(lambda x: (repr(x), f"{x}"), out_axes=None)(B)
    assert all("shape=(3,), dtype=float32" in text for text in texts)


def write_both(a, b):
    a[0], b[0] = 7, 8


def test_writes_to_two_parts_of_one_tensor():
    x = tw.zeros((2, 3))
    tw.vmap(write_both)(x[:, 2:], x[:, :2])
    assert x.tolist() == [[8, 0, 7]] * 2


def leak(x):
    kept = []
    tw.vmap(kept.append)(x)
    return kept[0] + 1


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (tw.vmap, TypeError, "vmap: fun must be a function"),
        (lambda x: tw.vmap(tw.sin, 1.0), TypeError, "vmap: each of in_axes must be an integer, but got 1.0"),
        (lambda x: tw.vmap(tw.sin, {"x": 0}), TypeError, "vmap: in_axes is for the positional arguments"),
        (lambda x: tw.vmap(tw.sin, axis_size=-1), ValueError, "vmap: axis_size must not be negative"),
        (lambda x: tw.vmap(tw.sin, (0, 0))(x), ValueError, r"vmap: in_axes has \(0, 0\) for args, .* \('\*',\)"),
        (lambda x: tw.vmap(len, ({"a": 0},))({"b": x}), ValueError, r"vmap: in_axes has {'a': 0} for args\[0\]"),
        (lambda x: tw.vmap(tw.sin, 0, (0,))(x), ValueError, r"vmap: out_axes has \(0,\) for result"),
        (lambda x: tw.vmap(tw.sin, -3)(x), ValueError, r"vmap: args\[0\] \(shape \(2, 3\)\) cannot be mapped"),
        (lambda x: tw.vmap(tw.add)(x, 1), ValueError, r"vmap: args\[1\] \(shape \(\)\) cannot be mapped"),
        (lambda x: tw.vmap(tw.sin, 0, 2)(x), ValueError, r"vmap: result \(shape \(3,\)\) cannot be mapped"),
        (lambda x: tw.vmap(tw.add)(x, x.T), ValueError, r"vmap: .* args\[0\] has 2 and args\[1\] has 3"),
        (lambda x: tw.vmap(tw.sin, axis_size=5)(x), ValueError, r"vmap: .* axis_size has 5 and args\[0\] has 2"),
        (lambda x: tw.vmap(tw.sin, None)(x), ValueError, "vmap: no argument is mapped"),
        (lambda x: tw.vmap(tw.sin, 0, None)(x), ValueError, "vmap: out_axes is None for result"),
        (lambda x: tw.vmap(lambda row: row @ x)(x), ValueError, r"matmul: the last axis of a \(shape \(3,\)\)"),
        (lambda x: tw.vmap(write_both)(x[:, 1:], x[:, :2]), ValueError, r"vmap: .* args\[0\] and to args\[1\], which"),
        (leak, RuntimeError, r"add: a tensor \(shape \(3,\)\) escaped from a vmap"),
    ],
)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


def test_memory_is_released_without_the_collector():
    x = tw.array(B)
    gc.collect()
    before = tw.memory().live_bytes
    gc.disable()
    try:
        tw.vmap(lambda row, shared: tw.exp(row) * shared, (0, None))(x + 1, x + 2)
        assert tw.memory().live_bytes == before
    finally:
        gc.enable()


def test_a_batched_call_leaves_results_unbatched_where_it_can():
    (total, twice), batched = flat_vmap(lambda xs: [sum(xs), xs[1] * 2], [tw.array(B), tw.array(V)], [True, False], 4)
    assert batched == [True, False]
    check(total, B + V)
    check(twice, V * 2)


@pytest.fixture
def blend(monkeypatch):
    """A plugin's op, with a list, a missing input, an attr and two results."""
    monkeypatch.setattr(interpreter, "_WARNED", set())
    register_kernel("Blend", "cpu")(lambda xs, shift, by: (xs[0] * by + xs[1], xs[0].max()))
    return lambda a, b: ENGINE.run_kernel("Blend", {"xs": [a, tw.asarray(b)], "shift": None}, {"by": 2})


def check_blend(blend, a=B):
    total, most = tw.vmap(blend, (0, None))(a, V)
    check(total, a * 2 + V)
    check(most, a.max(1))


def test_a_plugins_kernel_with_no_rule_loops_and_warns_once(blend):
    with pytest.warns(UserWarning, match="^vmap: kernel Blend has no batching rule.*register_batching") as seen:
        check_blend(blend)
        check_blend(blend, B[:0])
    assert [each.filename for each in seen] == [__file__]


def test_a_plugins_rule_gets_the_whole_batch(blend):
    calls = []

    @register_batching("Blend")
    def rule(batched, /, xs, shift, by):
        calls.append((batched, [x.shape for x in xs], shift))
        return xs[0] * by + xs[1], xs[0].max(1)

    check_blend(blend)
    assert calls == [({"xs"}, [(4, 3), (4, 3)], None)]


def test_a_decomposition_stands_in_for_a_rule(blend):
    register_decomposition("Blend")(lambda xs, shift, by: (xs[0] * by + xs[1], xs[0].max()))
    with tw.profile() as seen:
        check_blend(blend)
    assert "Blend" not in seen.kernels


def test_a_decomposition_that_reads_its_input_gives_way_to_the_loop(blend):
    register_decomposition("Blend")(lambda xs, shift, by: (xs[0] * by + xs[1], tw.array(max(xs[0].tolist()))))
    with pytest.warns(UserWarning, match="register_batching"):
        check_blend(blend)


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_plugins_gradient_holds_without_a_batching_rule(decomposed):
    register_kernel("Snap", "cpu")(lambda x, by: np.rint(x * by))
    register_gradient("Snap")(lambda dy, y, /, x, by: {"x": lambda: dy * by, "by": lambda: dy * x})
    if decomposed:
        register_decomposition("Snap")(lambda x, by: tw.round(x * by))
    mapped = tw.vmap(lambda x, by: ENGINE.run_kernel("Snap", {"x": x, "by": by}, {}), (0, None))
    with warnings.catch_warnings(action="error" if decomposed else "ignore"):
        by_x, by_factor = tw.grad(lambda *xs: mapped(*xs).sum(), (0, 1))(B, V)
    check(by_x, np.broadcast_to(V, B.shape))
    check(by_factor, B.sum(0), 1e-6)
    if decomposed:
        check(tw.grad(lambda x: tw.jit(mapped)(x, tw.array(V)).sum())(B), by_x.numpy())
        check(tw.jvp(mapped, (B, V), (B, 0 * V))[1], B * V)
        nested = tw.vmap(tw.jit(mapped), (None, 0))
        by_x, by_factor = tw.grad(lambda *xs: nested(*xs).sum(), (0, 1))(B, np.stack([V, 2 * V]))
        check(by_x, np.broadcast_to(3 * V, B.shape), 1e-6)
        check(by_factor, np.stack([B.sum(0)] * 2), 1e-6)


@pytest.mark.parametrize(
    ("rule", "pattern"),
    [
        (lambda xs: (xs[0].T, xs[0].max(1)), r"shape \(3, 4\) on cpu, where .* a first axis of 4"),
        (lambda xs: (xs[0], xs[0].max()), r"shape \(\) on cpu"),
        (lambda xs: (xs[0], None), "None"),
        (lambda xs: (xs[0], xs[0]), r"a tuple of 2 \(shape \(3,\) of float32, shape \(3,\)"),
        (lambda xs: xs[0], r"shape \(3,\) of float32 for"),
    ],
)
def test_a_plugins_rule_is_checked(blend, rule, pattern):
    register_shape("Blend")(lambda xs, shift, by: (xs[0], ((), xs[0].dtype)))
    register_batching("Blend")(lambda batched, /, xs, shift, by: rule(xs))
    with pytest.raises(RuntimeError, match=f"the batching rule 'Blend' of module {__name__} returned {pattern}"):
        check_blend(blend)


def test_a_plugins_rule_for_a_built_in_kernel_needs_override(cpu):
    with pytest.raises(ValueError, match="override=True"):
        register_batching("Exp")(lambda batched, /, x: x)
    register_batching("Exp", override=True)(lambda batched, /, x: x + 1)
    assert tw.vmap(tw.exp)(tw.ones(2)).tolist() == [2, 2]
