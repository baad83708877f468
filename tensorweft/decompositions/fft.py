"""Cooley and Tukey's algorithm, with a small matrix product for each factor, and Bluestein's for large primes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.decompositions._shared.floats import constant, each_part, has_complex, joined
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.promotion import complex_dtype
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.shapes import with_length
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import FFT, IRFFT, RFFT
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange, zeros
from tensorweft.ops.elementwise import conj, from_parts, imag, real, where
from tensorweft.ops.manipulation.reshaping import flip, moveaxis, part, reshaped

_RADICES = (8, 4, 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)


def _roots(powers: NDArray[np.int64], order: int) -> NDArray[np.complex128]:
    """``exp(2j * pi * powers / order)``. Whole quarter turns are taken out first, so that they are exact."""
    quarters, rest = np.divmod(4 * powers + order // 2, order)
    roots: NDArray[np.complex128] = np.exp(0.5j * np.pi * (rest - order // 2) / order)
    roots *= np.array([1, 1j, -1, -1j])[(quarters % 4).astype(np.intp)]
    return roots


def _transform(rows: Tensor, sign: int) -> Tensor:
    """The unscaled transform of each row of a matrix, with `sign` in the exponent."""
    count, length = rows.shape
    if length == 1:
        return rows
    radix = next((each for each in _RADICES if length % each == 0), None)
    if radix is None:
        return _bluestein(rows, sign)
    rest, powers = length // radix, sign * np.arange(radix, dtype=np.int64)[:, None]
    butterfly = constant(_roots(powers * np.arange(radix), radix), rows)
    if rest == 1:
        return rows @ butterfly
    twiddles = constant(_roots(powers * np.arange(rest), length), rows)
    shorter = butterfly @ reshaped(rows, (count, radix, rest)) * twiddles
    done = _transform(reshaped(shorter, (count * radix, rest)), sign)
    return reshaped(reshaped(done, shorter.shape).mT, rows.shape)


def _bluestein(rows: Tensor, sign: int) -> Tensor:
    """The transform as a circular convolution with a chirp, whose length is a power of two."""
    count, length = rows.shape
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(sign * (np.arange(length, dtype=np.int64) ** 2 % (2 * length)), 2 * length)
    wrapped = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    weights, response = constant(chirp, rows), constant(np.fft.fft(wrapped, norm="forward"), rows)
    signal = joined([rows * weights, zeros((count, padded - length), rows.dtype, device=rows.device)], 1)
    return part(_transform(_transform(signal, -1) * response, 1), 1, slice(length)) * weights


@register_decomposition(FFT)
def fft(x: Tensor, axis: int, norm: str, inverse: bool) -> Tensor:
    lanes, length = moveaxis(x, axis, -1), x.shape[axis]
    rows = _transform(reshaped(lanes, (x.size // length, length)), 1 if inverse else -1)
    if norm == "ortho" or (norm == "forward") != inverse:
        rows = each_part(lambda values: values / (math.sqrt(length) if norm == "ortho" else length), rows)
    return moveaxis(reshaped(rows, lanes.shape), -1, axis)


def _with_real_ends(half: Tensor, axis: int, length: int) -> Tensor:
    """Zero the imaginary parts at frequency 0 and at the Nyquist frequency, which a real signal cannot have."""
    count = half.shape[axis]
    frequencies = reshaped(arange(count, device=half.device), with_length((1,) * half.ndim, axis, count))
    return from_parts(real(half), where((frequencies == 0) | (frequencies == length / 2), 0, imag(half)))


@register_decomposition(RFFT)
def rfft(x: Tensor, axis: int, norm: str) -> Any:
    if not has_complex(x):
        return NotImplemented
    length, attrs = x.shape[axis], {"axis": axis, "norm": norm, "inverse": False}
    spectrum = ENGINE.run_kernel(FFT, {"x": cast(x, complex_dtype(x.dtype))}, attrs)
    return _with_real_ends(part(spectrum, axis, slice(length // 2 + 1)), axis, length)


@register_decomposition(IRFFT)
def irfft(x: Tensor, axis: int, norm: str, length: int) -> Tensor:
    mirrored = conj(flip(part(x, axis, slice(1, (length + 1) // 2)), axis))
    spectrum = joined([_with_real_ends(x, axis, length), mirrored], axis)
    return real(ENGINE.run_kernel(FFT, {"x": spectrum}, {"axis": axis, "norm": norm, "inverse": True}))
