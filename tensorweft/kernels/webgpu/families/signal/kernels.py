"""Correlation, summed directly: whole numbers stay exact, and a NaN spoils only the sums that it is in."""

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Correlate
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.launch.launcher import reshape_in_buffer
from tensorweft.kernels.webgpu.launch.steps import Step, grid, sum_rows
from tensorweft.kernels.webgpu.runtime.array import GpuArray, iota

_OUTPUTS, _TAPS, _STRIDE = 16, 256, 8
"""An invocation's sums, the terms that it adds to each, and how many of those at each turn of its loop."""
_PARTIAL_SUMS = 2**20  # beyond so many, long filters take several rounds

_PLACE = Step("copy_or_clear", "=out:k x:k", grid(k=8))
_CORRELATE = Step(
    "correlate",
    "=sums:Ki a:ki b:k position:ki",
    grid(k=_TAPS, i=_OUTPUTS),
    (
        ("outputs", _OUTPUTS),
        ("stride", _STRIDE),
        ("window", _OUTPUTS + _STRIDE),
        ("taps", tuple((tap, _OUTPUTS + tap) for tap in range(_STRIDE))),
        ("products", tuple((i, tap, i + tap) for i in range(_OUTPUTS) for tap in range(_STRIDE))),
        ("moves", tuple((i, i + _STRIDE) for i in range(_OUTPUTS))),
    ),
    work=2 * _OUTPUTS * _TAPS,
)


@register_kernel(Correlate, "webgpu")
def correlate(a: GpuArray, b: GpuArray, start: int, size: int) -> GpuArray:
    a, b = reshape_in_buffer(a, a.shape), reshape_in_buffer(b, b.shape)
    if a.size < b.size:
        a, b = b[::-1], a[::-1]
    padded, low = a.new_empty(size + b.size - 1), b.size - 1 - start
    _clear(padded, a)
    _PLACE(padded[low : low + a.size], a, keep=True)
    windows, positions = (_sliding(x, b.size, size) for x in (padded, iota(a.context, padded.shape)))

    slots = min(ceil_divide(b.size, _TAPS), ceil_divide(_PARTIAL_SUMS, size))
    sums = a.new_empty(slots, size)
    _clear(sums.with_shape((sums.size,)), a)
    for first in range(0, b.size, slots * _TAPS):
        last = min(first + slots * _TAPS, b.size)
        taps, overlapping = slice(first, last), slice(max(low - last + 1, 0), low + a.size - first)
        _CORRELATE(
            sums[: ceil_divide(last - first, _TAPS), overlapping],
            windows[taps, overlapping],
            b[taps],
            positions[taps, overlapping],
            low=low,
            high=low + a.size,
        )
    return sum_rows(sums[None]).with_shape((size,))


def _clear(out: GpuArray, other: GpuArray) -> None:
    _PLACE(out, other[0].broadcast_to(out.shape), keep=False)


def _sliding(x: GpuArray, rows: int, columns: int) -> GpuArray:
    """The matrix whose element (k, i) is ``x[k + i]``."""
    return x.as_strided((rows, columns), (1, 1), 0)
