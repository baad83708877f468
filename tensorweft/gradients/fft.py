"""The matrix of a transform is symmetric, so its transpose is the same transform."""

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import FFT, IRFFT, RFFT
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import arange
from tensorweft.ops.elementwise import conj, where
from tensorweft.ops.fft import OPPOSITE


@register_gradient(FFT)
def fft(dy: Tensor, y: Tensor, /, x: Tensor, axis: int, norm: str, inverse: bool) -> Thunks:
    return {"x": lambda: ENGINE.run_kernel(FFT, {"x": dy}, {"axis": axis, "norm": norm, "inverse": inverse})}


@register_gradient(RFFT)
def rfft(dy: Tensor, y: Tensor, /, x: Tensor, axis: int, norm: str) -> Thunks:
    length = x.shape[axis]
    attrs = {"axis": axis, "norm": OPPOSITE[norm], "length": length}
    return {"x": lambda: ENGINE.run_kernel(IRFFT, {"x": _mirrored_times(conj(dy), 0.5, axis, length)}, attrs)}


@register_gradient(IRFFT)
def irfft(dy: Tensor, y: Tensor, /, x: Tensor, axis: int, norm: str, length: int) -> Thunks:
    attrs = {"axis": axis, "norm": OPPOSITE[norm]}
    return {"x": lambda: _mirrored_times(conj(ENGINE.run_kernel(RFFT, {"x": dy}, attrs)), 2, axis, length)}


def _mirrored_times(spectrum: Tensor, factor: float, axis: int, length: int) -> Tensor:
    """Scale the terms of half a spectrum that also stand for a negative frequency."""
    frequencies = arange(spectrum.shape[axis], device=spectrum.device).reshape(-1, *[1] * (spectrum.ndim - axis - 1))
    return spectrum * cast(where((frequencies > 0) & (frequencies < (length + 1) // 2), factor, 1), spectrum.dtype)
