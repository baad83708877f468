import numpy as np

import tensorweft as tw
from tests.support.helpers import INF, NAN, check, check_mistake, on_host, sample


@on_host
def scipys(image, structure):
    from scipy.ndimage import grey_dilation

    return grey_dilation(image, structure=structure[::-1, ::-1], mode="constant", cval=-INF)


def test_like_scipy(backend):
    x, weight = sample((2, 7, 6)), sample((2, 3, 2), seed=1)
    spread = np.full((2, 3, 3), -1e9, np.float32)
    spread[..., ::2] = weight
    want = np.stack([scipys(*pair) for pair in zip(x, spread, strict=True)])
    check(tw.nn.dilation2d(x, weight, (2, 1), 1, (1, 2)), want[:, ::2], rtol=1e-6)


def test_gradients_and_nan(backend):
    x, weight = tw.array([[[1.0, 1.0, 3.0]]]), tw.zeros((1, 1, 2))
    of_x, of_weight = tw.grad(lambda *xs: tw.nn.dilation2d(*xs).sum(), (0, 1))(x, weight)
    assert (of_x.tolist(), of_weight.tolist()) == ([[[1, 0, 1]]], [[[1, 1]]])
    check(tw.nn.dilation2d([[[1, NAN, 3, 2]]], weight), np.float32([[[NAN, NAN, 3]]]))


def test_mistake(cpu):
    check_mistake(lambda x: tw.nn.dilation2d(x[None], x), ValueError, r"dilation2d: .*weight \(shape \(2, 3\)\)")
