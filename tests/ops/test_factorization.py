"""The factorizations, and the norms and solvers of `tw.linalg` that build on them."""

import numpy as np
import pytest
from numpy.linalg import LinAlgError

import tensorweft as tw
from tensorweft.kernels.webgpu.families.factorization import teams
from tests.support.against_jax import check_gradients
from tests.support.helpers import (
    EPSILON,
    GPU_DTYPES,
    INF,
    NAN,
    check,
    check_mistake,
    rounded,
    sample,
    strided_views,
    widened,
    with_tiny_limits,
)

both_kinds = pytest.mark.parametrize("dtype", ["float32", "complex64"])


def adjoint(xp, x):
    return xp.conj(x).mT


def definite(shape, dtype="float32"):
    a = sample(shape, dtype)
    return a @ adjoint(np, a) / max(shape[-1], 1) + np.eye(shape[-1], dtype=dtype)


def several(result):
    return list(result) if isinstance(result, tuple) else [result]


def agree(function, *arrays, error=1e-5):
    """With NumPy, relative to the largest element of each result."""
    with np.errstate(all="ignore"):
        wanted = several(function(np.linalg, *arrays))
    for got, want in zip(several(function(tw.linalg, *map(tw.array, arrays))), wanted, strict=True):
        want = np.asarray(want, "int32" if np.asarray(want).dtype.kind == "i" else None)
        check(got, want, error, error * np.max(np.abs(want), initial=0, where=np.isfinite(want)))


ON_THE_GPU = {
    "cholesky": lambda la, a: la.cholesky(a),
    "upper cholesky": lambda la, a: la.cholesky(a, upper=True),
    "inv": lambda la, a: la.inv(a[..., ::-1, :]),
    "det": lambda la, a: la.det(a[..., ::-1, :]),
    "slogdet": lambda la, a: la.slogdet(a[..., ::-1, :]),
    "solve": lambda la, a: la.solve(a[..., ::-1, :], a[..., :2] + 1),
    "qr": lambda la, a: la.qr(a),
    "negative power": lambda la, a: la.matrix_power(a, -2),
    "zeroth power": lambda la, a: la.matrix_power(a, 0),
}


@both_kinds
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (2, 3, 5, 5), (19, 19), (0, 3, 3), (2, 0, 0)], ids=str)
@pytest.mark.parametrize("name", ON_THE_GPU)
def test_square_matrices(backend, name, shape, dtype):
    agree(ON_THE_GPU[name], definite(shape, dtype))


@with_tiny_limits
@pytest.mark.parametrize("name", ["cholesky", "inv", "slogdet", "qr"])
def test_more_than_a_binding(backend, name):
    agree(ON_THE_GPU[name], definite((36, 36)))
    agree(ON_THE_GPU[name], definite((200, 3, 3)))


on_every_adapter = pytest.mark.also_on("webgpu-tiny", "webgpu-software")


@pytest.fixture
def blocked(monkeypatch):
    """Every matrix is factored in panels, as large ones are."""
    monkeypatch.setattr(teams, "_MOST_SMALL_WORK", 0)


@on_every_adapter
@both_kinds
@pytest.mark.parametrize("name", ["cholesky", "inv", "slogdet", "solve", "qr"])
def test_panels_with_a_ragged_end(gpu, blocked, name, dtype):
    agree(ON_THE_GPU[name], definite((2, 37, 37), dtype) + np.triu(sample((37, 37), dtype), 1) / 8)


@on_every_adapter
@pytest.mark.parametrize("shape", [(70, 35), (35, 70), (2, 41, 3)], ids=str)
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_qr_by_panels(gpu, blocked, shape, mode):
    agree(lambda la, a: la.qr(a, mode), sample(shape, "complex64"))


@both_kinds
def test_equal_rows_in_different_panels_cancel_exactly(gpu, blocked, dtype):
    rows = [*range(39), 3]
    with pytest.raises(LinAlgError, match="singular"):
        tw.linalg.inv(sample((40, 40), dtype)[rows])
    with pytest.raises(LinAlgError, match="positive definite"):
        tw.linalg.cholesky(definite((40, 40))[rows][:, rows].astype(dtype))


