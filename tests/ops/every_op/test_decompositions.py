"""A backend with only the required kernels runs everything, and as accurately as the built-in ones."""

import inspect
import math
from unittest import mock

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import kernel_names as names
from tensorweft.engine.backends import devices
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.registry import DECOMPOSITIONS, GRADIENTS
from tensorweft.plugin import API_VERSION, ENGINE, REQUIRED_DTYPES, REQUIRED_KERNELS, as_dtype, to_primitive
from tests.ops.elementwise.test_accuracy import assert_within_four_ulps
from tests.ops.elementwise.test_complex import EDGES, SCATTERED, check_parts, in_complex128
from tests.ops.every_op.test_catalogue import run, usual_arguments
from tests.support import minimal_backend
from tests.support.catalogue import CALLS
from tests.support.helpers import FLOATS, INF, INTEGERS, NAN, check, edge_values, rounded, sample, widened

DECOMPOSED = sorted(names.SIGNATURES.keys() - REQUIRED_KERNELS - names.HOST_ONLY)
REALS = [*FLOATS, "float64"]
COMPLEX = ["complex64", "complex128"]


@pytest.fixture
def minimal(use):
    minimal_backend.register()
    use(devices.find_backend("minimal"))


@pytest.fixture
def lean(cpu):
    """Makes a backend with no dtypes but the required ones and the given ones. It is not the default device."""

    def make(*dtypes):
        wanted = set(map(as_dtype, dtypes))
        minimal_backend.register(dtypes=REQUIRED_DTYPES | wanted | set(map(real_dtype, wanted)))

    return make


def call(name, device, *arguments):
    """Run a kernel on arrays, which its attrs follow."""
    inputs, attrs = names.SIGNATURES[name]
    tensors = {key: tw.array(each, device=device) for key, each in zip(inputs, arguments, strict=False)}
    with mock.patch.object(minimal_backend.MinimalBackend, "download", lambda *_: pytest.fail("data was read back")):
        result = ENGINE.run_kernel(name, tensors, dict(zip(attrs, arguments[len(inputs) :], strict=True)))
    return result if type(result) is tuple else (result,)


def agree(name, *arguments, tolerance=0.0):
    """The result is the cpu's: exactly, with its signs of zero, or within `tolerance` of its largest element."""
    for got, want in zip(call(name, "minimal", *arguments), call(name, "cpu", *arguments), strict=True):
        assert (got.device, got.shape, got.dtype) == ("minimal", want.shape, want.dtype)
        got, want = widened(got), widened(want)
        if tolerance:
            np.testing.assert_allclose(got, want, 0, tolerance * np.abs(want[np.isfinite(want)]).max(initial=0))
            continue
        np.testing.assert_array_equal(got, want)
        if name not in ("Clip", "Maximum", "Minimum", "Min"):  # which may give either zero
            for part in (np.real, np.imag) if want.dtype.kind in "fc" else ():
                zeros = part(want) == 0
                np.testing.assert_array_equal(np.signbit(part(got)[zeros]), np.signbit(part(want)[zeros]))


def eps(dtype):
    return tw.finfo(dtype).eps


def hard_values(dtype):
    if dtype in COMPLEX:
        parts = np.array([0.0, -0.0, 1, -2.5, 3.5, INF, -INF, NAN], real_dtype(as_dtype(dtype)))
        return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    if dtype not in REALS:
        return edge_values(dtype)
    info = tw.finfo(dtype)
    sizes = [info.max, info.tiny, info.smallest_subnormal, 1 - info.eps / 2, 0.5 - info.eps / 4, 1 / info.eps + 1, 1.5]
    return np.concatenate([edge_values(dtype), rounded([*sizes, *(-each for each in sizes)], dtype)])


# The promise


def test_the_required_set_of_api_version_1_never_grows():
    promised = """Add Arange ArgSort Atan2 Bitcast BitwiseAnd BitwiseXor BroadcastTo Cast Concatenate Cos Divide Equal
        Exp Floor FloorDivide Fmod LeftShift Less Log MatMul Max Multiply Power Reshape RightShift Scatter ScatterAdd
        Sin Slice Sqrt Subtract Sum Take Transpose Where"""
    assert API_VERSION == 1
    assert sorted(REQUIRED_KERNELS) == promised.split()
    assert sorted(dtype.name for dtype in REQUIRED_DTYPES) == ["bool", "float32", "int32", "uint32"]


