import collections
import gc
import math

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, on_host, sample

pytestmark = pytest.mark.usefixtures("backend")


def network_loss(xp, nn, parameters, x):
    for layer in parameters["layers"]:
        x = nn.relu(x @ layer["w"] + layer["b"])
    return -xp.mean(nn.log_softmax(x * parameters["gain"])[:, 0])


@on_host
def jax_loss_and_gradients(parameters, x):
    import jax

    return jax.tree.map(np.asarray, jax.value_and_grad(network_loss, 2)(jax.numpy, jax.nn, parameters, x))


def test_a_network_agrees_with_jax():
    layers = [{"w": sample((6, 6), seed=seed), "b": sample(6, seed=seed + 9)} for seed in range(2)]
    parameters, x = {"layers": layers, "gain": 0.5}, sample((5, 6), seed=3)

    def flat(loss, gradients):
        return [loss, gradients["gain"], *(layer[name] for layer in gradients["layers"] for name in "wb")]

    got = flat(*tw.value_and_grad(network_loss, 2)(tw, tw.nn, parameters, tw.array(x)))
    for ours, theirs in zip(got, flat(*jax_loss_and_gradients(parameters, x)), strict=True):
        check(ours, theirs, rtol=1e-5, atol=1e-6)


def test_trees_keep_their_types():
    pair = collections.namedtuple("Pair", "a b")
    tree = collections.OrderedDict(z=pair(2.0, [3.0, None]), unused=(tw.ones(2),))
    grads = tw.grad(lambda t: t["z"].a * t["z"].b[0])(tree)
    assert (type(grads), list(grads), type(grads["z"])) == (collections.OrderedDict, ["z", "unused"], pair)
    assert (grads["z"].a.item(), grads["z"].b[0].item(), grads["z"].b[1]) == (3, 2, None)
    assert grads["unused"][0].tolist() == [0, 0]


def test_argnums_keywords_and_aux():
    def f(a, label, b, *, gain):
        return a * b * gain, {"label": label, "sum": a + b}

    (value, aux), (db, da) = tw.value_and_grad(f, (-1, 0), has_aux=True)(2.0, "text", 3.0, gain=10)
    assert (value.item(), da.item(), db.item(), aux["label"], (aux["sum"] + 1).item()) == (60, 30, 20, "text", 6)
    assert tw.grad(f, has_aux=True)(2.0, "", 3.0, gain=1)[0].item() == 3


def test_nested_grads_do_not_confuse_their_variables():
    assert tw.grad(lambda x: x * tw.grad(lambda y: x + y)(1.0))(1.0).item() == 1
    assert tw.grad(lambda x: tw.grad(lambda y: x * x * y)(x))(3.0).item() == 6
    assert tw.grad(tw.grad(tw.grad(lambda x: x**4)))(2.0).item() == 48
    assert tw.grad(lambda x: tw.grad(lambda y: (y, x * y), has_aux=True)(x)[1])(3.0).item() == 6


def test_stop_gradient_stops_every_level():
    assert tw.grad(tw.grad(lambda x: x * x * tw.stop_gradient({"x": x})["x"]))(3.0).item() == 6


def test_constant_results_and_python_branches():
    assert tw.grad(lambda x: 1.0)(2.0).item() == 0
    assert tw.grad(lambda x: x)(2.0).item() == 1
    assert tw.grad(lambda x: x * x if x > 0 else -x)(-2.0).item() == -1


def test_results_are_independent_cells():
    da, db = tw.grad(lambda a, b: (a + b).sum(), (0, 1))(tw.ones(2), tw.ones(2))
    da += 1
    assert (da.tolist(), db.tolist()) == ([2, 2], [1, 1])


def test_vjp_serves_many_cotangents():
    x = tw.array([1.0, 2.0])
    y, pull_back, aux = tw.vjp(lambda x: ({"square": x * x, "count": (x > 0).sum()}, "aux"), x, has_aux=True)
    assert (y["square"].tolist(), aux) == ([1, 4], "aux")
    for cotangent, want in [([1, 0], [2, 0]), ([0, 1], [0, 4])]:
        assert pull_back({"count": 0, "square": cotangent})[0].tolist() == want
    assert tw.grad(lambda c: pull_back({"count": 0, "square": c})[0].sum())(tw.ones(2)).tolist() == [2, 4]


