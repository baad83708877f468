"""Fourier transforms, and the tables that go with them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft.engine.backends import host
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._registry import operator, scalar
from tensorweft.onnx._types import dtype_of

_TINY = 2.0**-126


@operator("DFT", static="length axis", upcast=True)
def dft(x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, opset: int) -> Tensor:
    axis = ((1 if opset < 20 else -2) if axis is None else scalar(axis)) % x.ndim
    signal = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
    y = getattr(tw.fft, f"{'i' * inverse}{'r' * onesided}fft")(signal, scalar(length), axis)
    return tw.stack([y] if inverse and onesided else _parts(y), -1)


def _parts(y: Tensor) -> list[Tensor]:
    """The real and imaginary parts, with zeros adjusted so that an exported atan2 gives PyTorch's angle.

    Vocoders have learned that angle. The exported atan2 is off by π for a real part of -0, and gives -π for a negative
    real part with an imaginary part of 0.
    """
    real, imaginary = y.real + 0.0, y.imag
    return [real, tw.where((imaginary == 0) & (real < 0), imaginary + _TINY, imaginary)]


@operator("STFT", static="step length", upcast=True)
def stft(x: Tensor, step: Any, window: Tensor | None = None, length: Any = None, *, onesided: int = 1) -> Tensor:
    length = scalar(length) if window is None else len(window)
    starts = np.arange(0, x.shape[1] - length + 1, scalar(step))
    frames = tw.take(tw.atleast_3d(x), starts[:, None] + np.arange(length), 1)
    return dft(frames if window is None else frames * window[:, None], onesided=onesided, opset=20)


def _window(size: Any, periodic: int, code: int, *weights: float) -> NDArray[Any]:
    angles = np.arange(scalar(size)) * 2 * np.pi / max(scalar(size) - (not periodic), 1)
    return host.cast(np.cos(np.outer(angles, range(len(weights)))) @ weights, dtype_of(code))


@operator("HannWindow", static="size")
def hann(size: Any, *, periodic: int = 1, output_datatype: int = 1) -> NDArray[Any]:
    return _window(size, periodic, output_datatype, 0.5, -0.5)


@operator("BlackmanWindow", static="size")
def blackman(size: Any, *, periodic: int = 1, output_datatype: int = 1) -> NDArray[Any]:
    return _window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("HammingWindow", static="size")
def hamming(
    size: Any, *, periodic: int = 1, output_datatype: int = 1, alpha: float = 0.54, beta: float = 0.46, opset: int
) -> NDArray[Any]:
    return _window(size, periodic, output_datatype, *((25 / 46, -21 / 46) if opset < 29 else (alpha, -beta)))


@operator("MelWeightMatrix", static="settings")
def mel_weights(*settings: Any, output_datatype: int = 1) -> NDArray[Any]:
    bands, length, rate, lowest, highest = map(scalar, settings)
    logs = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    edges, bins = (length + 1) * 700 * np.expm1(logs) // rate, np.arange(length // 2 + 1)[:, None]
    widths = np.where(bins < edges[1:-1], np.diff(edges)[:-1], np.diff(edges)[1:])
    return host.cast(np.maximum(1 - abs(bins - edges[1:-1]) / np.maximum(widths, 1), 0), dtype_of(output_datatype))
