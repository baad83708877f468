import base64
import importlib
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine import pickling
from tests.support.helpers import ALL_GPU_DTYPES, DATA, check, rounded, run_python, sample, strided_views

# Written by the first release that pickled tensors. It must open for ever.
FORMAT_1 = (
    "gASV/AAAAAAAAABdlCiMGnRlbnNvcndlZnQuZW5naW5lLnBpY2tsaW5nlIwHcmVzdG9yZZSTlChLAYwIYmZsb2F0MTaUSwJLAoaUjAZ3ZWJncHWU"
    "QwjAPwAAAMBAQJR0lFKUaAMoSwGMBWludDY0lEsBhZSMA2NwdZRDCAAAAAAA////lHSUUpRoAyhLAYwHZmxvYXQzMpRLAksDhpSMBG1ldGGUTnSU"
    "UpSMGHRlbnNvcndlZnQuZW5naW5lLmR0eXBlc5SMCGFzX2R0eXBllJOUjARpbnQ4lIWUUpSMEXRlbnNvcndlZnQucmFuZG9tlIwJR2VuZXJhdG9y"
    "lJOUSweFlFKUZS4="
)


def test_format_1(gpu):
    matrix, vector, meta, dtype, rng = pickle.loads(base64.b64decode(FORMAT_1))
    check(matrix, rounded([[1.5, 0], [-2, 3]], "bfloat16"))
    check(vector, np.int64([-(2**40)]))
    assert (matrix.device, vector.device, meta.device, meta.shape, dtype) == ("webgpu", "cpu", "meta", (2, 3), tw.int8)
    assert rng.random(3).tolist() == tw.random.default_rng(7).random(3).tolist()


@pytest.mark.parametrize("dtype", [*ALL_GPU_DTYPES, "float64", "complex128"])
def test_round_trip(backend, dtype):
    whole = sample((3, 5), dtype)
    for x, array in [
        *strided_views(whole),
        (tw.array(whole[:0]), whole[:0]),
        (tw.array(whole[0, 0, ...]), whole[0, 0, ...]),
    ]:
        again = pickle.loads(pickle.dumps(x))
        check(again, array)
        assert again.device == backend


def test_a_restored_tensor_can_be_written_to(backend):
    x = pickle.loads(pickle.dumps(tw.zeros(2)))
    x[0] += 1
    assert x.tolist() == [1, 0]


def test_a_missing_backend_gives_way_to_the_current_one(backend):
    x = pickling.restore(1, "uint8", (2,), "a plugin's", b"\1\2")
    assert (x.device, x.tolist()) == (backend, [1, 2])


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match=r"format 2\. Upgrade"):
        pickling.restore(2, "anything")


def test_a_generator_goes_on_where_it_was(backend):
    rng = tw.random.default_rng(3)
    rng.random(5)
    assert pickle.loads(pickle.dumps(rng)).random(4).tolist() == rng.random(4).tolist()


X = np.float32([[2, 1], [1, 3]])


@pytest.mark.parametrize("commit", ["0770216", "0274423"])
def test_objects_that_a_release_stored(cpu, commit):
    """Each was made from X, or from layers with two features."""
    stored = {
        name: pickle.loads(data)
        for name, data in pickle.loads((DATA / f"pickles_{commit}.pickle").read_bytes()).items()
    }
    x = tw.array(X)
    for name in ("qr", "svd", "eig", "eigh", "slogdet"):
        assert type(stored[name]) is type(getattr(tw.linalg, name)(x))
    check(stored["qr"].Q @ stored["qr"].R, X, 1e-6)
    assert stored["unique_counts"].counts.tolist() == [2, 1, 1]
    assert (stored["finfo"].eps, stored["iinfo"].max, stored["device"]) == (2**-23, 127, "cpu")
    assert stored["profile"].kernels == ["MatMul"]
    assert "MatMul" in str(stored["profile"])
    assert str(stored["error"]).startswith("matmul: ")
    check(stored["sparse"].to_dense(), X)
    check(stored["slices"].to_dense(), np.insert(X, 1, 0, axis=0))
    assert stored["ragged"].tolist() == [[0], [1, 2]]
    check(tw.nn.dequantize(stored["quantized"]), np.ones((2, 32), np.float32), 1e-2)
    check(stored["jitted function"](x), np.tanh(X), 1e-6)
    assert (type(stored["custom_vjp"]), stored["custom_vjp"].fun) == (tw.custom_vjp, tw.tanh)
    assert stored["methods"][1](x).item() == 7
    assert list(stored["state_dict"]) == ["weight", "bias"]
    for name in stored.keys() & {"checkpointed layer", "vmapped layer"}:
        weight, bias = (each.numpy() for each in tw.nn.Sequential(stored[name]).state_dict().values())
        check(stored[name](x), X @ weight.T + bias, 1e-5)
    assert stored["jitted layer"](x).shape == (2, 2)
    linear, _, norm, _, mean = stored["sequential"].eval()
    hidden = np.maximum(X @ linear.weight.numpy().T + linear.bias.numpy(), 0)
    want = ((hidden - norm.running_mean.numpy()) / np.sqrt(norm.running_var.numpy() + norm.eps)).mean(0)
    assert mean.func is tw.mean
    check(stored["sequential"](x), want, 1e-5, 1e-6)


@pytest.mark.parametrize("commit", ["0770216", "0274423"])
def test_accessors_that_a_release_stored(cpu, commit):
    """They are x.at, x.at[0], x.flat and x.iter_dim(0), of X."""
    at, first_row, flat, rows = map(
        pickle.loads, pickle.loads((DATA / "pickled_accessors.pickle").read_bytes())[commit]
    )
    check(at[1].get(), X[1])
    check(first_row.add(1), X + np.float32([[1], [0]]))
    check(flat[1:], X.flat[1:])
    assert [row.tolist() for row in rows] == X[:, None].tolist()


def test_a_stored_pickle_opens_before_tensorweft_is_imported():
    code = r"import pickle; print(pickle.loads(b'ctensorweft.ops.sets\nunique\n.')([2, 1, 2]).tolist())"
    assert run_python(code, TENSORWEFT_BACKEND="cpu") == "[1, 2]"


def test_a_former_module_has_no_other_names():
    with pytest.raises(AttributeError, match="attribute 'nonsense'"):
        pickle.loads(b"ctensorweft.ops.sets\nnonsense\n.")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tensorweft.ops.nonsense")
    assert not hasattr(tw.ops.linalg, "not.a name")
