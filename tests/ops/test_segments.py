import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, check_mistake, sample

X, AT = sample((3, 4, 2)), np.int32([[[2, 1], [0, -1]], [[2, 1], [-3, 0]], [[1, 1], [1, 0]]])


@pytest.mark.parametrize("place", [np.array, tw.array])
def test_gather_nd(backend, place):
    check(tw.gather_nd(X, place(AT)), X[AT[..., 0], AT[..., 1]])
    check(tw.gather_nd(X, place(AT), 1), X[np.arange(3)[:, None], AT[..., 0], AT[..., 1]])
    check(tw.gather_nd(X, place(AT[0, :, :0])), np.stack([X, X]))
    check(tw.gather_nd(X, place(AT[0, :0])), X[:0, 0])


def test_scatter_nd_is_its_gradient(backend):
    updates, want = sample((3, 2, 2), seed=1), np.zeros_like(X)
    np.add.at(want, (AT[..., 0], AT[..., 1]), updates)
    check(tw.scatter_nd(AT, updates, X.shape), want, rtol=1e-6)
    check(tw.vjp(lambda x: tw.gather_nd(x, AT), tw.array(X))[1](tw.array(updates))[0], want, rtol=1e-6)


def test_stray_coordinates_in_a_tensor(backend):
    at = tw.array([[0, 2], [-3, 0], [2**32, 0], [1, 1]], "int64")
    x = np.int32([[1, 2], [3, 4]])
    check(tw.gather_nd(x, at, mode="fill", fill_value=0), np.int32([0, 0, 0, 4]))
    near = np.int32([[0, 2], [-3, 0], [1, 1]])
    for mode in ("clip", "wrap"):
        check(tw.gather_nd(x, tw.array(near), mode=mode), x.ravel()[np.ravel_multi_index(near.T, (2, 2), mode)])
    check(tw.scatter_nd(at, 5, (2, 2), mode="drop"), np.int32([[0, 0], [0, 5]]))


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_segment_sum(backend, dtype):
    x, ids = sample((3, 4, 2), dtype), np.arange(12).reshape(3, 4) % 5 - 1
    want = np.stack([x[ids == i].sum(0, "float32" if dtype == "float32" else "int32") for i in range(4)])
    check(tw.segment_sum(x, ids, mode="drop"), want, rtol=1e-6)
    check(tw.segment_sum(x, tw.array(ids), 2, mode="drop"), want[:2], rtol=1e-6)


def test_gradient_of_segment_sum(backend):
    gradient = tw.grad(lambda x: tw.segment_sum(x, [1, -1, 0, 2], 2, mode="drop") @ tw.array([3.0, 5.0]))(tw.ones(4))
    check(gradient, np.float32([5, 0, 3, 0]))


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.gather_nd(x, [[0, 3]]), IndexError, "gather_nd: index 3 .*axis 1"),
        (lambda x: tw.gather_nd(x, [[0, 0, 0]]), ValueError, r"gather_nd: indices \(shape \(1, 3\)\)"),
        (lambda x: tw.scatter_nd([[0]], x, (2, 2)), ValueError, r"scatter_nd: updates \(shape \(2, 3\)\)"),
        (lambda x: tw.segment_sum(x, [0, 1, 2]), ValueError, r"segment_sum: segment_ids \(shape \(3,\)\)"),
        (lambda x: tw.segment_sum(x, [0, -1]), IndexError, "segment_sum: id -1 is out of range"),
        (lambda x: tw.segment_sum(x, x), TypeError, "segment_sum: .*float32"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
