import math
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.testing._case import EITHER_ZERO, Row, of_kinds
from tensorweft.testing._cases.elementwise import elementwise_row
from tensorweft.testing._cases.reduction import shapes_along_axes, values_along_axes
from tensorweft.testing._data import Array


def _log_softmax(x: Array, axes: tuple[int, ...]) -> Any:
    shifted = x - x.max(axes, keepdims=True, initial=-math.inf)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))


def _softmax(x: Array, axes: tuple[int, ...]) -> Any:
    weights = np.exp(x - x.max(axes, keepdims=True, initial=-math.inf))
    return weights / weights.sum(axes, keepdims=True)


ROWS = {
    names.LogSoftmax: Row(of_kinds("f"), values_along_axes, shapes_along_axes, _log_softmax),
    names.Relu: elementwise_row(of_kinds("biuf"), EITHER_ZERO, lambda x: np.maximum(x, np.zeros_like(x))),
    names.Softmax: Row(of_kinds("f"), values_along_axes, shapes_along_axes, _softmax),
}
