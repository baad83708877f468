"""The node tests that the onnx package generates, with their own tolerances. Run with -s to see the count.

The cpu runs them all. The GPU and pages run a seeded sample, or all with TENSORWEFT_TEST_EXHAUSTIVE=1.
"""

import collections
import functools
import re
import warnings
import zlib

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.bfloat16 import BITS, widen
from tests.support.helpers import EXHAUSTIVE, IN_PAGE, on_host

# What a narrow type comes back as.
HOLDERS = {"float8_e8m0": "float32", "float[468]_": "float16", "int[24]": "int8", "uint[24]": "uint8"}
KNOWN_FAILURES = {
    "the operator is not supported": "(adagrad|adam|(nesterov_)?momentum|dequantizepacked|image_decoder|.*tree_ens).*",
    "they expect NumPy's random numbers": "bernoulli.*|training_dropout(_default)?(_mask)?",
    "the graph's own steps round the answer to 0": "logsoftmax_small_log_probability.*_expanded.*",
    "a float32 FFT misses an exact 0 by 2e-7": "dft_inverse(_opset19)?",
    "we agree with onnxruntime instead": "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
REFUSED_BY_JIT = {"the result's shape depends on data": "(nonmaxsuppression|nonzero|unique)_.*"}


def plain(value):
    """In dtypes that a page has."""
    import onnx

    if value is None or isinstance(value, list):
        return value and list(map(plain, value))
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    holder = next((dtype for pattern, dtype in HOLDERS.items() if re.match(pattern, array.dtype.name)), None)
    return array.view(BITS) if array.dtype.name == "bfloat16" else array.astype(holder or array.dtype)


def is_numeric(value):
    return all(map(is_numeric, value)) if isinstance(value, list) else value is None or value.dtype.kind not in "OSU"


@functools.cache
def all_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return [
        (case.name, case.model.SerializeToString(), plain(list(inputs)), plain(list(outputs)), case.rtol, case.atol)
        for case in found
        for inputs, outputs in case.data_sets
    ]


@on_host
def numeric_cases(one_in):
    return [case for case in all_cases() if is_numeric(case[2] + case[3]) and not zlib.crc32(case[0].encode()) % one_in]


def compare(got, want, rtol, atol):
    if isinstance(want, list):
        assert isinstance(got, list)
        for pair in zip(got, want, strict=True):
            compare(*pair, rtol, atol)
        return
    assert (got.shape, got.dtype._stored) == (want.shape, want.dtype)
    if want.dtype == BITS:  # for which onnx's own runner allows two units in the last place
        got, want, rtol = got.astype("float32"), widen(want), max(rtol, 2**-6)
    np.testing.assert_allclose(got.numpy(), want, rtol, atol)


def run(case, transform):
    """Whether any of it fell back to the CPU."""
    _, data, inputs, outputs, rtol, atol = case
    model = tw.onnx.load(data)
    feeds = dict(zip(model.inputs, inputs, strict=True))
    # Data goes in as tensors, since jit would fold a closed-over array. What decides a shape has to stay one.
    tensors = {
        name: tw.array(x) for name, x in feeds.items() if isinstance(x, np.ndarray) and name not in model._on_host
    }
    with tw.profile() as profile:
        results = transform(lambda tensors: model(feeds | tensors))(tensors)
    compare(list(results.values()), outputs, rtol, atol)
    return profile.fallbacks


def replay(one_in, label, transform=lambda function: function):
    cases, failures, fell_back = numeric_cases(one_in), {}, 0
    tw.set_fallback("allow")
    for case in cases:
        try:
            fell_back += bool(run(case, transform))
        except (AssertionError, IndexError, NotImplementedError, TypeError, ValueError) as error:
            failures[case[0].removeprefix("test_")] = error
    passed, by_reason = len(cases) - len(failures), collections.defaultdict(list)
    known = KNOWN_FAILURES | (REFUSED_BY_JIT if transform is tw.jit else {})
    for name in failures:
        by_reason[next((why for why, names in known.items() if re.fullmatch(names, name)), None)].append(name)
    print(f"\n{label}: {passed}/{len(cases)} node tests on numeric tensors pass ({passed / len(cases):.1%})")
    print(f"  {fell_back} of those fall back to the CPU for float64" * bool(fell_back))
    for reason, names in by_reason.items():
        print(f"  {len(names)} fail: {reason} ({', '.join(names)})")
    assert not {name: failures[name] for name in by_reason[None]}
    assert passed - fell_back >= (0.9 if one_in == 1 else 0.75) * len(cases) > 0  # a small sample strays


def test_on_cpu(cpu):
    replay(10 if IN_PAGE and not EXHAUSTIVE else 1, "cpu")


def test_on_webgpu(gpu):
    replay(1 if EXHAUSTIVE else 60 if IN_PAGE else 4, "webgpu")


def test_jitted_on_cpu(cpu):
    replay(1 if EXHAUSTIVE else 60 if IN_PAGE else 3, "cpu, jitted", tw.jit)


@pytest.mark.slow
def test_jitted_on_webgpu(gpu):
    replay(1 if EXHAUSTIVE else 120 if IN_PAGE else 15, "webgpu, jitted", tw.jit)