def test_later_writes_do_not_reach_the_tape():
    x, weight = tw.array([1.0, 2.0]), tw.array([3.0, 4.0])
    y, pull_back = tw.vjp(lambda x: tw.exp(0 * x) * x * x * weight, x)
    for tensor in (x, weight, y):
        tensor[0] = 100
        tensor *= 5
    assert pull_back(tw.ones(2))[0].tolist() == [6, 16]


def test_the_tape_copies_borrowed_memory():
    array = np.float32([3, 4])
    shared = tw.asarray(array, device="cpu", copy=False)
    _, pull_back = tw.vjp(lambda x: x * x * shared[::-1], shared)
    array[:] = 0
    assert pull_back(np.ones(2))[0].tolist() == [24, 24]


def test_writing_to_the_argument_leaves_the_callers_tensor():
    def f(x):
        x *= x
        return x.sum()

    x = tw.array([3.0])
    assert (tw.grad(f)(x).tolist(), x.tolist()) == ([6], [3])


def test_an_escaped_tensor_can_be_read_but_not_computed_on():
    kept = []
    tw.grad(lambda x: kept.append(x * 2) or x)(1.5)
    assert kept[0].item() == 3
    with pytest.raises(RuntimeError, match=r"^add: .*escaped from a grad call.*has_aux"):
        kept[0] + 1


def test_an_error_in_the_function_keeps_its_op():
    with pytest.raises(ValueError, match=r"^matmul: "):
        tw.grad(lambda x: x @ x)(tw.ones((2, 3)))


def test_long_tapes_need_no_recursion():
    def f(x):
        for _ in range(3000):
            x = -x
        return x

    assert tw.grad(f)(1.0).item() == 1
    tw.vjp(f, 1.0)  # and are freed without it


def test_the_tape_keeps_only_what_its_pullbacks_use():
    def f(x):
        for _ in range(5):
            x = (x * 2 + 1).reshape(-1)[::-1]
        return tw.exp(x).sum()  # only this result is needed later

    gc.collect()
    x = tw.zeros(1000)
    before = tw.memory().live_bytes
    kept = tw.vjp(f, x)
    assert 4000 <= tw.memory().live_bytes - before < 4100
    del kept
    assert tw.memory().live_bytes == before


def test_math_functions_under_grad_are_not_silent(backend):
    with pytest.warns(RuntimeWarning, match="constant to grad") as caught:
        tw.grad(lambda x: x * math.exp(x))(1.0)
    assert caught[0].filename == __file__
    assert tw.grad(lambda x: x * x.item())(3.0).item() == 3


def test_a_large_escaped_tensor_prints(backend):
    kept = []
    tw.grad(lambda x: kept.append(x * 2) or x.sum())(tw.ones(2000))
    assert str(kept[0]) == str(np.full(2000, 2.0))


def test_argnums_in_an_array(backend):
    assert [g.item() for g in tw.grad(lambda a, b: a * b, np.array([0, 1]))(2.0, 3.0)] == [3, 2]


def test_a_python_primal_follows_tensors_anywhere_in_the_call(gpu):
    slope = tw.grad(lambda w, data: (w * data["x"]).sum())(2.0, data={"x": tw.ones(3, device="cpu")})
    assert (slope.device, slope.item()) == ("cpu", 3)


def test_check_grads_catches_a_small_wrong_gradient(backend):
    with pytest.raises(AssertionError, match="finite differences"):
        tw.testing.check_grads(lambda x: tw.stop_gradient(x * x) * 1e-6, (tw.ones(2),))


def test_check_grads_with_a_captured_tensor_and_a_write(backend):
    x, scale = tw.array([1.0, 2.0]), tw.array([3.0, 4.0])

    def function(x):
        x *= 2
        return (x * x * scale).sum()

    tw.testing.check_grads(function, (x,))
    assert x.tolist() == [1, 2]
