import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import NAN, check, check_mistake

pytestmark = pytest.mark.usefixtures("backend")

LOW, HIGH = np.float32([[1, 2.5, 30]]), np.float32([[4], [0.25]])


@pytest.mark.parametrize("num", [0, 1, 2, 9])
@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("name", ["linspace", "logspace", "geomspace"])
def test_spaces(name, endpoint, num):
    ours, numpys = getattr(tw, name), getattr(np, name)
    check(ours(0.5, 7, num, endpoint), numpys(0.5, 7, num, endpoint).astype(np.float32), 1e-7)
    check(ours(-1, -8, num, endpoint, dtype="int32"), numpys(-1, -8, num, endpoint, dtype=np.int32))
    check(ours(1j, 2 - 1j, num, endpoint), numpys(1j, 2 - 1j, num, endpoint).astype(np.complex64), 1e-7, 1e-7)
    want = numpys(LOW.astype(float) / 8, HIGH.astype(float), num, endpoint, axis=-2).astype(np.float32)
    check(ours(tw.array(LOW / 8), HIGH, num, endpoint, axis=-2), want, 2e-6)


def test_ends_are_exact():
    check(tw.geomspace(-tw.array(LOW), -HIGH, 7)[::6], -np.stack(np.broadcast_arrays(LOW, HIGH)))
    check(tw.linspace(-3e38, 3e38, 3), np.float32([-3e38, 0, 3e38]))
    check(tw.linspace(0, np.inf, 3), np.float32([np.nan, np.inf, np.inf]))
    check(tw.logspace(-30, 30, 61), np.logspace(-30, 30, 61).astype(np.float32))


def test_step():
    for num, endpoint, step in [(5, True, 0.25), (4, False, 0.25), (1, True, NAN), (0, False, NAN)]:
        for start in (0, tw.array(0.0)):
            check(tw.linspace(start, 1, num, endpoint, retstep=True)[1], np.float32(step))


@pytest.mark.parametrize("options", [{}, {"indexing": "ij"}, {"sparse": True}])
@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_meshgrid(count, options):
    vectors = [np.float32([1, 2]), np.int8([[3, 4, 5]]), np.array(True)][:count]
    for got, want in zip(tw.meshgrid(*vectors, **options), np.meshgrid(*vectors, **options), strict=True):
        check(got, want)


def test_matrices():
    check(tw.identity(3, "int8"), np.identity(3, "int8"))
    for arguments in [(3,), (2, 4, 1), (4, 2, -1), (2, 2, 99), (0, 3)]:
        check(tw.tri(*arguments), np.tri(*arguments, dtype=np.float32))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.linspace(0, 1, -1), ValueError, "linspace: num must not be negative"),
        (lambda x: tw.linspace(x, x.T), ValueError, r"linspace: start \(shape \(2, 3\)\)"),
        (lambda x: tw.logspace(0, 1, 2.5), TypeError, "logspace: num must be an integer"),
        (lambda x: tw.geomspace(1, [2, 0]), ValueError, "geomspace: stop must not be 0"),
        (lambda x: tw.meshgrid(x, indexing="yx"), ValueError, "meshgrid: indexing cannot be 'yx'"),
    ],
)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