@pytest.mark.completeness
def test_every_other_kernel_has_a_decomposition_with_its_signature():
    DECOMPOSITIONS.load_built_ins()
    found = {name: tuple(inspect.signature(DECOMPOSITIONS[name].function).parameters) for name in DECOMPOSED}
    assert found == {name: sum(names.SIGNATURES[name], ()) for name in DECOMPOSED}
    assert not DECOMPOSITIONS.keys() & REQUIRED_KERNELS


@pytest.mark.completeness
def test_grad_goes_through_no_decomposition_of_the_package(cpu):
    DECOMPOSITIONS.load_built_ins()
    GRADIENTS.load_built_ins()
    ours = {name for name in DECOMPOSED if DECOMPOSITIONS[name].module.startswith("tensorweft.decompositions")}
    assert "Greater" in ours
    assert not ours - GRADIENTS.keys(), "Add a rule for each in tensorweft/gradients/."
    x = tw.array([1.0, -2.0])
    with tw.profile() as profile:
        tw.grad(lambda x: (x > 0, x.argmax(), tw.isfinite(x), x.sum())[-1])(x)
    assert profile.kernels[:4] == ["Greater", "ArgMax", "IsFinite", "Sum"]


@pytest.mark.parametrize("name", CALLS)
def test_the_catalogue_runs_with_the_required_dtypes_alone(lean, name):
    lean()
    arrays = [each.astype("i4") if each.dtype.kind in "iu" else each for each in usual_arguments(name, 4)]
    for got, want in zip(run(name, arrays, "minimal"), run(name, arrays, "cpu"), strict=True):
        assert got.device == "minimal"
        check(got, want.numpy(), *((4e-6, 1e-6) if want.dtype.kind == "f" else ()))


def test_selftest(lean):
    lean("complex64")
    report = tw.testing.selftest("minimal", quiet=True)
    assert (report.failures, report.untested) == ({}, ["Linear"])  # whose weights are never of a required dtype


def test_selftest_of_narrow_weights(lean):
    lean("float16", "int8", "uint8")
    report = tw.testing.selftest("minimal", kernels=["Linear"], quiet=True)
    assert (report.failures, report.untested) == ({}, [])


def test_a_result_in_a_missing_dtype_is_one_fallback(lean):
    lean()
    tw.set_fallback("allow")
    with tw.profile() as profile:
        spectrum = tw.fft.rfft(tw.ones(4, device="minimal"))
    assert (spectrum.tolist(), profile.fallbacks) == ([4, 0, 0], ["RFFT"])


def test_gradients_are_the_cpus(lean):
    lean()

    def loss(x):
        return tw.linalg.det(tw.tanh(x)) + tw.sort(tw.abs(x)).cumprod(1)[1:, ::2].min() + tw.erf(-x).prod()

    x = sample((4, 4))
    check(tw.grad(loss)(tw.array(x, device="minimal")), tw.grad(loss)(tw.array(x)).numpy(), 1e-5, 1e-6)


# Elementwise

