"""The deferred style."""

import gc
import weakref

import numpy as np
import pytest
import regression

import tensorweft as tw
from tensorweft.engine.errors import UnknownValueError
from tensorweft.graph import Session, Variable, apply, constant, gradients, group, placeholder
from tests.ops.every_op.test_catalogue import SIZE_FROM_DATA, usual_arguments
from tests.support.catalogue import CALLS, function, results
from tests.support.helpers import EXHAUSTIVE, check, check_mistake, run_python, sample, with_tiny_limits

pytestmark = pytest.mark.usefixtures("cpu")


def run(fetches, feeds=None):
    return Session().run(fetches, feeds)


def batch(*lengths, dtype="float32", name="x"):
    return placeholder(dtype, (None, *lengths), name)


@pytest.mark.parametrize("name", sorted(CALLS.keys() - SIZE_FROM_DATA))
def test_every_function_builds_nodes(name):
    arrays = usual_arguments(name, 4)
    xs = [placeholder(array.dtype, array.shape) for array in arrays]
    nodes = results(CALLS[name](function(tw, name), *xs))
    wanted = results(CALLS[name](function(tw, name), *map(tw.array, arrays)))
    assert [(x.shape, x.dtype) for x in nodes] == [(x.shape, x.dtype) for x in wanted]
    for got, want in zip(run(nodes, dict(zip(xs, arrays, strict=True))), wanted, strict=True):
        check(got, want, rtol=1e-6)


W = sample((6, 4))
STATIC_SHAPES = {
    "matmul": (lambda x: x @ W, (None, 4)),
    "array on the left": (lambda x: W.T @ x.T + W[0, :, None], (4, None)),
    "mean": (lambda x: x.mean(0), (6,)),
    "deviation": (lambda x: (x - x.mean(0)) / (1 + x.std()), (None, 6)),
    "reshape": (lambda x: x.reshape(-1, 2, 3).mT, (None, 3, 2)),
    "flat and back": (lambda x: x.ravel().reshape(-1, 6), (None, 6)),
    "gram": (lambda x: x @ x.T, (None, None)),
    "index": (lambda x: x[:, None, 1:4][..., [0, 2]], (None, 1, 2)),
    "first rows": (lambda x: x[:3], (None, 6)),
    "last row": (lambda x: x[-1], (6,)),
    "methods": (lambda x: abs(-x).astype("int32").max(1, keepdims=True) > 0, (None, 1)),
    "size": (lambda x: x.sum(0) / x.size, (6,)),
}


@pytest.mark.parametrize("name", STATIC_SHAPES)
def test_static_shapes_and_values_for_any_batch(name):
    formula, shape = STATIC_SHAPES[name]
    x, session = batch(6), Session()
    y = formula(x)
    assert y.shape == shape
    for rows in (5, 1, 2):
        data = sample((rows, 6))
        want = formula(data) if name != "reshape" else data.reshape(-1, 2, 3).swapaxes(1, 2)
        assert y.dtype == want.dtype
        check(session.run(y, {x: data}), want, rtol=1e-5, atol=1e-6)


def test_unknown_lengths_may_be_whatever_fits():
    x, y = batch(3), batch(3, name="y")
    assert (tw.concatenate([x, x]) + y).shape == (x[1:] - y).shape == (None, 3)
    assert (x + np.ones((5, 3))).shape == (5, 3)
    assert (placeholder("float32", (None, None)) @ tw.ones((4, 2))).shape == (None, 2)
    assert (batch().reshape(-1, 28, 28).shape, batch().reshape(2, 11).shape) == ((None, 28, 28), (2, 11))
    assert (x[9000].shape, x.squeeze(0).shape) == ((3,), (3,))
    check(run(x[1:] - y, {x: np.ones((3, 3)), y: np.ones((2, 3))}), np.zeros((2, 3), np.float32))


