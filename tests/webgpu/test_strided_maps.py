"""Elementwise kernels on operands that are large enough for vec4s along their rows, and for tiles if transposed."""

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import ONE_OF_EACH_SIZE, check, in_software_class, with_tiny_limits

pytestmark = [in_software_class, with_tiny_limits]


def numbered(*shape, dtype="float32"):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 1000, shape)
    return values.astype(dtype)


def written(target, key, value):
    target = target.copy()
    target[key] = value
    return target


def added_in_place(target, value):
    target = target.copy()
    target += value
    return target


CASES = {
    "a transposed operand": (lambda x: x.T + x, [(68, 68)]),
    "odd sides": (lambda x, y: x.T - y, [(67, 97), (97, 67)]),
    "one odd side": (lambda x, y: x.T - y[:, 4:], [(68, 65), (65, 72)]),
    "channels last": (lambda x: x.transpose(0, 2, 3, 1).copy(), [(3, 20, 9, 8)]),
    "three channels last": (lambda x: x.transpose(0, 2, 3, 1).copy(), [(2, 3, 28, 28)]),
    "all axes reversed": (lambda x: x.T.reshape(-1), [(36, 3, 2, 20)]),
    "flipped and stepped": (lambda x: x[::-1, 1::2].T * 2, [(80, 131)]),
    "transposed two ways": (lambda x: x.transpose(2, 1, 0) - x.transpose(0, 2, 1), [(17, 17, 17)]),
    "more operands than tiles": (lambda x: sum(each.T for each in x), [(5, 64, 64)]),
    "transposed and broadcast": (lambda x, row, column: x.T * row + column, [(64, 72), (64,), (72, 1)]),
    "transposed, in place": (lambda x, y: added_in_place(x, y.T), [(65, 68), (68, 65)]),
    "into a window": (lambda x, y: written(x, np.s_[1:67, 4:72], y.T), [(70, 76), (68, 66)]),
    "into a misaligned window": (lambda x, y: written(x, np.s_[:, 1:69], y), [(70, 76), (70, 68)]),
    "a row": (lambda x, row: x - row, [(65, 68), (68,)]),
    "a misaligned row": (lambda x, row: x - row[1:], [(65, 68), (69,)]),
    "a column": (lambda x, column: x - column, [(65, 68), (65, 1)]),
    "heads": (lambda x: x.transpose(0, 2, 1, 3).copy(), [(2, 33, 8, 8)]),
    "every other": (lambda x: x[::-2, ::2] + 1, [(130, 128)]),
    "into a misaligned slice": (
        lambda x, row: written(x, np.s_[1:4097], (row + row[:, None]).ravel()),
        [(4100,), (64,)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_layouts(gpu, case):
    function, shapes = CASES[case]
    arrays = [numbered(*shape) for shape in shapes]
    check(function(*map(tw.array, arrays)), function(*arrays))
    check(tw.jit(function)(*map(tw.array, arrays)), function(*arrays))


@pytest.mark.parametrize("dtype", [*ONE_OF_EACH_SIZE, "float16"])
@pytest.mark.parametrize("shape", [(68, 72), (67, 73)])
def test_a_transposing_copy_and_cast(gpu, dtype, shape):
    x = numbered(*shape, dtype=dtype)
    check(tw.array(x).T.ravel(), x.T.ravel())
    check(tw.array(x).T.astype("float32").ravel(), x.T.astype("float32").ravel())
    check(tw.array(x.astype("float32")).T.astype(dtype).ravel(), x.T.ravel())
