import numpy as np
import pytest
from tensorweft_distances import pairwise_distances

import tensorweft as tw

SHAPES = [((5, 3), (7, 3)), ((70, 17), (33, 17)), ((2, 1, 6, 4), (3, 5, 4)), ((2, 5000), (3, 5000))]
EMPTY = [((0, 3), (4, 3)), ((3, 2), (0, 2)), ((2, 0), (3, 0))]


@pytest.fixture(params=["cpu", "webgpu"], autouse=True)
def backend(request):
    tw.set_backend(request.param)
    tw.set_fallback("raise")


def points(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def by_numpy(a, b):
    return np.linalg.norm(np.float64(a)[..., None, :] - np.float64(b)[..., None, :, :], axis=-1)


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-6), ("float16", 1e-3)])
@pytest.mark.parametrize("shapes", SHAPES + EMPTY, ids=str)
def test_agrees_with_numpy(shapes, dtype, rtol):
    a, b = points(*shapes, dtype=dtype)
    distances = pairwise_distances(a, b)
    assert (distances.dtype, distances.device) == (dtype, tw.get_backend())
    tw.testing.assert_allclose(distances, by_numpy(a, b), rtol=rtol)


def test_close_points_far_from_the_origin():
    assert pairwise_distances([[1e6, 1e6]], [[1e6 + 3, 1e6 + 4]]).item() == pytest.approx(5, rel=1e-6)


def test_is_one_dispatch():
    a, b = map(tw.array, points(*SHAPES[1]))
    with tw.profile() as profile:
        pairwise_distances(a, b)
    assert profile.dispatches == (tw.get_backend() == "webgpu")


def test_its_kernels_and_rules_agree():
    a, b = points((2, 9, 3), (2, 6, 3))
    tw.testing.check_kernel("PairwiseDistances", {"a": a, "b": b})


def test_gradients():
    tw.testing.check_grads(pairwise_distances, points((2, 4, 3), (5, 3)), rtol=1e-4)
    assert tw.grad(lambda x: pairwise_distances(x, x).sum())(tw.array([[0.0], [2.0]])).tolist() == [[-2], [2]]


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_jit_of_vmap_of_grad(in_axes):
    a, b = points(*[(4, rows, 3) if axis == 0 else (rows, 3) for rows, axis in zip((5, 6), in_axes, strict=True)])
    gradients = tw.jit(tw.vmap(tw.grad(lambda a, b: pairwise_distances(a, b).sum()), in_axes))
    for scale in (1, 2):
        directions = (scale * a[..., None, :] - b[..., None, :, :]) / by_numpy(scale * a, b)[..., None]
        with tw.profile() as profile:
            got = gradients(tw.array(scale * a), tw.array(b))
        tw.testing.assert_allclose(got, directions.sum(-2), rtol=1e-5, atol=1e-5)
        assert profile.kernels.count("PairwiseDistances") == 1


def test_mismatched_points():
    with pytest.raises(ValueError, match=r"^pairwise_distances: a \(shape \(2, 3\)\) and b \(shape \(2, 4\)\)"):
        pairwise_distances(tw.ones((2, 3)), tw.ones((2, 4)))
