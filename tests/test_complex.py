import numpy as np
import pytest
from against_jax import check_gradients
from helpers import check, sample

import tensorweft as tw

pytestmark = pytest.mark.usefixtures("backend")

A, B = sample((5, 70), "complex64"), sample((70, 3), "complex64", seed=1)

GRADIENTS = {
    "parts": (lambda xp, z: xp.real(z) * xp.imag(xp.conj(z) * z * z), A),
    "from real numbers": (lambda xp, x: (x * (1 + 2j)) @ B, A.real.copy()),
}


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, z: z * z - z + 1j,
        lambda xp, z: z @ B,
        lambda xp, z: xp.stack([xp.sum(z, 1), xp.max(z, 1), xp.min(z, 1), xp.prod(z[:, :9], 1)]),
        lambda xp, z: xp.cumsum(z, 1),
        lambda xp, z: xp.take(z, xp.argmax(z, 1), 1),
        lambda xp, z: xp.where(z < z[0], -z, 0),
        lambda xp, z: xp.astype(xp.astype(z, xp.bool), xp.complex64),
    ],
)
def test_arithmetic_reductions_and_products(function):
    check(function(tw, tw.array(A)), function(np, A), 1e-5, 1e-5)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    check_gradients(__name__, name, atol=1e-5)
