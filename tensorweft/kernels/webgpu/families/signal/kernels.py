"""Correlation, summed directly: whole numbers stay exact, and a NaN affects only the sums that it is in."""

from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Correlate
from tensorweft.kernels.webgpu.codegen.program import ceil_divide
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import reshape_in_buffer
from tensorweft.kernels.webgpu.launch.steps import PerTile, StepProgram, reads, sum_rows, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray, iota

_OUTPUTS = 16  # the sums of one invocation
_TAPS = 256  # the terms that it adds to each
_UNROLLED_TAPS = 8  # how many of those it adds in each iteration of its loop
_PARTIAL_SUMS = 2**20  # beyond so many, long filters take several rounds

_COPY_OR_CLEAR = StepProgram(
    Template("families/signal/copy_or_clear.wgsl"),
    [writes("out", "k"), reads("x", "k")],
    tiles={"k": 8},
)
_CORRELATE = StepProgram(
    Template("families/signal/correlate.wgsl"),
    [writes("sums", PerTile("k"), "i"), reads("a", "k", "i"), reads("b", "k"), reads("position", "k", "i")],
    tiles={"k": _TAPS, "i": _OUTPUTS},
    work=2 * _OUTPUTS * _TAPS,
    outputs=_OUTPUTS,
    unrolled_taps=_UNROLLED_TAPS,
    window=_OUTPUTS + _UNROLLED_TAPS,
    taps=tuple((tap, _OUTPUTS + tap) for tap in range(_UNROLLED_TAPS)),
    products=tuple((i, tap, i + tap) for i in range(_OUTPUTS) for tap in range(_UNROLLED_TAPS)),
    moves=tuple((i, i + _UNROLLED_TAPS) for i in range(_OUTPUTS)),
)


@register_kernel(Correlate, "webgpu")
def correlate(a: GpuArray, b: GpuArray, start: int, size: int) -> GpuArray:
    a, b = reshape_in_buffer(a, a.shape), reshape_in_buffer(b, b.shape)
    if a.size < b.size:
        a, b = b[::-1], a[::-1]
    padded, low = a.new_empty(size + b.size - 1), b.size - 1 - start
    _clear(padded, a)
    _COPY_OR_CLEAR(padded[low : low + a.size], a, keep=True)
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
    _COPY_OR_CLEAR(out, other[0].broadcast_to(out.shape), keep=False)


def _sliding(x: GpuArray, rows: int, columns: int) -> GpuArray:
    """The matrix whose element (k, i) is ``x[k + i]``."""
    return x.as_strided((rows, columns), (1, 1), 0)