def test_lengths_as_nodes():
    x = batch(2, 3)
    rows, *others = tw.graph.shape(x)
    nodes = [x.reshape(rows, -1), tw.zeros((2 * rows + 1, 4)), x[: rows // 2], tw.arange(rows), rows, x.sum() / rows]
    assert (others, tw.ndim(x), tw.size(x, 2), tw.result_type(x, 1)) == ([2, 3], 3, 3, tw.float32)
    assert [each.shape for each in nodes] == [(None, 6), (None, 4), (None, 2, 3), (None,), (), ()]
    got = run(nodes, {x: np.ones((4, 2, 3))})
    assert [each.shape for each in got[:3]] == [(4, 6), (9, 4), (2, 2, 3)]
    assert [each.tolist() for each in got[3:]] == [[0, 1, 2, 3], 4, 6]


def test_several_results_updates_and_indices_that_are_nodes():
    x, i, table = placeholder("float32", (2, 3)), placeholder("int32"), tw.arange(10)
    total = tw.zeros(3)
    total += x[0]
    total += 1
    fetches = [tw.top_k(x, 1), list(x), x.at[0, i].add(10), table[i], table[i : i + 2], tw.array([[i], [3]]), total]
    (top, rows, *others) = run(fetches, {x: [[1, 5, 2], [7, 0, 3]], i: 1})
    assert run(table.at[i].set(0)[:3], {i: 1}).tolist() == [0, 0, 2]
    assert (top[1].tolist(), rows[1].tolist()) == ([[1], [0]], [7, 0, 3])
    assert [each.tolist() for each in others] == [[[1, 15, 2], [7, 0, 3]], 1, [1, 2], [[1], [3]], [2, 6, 3]]


def test_fetches_nest_and_need_only_their_own_feeds():
    x, y = batch(), batch(name="y")
    double = x * 2
    got = run({"a": [double, (x, None)], "b": group(double)}, {x: [1, 2]})
    assert (got["a"][0].tolist(), got["a"][1][0].dtype, got["a"][1][1], got["b"]) == ([2, 4], tw.float32, None, None)
    assert run(double + y, {double: [5], y: tw.array([1])}).tolist() == [6]


def test_arrays_and_constants_are_copied_and_tensors_are_read_on_each_run():
    array, tensor, session = np.ones(2, np.float32), tw.ones(2), Session()
    y = constant(tensor) * array + tensor
    array += 10
    assert session.run(y).tolist() == [2, 2]
    tensor += 100
    assert session.run(y).tolist() == [102, 102]


def test_a_run_is_traced_once_for_each_shape():
    x, session, calls = batch(), Session(), []
    y = apply(lambda x: calls.append(x.shape) or x + 1, x)
    calls.clear()
    for length in [*range(1, 20), 1, 2]:
        assert session.run(y, {x: np.full(length, length)}).tolist() == [length + 1] * length
    assert calls == [(length,) for length in range(1, 20)]


def test_variables(backend):
    start = tw.array([1.0, 2.0])
    v, other, session = Variable(start), Variable(constant(5.0) * 2, trainable=False), Session()
    doubled = v.assign(v * 2)
    fetches = [doubled, v + 0, doubled + 1, other.assign_add(v.sum()), other.assign_sub(1)]
    first, second = session.run(fetches), session.run(fetches)
    assert [each.tolist() for each in first] == [[2, 4], [1, 2], [3, 5], 13, 12]
    assert [each.tolist() for each in second] == [[4, 8], [2, 4], [5, 9], 18, 17]
    assert (run(v).tolist(), start.tolist()) == ([4, 8], [1, 2])
    trainable = set(tw.graph.trainable_variables())
    assert (v in trainable, other in trainable) == (True, False)
    session.run(group(v.initializer, other.assign(0)))
    assert [each.tolist() for each in session.run([v, other])] == [[1, 2], 0]


@with_tiny_limits
def test_a_variable_is_updated_in_place(backend):
    v, session = Variable(tw.ones(100_000)), Session()
    step, places = group(v.assign_sub(0.5 * v.mean())), []
    for _ in range(3):
        session.run(step)
        places.append(id(v._tensor._value.storage))
    assert len(set(places)) == 1
    assert session.run(v)[-1].item() == 0.125


def test_a_result_is_not_the_variable():
    v, session = Variable([1, 2]), Session()
    for fetch in (v, v.assign_add(0)):
        session.run(fetch)[0] = 9
    session.run(tw.graph.global_variables_initializer())
    assert session.run(v).tolist() == [1, 2]


def test_gradients_match_numpy():
    x, w, data = batch(6), Variable(W), sample((5, 6))
    hidden = tw.tanh(x @ w)
    dx, dw, dh = gradients([(hidden**2).mean(), hidden[:, 0]], [x, w, hidden])
    assert (dx.shape, dw.shape, dh.shape) == ((None, 6), (6, 4), (None, 4))
    h = np.tanh(data @ W)
    by_hidden = 2 * h / h.size + np.float32([1, 0, 0, 0])
    inner = by_hidden * (1 - h**2)
    for got, want in zip(run([dx, dw, dh], {x: data}), [inner @ W.T, data.T @ inner, by_hidden], strict=True):
        check(got, want, atol=1e-5)


def test_stopped_unconnected_and_repeated_gradients():
    a, unused = constant(3.0), Variable([1.0, 1.0])
    b = 2 * a

    def values(*args, **kwargs):
        return [each.tolist() for each in run(gradients(*args, **kwargs))]

    assert values(a * b, [a, b, unused]) == [12, 3, [0, 0]]
    assert values(a * b, [a, b], stop_gradients=[a, b]) == values(a * b, [a, b], b) == [6, 3]
    assert values(a * tw.stop_gradient(b) + b.astype("int32"), a) == [6]
    assert values(a, a) == [1]
    y, wanted = a**4, [108, 108, 72, 24]
    for want in wanted:
        (y,) = gradients(y, [a])
        assert run(y).item() == pytest.approx(want)
    assert run(gradients(tw.split(unused * unused, 2)[1], {"u": unused}))["u"].tolist() == [0, 2]


def test_random_numbers_are_new_on_each_run_and_shared_within_one():
    x, session, rng = batch(), Session(), tw.random.default_rng(0)
    noise = apply(tw.random.normal, 3)
    noisy = apply(lambda x: x * rng.uniform(size=x.shape), x) * tw.random.uniform(tw.graph.shape(x))
    fetches = [noise, noise + 0, noisy, *gradients(noisy, x)]
    tw.random.seed(3)
    first, second = ([each.tolist() for each in session.run(fetches, {x: [1, 1]})] for _ in range(2))
    assert (first[0], second[0]) == (first[1], second[1])
    assert first[0] != second[0]
    assert first[2] != second[2]
    assert (first[2], second[2]) == (pytest.approx(first[3]), pytest.approx(second[3]))
    tw.random.seed(3)
    assert session.run(fetches, {x: [1, 1]})[0].tolist() == first[0]


def test_effects_happen_once_a_run(capsys):
    x, session = batch(), Session()
    y = tw.debug.print(x, message="x is") ** 2
    fetches = [*gradients(y, x), tw.debug.assert_equal(x, 3)]
    assert capsys.readouterr().out == ""
    for _ in range(2):
        assert session.run(fetches, {x: [3]})[0].tolist() == [6]
    assert capsys.readouterr().out == "x is [3.]\n" * 2
    with pytest.raises(AssertionError, match="assert_equal"):
        session.run(fetches, {x: [4]})


def test_branches_close_over_nodes():
    x, flag, w, count, session = batch(), placeholder("bool"), Variable(3.0), Variable(0), Session()
    y = tw.cond(flag, lambda: x * w, lambda: x)
    counted = tw.cond(flag, lambda: count.assign_add(1), lambda: count)
    sign = tw.case([(x.sum() > 0, lambda: w), (x.sum() < 0, lambda: -w)], lambda: constant(0.0))
    fetches = [y, *gradients(y, [x, w]), sign, counted]
    assert (y.shape, sign.shape) == ((None,), ())
    for feeds, want in [
        ({x: [1, 2], flag: True}, [[3, 6], [3, 3], 3, 3, 1]),
        ({x: [1, -2], flag: False}, [[1, -2], [1, 1], 0, -3, 1]),
        ({x: [0], flag: True}, [[0], [3], 0, 0, 2]),
    ]:
        assert [each.tolist() for each in session.run(fetches, feeds)] == want


def test_loops_close_over_nodes():
    x, limit, w = batch(), placeholder("int32"), Variable(2.0)
    power = tw.while_loop(lambda s: s["i"] < limit, lambda s: {"i": s["i"] + 1, "p": s["p"] * w}, {"i": 0, "p": 1.0})
    last, totals = tw.scan(lambda total, each: (total * w + each, total), 0.0, x)
    assert (power["p"].shape, totals.shape) == ((), (None,))
    got = run([power["p"], last, totals, *gradients(last, [x, w])], {x: [1, 1, 1], limit: 5})
    assert [each.tolist() for each in got] == [32, 7, [0, 1, 3], [4, 2, 1], 5]
    assert run(tw.scan(lambda carry, _: (carry, w), 0.0, tw.ones(2))[1]).tolist() == [2, 2]
    assert tw.while_loop(lambda i: i < 3, lambda i: i + 1, tw.array(0)).item() == 3


def test_transformed_functions():
    x = batch(2)
    nodes = [apply(tw.vmap(tw.grad(lambda row: row.prod())), x), tw.jit(lambda x: x.sum(1))(x)]
    assert [each.tolist() for each in run(nodes, {x: [[2, 3]]})] == [[[3, 2]], [5]]


def test_names():
    with tw.name_scope("model"):
        x = batch(2)
        with tw.name_scope("layer"):
            y = tw.exp(x)
    (slope,) = gradients(y, x)
    assert (x.name, y.name, slope.name) == ("model/x", "model/layer/exp", "gradients/model/layer/exp")
    assert tw.graph.describe(y) == "%0 = model/x(): float32 (None, 2)\n%1 = model/layer/exp(%0): float32 (None, 2)"
    session = Session()
    for _ in range(2):
        with tw.profile() as profile:
            session.run(y, {x: [[0, 1]]})
        assert "model/layer/Exp" in profile.kernels
    assert "model/layer" in str(session.lower(y, {x: [[0, 1]]}))


def feeding(value, dtype="float32"):
    with tw.name_scope("in"):
        x = batch(3, dtype=dtype, name="images")
    return run(x + 1, {x: value})


def unequal_batches():
    x, y = batch(), batch(name="y")
    run(x + y, {x: [1, 2], y: [1, 2, 3]})


MISTAKES = [
    (lambda x: run(batch() + batch(name="y")), ValueError, "run: .*placeholder 'x' and 'y'"),
    (lambda x: run(placeholder("int32")), ValueError, r"run: .*placeholder 'placeholder_\d+'"),
    (lambda x: feeding(x.T), ValueError, r"run: .*'in/images' must have shape \(None, 3\), but has shape \(3, 2\)"),
    (lambda x: feeding(x[0]), ValueError, "run: .*'in/images'"),
    (lambda x: feeding([[1], [1, 2]]), ValueError, "run: .*'in/images'.*ragged"),
    (lambda x: feeding(x, "int32"), TypeError, "run: .*'in/images' must fit in int32"),
    (lambda x: unequal_batches(), ValueError, r"add: .*'x' has shape \(2,\) and 'y' has shape \(3,\)"),
    (lambda x: run(x), TypeError, "run: fetches must be nodes"),
    (lambda x: run(batch(), {"x": 1}), TypeError, "run: feed_dict"),
    (lambda x: batch(4) @ x, ValueError, r"matmul: .*\(None, 4\).*\(2, 3\)"),
    (lambda x: batch(4) + x, ValueError, r"add: .*\(None, 4\)"),
    (lambda x: batch(4)[:, 4], IndexError, "getitem: index 4"),
    (lambda x: tw.unstack(batch(4).T, axis=2), np.exceptions.AxisError, "unstack: axis 2"),
    (lambda x: batch(4).chunk(5040), TypeError, "chunk: the number of results"),
    (lambda x: Variable(x).assign(batch()), ValueError, r"assign: .*\(2, 3\), but has shape \(None,\)"),
    (lambda x: Variable(1, name="n").assign_add(0.5), TypeError, "assign_add: the value for 'n'"),
    (lambda x: bool(batch() > 0), TypeError, "graph: .*tw.cond"),
    (lambda x: np.asarray(batch()), TypeError, "graph: .*Session.run"),
    (lambda x: len(batch()), TypeError, "len: "),
    (lambda x: batch().fill(0), TypeError, "setitem: "),
    (lambda x: x.fill(placeholder("float32")), TypeError, "setitem: .*cannot write"),
    (lambda x: tw.exp(x, constant(x)), TypeError, "exp: .*cannot write"),
    (lambda x: gradients(batch(), batch(dtype="int32")), TypeError, "gradients: .*float"),
    (lambda x: placeholder("float32", (-1, 3)), ValueError, "placeholder: "),
    (lambda x: apply(lambda: Variable(1)), RuntimeError, "apply: .*outside"),
    (lambda x: placeholder("float32", None), TypeError, "placeholder: the number of axes"),
    (lambda x: tw.cond(batch().sum() > 0, lambda a: a, lambda a: x, batch()), TypeError, r"cond: .*\(None,\)"),
    (lambda x: tw.unique(batch()), UnknownValueError, "unique: .*test_graph.py"),
    (lambda x: apply(x), TypeError, "apply: function"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


def test_a_long_chain_is_built_run_and_freed_without_recursion_or_cycles():
    count = 10_000 if EXHAUSTIVE else 1500
    gc.disable()
    try:
        x = y = placeholder("float32")
        for _ in range(count):
            y = y + 1
        assert [each.item() for each in run([y, *gradients(y, x)], {x: 0})] == [count, 1]
        first = weakref.ref(x)
        del x, y
        assert first() is None
    finally:
        gc.enable()


def test_ops_do_not_look_for_nodes_until_there_is_one():
    code = """
        import tensorweft as tw
        from tensorweft.engine.op import OVERRIDES
        tw.set_backend("cpu")
        tw.graph.Session()
        print(len(OVERRIDES), tw.graph.constant(1).shape, len(OVERRIDES) > 0)
    """
    assert run_python(code) == "0 () True"


def test_the_regression_example(backend):
    inputs, targets = regression.make_data()
    best = np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], targets)[0]
    found = regression.fit(inputs, targets)
    np.testing.assert_allclose([*found["weights"].tolist(), found["bias"].item()], best, atol=0.03)
    assert found["loss"].item() < 0.012


def test_control_flow_on_tensors_gets_modules_themselves_once_there_are_nodes(cpu):
    tw.graph.constant(1.0)
    layer, given = tw.nn.Linear(2, 2), []

    def step(carry, x):
        return carry, tw.cond(True, lambda module: given.append(module) or x, lambda _: x, layer)

    tw.scan(step, None, tw.ones(1))
    assert given[0] is layer