@pytest.mark.parametrize("zero_column", [None, 5, 35])
def test_cofactors_by_panels(gpu, blocked, zero_column):
    a = definite((38, 38))[::-1] / 2 * (np.arange(38) != zero_column)
    minors = [[np.delete(np.delete(widened(a), i, 0), j, 1) for j in range(38)] for i in range(38)]
    cofactors = np.float32(np.linalg.det(minors) * (-1) ** np.indices(a.shape).sum(0))
    check(tw.grad(tw.linalg.det)(tw.array(a)), cofactors, atol=1e-5 * abs(cofactors).max())


def test_nan_spares_the_earlier_columns_of_a_panel(gpu, blocked):
    a = sample((40, 40))
    want_q, want_r = np.linalg.qr(a)
    a[20, 6] = NAN
    q, r = tw.linalg.qr(a)
    check(q[:, :6], want_q[:, :6], atol=1e-5)
    check(r[:6, 7:], want_r[:6, 7:], atol=1e-5)
    assert np.isnan(q.numpy()[:, 6:]).all()


def test_independent_factorizations_under_jit(gpu):
    def together(la, a, b):
        return la.det(a), la.det(b), la.inv(a), la.cholesky(b), *la.qr(a), *la.qr(b)

    jitted = tw.jit(lambda a, b: together(tw.linalg, a, b))
    for scale in (1, 2):
        a, b = definite((3, 5, 5)) * scale, definite((18, 18)) / scale
        agree(lambda la, *xs: jitted(*xs) if la is tw.linalg else together(la, *xs), a, b)


@pytest.mark.parametrize("name", ["cholesky", "inv", "det", "qr"])
def test_many_small_matrices(gpu, name):
    agree(ON_THE_GPU[name], definite((100_000, 3, 3)))


def test_backward_errors_of_a_large_matrix(gpu):
    def small(residual, *factors):
        assert np.linalg.norm(residual) < 8 * 2.0**-24 * np.prod([np.linalg.norm(each) for each in factors])

    a, b, c = sample((300, 300)), sample((300, 2), seed=1), definite((300, 300))
    x, lower, (q, r) = widened(tw.linalg.solve(a, b)), widened(tw.linalg.cholesky(c)), map(widened, tw.linalg.qr(a))
    small(a @ x - b, a, x)
    small(lower @ lower.T - c, c)
    small((q @ r - a) / 2, a)
    small((q.T @ q - np.eye(300)) / 2, q)


@both_kinds
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (4, 1), (1, 4), (70, 2), (3, 0), (0, 3)], ids=str)
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_qr_has_numpys_signs(backend, shape, mode, dtype):
    agree(lambda la, a: la.qr(a, mode), sample(shape, dtype))


@with_tiny_limits
def test_qr_of_a_tall_matrix(backend, request):
    a = sample((2000 if "tiny" in request.node.name else 100_000, 4))
    for got, want in zip(tw.linalg.qr(a), np.linalg.qr(a), strict=True):
        # Householder's errors scale with a column's norm, not with its elements.
        check(got, want, atol=2.0**-22 * np.linalg.norm(want[:, 0]))


@both_kinds
def test_qr_of_special_matrices(backend, dtype):
    for a in (np.zeros((3, 2)), np.eye(3), -np.eye(3), np.eye(3)[::-1], sample((4, 3)) * 1e30, sample((4, 3)) * 1e-30):
        agree(lambda la, a: la.qr(a), a.astype(dtype))


@pytest.mark.parametrize(
    "shapes", [((3, 3), (3,)), ((2, 3, 3), (3,)), ((1, 3, 3), (2, 4, 3, 2)), ((2, 1, 3, 3), (4, 3, 1))], ids=str
)
def test_solve_broadcasts(backend, shapes):
    agree(lambda la, a, b: la.solve(a, b), definite(shapes[0]), sample(shapes[1]))


