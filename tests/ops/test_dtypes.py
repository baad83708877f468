import collections
import enum
import itertools
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import GPU_DTYPES, IN_PAGE, check, numpy_dtype, on_host, run_python

NAMES = [*GPU_DTYPES, "float64", "complex64", "complex128"]


@pytest.mark.parametrize("name", [name for name in NAMES if name != "bfloat16" or not IN_PAGE])  # no ml_dtypes there
def test_dtypes_are_numpys(name):
    ours, theirs = getattr(tw, name), numpy_dtype(name)
    assert ours == theirs == ours == theirs.type
    assert (ours == name, str(ours), ours.itemsize, np.dtype(ours)) == (True, name, theirs.itemsize, theirs)
    assert [other for other in NAMES if ours == other] == [name]
    assert ours not in (None, "nonsense", 3)
    assert pickle.loads(pickle.dumps(ours)) is ours
    for spelling in (ours, theirs, theirs.type, name):
        assert tw.zeros(1, spelling, device="meta").dtype is ours


@on_host
def jax_product_dtype(a, b):
    import jax

    with jax.enable_x64():
        product = jax.numpy.zeros(1, a) * (jax.numpy.zeros(1, b) if b in NAMES else b)
    defaults = {"int64": "int32", "float64": "float32", "complex128": "complex64"}
    return defaults[product.dtype.name] if product.weak_type else product.dtype.name


def test_promotion_is_jaxs():
    for a, b in itertools.product(NAMES, [*NAMES, True, 1, 1.0, 1j]):
        ours = tw.zeros(1, a, device="meta") * (tw.zeros(1, b, device="meta") if b in NAMES else b)
        assert ours.dtype == jax_product_dtype(a, b), (a, b)


def test_numpy_scalars_follow_a_float_tensor_and_arrays_do_not(backend):
    x, ones = tw.ones(2, "float16"), np.ones(2, np.float32)
    assert {(np.float64(2) * x).dtype, tw.where(x > 0, x, ones[0]).dtype} == {tw.float16}
    assert {(x * ones).dtype, tw.where(x > 0, x, ones).dtype, (x @ ones).dtype} == {tw.float32}
    assert (tw.ones(2, "int8") + np.ones(2, np.int64)).dtype == "int64"


def test_float64_is_not_narrowed(cpu):
    check(tw.asarray(np.zeros(1)) + 0.1 + [0.1], np.float64([0.2]))
    check(tw.ones(1, "int32") * np.float64([0.1]), np.float64([0.1]))


def test_narrowing(backend):
    tw.set_narrowing(True)
    narrowed = [tw.asarray(np.ones(1, name)).dtype for name in ("float64", "int64", "uint64", "complex128")]
    assert narrowed == ["float32", "int32", "uint32", "complex64"]
    assert tw.asarray(np.ones(1), "float64").dtype == "float64"
    with pytest.raises(OverflowError, match="must fit in int32"):
        tw.asarray(np.int64([2**40]))


def test_default_dtype(cpu):
    tw.set_default_dtype("float64")
    results = [tw.array(0.1), tw.zeros(1), tw.exp(1), tw.array(1) / 2, tw.mean([1]), tw.random.normal(1)]
    assert {result.dtype for result in results} == {tw.float64}


def test_complex_to_real_warns(cpu):
    with pytest.warns(np.exceptions.ComplexWarning):
        check(tw.array([1 + 2j]).astype("float32"), np.float32([1]))


def test_bfloat16_needs_no_ml_dtypes():
    code = """
        import sys
        sys.modules["ml_dtypes"] = None
        import tensorweft as tw
        x = tw.array([1.0, 3.0], "bfloat16") / 3
        print(x.dtype, x.numpy().dtype, x.tolist())
    """
    assert run_python(code, TENSORWEFT_BACKEND="cpu") == "bfloat16 float32 [0.333984375, 1.0]"


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([np.float32(1), 2.5], "float32"),
        ([np.float16(1), 2], "float16"),
        ([np.int8(1), 2], "int8"),
        ([np.int8(1), 2.5], "float32"),
        ([np.float64(1), 2.5], "float64"),
        ([[1.5, 2], np.ones(2, np.float32)], "float32"),
    ],
)
def test_python_numbers_are_weak_among_numpy_ones(cpu, data, dtype):
    x = tw.array(data)
    assert (x.dtype, x.tolist()) == (dtype, np.array(data).tolist())


@pytest.mark.parametrize("name", ["astype", "sum", "prod", "mean", "cumsum"])
@pytest.mark.parametrize(("data", "dtype"), [([0.1], "float64"), ([2**40], "int64"), ([2.0**24 + 1], "int32")])
def test_python_data_goes_straight_to_a_named_dtype(cpu, name, data, dtype):
    got = tw.astype(data, dtype) if name == "astype" else getattr(tw, name)(data, dtype=dtype)
    assert (got.dtype, got.item()) == (dtype, data[0])


def test_the_width_of_numpys_default_integer_changes_nothing(backend):
    """It is 32 bits in WebAssembly."""
    number = enum.IntEnum("Number", "one")
    for data, dtype in [
        ([1, 2], "int32"),
        (range(2), "int32"),
        (collections.deque([1, 2]), "int64"),
        (collections.deque([np.int32(1)]), "int32"),
        (number.one, "int64"),
        ([np.intc(1), 2.5], "float32"),
        ([np.longlong(1), 2.5], "float32"),
    ]:
        assert tw.array(data).dtype == dtype, data
    assert [tw.zeros(1, name).dtype for name in (int, "int", "uint")] == ["int32", "int64", "uint64"]
    x = tw.array([2**31 - 1, 2**40, -(2**62)], "int64")
    assert (x + 2**32).tolist() == [2**31 - 1 + 2**32, 2**40 + 2**32, 2**32 - 2**62]
    assert tw.sum([2**31 - 1] * 3, dtype="int64").item() == 3 * (2**31 - 1)
    assert tw.arange(2**33, 2**33 + 2, dtype="int64").tolist() == [2**33, 2**33 + 1]
    assert (x[: 2**40 : 2**35].tolist(), x.argmax().dtype) == ([2**31 - 1], "int32")
    beyond = tw.array([2**32 + 1, 1], "int64")  # cut to 32 bits, both would be 1
    assert tw.take([5, 6], beyond, mode="fill", fill_value=0).tolist() == [0, 6]
    assert tw.dense_bincount(beyond, None, 2).tolist() == [0, 1]
