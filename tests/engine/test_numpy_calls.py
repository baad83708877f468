"""NumPy's own functions and ufuncs, given tensors."""

import io

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, sample

A, B = sample((3, 4)), sample((3, 4), seed=1)

SERVED = {
    "sin": lambda x: np.sin(x),
    "an array on the left": lambda x: B * x + B,
    "remainder": lambda x: np.remainder(B, x),
    "degrees": lambda x: np.degrees(x),
    "matmul": lambda x: B.T @ x,
    "dtype=": lambda x: np.multiply(x, x, dtype="float16"),
    "dtype= and a number": lambda x: np.add(x, 2, dtype="float32"),
    "add.reduce": lambda x: np.add.reduce(x),
    "maximum.reduce": lambda x: np.maximum.reduce(x, axis=1, keepdims=True),
    "add.accumulate": lambda x: np.add.accumulate(x),
    "subtract.outer": lambda x: np.subtract.outer(x, B[0]),
    "sum by position": lambda x: np.sum(x, 1, None, None, True),
    "std": lambda x: np.std(x, axis=0, ddof=1),
    "clip by NumPy's names": lambda x: np.clip(x, a_min=-0.5, a_max=0.5),
    "concatenate": lambda x: np.concatenate([B, x], axis=1),
    "stack": lambda x: np.stack((x, x), -1),
    "where": lambda x: np.where(x > 0, x, B),
    "einsum": lambda x: np.einsum("ij,kj->ik", x, B),
    "tensordot": lambda x: np.tensordot(x, B, axes=([0], [0])),
    "sort": lambda x: np.sort(x, axis=0, kind="stable"),
    "pad": lambda x: np.pad(x, 1, mode="edge"),
    "roll": lambda x: np.roll(x, 1, 1),
    "rollaxis": lambda x: np.rollaxis(x, 1),
    "zeros_like": lambda x: np.zeros_like(x, shape=(2,)),
    "like=": lambda x: np.ones(3, "float32", like=x),
    "linalg.norm": lambda x: np.linalg.norm(x, axis=1),
    "linalg.solve": lambda x: np.linalg.solve(x[:, :3], B),
    "fft.rfft": lambda x: np.fft.rfft(x),
}


@pytest.mark.parametrize("name", SERVED)
def test_what_we_have_stays_on_the_device(backend, name):
    got = SERVED[name](tw.array(A))
    check(got, SERVED[name](A), rtol=1e-5, atol=1e-5)
    assert got.device == backend


def test_what_needs_64_bits_gets_them(backend):
    tw.set_fallback("allow")
    values, times, counts = np.float32([1, 2, 3]), 1.7e9 + np.arange(3.0), np.uint8([200, 100, 250])
    assert np.interp(times + 0.5, times, tw.array(values)).tolist() == [1.5, 2.5, 3]
    assert np.concatenate([tw.array(values), times]).tolist() == [*values, *times]
    assert np.zeros_like(tw.array(values), dtype=float).dtype == "float64"
    for function in (np.nancumsum, np.nancumprod, np.vander):
        assert function(tw.array(counts)).tolist() == function(counts).tolist()


def test_it_follows_its_tensor_and_not_the_current_backend(gpu):
    x = tw.array(A, device="cpu")
    assert np.ones(2, like=x).device == np.concatenate([x, B]).device == "cpu"


def test_transforms_see_through_it(backend):
    def loss(x):
        return np.sum(np.sin(np.concatenate([x, B])) * 2)

    check(tw.jit(tw.grad(loss))(tw.array(A)), 2 * np.cos(A), atol=1e-6)
    check(tw.vmap(lambda row: np.dot(row, row))(tw.array(A)), (A * A).sum(1), rtol=1e-6)


LACKING = {
    "numpy.polyfit": lambda x: np.polyfit(x[0], x[1], 1),
    "numpy.add.reduceat": lambda x: np.add.reduceat(x[0], [0, 2]),
    "numpy.add": lambda x: np.add(x, B, casting="unsafe"),
    "numpy.pad": lambda x: np.pad(x, 1, lambda *_: None),
}


@pytest.mark.parametrize("name", LACKING)
def test_what_we_lack_is_a_visible_fallback(gpu, name):
    x, want = tw.array(A), LACKING[name](A)
    with pytest.raises(RuntimeError, match=f"{name}.*'raise'"):
        LACKING[name](x)
    tw.set_fallback("warn")
    with tw.profile() as profile, pytest.warns(tw.FallbackWarning, match=name) as caught:
        np.testing.assert_array_equal(LACKING[name](x), want)
    assert profile.fallbacks == [name]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("name", LACKING)
def test_on_cpu_nothing_falls(cpu, name):
    np.testing.assert_array_equal(LACKING[name](tw.array(A)), LACKING[name](A))


def test_a_fallback_hides_nothing_from_a_gradient(backend):
    tw.set_fallback("allow")
    with pytest.raises(TypeError, match="hide this tensor"):
        tw.grad(lambda x: x.sum() * np.polyfit(x[0], x[1], 1)[0])(tw.array(A))


WRITES = {
    "out=": lambda x: np.multiply(B, 2, out=x),
    "out= and where=": lambda x: np.add(x, 1, out=x, where=B > 0),
    "at": lambda x: np.add.at(x, [0, 0], 1),
    "copyto": lambda x: np.copyto(x, B, where=B > 0),
    "putmask": lambda x: np.putmask(x, B > 0, 7),
    "fill_diagonal": lambda x: np.fill_diagonal(x, 7),
    "into a view": lambda x: np.copyto(x[1], B[0]),
}


@pytest.mark.parametrize("name", WRITES)
def test_no_write_is_lost(backend, name):
    tw.set_fallback("allow")
    x, want = tw.array(A), A.copy()
    assert (WRITES[name](x) is x) == (WRITES[name](want) is want)
    check(x, want)


def test_an_array_is_updated_in_place(backend):
    array = alias = B.copy()
    array += tw.array(A)
    assert array is alias
    np.testing.assert_array_equal(array, A + B)


def test_questions_about_shapes_read_nothing():
    x = tw.ones((2, 3), device="meta")
    answers = np.shape(x), np.ndim(x), np.size(x, 1), np.iscomplexobj(x), np.result_type(x, 1)
    assert answers == ((2, 3), 2, 3, False, "float32")


def test_comparing_and_saving(backend):
    x, file = tw.array(A), io.BytesIO()
    assert (np.allclose(x, A), np.array_equal(x, B)) == (True, False)
    np.testing.assert_allclose(x, A)
    np.save(file, x)
    assert file.getvalue().endswith(A.tobytes())


def test_a_mistake_gets_our_error(backend):
    with pytest.raises(ValueError, match=r"^concatenate: "):
        np.concatenate([tw.array(A), B.T])


def test_a_graphs_node_has_no_elements_for_numpy(cpu):
    with pytest.raises(TypeError, match="no value"):
        np.add.reduceat(tw.graph.placeholder("float32", (4,)), [0, 2])