EXACT = {
    "Abs": "biuf",
    "BitwiseInvert BitwiseOr": "biu",
    "Ceil CopySign IsFinite IsInf Rint SignBit Trunc": "f",
    "Conjugate Imag IsFinite IsInf Real Rint": "c",
    "Gcd": "iu",
    "Greater GreaterEqual LessEqual Maximum Minimum NotEqual": "biufc",
    "Mod Sign": "iuf",
    "Negative": "iufc",
}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "uint64", *REALS, *COMPLEX])
def test_exact_kernels(lean, dtype):
    lean(dtype)
    x, kind = hard_values(dtype), as_dtype(dtype).kind
    for name in " ".join(group for group, kinds in EXACT.items() if kind in kinds).split():
        for operands in (x[:, None], x), (x[1, ...], x[0, ...]), (x[:0], x[:1]):
            agree(name, *operands[: len(names.SIGNATURES[name][0])])
    if kind != "c":
        agree("Clip", x[:, None, None], x[:, None], x)
    if kind == "f":
        agree("NextAfter", x[:, None], x, as_dtype(dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_gcd_of_its_worst_case(lean, dtype):
    lean(dtype)
    fibonacci = [1, 2]
    while sum(fibonacci[-2:]) <= np.iinfo(dtype).max:
        fibonacci.append(sum(fibonacci[-2:]))
    x = np.array(fibonacci, dtype)
    agree("Gcd", x[:, None], x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ldexp_rounds_once(lean, dtype):
    lean(dtype)
    x = np.concatenate([hard_values(dtype), sample(20, dtype)])
    agree("Ldexp", x[:, None], np.array([*range(-2200, 2200), -1e9, 1e9], dtype))


SMOOTH = """arccos arccosh arcsin arcsinh arctan arctanh cbrt cosh erf exp2 expm1 log10 log1p log2 sigmoid sinc sinh tan
    tanh"""
OF_TWO = ["hypot", "logaddexp", "logaddexp2"]


@pytest.mark.parametrize("name", [*SMOOTH.split(), *OF_TWO])
def test_float32_within_four_ulps(minimal, name):
    assert_within_four_ulps(name)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("name", [*SMOOTH.split(), *OF_TWO])
def test_other_floats_over_their_whole_range(lean, name, dtype):
    """Against the cpu's float64, whose own error is in the bound. The narrow ones are rounded once."""
    lean(dtype)
    with np.errstate(all="ignore"):
        sizes = np.concatenate([np.exp(np.linspace(-745, 709.7, 1500)), np.linspace(0, 8, 1500), [89, 709.9, 710.4]])
    x = np.concatenate([hard_values(dtype), rounded(np.concatenate([sizes, -sizes]), dtype)])
    operands = [x]
    if name in OF_TWO:  # one is large, or both are positive: below that, logaddexp cancels in float64
        a, b = (each.ravel() for each in np.meshgrid(*[np.concatenate([x[:40], x[40::80]])] * 2))
        keep = ~((np.abs(np.fmax(widened(a), widened(b))) < 2) & (np.fmin(widened(a), widened(b)) < 0))
        operands = [a[keep], b[keep]]
    got = widened(getattr(tw, name)(*(tw.array(each, device="minimal") for each in operands)))
    want = getattr(tw, name)(*(tw.array(widened(each)) for each in operands)).numpy()
    if name == "arccosh":  # Pyodide's C library gives numbers far below the domain
        want = np.where(widened(x) < 1, NAN, want)
    if dtype == "float64":
        np.testing.assert_allclose(got, want, 4 * eps(dtype), 2 * 5e-324)
    else:
        below, above = (widened(rounded(tw.multiply(want, 1 + sign * 2.0**-21), dtype)) for sign in (-1, 1))
        np.testing.assert_array_equal(got, np.where(got == above, above, below))
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_whole_results_are_exact(minimal):
    for dtype, powers_of_ten in ("float32", 11), ("float64", 23):
        whole = np.arange(-125, 128).astype(dtype)
        check(tw.cbrt(tw.array(whole**3)), whole)
        check(tw.exp2(tw.array(whole)), 2**whole)
        check(tw.log2(tw.array(2**whole)), whole)
        check(tw.log10(tw.array([10**k for k in range(19)], dtype)[:powers_of_ten]), whole[125:144][:powers_of_ten])


OF_COMPLEX = "abs arccos arccosh arcsin arcsinh arctan arctanh cosh log10 log2 sinh tan tanh"


@pytest.mark.parametrize("name", OF_COMPLEX.split())
def test_complex_cuts_special_values_and_extremes(minimal, name):
    z = np.concatenate([SCATTERED, EDGES])
    got, want = np.array(getattr(tw, name)(tw.array(z))), in_complex128(name, z)
    if name == "sinh":  # it is the backend's Sin, and C99 leaves the sign of an infinity beside a NaN open
        for each in got, want:
            each.real[np.isinf(each.real) & np.isnan(each.imag)] = INF
    check_parts(tw.array(got), want)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", [*OF_COMPLEX.split(), "exp2", "expm1", "log1p", "sign"])
def test_complex_functions_in_the_plane(lean, name, dtype):
    lean(dtype)
    reach = 1e30 if name.startswith(("a", "log", "sign")) else 1.5  # the others overflow, or have zeros out there
    z = sample(1000, dtype) * np.geomspace(1e-12, reach, 1000).astype(dtype)
    want = getattr(tw, name)(tw.array(z, "complex128")).numpy()
    np.testing.assert_allclose(getattr(tw, name)(tw.array(z, device="minimal")), want, 6 * eps(dtype))


def test_complex_exp2_keeps_the_phase_of_a_large_angle(minimal):
    z = np.complex64([1e5j, 128.25 + 1j, -100 - 3000.5j])
    check_parts(tw.exp2(tw.array(z)), in_complex128("exp2", z))


# Moving, reducing and searching


def test_fill_gives_memory_of_its_own(minimal):
    x = tw.array(sample((3, 4)))
    for made in x.copy(), tw.full((2, 3, 4), x), x[1, 2]:
        elements = to_primitive(made)._elements
        assert not np.shares_memory(elements, to_primitive(x)._elements)
        assert elements.flags.c_contiguous


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "complex128"])
def test_fill_and_assign(lean, dtype):
    lean(dtype)
    x = sample((3, 5), dtype)
    for operand, shape in (x, (2, 3, 5)), (x[0, 0, ...], ()), (x[:1], (0, 5)):
        agree("Fill", operand, shape)
    agree("Assign", x, x[0, :3], (range(2, -1, -1), None, range(0, 5, 2)))
    agree("Assign", x, x[0, 0, ...], (2, 4))
    agree("Assign", x[0, 0, ...], x[1, 1, ...], ())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float32", "complex64"])
def test_extremes_sorting_and_searching(lean, dtype):
    lean(dtype)
    values = hard_values(dtype)
    x = np.random.default_rng(0).choice(values, (20, 3, 5))
    for name in "ArgMax", "ArgMin":
        for axis in range(3):
            agree(name, x, axis)
        agree(name, x[:0], 1)
    for axes in (), (1,), (0, 2):
        agree("Min", x, axes)
    for descending in False, True:
        agree("Sort", x, descending)
        agree("Sort", x[..., :0], descending)
    table = np.sort(np.concatenate([values, x.ravel()[:30]]))
    for side in "left", "right":
        for entries in table, table[:0], table[:1], table[:7], table[-8:]:
            agree("SearchSorted", entries, values, side)
        agree("SearchSorted", table, values[1, ...], side)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float64", "complex64"])
def test_products_and_scans(lean, dtype):
    lean(dtype)
    x, tolerance = sample((3, 67), dtype), 0
    if dtype in INTEGERS:
        x |= 1
    elif dtype != "bool":
        x, tolerance = rounded(1 + widened(x) / 8, dtype), eps(dtype) * (1 if dtype == "bfloat16" else 16)
    for operand in x, x[:, :1], x[:, :0]:
        for axes in (), (1,), (0, 1):
            agree("Prod", operand, axes, as_dtype("int32" if dtype == "int8" else dtype), tolerance=tolerance)
        for axis in 0, 1:
            agree("CumSum", operand, axis, tolerance=tolerance)
            agree("CumProd", operand, axis, tolerance=tolerance)


def test_a_partial_product_does_not_overflow(minimal):
    check(tw.cumprod(tw.arange(5000.0)), np.zeros(5000, "float32"))
    x = np.float32([2.0**100, 2.0**-100] * 3000)
    check(tw.prod(tw.array(x)), np.float32(1))
    check(tw.prod(tw.full(2000, 1.25) * tw.array([1, 0.625] * 1000)), np.float32((1.25**2 * 0.625) ** 1000), 1e-5)


@pytest.mark.parametrize(
    "function",
    [tw.cumsum, tw.cumprod, tw.prod, tw.fft.rfft, lambda x: tw.fft.fft(x[1:]), lambda x: tw.searchsorted(x, x)],
)
def test_kernel_calls_grow_with_the_logarithm_of_the_size(minimal, function):
    counts = []
    for size in 2**7, 2**13:  # each is 1 more than a prime
        x = tw.ones(size)
        with tw.profile() as profile:
            function(x)
        counts.append(len(profile.kernels))
    assert counts[1] <= 2 * counts[0]


def test_random_bits_and_normals_are_the_cpus(lean):
    lean()
    for shape in (), (0, 2), (7, 300):
        agree("RandomBits", np.uint32([2**32 - 1, 12345]), shape)
    small = sample(4000, "uint32") >> np.arange(4000, dtype="uint32") % 32
    for bits in small, ~small, small ^ np.uint32(2**31), small[0, ...], small[:0]:
        agree("NormalFromBits", bits)


# Transforms and factorizations


@pytest.mark.parametrize(
    ("length", "dtype"), [*zip([1, 2, 3, 16, 31, 37, 360, 2 * 41 * 43, 4096, 97], COMPLEX * 5, strict=True)]
)
def test_fft(lean, length, dtype):
    lean(dtype)
    z, tolerance = sample((2, length, 3), dtype), 8 * eps(dtype)
    for norm, inverse in ("backward", False), ("backward", True), ("ortho", False), ("forward", False):
        agree("FFT", z, 1, norm, inverse, tolerance=tolerance)
    agree("FFT", z[:0], 1, "forward", True)
    agree("RFFT", z.real, 1, "ortho", tolerance=tolerance)
    z[:, 0].imag = NAN  # which a real signal cannot have, and is ignored
    agree("IRFFT", z[:, : length // 2 + 1], 1, "backward", length, tolerance=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_correlate(lean, monkeypatch, dtype):
    lean(dtype)
    monkeypatch.setattr("tensorweft.decompositions.signal._PRODUCTS_AT_ONCE", 50)
    a, b = sample(40, dtype), sample(7, dtype, seed=1)
    for start, size in (0, 46), (3, 40), (6, 34):
        agree("Correlate", a, b, start, size, tolerance=8 * eps(dtype))
        agree("Correlate", b, a, start, size, tolerance=8 * eps(dtype))


def test_correlate_keeps_an_infinity_to_its_own_sums(lean):
    lean()
    agree("Correlate", np.float32([1, 2, 3, 4]), np.float32([INF, 1]), 0, 5)


def test_correlate_needs_little_memory(minimal):
    tw.correlate(tw.ones(2**13), tw.ones(2**10), "same")
    assert tw.memory().peak_bytes < 2**25  # one table of all the products


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (0, 3, 3), (2, 3, 5, 5)])
def test_factorizations(lean, shape, dtype):
    lean(dtype)
    a, tolerance = sample(shape, dtype), 100 * eps(dtype)
    for name in "Det", "SlogDet", "Adjugate":
        agree(name, a, tolerance=tolerance)
    agree("Solve", a, sample((*shape[:-1], 2), dtype, seed=1), tolerance=tolerance)
    definite = a @ a.conj().mT + np.eye(shape[-1], dtype=dtype)
    agree("Cholesky", np.tril(definite), tolerance=tolerance)
    for mode in "reduced", "complete", "r":
        for operand in a, a[..., 1:], a[..., 1:, :]:
            agree("QR", operand, mode, tolerance=tolerance)


def test_singular_and_extreme_matrices(lean):
    lean()
    ranks = [[[1, 2, 3], [2, 4, 6], [1, 0, 1]], [[0, 1, 2], [0, 3, 4], [0, 5, 7]], np.ones((3, 3)), np.zeros((3, 3))]
    a = np.float32([*ranks, [[1e-20, 1, 0], [1, 1, 0], [0, 0, -2]]])
    for name in "Det", "SlogDet", "Adjugate", "Cholesky":
        agree(name, a, tolerance=1e-6)
    agree("Solve", a, sample((5, 3, 2)), tolerance=1e-6)
    agree("Det", np.diag(np.float32([1e30, 1e30, 1e-30, 1e-30])), tolerance=1e-6)
    for operand in np.triu(a), sample((4, 3)) * np.float32(1e30), sample((4, 3)) * np.float32(1e-30):
        agree("QR", operand, "complete", tolerance=1e-6)
    assert math.isnan(tw.linalg.det(tw.full((2, 2), NAN, device="minimal")).item())
