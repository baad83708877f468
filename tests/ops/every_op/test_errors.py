"""Bad input gets NumPy's exception type, in the form "op: rule, with the values. Remedy.", on every backend."""

import operator

import numpy as np
import pytest
from numpy.exceptions import AxisError

import tensorweft as tw
from tests.support.helpers import IN_PAGE, NAN, check_mistake

endless = []
endless.append(endless)

# Each mistake gets x, which is float32 of shape (2, 3).
MISTAKES = [
    (lambda x: x + tw.ones(4), ValueError, r"add: a \(shape \(2, 3\)\) and b \(shape \(4,\)\)"),
    (lambda x: tw.where(x > 0, x.T, 0), ValueError, r"where: condition \(shape \(2, 3\)\)"),
    (lambda x: x + "text", TypeError, "add: b must hold numbers.*'text'"),
    (lambda x: x * None, TypeError, "multiply: b must hold numbers.*None"),
    (lambda x: tw.Tensor([1.0]), TypeError, r"Tensor: .*\[1.0\].*tw.array"),
    (lambda x: tw.arange(10**19, dtype="float32"), ValueError, "arange: .*more elements"),
    (lambda x: tw.linspace(0, 1, 10**19, dtype=int), ValueError, "linspace: .*more elements"),
    (lambda x: tw.random.normal(2, stddev=np.float32(-1)), ValueError, "normal: stddev"),
    (lambda x: tw.random.uniform((2,), np.float32(2), 1), ValueError, r"uniform: minval \(2.0\)"),
    (lambda x: x & 1, TypeError, "bitwise_and: .*float32"),
    (lambda x: -(x > 0), TypeError, "negative: .*bool"),
    (lambda x: x.astype("int8") + 300, OverflowError, r"add: b must fit in int8 \(-128 to 127\), but holds 300"),
    (lambda x: x.astype("int8") ** -1, ValueError, "power: .*-1"),
    (lambda x: operator.iadd(x, tw.ones((4, 2, 3))), ValueError, r"add: .*\(4, 2, 3\)"),
    (lambda x: operator.iadd(x.astype(int), 0.5), TypeError, "add: .*float32.*int32"),
    (lambda x: tw.exp(x, out=np.ones((2, 3))), TypeError, "exp: out must be a Tensor"),
    (lambda x: x @ x, ValueError, r"matmul: the last axis of a \(shape \(2, 3\)\) must match"),
    (lambda x: x @ 2, ValueError, r"matmul: .*shape \(\)"),
    (lambda x: tw.ones((2, 1, 1)) @ tw.ones((3, 1, 1)), ValueError, "matmul: the leading axes"),
    (lambda x: x.sum(2), AxisError, "sum: axis 2 is out of range for 2 axes"),
    (lambda x: x.mean((0, -2)), ValueError, r"mean: axes must differ, but got \(0, -2\)"),
    (lambda x: x.max(0.5), TypeError, "max: axis must be an integer, but got 0.5"),
    (lambda x: x[:0].min(0), ValueError, r"min: .*\(0, 3\)"),
    (lambda x: x[:0].argmax(), ValueError, r"argmax: .*\(0, 3\)"),
    (lambda x: x.argmin((0, 1)), TypeError, "argmin: axis must be an integer"),
    (lambda x: x.cumsum(-3), AxisError, "cumsum: axis -3"),
    (lambda x: tw.nn.softmax(x, 5), AxisError, "softmax: axis 5"),
    (lambda x: x.reshape(4, -1), ValueError, r"reshape: the 6 elements.*\(4, -1\)"),
    (lambda x: x.reshape(-1, -1), ValueError, "reshape: only one length"),
    (lambda x: x.reshape(-2, -3), ValueError, "reshape: lengths must not be negative"),
    (lambda x: x[:0].reshape(0, -1), ValueError, "reshape: the 0 elements"),
    (lambda x: x.transpose(0), ValueError, "transpose: .*every axis"),
    (lambda x: x[0].mT, ValueError, "matrix_transpose: x must have 2 or more axes"),
    (lambda x: tw.broadcast_to(x, (3,)), ValueError, r"broadcast_to: x \(shape \(2, 3\)\)"),
    (lambda x: tw.concatenate([x, x.T]), ValueError, r"concatenate: .*arrays\[1\] has \(3, 2\)"),
    (lambda x: tw.concatenate([]), ValueError, "concatenate: .*empty"),
    (lambda x: tw.concatenate([1, 2]), ValueError, r"concatenate: .*shape \(\)"),
    (lambda x: tw.stack([x, x[0]]), ValueError, r"stack: .*arrays\[1\] has \(3,\)"),
    (lambda x: x[2], IndexError, "getitem: index 2 is out of range for axis 0 of length 2"),
    (lambda x: x[0, 0, 0], IndexError, "getitem: 3 indices"),
    (lambda x: x[..., ...], IndexError, "getitem: .*at most one"),
    (lambda x: x[0.5], IndexError, "getitem: .*0.5"),
    (lambda x: x[::0], ValueError, "getitem: .*step other than 0"),
    (lambda x: x[0.5:], TypeError, "getitem: a slice takes integers"),
    (lambda x: operator.setitem(x, 0, [1, 2]), ValueError, r"setitem: the value \(shape \(2,\)\)"),
    (lambda x: operator.setitem(x, 0, 1j), TypeError, "setitem: the value .*float32"),
    (lambda x: tw.take(x, [0, -4], 1), IndexError, "take: index -4 is out of range for axis 1 of length 3"),
    (lambda x: tw.take(x, [2**40]), IndexError, "take: index 1099511627776"),
    (lambda x: tw.take(x, x), TypeError, "take: indices must be of an integer dtype, but got float32"),
    (lambda x: tw.dense_bincount(x, None, 3), TypeError, "dense_bincount: x must be of an integer dtype"),
    (lambda x: tw.dense_bincount([[[1]]], None, 3), ValueError, "dense_bincount: x must have at most 2 axes"),
    (lambda x: tw.dense_bincount([1], None, -1), ValueError, "dense_bincount: size must not be negative"),
    (lambda x: tw.dense_bincount([1], x, 3), ValueError, r"dense_bincount: weights \(shape \(2, 3\)\)"),
    (lambda x: tw.array([[1, 2], [3]]), ValueError, "array: .*ragged"),
    (lambda x: tw.array([x[0], [1]]), ValueError, "array: .*ragged"),
    (lambda x: tw.array([np.ones(2), np.ones(3)]), ValueError, "array: .*ragged"),
    (lambda x: tw.array(endless), ValueError, "array: .*at most 64 axes"),
    (lambda x: tw.array([2**31]), OverflowError, "array: data must fit in int32"),
    (lambda x: tw.array(NAN, "int32"), ValueError, r"array: data \(nan\) cannot be held in int32"),
    (lambda x: tw.array(np.ma.masked_array([1], [True])), TypeError, "array: .*masked"),
    (lambda x: tw.asarray([1], copy=False), ValueError, "asarray: copy=False"),
    (lambda x: x.astype("float8"), TypeError, "astype: 'float8' is not a supported dtype"),
    (lambda x: tw.zeros((2, -1)), ValueError, r"zeros: .*\(2, -1\)"),
    (lambda x: tw.ones(2.0), TypeError, "ones: shape must be an integer, but got 2.0"),
    (lambda x: tw.ones((2**40, 2**40)), ValueError, "ones: .*1099511627776"),
    (lambda x: tw.zeros(2**50), MemoryError, "zeros: .*1125899906842624"),
    (lambda x: tw.arange(2.0**50), MemoryError, "arange: .*1125899906842624"),
    (lambda x: tw.ones((2**23, 1), "int8") * tw.ones(2**23, "int8"), MemoryError, "multiply: .*8388608"),
    (lambda x: tw.dense_bincount([1], None, 2**50), MemoryError, "dense_bincount: .*1125899906842624"),
    (lambda x: tw.arange(0, 5, 0), ZeroDivisionError, "arange: step must not be 0"),
    (lambda x: tw.arange(NAN), ValueError, "arange: stop must be finite"),
    (lambda x: tw.random.normal(2, dtype="int32"), TypeError, "normal: dtype must be a float dtype"),
    (lambda x: tw.random.uniform((2,), 3, 1), ValueError, r"uniform: minval \(3\)"),
    (lambda x: tw.random.seed(-1), ValueError, "seed: .*-1"),
    (lambda x: bool(x), ValueError, r"bool: .*\(2, 3\)"),
    (lambda x: float(x), TypeError, r"float: .*\(2, 3\)"),
    (lambda x: x.item(), ValueError, r"item: .*\(2, 3\)"),
    (lambda x: list(x[0, 0]), TypeError, "len: a 0-d tensor"),
    (lambda x: x + x.to_device("meta"), ValueError, "add: .*one device.*meta.*to_device"),
    (lambda x: operator.setitem(x, 0, tw.ones(3, device="meta")), ValueError, "setitem: .*to_device"),
    (lambda x: x.to_device("meta").numpy(), RuntimeError, "read: a meta tensor"),
    (lambda x: x.to_device("cuda"), ValueError, "to_device: there is no backend named 'cuda'"),
    (lambda x: tw.set_backend("gpu"), ValueError, "set_backend: .*'gpu'.*'cpu', 'webgpu'"),
    (lambda x: tw.set_fallback("never"), ValueError, "set_fallback: .*'never'"),
    (lambda x: tw.set_default_dtype("int8"), TypeError, "set_default_dtype: .*'int8'"),
    (lambda x: tw.grad(x), TypeError, "grad: fun must be a function"),
    (lambda x: tw.grad(tw.exp)(x), TypeError, r"grad: .*scalar, but returned float32 of shape \(2, 3\)"),
    (lambda x: tw.grad(tw.exp)(1), TypeError, "grad: .*int32"),
    (lambda x: tw.grad(tw.sum, 1)(x), TypeError, r"grad: argnums \(1\)"),
    (lambda x: tw.grad(tw.sum, has_aux=True)(x), TypeError, "grad: with has_aux=True"),
    (lambda x: tw.grad(np.asarray)(x), TypeError, "asarray: NumPy would hide"),
    (lambda x: tw.vjp(tw.exp, x)[1](x[0]), ValueError, r"vjp: the cotangent \(shape \(3,\)"),
    (lambda x: tw.vjp(lambda x: [x, x], x)[1]([x]), TypeError, "vjp: the cotangent must have the structure"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES, ids=[pattern[:30] for *_, pattern in MISTAKES])
def test_mistake(backend, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


def test_mixing_cpu_and_gpu(gpu):
    here, there = tw.ones(2), tw.ones(2, device="cpu")
    for mistake in (lambda: here * there, lambda: tw.stack([there, here]), lambda: tw.exp(here, out=there)):
        with pytest.raises(ValueError, match="to_device"):
            mistake()


@pytest.mark.skipif(IN_PAGE, reason="this error is raised only outside Pyodide")
def test_the_browser_functions_outside_a_browser():
    for name, arguments in [("draw", ([[1]], None)), ("from_pixels", (None,))]:
        with pytest.raises(RuntimeError, match=f"^{name}: this needs Pyodide in a browser"):
            getattr(tw.browser, name)(*arguments)
