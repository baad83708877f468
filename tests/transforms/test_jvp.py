"""jvp and the Jacobians."""

import importlib

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.plugin import ENGINE, register_gradient, register_kernel
from tensorweft.transforms.pytree.tree import leaves, tree_map
from tests.ops.every_op.test_gradients import CASES, arguments
from tests.support.against_jax import quickly_compiled
from tests.support.helpers import INF, check, check_mistake, modules_with_gradient_cases, on_host, sample

MODULES = modules_with_gradient_cases()


def check_transposes(function, xs):
    """Gradients are checked against JAX and finite differences, so a tangent is right if it is their transpose."""
    tangents = [tw.array(sample(x.shape, x.dtype.name, seed + 50)) for seed, x in enumerate(xs)]
    ys, dys = tw.jvp(lambda *xs: leaves(function(*xs)), xs, tangents)
    values, pull_back = tw.vjp(lambda *xs: leaves(function(*xs)), *xs)
    weights = [tw.array(sample(y.shape, y.dtype.name, seed + 100)) for seed, y in enumerate(ys)]
    for y, dy, value in zip(ys, dys, values, strict=True):
        check(y, value.numpy())
        assert (dy.shape, dy.dtype) == (y.shape, y.dtype)
    pairs = [*zip(dys, weights, strict=True), *zip(pull_back(weights), (-each for each in tangents), strict=True)]
    terms = np.concatenate([(a.numpy() * b.numpy()).real.ravel() for a, b in pairs])
    assert abs(terms.sum()) <= 1e-5 * np.abs(terms).sum()


@pytest.mark.parametrize("name", CASES)
def test_the_tangent_of_each_kernel(cpu, name):
    function, *shapes = CASES[name]
    check_transposes(function, arguments(shapes))


@pytest.mark.parametrize("module", sorted(MODULES))
def test_the_tangents_of_each_family(cpu, module):
    for name, (function, *arrays) in importlib.import_module(module).GRADIENTS.items():
        try:
            check_transposes(lambda *xs, function=function: function(tw, *xs), list(map(tw.array, arrays)))
        except Exception as error:
            error.add_note(name)
            raise


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (tw.sqrt, [0, 4], [INF, 0.25]),
        (lambda x: tw.where(x > 0, tw.sqrt(x), x), [-1, 4], [1, 0.25]),
        (lambda x: x + tw.array([INF, 1.0]) * 2, [1, 2], [1, 1]),
        (lambda x: tw.array([[INF, 1.0]]) @ x, [1, 2], [INF]),
        (lambda x: x * tw.stop_gradient(x) + tw.floor(x), [1.5, 2], [1.5, 2]),
        (lambda x: x[0] * x if x[0] > 0 else x, [2, 3], [4, 5]),
    ],
)
def test_infinite_slopes_and_constants(cpu, function, x, want):
    check(tw.jvp(function, (tw.array(x, "float32"),), (tw.ones(2),))[1], np.float32(want))


def test_trees_aux_and_integer_results(cpu):
    calls = []

    def f(pair, scale):
        calls.append(None)
        return {"product": pair["a"] * pair["b"] * scale, "count": (pair["a"] > 0).sum(), "one": 1.0}, ("text", scale)

    y, dy, aux = tw.jvp(f, ({"a": 2.0, "b": 3.0}, 10.0), ({"b": 1.0, "a": 0.0}, 1), has_aux=True)
    assert tree_map(tw.Tensor.item, [y, dy]) == [
        {"product": 60, "count": 1, "one": 1},
        {"product": 26, "count": 0, "one": 0},
    ]
    assert (dy["count"].dtype, aux[0], (aux[1] + 1).item(), len(calls)) == (tw.int32, "text", 11, 1)


def test_nested_tangents_are_not_confused(cpu):
    def slope(f, x):
        return tw.jvp(f, (x,), (1.0,))[1]

    assert slope(lambda x: x * slope(lambda y: x + y, 1.0), 1.0).item() == 1
    assert slope(lambda x: slope(lambda y: x * x * y, x), 3.0).item() == 6
    assert tw.grad(lambda t: tw.jvp(tw.square, (3.0,), (t * t,))[1])(2.0).item() == 24