@both_kinds
def test_determinants_at_the_extremes(backend, dtype):
    for diagonal in ([1e30, 1e30, -1e-30, 1e-30], [1e-30, 1e-30, 1e30, 1e30], [1, 0, 2], [0.9999], [1e-30] * 3):
        agree(lambda la, a: (la.det(a), la.slogdet(a).sign), np.diag(diagonal).astype(dtype))
    agree(lambda la, a: la.slogdet(a), np.diag([1e30] * 5).astype(dtype))
    agree(lambda la, a: la.slogdet(a), np.array([[1, 2], [2, 4]], dtype))
    check(tw.linalg.det([[1e30, 0], [0, -1e30]]), np.float32(-INF))
    assert np.isnan(tw.linalg.det(np.array([[1, NAN], [2, 3]], dtype)).numpy())


def test_cholesky_reads_one_triangle(backend):
    a = definite((5, 5), "complex64")
    check(
        tw.linalg.cholesky(np.where(np.tri(5), a + 1j * np.eye(5, dtype="float32"), NAN)), np.linalg.cholesky(a), 1e-5
    )


def test_strided(backend):
    for x, array in strided_views(sample((3, 4, 4)))[:4]:
        check(tw.linalg.det(x), np.linalg.det(array), 1e-4)
        check(tw.linalg.qr(x, "r"), np.linalg.qr(array, "r"), 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_other_dtypes_are_cast(backend, dtype):
    a = rounded([[1, 1], [0, 1]] if dtype == "bool" else [[3, 1], [1, 2]], dtype)
    for name in ("inv", "det", "cholesky", "norm"):
        want = rounded(getattr(np.linalg, name)(widened(a) * 1.0), dtype if dtype in EPSILON else "float32")
        check(getattr(tw.linalg, name)(a), want, 4 * EPSILON.get(dtype, 2.0**-23))


@both_kinds
@pytest.mark.parametrize("order", [None, 0, 1, 2, 3, 0.5, -1, -2.5, INF, -INF])
def test_vector_norms(backend, order, dtype):
    a = sample((3, 4), dtype)
    a[0], a[1, 0] = 0, 0
    agree(lambda la, a: (la.norm(a, order, 1), la.vector_norm(a, ord=2 if order is None else order, keepdims=True)), a)


@pytest.mark.parametrize("order", ["fro", 1, -1, INF, -INF])
def test_matrix_norms(backend, order):
    agree(lambda la, a: (la.norm(a, order, (2, 0), True), la.matrix_norm(a, ord=order)), sample((2, 3, 4)))
    agree(lambda la, a: la.cond(a, order), np.array([[[1, 2], [2, 4]], [[1, 2], [3, 4]]], "float32"))


def test_norms_at_the_extremes(backend):
    rows = np.array([[3e30, 4e30], [3e-30, 4e-30], [INF, 1], [NAN, 1], [0, 0]], "float32")
    for order in (2, 3):
        check(tw.linalg.norm(rows, order, 1), np.linalg.norm(widened(rows), order, 1).astype("float32"), 1e-6)
    agree(lambda la, a: (la.norm(a), la.norm(a, INF, 1), la.norm(a, 1)), np.zeros((2, 0), "float32"))


ON_THE_CPU = {
    "eig": lambda la, a: tuple(part.astype("complex64") for part in (*la.eig(a[:3]), la.eigvals(a[:3]))),
    "eigh": lambda la, a: (*la.eigh(a[:3]), *la.eigh(a[:3], "U"), la.eigvalsh(a[:3], "U")),
    "svd": lambda la, a: (*la.svd(a), *la.svd(a.T, False), la.svdvals(a)),
    "pinv": lambda la, a: (la.pinv(a), la.pinv(a, rtol=0.6), la.pinv(a[:3], hermitian=True)),
    "matrix_rank": lambda la, a: (la.matrix_rank(a), la.matrix_rank(a, 1.5), la.matrix_rank(a[:, [0, 0]])),
    "lstsq": lambda la, a: (*la.lstsq(a[:, :2], a[:, 2]), *la.lstsq(a.T, a[:3]), *la.lstsq(a[:, [0, 0]], a)),
    "norms": lambda la, a: (la.norm(a, 2), la.norm(a, -2), la.norm(a, "nuc"), la.cond(a), la.cond(a, -2)),
}


@both_kinds
@pytest.mark.parametrize("name", ON_THE_CPU)
def test_spectral_functions_fall_back_visibly(backend, name, dtype):
    tw.set_fallback("allow")
    with tw.profile() as profile:
        agree(ON_THE_CPU[name], sample((5, 3), dtype))
    assert bool(profile.fallbacks) == (backend == "webgpu")
    assert set(profile.fallbacks) <= {"Eig", "Eigh", "SVD", "PseudoInverse"}


def test_lstsq_fits_an_ill_conditioned_system(cpu):
    a = np.vander(np.linspace(0, 1, 40), 7).astype("float32")
    b = a @ sample(7)
    check(a @ tw.linalg.lstsq(a, b).solution, b, atol=2e-6)


def designs():
    """Matrices in float64. Those that lack full rank have it once they are rounded to float32."""
    u, v = np.random.default_rng(0).normal(size=(2, 20_000))
    years = np.c_[np.ones(21), np.arange(2000, 2021)]
    units = np.c_[u, v * 1e-5][:50]
    return {
        "years": years,
        "wide": years.T,
        "many rows": np.c_[np.ones_like(u), u + 30],
        "diagonal": np.diag([1, 1e-8]),
        "normal equations": units.T @ units,
        "dependent columns": np.c_[u, v, 0.3 * u + 0.7 * v][:50],
        "dependent, in other units": np.c_[u * 1e3, v, 0.3 * v][:50],
        "rank one": np.outer(u[:6], v[:6]),
        "zero": np.zeros((3, 2)),
    }


@pytest.mark.parametrize("name", designs())
def test_default_tolerances_give_numpys_answers_in_float64(cpu, name):
    a = designs()[name]
    b = a @ np.linalg.lstsq(a, np.cos(np.arange(len(a))) + 2)[0]
    solution, _, rank, _ = np.linalg.lstsq(a, b)
    for wrap in (lambda f: f, tw.jit):
        got = wrap(tw.linalg.lstsq)(tw.array(a, "float32"), tw.array(b, "float32"))
        assert got.rank.item() == rank
        check(got.solution, np.float32(solution), atol=2e-4 * abs(solution).max())
    inverse = np.float32(np.linalg.pinv(a))
    check(tw.vmap(tw.linalg.pinv)(tw.array([a], "float32"))[0], inverse, atol=2e-4 * abs(inverse).max())
    check(tw.linalg.pinv(a), np.linalg.pinv(a), rtol=1e-9)


@pytest.mark.parametrize("name", [*ON_THE_GPU, "eig", "eigh", "svd", "pinv", "norms"])
def test_meta(cpu, name):
    function, a = (ON_THE_GPU[name], definite((2, 3, 3))) if name in ON_THE_GPU else (ON_THE_CPU[name], sample((5, 3)))
    got, want = (several(function(tw.linalg, tw.array(a, device=device))) for device in ("meta", "cpu"))
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]


