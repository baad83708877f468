"""One call of each function, in the positional form that tensorweft, NumPy, JAX and Keras share.

A call takes the function and one operand or two, which are square matrices. A function that neither
`jax.numpy` nor `keras.ops` has goes in `MORE` of tests/ops/every_op/test_traced_functions.py instead.
"""

import numpy as np

from tests.support.helpers import rounded


def each(names, call):
    return dict.fromkeys(names.split(), call)


UNARY = {
    **each(
        """abs absolute angle arccos arccosh arcsin arcsinh arctan arctanh bitwise_invert bitwise_not cbrt ceil conj
        conjugate copy cos cosh deg2rad exp exp2 expm1 floor imag isfinite isinf isnan isneginf isposinf isreal
        log log10 log1p log2 logical_not nan_to_num negative rad2deg real reciprocal round sign signbit sin sinc
        sinh sqrt square tan tanh trunc positive all amax amin any argmax argmin argsort average corrcoef
        count_nonzero cov cumprod cumsum diff gradient max mean median min nanargmax nanargmin nancumsum nanmax
        nanmean nanmin nanprod nanstd nansum nanvar prod ptp sort std sum trapezoid unique var argwhere array
        atleast_1d atleast_2d diag diagflat diagonal flatnonzero flip nonzero ones_like ravel rot90 squeeze trace
        transpose tril triu zeros_like""",
        lambda f, x: f(x),
    ),
    **each("argpartition array_split expand_dims full_like hsplit repeat roll split tile vsplit", lambda f, x: f(x, 1)),
    **each("percentile quantile", lambda f, x: f(x, 0.3)),
    **each("moveaxis swapaxes", lambda f, x: f(x, 0, 1)),
    **each("bincount histogram meshgrid vander", lambda f, x: f(x[0])),
    "broadcast_to": lambda f, x: f(x, (2, *x.shape)),
    "clip": lambda f, x: f(x, 1, 2),
    "pad": lambda f, x: f(x, ((1, 0), (0, 2))),
    "reshape": lambda f, x: f(x, (-1,)),
    "slogdet": lambda f, x: f(x),
    "take": lambda f, x: f(x, np.int32([1, 0])),
    "take_along_axis": lambda f, x: f(x, np.int32([[1, 0]]), 1),
    "unravel_index": lambda f, x: f(x[0], (3, 4)),
}

BINARY = {
    **each(
        """add allclose append arctan2 array_equal bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift
        bitwise_xor copysign divide divide_no_nan dot equal floor_divide fmod gcd greater greater_equal heaviside hypot
        inner isclose isin kron lcm ldexp left_shift less less_equal logaddexp logaddexp2 logical_and logical_or
        logical_xor matmul maximum minimum mod multiply nextafter not_equal outer power right_shift subtract tensordot
        true_divide vdot vecdot""",
        lambda f, a, b: f(a, b),
    ),
    **each("concatenate dstack hstack stack vstack", lambda f, a, b: f([a, b])),
    **each("convolve correlate", lambda f, a, b: f(a[0], b[0, :2])),
    **each("digitize searchsorted", lambda f, a, b: f(a[0, :1], b[0, :1])),
    **each("geomspace linspace logspace", lambda f, a, b: f(a[0], b[0], 3)),
    "average with weights": lambda f, a, b: f(a, weights=b),
    "bincount with weights": lambda f, a, b: f(a[0], b[0]),
    "cross": lambda f, a, b: f(a[:, :3], b[:, :3]),
    "einsum": lambda f, a, b: f("ij,jk->ik", a, b),
    "interp": lambda f, a, b: f(a[0], b[0, :1], b[1, :1]),
    "select": lambda f, a, b: f([np.eye(len(a), dtype=bool)] * 2, [a, b]),
    "where": lambda f, a, b: f(np.eye(len(a), dtype=bool), a, b),
}

CALLS = UNARY | BINARY


def function(namespace, name):
    """The library's function for the case `name`, or None if it has none."""
    return getattr(namespace, name.split()[0], None)


def results(returned):
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def operands(dtypes, side=3):
    """Small positive whole numbers, which every dtype but bool holds exactly, in matrices that can be inverted."""
    rng = np.random.default_rng(side)
    return [rounded(np.eye(side) * 5 + rng.integers(1, 4, (side, side)), dtype) for dtype in dtypes]
