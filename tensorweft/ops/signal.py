"""Sliding products of vectors, and window functions."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import inexact, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import Correlate
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, common_operands
from tensorweft.ops._shared.host_operands import on_host
from tensorweft.ops.creation.basic import array
from tensorweft.ops.elementwise.complex_numbers import conjugated
from tensorweft.ops.manipulation.reshaping import flip, reshaped

__all__ = ["bartlett", "blackman", "convolve", "correlate", "hamming", "hanning", "kaiser"]


@op
def correlate(a: TensorLike, v: TensorLike, /, mode: str = "valid") -> Tensor:
    """The dot product of `a` with the conjugate of `v`, at each shift. Integers give floats.

    `mode` picks the shifts: "full" for any overlap, "valid" for a whole one, and "same" for as many as the longer has.

    >>> tw.correlate([1, 2, 3], [10, 1]).tolist()
    [12.0, 23.0]
    """
    a, v = common_operands({"a": a, "v": v}).values()
    check.rank(a=a, v=v, at_least=1, at_most=1)
    return _slide(a, conjugated(v), mode, late=a.size < v.size)


@op
def convolve(a: TensorLike, v: TensorLike, /, mode: str = "full") -> Tensor:
    """The convolution of two vectors: the coefficients of their product as polynomials. Integers give floats.

    `mode` picks the shifts: "full" for any overlap, "valid" for a whole one, and "same" for as many as the longer has.

    >>> tw.convolve([1, 2, 3], [10, 1]).tolist()
    [10.0, 21.0, 32.0, 3.0]
    """
    a, v = common_operands({"a": a, "v": v}).values()
    check.rank(a=a, v=v, at_most=1)
    return _slide(reshaped(a, (a.size,)), flip(reshaped(v, (v.size,))), mode, late=False)


def _slide(a: Tensor, v: Tensor, mode: str, late: bool) -> Tensor:
    """Correlate in one of NumPy's modes. If a "same" result cannot be centred, `late` shifts it toward the end."""
    shorter, longer = sorted((a.size, v.size))
    if shorter == 0:
        message = f"a (shape {a.shape}) and v (shape {v.shape}) must not be empty."
        raise invalid(ValueError, f"{message} Check their sizes first.")
    windows = {
        "full": (0, longer + shorter - 1),
        "same": ((shorter - 1 + late) // 2, longer),
        "valid": (shorter - 1, longer - shorter + 1),
    }
    if not isinstance(mode, str) or mode not in windows:
        kind = ValueError if isinstance(mode, str | int) else TypeError
        raise invalid(kind, f"{brief(mode)} is no mode. Use 'full', 'same' or 'valid'.")
    wide = working_dtype(a.dtype)
    sums = correlated(cast(a, wide), cast(v, wide), *windows[mode])
    return cast(sums > 0 if a.dtype.kind == "b" else sums, inexact(a.dtype))  # the sum of bools is their "or"


def correlated(a: Tensor, b: Tensor, start: int, size: int) -> Tensor:
    """`size` elements of the full correlation from `start`, with no conjugation. They must cover the "valid" ones."""
    return ENGINE.run_kernel(Correlate, {"a": a, "b": b}, {"start": start, "size": size})


@op
def bartlett(M: int, *, device: DeviceLike | None = None) -> Tensor:
    """The triangular window of `M` points.

    >>> tw.bartlett(5).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    return _window(np.bartlett, device, M=M)


@op
def blackman(M: int, *, device: DeviceLike | None = None) -> Tensor:
    """The Blackman window of `M` points: a constant and two cosines.

    >>> [round(point, 2) for point in tw.blackman(5).tolist()[1:4]]
    [0.34, 1.0, 0.34]
    """
    return _window(np.blackman, device, M=M)


@op
def hamming(M: int, *, device: DeviceLike | None = None) -> Tensor:
    """The Hamming window of `M` points: a raised cosine that ends at 0.08.

    >>> [round(point, 2) for point in tw.hamming(3).tolist()]
    [0.08, 1.0, 0.08]
    """
    return _window(np.hamming, device, M=M)


@op
def hanning(M: int, *, device: DeviceLike | None = None) -> Tensor:
    """The Hann window of `M` points: a raised cosine that ends at zero.

    >>> tw.hanning(5).tolist()
    [0.0, 0.5, 1.0, 0.5, 0.0]
    """
    return _window(np.hanning, device, M=M)


@op
def kaiser(M: int, beta: float, *, device: DeviceLike | None = None) -> Tensor:
    """The Kaiser window of `M` points. It is flat for a `beta` of 0, and narrows as that grows.

    >>> [round(point, 2) for point in tw.kaiser(3, 2.0).tolist()]
    [0.44, 1.0, 0.44]
    """
    return _window(np.kaiser, device, M=M, beta=beta)


def _window(function: Callable[..., Any], device: DeviceLike | None, **arguments: Any) -> Tensor:
    """A window function, computed on the host in float64 so that every backend gets the same bits."""
    for name, given in arguments.items():
        if not isinstance(given, numbers.Real) and getattr(given, "shape", None) != ():
            raise invalid(TypeError, f"{name} must be a real number, but got {brief(given)}. Pass one number.")
    length, *others = arguments.values()
    points = float(length)
    if not math.isfinite(points):
        raise invalid(ValueError, f"M must be finite, but got {points}. Pass the number of points.")
    check.shape(max(int(points), 0))
    return array(
        on_host(lambda *xs: host.quietly().run(function, points, *map(float, xs)), *others),
        as_dtype(float),
        device=device,
    )