def hermitian(xp, a):
    return (a + adjoint(xp, a)) / 2


def without_phases(xp, vectors):
    return vectors * xp.conj(vectors[..., :1, :])


def of_eig(xp, a):
    values = xp.linalg.eigvals(a)
    return (values**3).sum(-1)


def of_eigh(xp, a):
    values, vectors = xp.linalg.eigh(hermitian(xp, a))
    return values, without_phases(xp, vectors), xp.linalg.eigvalsh(hermitian(xp, a))


def of_svd(xp, a):
    u, values, vh = xp.linalg.svd(a, full_matrices=False)
    return u @ vh, values, without_phases(xp, u), without_phases(xp, vh.mT), xp.linalg.svdvals(a)


def cases(dtype):
    square, tall, wide = sample((2, 3, 3), dtype), sample((2, 5, 3), dtype), sample((3, 5), dtype)
    return {
        "solve": (lambda xp, a, b: xp.linalg.solve(a, b), square, wide),
        "solve with one matrix": (lambda xp, a, b: xp.linalg.solve(a, b), square[0], square),
        "inv": (lambda xp, a: xp.linalg.inv(a), square),
        "det": (lambda xp, a: xp.linalg.det(a), sample((2, 5, 5), dtype)),
        "slogdet": (lambda xp, a: xp.linalg.slogdet(a)[1], square),
        "cholesky": (lambda xp, a: xp.linalg.cholesky(a), definite((2, 4, 4), dtype)),
        "qr": (lambda xp, a: (*xp.linalg.qr(a), xp.linalg.qr(a, "r")), tall),
        "eigh": (of_eigh, square),
        "eigvals": (of_eig, square),
        "tall svd": (of_svd, tall),
        "wide svd": (of_svd, wide),
        "pinv": (lambda xp, a, b: (xp.linalg.pinv(a), xp.linalg.pinv(b)), tall, wide),
        "pinv of the identity": (lambda xp, a: xp.linalg.pinv(a), np.eye(4, 3, dtype=dtype)),
        "lstsq": (lambda xp, a, b: xp.linalg.lstsq(a, b)[:2], tall[0], tall[1]),
        "norms": (lambda xp, a: [xp.linalg.norm(a, order, 1) for order in (1, 2, 3, -1.5, INF)], wide),
        "matrix norms": (lambda xp, a: [xp.linalg.norm(a, order) for order in ("fro", "nuc", 1, 2, -INF)], wide),
    }