def test_memory_does_not_grow_with_depth(cpu):
    live = []

    def f(x):
        for _ in range(6):
            x = tw.nn.softmax(tw.sin(x))
            live.append(tw.memory().live_bytes)
        return x

    tw.jvp(f, (tw.ones(1000),), (tw.ones(1000),))
    assert live[1] == live[-1]


def test_a_plugins_rule_gives_its_tangent(cpu):
    register_kernel("Shift", "cpu")(lambda x: np.roll(x * x, 1))

    def shift(x):
        return ENGINE.run_kernel("Shift", {"x": x}, {})

    with pytest.raises(NotImplementedError, match="jvp: kernel Shift has no gradient"):
        tw.jvp(shift, (tw.ones(3),), (tw.ones(3),))
    register_gradient("Shift")(lambda dy, y, /, x: {"x": lambda: 2 * x * tw.roll(dy, -1)})
    assert tw.jvp(shift, (tw.array([1.0, 2, 3]),), (tw.array([1.0, 10, 100]),))[1].tolist() == [600, 2, 40]


def of_trees(xp, p, label, x):
    return {"vector": xp.tanh(p["w"] @ x + p["b"]), "pair": (p["b"] * x.sum(), xp.outer(x, x))}, x * len(label)


JACOBIANS = {
    "trees": (
        of_trees,
        ({"b": np.float32(0.3), "w": sample((2, 3))}, "text", sample(3)),
        {"argnums": (0, 2), "has_aux": True},
    ),
    "holomorphic": (lambda xp, z: xp.exp(z) * z[0], (sample(2, "complex64"),), {"holomorphic": True}),
    "empty": (lambda xp, x: x * x.sum(), (sample((0, 2)),), {}),
}


@on_host
def jaxs_jacobian(kind, name):
    import jax

    function, args, options = JACOBIANS[name]
    found = quickly_compiled(lambda: getattr(jax, kind)(lambda *args: function(jax.numpy, *args), **options)(*args))()
    return jax.tree.map(np.asarray, found)


@pytest.mark.parametrize("name", JACOBIANS)
@pytest.mark.parametrize("kind", ["jacfwd", "jacrev", "hessian"])
def test_jacobians(cpu, kind, name):
    function, args, options = JACOBIANS[name]
    got = getattr(tw, kind)(lambda *args: function(tw, *args), **options)(*args)

    def compare(got, want):
        assert isinstance(got, tw.Tensor) or type(got) is type(want)
        if isinstance(got, tw.Tensor):
            return check(got, want, 1e-5, 1e-6)
        assert len(got) == len(want)
        for key in got if isinstance(got, dict) else range(len(got)):
            compare(got[key], want[key])

    compare(got, jaxs_jacobian(kind, name))


@pytest.mark.parametrize("jacobian", [tw.jacfwd, tw.jacrev, tw.hessian])
def test_a_jacobian_runs_no_loop(cpu, jacobian):
    counts = []
    for size in (2, 9):
        with tw.profile() as profile:
            jacobian(lambda x: tw.sin(x) * x.sum())(tw.ones(size))
        counts.append(len(profile.kernels))
    assert counts[0] == counts[1]


def test_all_columns_see_one_random_draw(cpu):
    matrix, noise = tw.jacfwd(lambda x: (x.sum() * (noise := tw.random.normal(2)), noise), has_aux=True)(tw.ones(3))
    check(matrix, np.tile(noise.numpy()[:, None], 3))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.jvp(tw.sin, x, x), TypeError, "jvp: primals and tangents must be tuples"),
        (lambda x: tw.jvp(tw.sin, (x,), (x, x)), TypeError, "jvp: a tangent must have the structure"),
        (lambda x: tw.jvp(tw.sin, (x,), (x[0],)), ValueError, r"jvp: a tangent \(shape \(3,\).*\(2, 3\)"),
        (lambda x: tw.jvp(tw.sin, (1,), (1,)), TypeError, "jvp: differentiated arguments must be float"),
        (lambda x: tw.jacfwd(tw.sin)(x * 1j), TypeError, "jacfwd: the arguments must be floats.*holomorphic"),
        (lambda x: tw.jacrev(lambda x: x * 1j)(x), TypeError, "jacrev: the results must be floats.*holomorphic"),
        (lambda x: tw.jacfwd(tw.abs, holomorphic=True)(x * 1j), TypeError, "jacfwd: with holomorphic=True"),
        (lambda x: tw.hessian(tw.sin, 1)(x), TypeError, "hessian: argnums"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
