import functools

import tensorweft as tw

NAMESAKES = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsFinite IsInf IsNan Log Log1p
    Reciprocal Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square Tan Tanh"""
OF_ONE = {
    **{name: getattr(tw, name.lower()) for name in NAMESAKES.split()},
    **{name: getattr(tw.nn, name.lower()) for name in ("Elu", "Relu", "Relu6", "Selu", "Softplus")},
    "ComplexAbs": tw.abs,
    "Identity": tw.copy,
    "LogicalNot": tw.logical_not,
    "Neg": tw.negative,
    "OnesLike": tw.ones_like,
    "ZerosLike": tw.zeros_like,
}
OF_TWO = {
    "Add": tw.add,
    "Atan2": tw.atan2,
    "BitwiseAnd": tw.bitwise_and,
    "Equal": tw.equal,
    "FloorDiv": tw.floor_divide,
    "Greater": tw.greater,
    "GreaterEqual": tw.greater_equal,
    "Less": tw.less,
    "LessEqual": tw.less_equal,
    "LogicalAnd": tw.logical_and,
    "LogicalOr": tw.logical_or,
    "Maximum": tw.maximum,
    "Minimum": tw.minimum,
    "Mod": tw.mod,
    "Multiply": tw.multiply,
    "NotEqual": tw.not_equal,
    "Pow": tw.power,
    "RealDiv": tw.divide,
    "SquaredDifference": tw.squared_difference,
    "Sub": tw.subtract,
}


def prelu(x, alpha):
    """The slopes broadcast with `x`, so each element is a channel."""
    x, alpha = tw.broadcast_arrays(x, alpha)
    return tw.nn.prelu(x.reshape(1, x.size), alpha.ravel()).reshape(x.shape)


def elu_gradient(dy, y):
    """The kernel is given the result, so the input is found again first."""
    _, back = tw.vjp(tw.nn.elu, tw.where(y < 0, tw.log1p(y), y))
    return back(dy)


KERNELS = {
    **{name: functools.partial(lambda f, x: f(x), f) for name, f in OF_ONE.items()},
    **{name: functools.partial(lambda f, a, b: f(a, b), f) for name, f in OF_TWO.items()},
    "AddN": lambda *xs: tw.add_n(xs),
    "Cast": lambda x, dtype: tw.astype(x if dtype == "complex64" else tw.real(x), dtype),
    "ClipByValue": lambda x, clip_value_min, clip_value_max: tw.clip(x, clip_value_min, clip_value_max),
    "Complex": lambda real, imag: tw.view(tw.stack([real, imag], -1), "complex64")[..., 0],
    "EluGrad": elu_gradient,
    "Imag": lambda input: tw.imag(input),
    "LeakyRelu": lambda x, alpha=0.2: tw.nn.leaky_relu(x, alpha),
    "Prelu": prelu,
    "Real": lambda input: tw.real(input),
    "Select": lambda condition, t, e: tw.where(condition, t, e),
    "Step": lambda x, alpha=0: tw.where(tw.isnan(x), x, tw.where(x > 0, 1, alpha)),
}