GRADIENTS = {f"{name} {dtype}": case for dtype in ("float32", "complex64") for name, case in cases(dtype).items()}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(backend, name):
    tw.set_fallback("allow")
    check_gradients(__name__, name, 3e-4, 1e-4)


def of_complete_factors(xp, a):
    q, u = xp.linalg.qr(a, "complete").Q[..., 3:], xp.linalg.svd(a).U[..., 3:]
    return q @ adjoint(xp, q), u @ adjoint(xp, u)


def of_eigenvectors(xp, a):
    values, vectors = xp.linalg.eig(a)
    return (vectors * values[..., None, :]) @ adjoint(xp, vectors)


def beyond_jax(dtype):
    return {
        "large det": (lambda xp, a: xp.linalg.det(a), sample((9, 9), dtype) / 2),
        "singular det": (lambda xp, a: xp.linalg.det(a), np.ones((3, 3), dtype)),
        "sign": (lambda xp, a: xp.linalg.slogdet(a).sign, sample((3, 3), dtype)),
        "wide qr": (lambda xp, a: xp.linalg.qr(a), sample((3, 5), dtype)),
        "complete factors": (of_complete_factors, sample((5, 3), dtype)),
        "eigenvectors": (of_eigenvectors, sample((3, 3), dtype)),
        "cholesky": (lambda xp, a: xp.linalg.cholesky(hermitian(xp, a), upper=True), definite((3, 3), dtype)),
        "rfft": (lambda xp, a: xp.fft.irfft(xp.fft.rfft(xp.real(a)) ** 2), sample(6, dtype)),
        "convolve": (lambda xp, a: xp.convolve(a, a[:4], "same"), sample(6, dtype)),
    }


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", {**cases("float32"), **beyond_jax("float32")})
def test_two_orders_of_gradients_against_differences(cpu, name, dtype):
    function, *arrays = {**cases(dtype), **beyond_jax(dtype)}[name]

    def loss(x):
        results = function(tw, x, *map(tw.array, arrays[1:]))
        results = results if isinstance(results, tuple | list) else [results]
        return sum(tw.real(each * tw.array(sample(each.shape, "complex128", 5))).sum() for each in results)

    def slope(x):
        return tw.real(tw.grad(loss)(x) * direction).sum()

    x, direction = tw.array(arrays[0]), tw.array(sample(arrays[0].shape, dtype, 9))
    for f in (loss, slope):
        difference = (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6
        check(tw.real(tw.grad(f)(x) * direction).sum(), difference.numpy(), 1e-5, 1e-6)


SINGULAR = [
    [[1, 2], [2, 4]],
    [[0]],
    [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
    [[0, 1, 2], [0, 3, 4], [0, 5, 7]],
    np.ones((4, 4)),
]


@both_kinds
@pytest.mark.parametrize("matrix", SINGULAR, ids=range(len(SINGULAR)))
def test_the_gradient_of_det_at_a_singular_matrix_is_its_cofactors(backend, matrix, dtype):
    a = np.array(matrix, dtype)
    cofactors = np.zeros_like(a)
    for i, j in np.ndindex(a.shape):
        cofactors[i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))
    check(tw.grad(lambda x: tw.real(tw.linalg.det(x)))(tw.array(a)), cofactors, 1e-5, 1e-6)


def test_the_second_gradient_of_det_at_zero(backend):
    cofactor = tw.grad(lambda x: tw.grad(tw.linalg.det)(x)[0, 1])
    check(cofactor(tw.zeros((2, 2))), np.array([[0, 0], [-1, 0]], "float32"))


@pytest.mark.parametrize("order", [1, 2, 3, 0.5, INF])
def test_the_gradient_of_a_norm_at_zero_is_zero(backend, order):
    check(tw.grad(lambda x: tw.linalg.norm(x, order))(tw.zeros(3)), np.zeros(3, "float32"))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.linalg.inv(x), LinAlgError, r"inv: .*\(2, 3\)"),
        (lambda x: tw.linalg.det(x[0]), LinAlgError, r"det: .*\(3,\)"),
        (lambda x: tw.linalg.inv(x[:, :2]), LinAlgError, "inv: .*singular"),
        (lambda x: tw.linalg.inv([[[1, 0], [0, 1]], [[3, 7], [3, 7]]]), LinAlgError, "inv: .*singular"),
        (lambda x: tw.linalg.solve(x[:, :2] * 1j, x), LinAlgError, "solve: .*singular"),
        (lambda x: tw.linalg.solve(x[:, :2], x[:, :0]), LinAlgError, "solve: .*singular"),
        (lambda x: tw.linalg.solve(x[:, :2], x.T), ValueError, r"solve: b \(shape \(3, 2\)\)"),
        (lambda x: tw.linalg.cholesky(x[:, :2]), LinAlgError, "cholesky: .*positive definite"),
        (lambda x: tw.linalg.cholesky([[-1, 0], [0, 1]]), LinAlgError, "cholesky: .*positive definite"),
        (lambda x: tw.linalg.matrix_power(x[:, :2], -1), LinAlgError, "matrix_power: .*singular"),
        (lambda x: tw.linalg.matrix_power(x[:, :2], 0.5), TypeError, "matrix_power: .*0.5"),
        (lambda x: tw.linalg.qr(x, "thin"), ValueError, "qr: 'thin'"),
        (lambda x: tw.linalg.eigh(x[:, :2], "X"), ValueError, "eigh: .*'X'"),
        (lambda x: tw.linalg.eig(x[:, :2].to_device("cpu") * NAN), LinAlgError, "eig: .*converge"),
        (lambda x: tw.linalg.pinv(x, 0.1, rtol=0.1), ValueError, "pinv: .*both"),
        (lambda x: tw.linalg.lstsq(x, x.T), LinAlgError, r"lstsq: .*\(3, 2\)"),
        (lambda x: tw.linalg.norm(x, 3), ValueError, "norm: 3"),
        (lambda x: tw.linalg.norm(x[0], "fro"), ValueError, "norm: .*'fro'"),
        (lambda x: tw.linalg.norm(x[None], 2), ValueError, r"norm: .*\(1, 2, 3\)"),
    ],
)
def test_mistakes(backend, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
