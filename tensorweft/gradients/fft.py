"""Gradients of the Fourier transforms. The DFT matrix is symmetric, so the transpose of a transform is itself."""

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Needed, Pullbacks
from tensorweft.kernel_names import FFT, IRFFT, RFFT
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import conj, where
from tensorweft.ops.fft import OPPOSITE


@register_vjp(FFT)
def fft(y: Tensor, needed: Needed, /, x: Tensor, axis: int, norm: str, inverse: bool) -> Pullbacks:
    return {"x": lambda dy: ENGINE.run_kernel(FFT, {"x": dy}, {"axis": axis, "norm": norm, "inverse": inverse})}


@register_vjp(RFFT)
def rfft(y: Tensor, needed: Needed, /, x: Tensor, axis: int, norm: str) -> Pullbacks:
    length = x.shape[axis]
    attrs = {"axis": axis, "norm": OPPOSITE[norm], "length": length}
    return {"x": lambda dy: ENGINE.run_kernel(IRFFT, {"x": _mirrored_times(conj(dy), 0.5, axis, length)}, attrs)}


@register_vjp(IRFFT)
def irfft(y: Tensor, needed: Needed, /, x: Tensor, axis: int, norm: str, length: int) -> Pullbacks:
    attrs = {"axis": axis, "norm": OPPOSITE[norm]}
    return {"x": lambda dy: _mirrored_times(conj(ENGINE.run_kernel(RFFT, {"x": dy}, attrs)), 2, axis, length)}


def _mirrored_times(spectrum: Tensor, factor: float, axis: int, length: int) -> Tensor:
    """Scale the terms of half a spectrum that also stand for a negative frequency."""
    frequencies = arange(spectrum.shape[axis], device=spectrum.device).reshape(-1, *[1] * (spectrum.ndim - axis - 1))
    return spectrum * cast(where((frequencies > 0) & (frequencies < (length + 1) // 2), factor, 1), spectrum.dtype)
