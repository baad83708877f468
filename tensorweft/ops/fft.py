"""Discrete Fourier transforms. Real input gives complex64, unless it is float64."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import complex_dtype, working_dtype
from tensorweft.engine.shapes import Axes, along, with_length
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.kernel_names import FFT, IRFFT, RFFT, Concatenate, Slice
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops._shared.host_operands import is_placed, number_dtypes
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.creation.basic import array, zeros
from tensorweft.ops.elementwise.complex_numbers import conjugated
from tensorweft.ops.manipulation.repetition import roll

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
"""Which direction is divided by the length; "ortho" divides both by its root. None means "backward"."""
IntList: TypeAlias = Sequence[int] | None

OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""For each norm, the one that gives a transform in the opposite direction the same scale factor."""


@op
def fft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The Fourier transform along `axis`, which is first cut or padded with zeros to length `n`.

    >>> tw.fft.fft([1, 2]).real.tolist()
    [3.0, -1.0]
    """
    return deliver(_complex(x, _Exactly([n]), [axis], _checked(norm), inverse=False), out)


@op
def ifft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The inverse of `fft`.

    >>> tw.fft.ifft([3, -1]).real.tolist()
    [1.0, 2.0]
    """
    return deliver(_complex(x, _Exactly([n]), [axis], _checked(norm), inverse=True), out)


@op
def rfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """`fft` of real numbers, without the negative frequencies: ``n // 2 + 1`` terms.

    >>> tw.fft.rfft([1, 2, 3, 4]).real.tolist()
    [10.0, -2.0, -2.0]
    """
    return deliver(_from_real(x, _Exactly([n]), [axis], _checked(norm)), out)


@op
def irfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The inverse of `rfft`, with `n` points. The default is even: twice the number of terms, less 2.

    >>> tw.fft.irfft([10, -2 + 2j, -2]).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    return deliver(_to_real(x, _Exactly([n]), [axis], _checked(norm)), out)


@op
def hfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The real transform, with `n` points, of a signal with Hermitian symmetry, given its first half.

    >>> tw.fft.hfft([1, 2, 3]).tolist()
    [8.0, -2.0, 0.0, -2.0]
    """
    return deliver(
        _to_real(conjugated(convert_to_tensor(x, "x")), _Exactly([n]), [axis], OPPOSITE[_checked(norm)]), out
    )


@op
def ihfft(
    x: TensorLike, /, n: int | None = None, axis: int = -1, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The inverse of `hfft`.

    >>> tw.fft.ihfft([8, -2, 0, -2]).real.tolist()
    [1.0, 2.0, 3.0]
    """
    return deliver(conjugated(_from_real(x, _Exactly([n]), [axis], OPPOSITE[_checked(norm)])), out)


