"""The Array API's questions about dtypes and devices, and DLPack."""

import itertools

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import ALL_GPU_DTYPES, INTEGERS, check, check_mistake, on_host, sample

NAMES = [*ALL_GPU_DTYPES, "float64", "complex128"]
CASTINGS = ["no", "equiv", "safe", "unsafe"]


@on_host
def outside_answers():
    import ml_dtypes

    fields = ["bits", "eps", "max", "min", "smallest_normal", "smallest_subnormal", "nmant"]
    limits = {name: {f: float(getattr(ml_dtypes.finfo(name), f)) for f in fields} for name in NAMES[9:]}
    return limits, [bool(np.can_cast(*case)) for case in itertools.product(NAMES, NAMES, CASTINGS)]


def test_limits_and_casts():
    limits, casts = outside_answers()
    for name, fields in limits.items():
        assert {field: getattr(tw.finfo(name), field) for field in fields} == fields
    for name in INTEGERS:
        assert tw.iinfo(tw.zeros(1, name, device="meta")) == (
            np.iinfo(name).bits,
            np.iinfo(name).max,
            np.iinfo(name).min,
            name,
        )
    assert [tw.can_cast(*case) for case in itertools.product(NAMES, NAMES, CASTINGS)] == casts


def test_kinds():
    kinds = ["bool", "integral", "signed integer", "unsigned integer", "real floating", "complex floating", "numeric"]
    for name, kind in itertools.product(set(NAMES) - {"bfloat16"}, kinds):
        assert tw.isdtype(getattr(tw, name), kind) == np.isdtype(np.dtype(name), kind)
    assert (tw.result_type(np.int8(1), "uint8", 5), tw.result_type(1, 2.0), tw.float32(0.1)) == (
        "int16",
        "float32",
        np.float32(0.1),
    )


def test_the_namespace(backend):
    x, info = tw.ones(1), tw.__array_namespace_info__()
    assert x.__array_namespace__(api_version="2025.12") is tw
    assert info.default_device() == x.device == info.devices()[0]
    assert info.default_dtypes()["indexing"] == x.argmax().dtype
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"][: 2 if backend == "cpu" else 1]
    assert tw.astype(x, "float32", copy=False) is x is not tw.astype(x, "float32")
    assert tw.astype(x, "int8", device="meta").device == "meta"


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "complex64"])
def test_dlpack_both_ways(backend, dtype):
    array = sample((3, 4), dtype)
    x = tw.from_dlpack(array.T, device=backend)
    check(x, array.T)
    exported = np.from_dlpack(x[::-1])
    x[...] = 0
    np.testing.assert_array_equal(exported, array.T[::-1])


def test_dlpack_cannot_share_a_gpus_memory(gpu):
    check_mistake(lambda x: x.__dlpack__(copy=False), BufferError, "to_dlpack: only a tensor in host memory is shared")


def test_dlpack_shares_host_memory(cpu):
    array = np.zeros(3, np.float32)
    shared, copied = tw.from_dlpack(array), tw.from_dlpack(array, copy=True)
    array += 1
    assert (shared.tolist(), copied.tolist()) == ([1, 1, 1], [0, 0, 0])
    exported = np.from_dlpack(copied)
    assert np.shares_memory(exported, copied.numpy())
    assert not exported.flags.writeable


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.finfo("int8"), ValueError, "finfo: .*int8"),
        (lambda x: tw.iinfo(x), ValueError, "iinfo: .*float32"),
        (lambda x: tw.isdtype(x.dtype, "whole"), ValueError, "isdtype: kind cannot be 'whole'"),
        (lambda x: tw.result_type(), ValueError, "result_type: .*no arguments"),
        (lambda x: x.__array_namespace__(api_version="1999"), ValueError, "__array_namespace__: .*'1999'"),
        (lambda x: x.__dlpack__(dl_device=(2, 0)), BufferError, r"to_dlpack: .*\(2, 0\)"),
        (lambda x: tw.from_dlpack([1]), AttributeError, r"from_dlpack: .*\[1\]"),
    ],
)
def test_mistakes(backend, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
