"""A short run of benchmarks/accuracy.py, and what float64 cannot check."""

import decimal
import importlib
import math

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, on_host

UNARY = """arccos arccosh arcsin arcsinh arctan arctanh cbrt cos cosh deg2rad erf exp exp2 expm1 log log10 log1p log2
    rad2deg reciprocal rsqrt sec sigmoid sin sinc sinh sqrt tan tanh"""
BINARY = "arctan2 divide floor_divide fmod hypot ldexp logaddexp logaddexp2 mod power squared_difference"
NAMES = [*UNARY.split(), *BINARY.split()]


@on_host
def from_the_benchmark(name, *arguments):
    found = getattr(importlib.import_module("benchmarks.accuracy"), name)
    return found(*arguments) if callable(found) else found


def assert_within_four_ulps(name):
    arrays = from_the_benchmark("operands", name, 2**13)
    errors = from_the_benchmark("errors", name, arrays, np.array(getattr(tw, name)(*map(tw.array, arrays))))
    assert errors.max() <= 4, [each[errors.argmax()] for each in arrays]


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
@pytest.mark.parametrize("name", NAMES)
def test_within_four_ulps(backend, name):
    assert_within_four_ulps(name)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_floats_nearest_to_each_quarter_turn(gpu, name):
    x = np.float32(np.arange(1, 8192) * (np.pi / 2))
    check(getattr(tw, name)(tw.array(x)), np.float32(getattr(np, name)(np.float64(x))), rtol=2.0**-22)


def test_with_the_worst_built_ins_that_wgsl_allows(fresh_gpu, monkeypatch):
    from tensorweft.kernels.webgpu.codegen import linking

    for name, source in from_the_benchmark("WORST_BUILT_INS").items():
        monkeypatch.setitem(linking._library(), name, source)
    for name in ["arcsin", "cbrt", "divide", "floor_divide", "hypot", "log", "rsqrt", "sigmoid", "tan", "tanh"]:
        assert_within_four_ulps(name)
    whole = np.arange(1, 4000, dtype=np.float32)
    check(tw.divide(whole * whole[::-1], whole), whole[::-1])
    check(tw.sqrt(whole * whole), whole)


@pytest.mark.parametrize(("name", "base"), [("logaddexp", math.e), ("logaddexp2", 2)])
def test_log_sums_that_cancel_more_bits_than_float64_has_to_spare(gpu, name, base):
    a = np.float32(-np.linspace(0.01, 1, 2**18))
    rest = np.log(-np.expm1(a.astype(np.float64) * math.log(base))) / math.log(base)
    b = np.float32(rest)
    worst = np.argsort(np.abs(b - rest))[:200]
    with decimal.localcontext(prec=60):
        unit = decimal.Decimal(2).ln() if base == 2 else 1
        sums = [sum((decimal.Decimal(float(each[i])) * unit).exp() for each in (a, b)) for i in worst]
        want = np.float32([total.ln() / unit for total in sums])
    check(tw.array(getattr(tw, name)(a, b).numpy()[worst]), want, rtol=3e-7, atol=1e-50)


def test_erf_in_float64(cpu):
    x = np.concatenate([np.linspace(-7, 7, 20_001), 10.0 ** np.arange(-300, 3)])
    check(tw.erf(x), np.array([math.erf(each) for each in x]), rtol=5e-16)