@op
def fft2(
    x: TensorLike, /, s: IntList = None, axes: IntList = (-2, -1), norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """`fft` over two axes, by default the last. `s` holds their lengths.

    >>> tw.fft.fft2([[1, 2], [3, 5]]).real.tolist()
    [[11.0, -3.0], [-5.0, 1.0]]
    """
    return deliver(_complex(x, s, axes, _checked(norm), inverse=False), out)


@op
def ifft2(
    x: TensorLike, /, s: IntList = None, axes: IntList = (-2, -1), norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The inverse of `fft2`.

    >>> tw.fft.ifft2([[11, -3], [-5, 1]]).real.tolist()
    [[1.0, 2.0], [3.0, 5.0]]
    """
    return deliver(_complex(x, s, axes, _checked(norm), inverse=True), out)


@op
def rfft2(
    x: TensorLike, /, s: IntList = None, axes: IntList = (-2, -1), norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """`fft2` of real numbers, without the negative frequencies of the last of `axes`.

    >>> tw.fft.rfft2(tw.ones((4, 6))).shape
    (4, 4)
    """
    return deliver(_from_real(x, s, axes, _checked(norm)), out)


@op
def irfft2(
    x: TensorLike, /, s: IntList = None, axes: IntList = (-2, -1), norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The inverse of `rfft2`. `s` holds the lengths of the result, and by default the last is even.

    >>> tw.fft.irfft2([[11, -3], [-5, 1]]).tolist()
    [[1.0, 2.0], [3.0, 5.0]]
    """
    return deliver(_to_real(x, s, axes, _checked(norm)), out)


@op
def fftn(
    x: TensorLike, /, s: IntList = None, axes: IntList = None, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """`fft` over `axes`, by default all, or the last ``len(s)``. `s` holds their lengths.

    >>> tw.fft.fftn([[1, 2], [3, 5]]).real.tolist()
    [[11.0, -3.0], [-5.0, 1.0]]
    """
    return deliver(_complex(x, s, axes, _checked(norm), inverse=False), out)


@op
def ifftn(
    x: TensorLike, /, s: IntList = None, axes: IntList = None, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The inverse of `fftn`.

    >>> tw.fft.ifftn([[11, -3], [-5, 1]]).real.tolist()
    [[1.0, 2.0], [3.0, 5.0]]
    """
    return deliver(_complex(x, s, axes, _checked(norm), inverse=True), out)


@op
def rfftn(
    x: TensorLike, /, s: IntList = None, axes: IntList = None, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """`fftn` of real numbers, without the negative frequencies of the last of `axes`.

    >>> tw.fft.rfftn(tw.ones((4, 6))).shape
    (4, 4)
    """
    return deliver(_from_real(x, s, axes, _checked(norm)), out)


@op
def irfftn(
    x: TensorLike, /, s: IntList = None, axes: IntList = None, norm: Norm = "backward", out: Tensor | None = None
) -> Tensor:
    """The inverse of `rfftn`. `s` holds the lengths of the result, and by default the last is even.

    >>> tw.fft.irfftn([[11, -3], [-5, 1]]).tolist()
    [[1.0, 2.0], [3.0, 5.0]]
    """
    return deliver(_to_real(x, s, axes, _checked(norm)), out)


@op
def fftfreq(
    n: int, /, d: TensorLike = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequency of each term of the `fft` of `n` samples that lie `d` apart.

    >>> tw.fft.fftfreq(4).tolist()
    [0.0, 0.25, -0.5, -0.25]
    """
    n = _samples(n)
    return _frequencies(np.r_[: (n + 1) // 2, -(n // 2) : 0], n, d, dtype, device)


@op
def rfftfreq(
    n: int, /, d: TensorLike = 1.0, device: DeviceLike | None = None, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The frequency of each term of the `rfft` of `n` samples that lie `d` apart.

    >>> tw.fft.rfftfreq(4, 0.5).tolist()
    [0.0, 0.5, 1.0]
    """
    n = _samples(n)
    return _frequencies(np.arange(n // 2 + 1), n, d, dtype, device)


@op
def fftshift(x: TensorLike, /, axes: Axes | None = None) -> Tensor:
    """Move the term of frequency zero to the middle of `axes`, by default all.

    >>> tw.fft.fftshift([0, 1, 2, -2, -1]).tolist()
    [-2, -1, 0, 1, 2]
    """
    return _shifted(x, axes, 1)


@op
def ifftshift(x: TensorLike, /, axes: Axes | None = None) -> Tensor:
    """The inverse of `fftshift`.

    >>> tw.fft.ifftshift([-2, -1, 0, 1, 2]).tolist()
    [0, 1, 2, -2, -1]
    """
    return _shifted(x, axes, -1)


def resized(x: Tensor, axis: int, length: int) -> Tensor:
    """`x` with an axis cropped, or padded with zeros, to `length`."""
    missing = length - x.shape[axis]
    if missing > 0:
        padding = zeros(with_length(x.shape, axis, missing), x.dtype, device=x.device)
        return ENGINE.run_kernel(Concatenate, {"xs": [x, padding]}, {"axis": axis})
    return ENGINE.run_kernel(Slice, {"x": x}, {"index": along(x.shape, axis, range(length))}) if missing else x


def _complex(data: TensorLike, s: Any, axes: Any, norm: str, *, inverse: bool) -> Tensor:
    x = convert_to_tensor(data, "x")
    steps = _steps(x, s, axes)
    return _transformed(cast(x, complex_dtype(x.dtype)), steps[::-1], norm, inverse) if steps else x._snapshot()


def _from_real(data: TensorLike, s: Any, axes: Any, norm: str) -> Tensor:
    x = convert_to_tensor(data, "x")
    check.kind(x.dtype, "biuf", "real", "x")
    *others, (axis, length) = _steps(x, s, axes, real=True)
    x = resized(cast(x, working_dtype(x.dtype)), axis, length)
    return _transformed(ENGINE.run_kernel(RFFT, {"x": x}, {"axis": axis, "norm": norm}), others[::-1], norm, False)


def _to_real(data: TensorLike, s: Any, axes: Any, norm: str) -> Tensor:
    x = convert_to_tensor(data, "x")
    *others, (axis, length) = _steps(x, s, axes, real=True, halved=True)
    x = resized(_transformed(cast(x, complex_dtype(x.dtype)), others, norm, True), axis, length // 2 + 1)
    return ENGINE.run_kernel(IRFFT, {"x": x}, {"axis": axis, "norm": norm, "length": length})


def _transformed(x: Tensor, steps: list[tuple[int, int]], norm: str, inverse: bool) -> Tensor:
    for axis, length in steps:
        x = ENGINE.run_kernel(FFT, {"x": resized(x, axis, length)}, {"axis": axis, "norm": norm, "inverse": inverse})
    return x


def _steps(x: Tensor, s: Any, axes: Any, *, real: bool = False, halved: bool = False) -> list[tuple[int, int]]:
    """Each axis to transform, with its length. With `halved`, the last holds half a spectrum."""
    for name, given in (("s", s), ("axes", axes)):
        if given is not None and not check.holds_several(given):
            raise invalid(TypeError, f"{name} must be a sequence, but got {brief(given)}. Put it in a tuple.")
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    axes = _axes(x, axes)
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise invalid(ValueError, f"s ({brief(s)}) must have a length for each of the axes {axes}. Give as many.")
    if real and not axes:
        raise invalid(IndexError, f"a real transform needs an axis, but got none of shape {x.shape}. Name one.")
    steps = []
    for place, (axis, given) in enumerate(zip(axes, lengths, strict=True), 1):
        length = x.shape[axis]
        if given is None:
            length = 2 * (length - 1) if halved and place == len(axes) else length
        elif check.whole_number(given, "a transform's length") != -1 or isinstance(s, _Exactly):
            length = int(given)
        if length < 1:
            message = f"a transform has 1 point or more, but got {length} for axis {axis} of shape {x.shape}."
            raise invalid(ValueError, f"{message} Pass a positive length.")
        steps.append((axis, length))
    return steps


class _Exactly(list[int | None]):
    """The length `n` of a one-axis transform. Unlike in the `s` of `fftn`, -1 does not mean the input's length."""


def _axes(x: Tensor, axes: Any) -> list[int]:
    numbers = check.whole_numbers(axes, "axis")
    if any(not -x.ndim <= axis < x.ndim for axis in numbers):
        raise invalid(IndexError, f"axes {numbers} are out of range for shape {x.shape}. Name axes that x has.")
    return [axis % x.ndim for axis in numbers]


def _checked(norm: Norm) -> str:
    if norm not in (None, *OPPOSITE):
        raise invalid(ValueError, f"{brief(norm)} is no norm. Use 'backward', 'ortho' or 'forward'.")
    return norm or "backward"


def _samples(n: Any) -> int:
    n = check.whole_number(n, "n") if isinstance(n, Tensor) else n
    if not isinstance(n, numbers.Integral) or int(n) < 0:
        raise invalid(ValueError, f"n must be a whole number of samples, but got {brief(n)}. Pass a positive int.")
    return check.shape(int(n))[0]


def _frequencies(cycles: Any, n: int, d: TensorLike, dtype: DTypeLike | None, device: DeviceLike | None) -> Tensor:
    wanted = as_dtype(float if dtype is None else dtype, *(x for x in number_dtypes(None, d) if x.kind == "f"))
    if wanted.kind != "f":
        raise invalid(ValueError, f"dtype must be a real float, but got {wanted}. Leave it out, or use float32.")
    spacing = d if isinstance(d, numbers.Real) else 1
    if n == 0 or spacing == 0:
        raise invalid(ZeroDivisionError, f"n and d must not be zero, but got {n} and {brief(d)}. Pass positive ones.")
    frequencies = host.quietly().run(np.divide, cycles, n * float(spacing))
    if isinstance(d, numbers.Real):
        return array(frequencies, wanted, device=device)
    result = array(frequencies, wanted, device=d.device if device is None and is_placed(d) else device) / d
    return result if dtype is None else cast(result, wanted)


def _shifted(data: TensorLike, axes: Axes | None, direction: int) -> Tensor:
    x = convert_to_tensor(data, "x")
    chosen = _axes(x, range(x.ndim) if axes is None else axes)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], chosen) if chosen else x._snapshot()
