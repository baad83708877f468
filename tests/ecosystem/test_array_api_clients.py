"""Libraries that are written against the Array API."""

import array_api_extra as xpx
import einops.array_api as einops
import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, run_python, sample


def test_einops_and_array_api_extra(backend):
    array = sample((2, 3, 4))
    x = tw.array(array)
    check(einops.rearrange(x, "a b (c d) -> (c a) d b", d=2), einops.rearrange(array, "a b (c d) -> (c a) d b", d=2))
    check(einops.reduce(x, "a b c -> c a", "max"), array.max(1).T)
    check(xpx.at(x, 0).add(1, copy=True), array + np.float32([1, 0])[:, None, None])
    check(xpx.kron(x[0], x[1]), np.kron(*array), rtol=1e-6)


@pytest.mark.parametrize("name", ["cpu", "webgpu"])
def test_scipy_and_scikit_learn(gpu, name):
    code = """
        import numpy as np, scipy.special, sklearn, tensorweft as tw
        from sklearn.linear_model import Ridge

        sklearn.set_config(array_api_dispatch=True)
        x = np.random.default_rng(0).standard_normal((40, 3), np.float32)
        for job in (scipy.special.logsumexp, lambda x: Ridge(solver="svd").fit(x, x[:, 0] - x[:, 2]).coef_):
            tw.testing.assert_allclose(got := job(tw.array(x)), job(x), atol=1e-5)
            print(got.device)
    """
    assert run_python(code, SCIPY_ARRAY_API="1", TENSORWEFT_BACKEND=name).split() == [name] * 2
