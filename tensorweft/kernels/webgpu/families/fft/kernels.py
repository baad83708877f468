"""Fourier transforms of any length, on arrays of shape (before, length, after).

A length with small factors takes a Stockham pass for each radix, out of place. An invocation does a small radix by
itself, and a workgroup a large one. Any other length is Bluestein's convolution with a chirp, at a length that has
small factors.
"""

import functools
import itertools
import math

from tensorweft.engine.dtypes import complex64, float32
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import with_length
from tensorweft.kernel_names import FFT, IRFFT, RFFT
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.fft.butterflies import RADICES, butterfly, factors
from tensorweft.kernels.webgpu.families.fft.workgroups import WorkgroupPass, large_radices
from tensorweft.kernels.webgpu.launch.launcher import launch, reshape_in_buffer
from tensorweft.kernels.webgpu.launch.steps import StepProgram, float_bits, reads, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota
from tensorweft.kernels.webgpu.runtime.layout import dense

_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31)
"""These share one pass that sums each output directly."""

# The axes b, k and c are those before, of and after the transform. A pass divides the transform's axis into three:
# k within a finished transform, r or q across the radix of them that it joins, and j across such groups.
_OUT, _X = writes("out", "b", "k", "c"), reads("x", "b", "k", "c")
_PASS_OPERANDS = writes("out", "b", "j", "q", "k", "c"), reads("x", "b", "r", "j", "k", "c")
_ELEMENTWISE = {"b": 1, "k": 8, "c": 1}

_DIRECT = StepProgram(
    Template("families/fft/fft_direct.wgsl"),
    [*_PASS_OPERANDS, reads("frequency", "q", "k")],
    tiles={"b": 1, "j": 1, "q": 1, "k": 1, "c": 1},
    work=2048,
)
_CHIRP = StepProgram(
    Template("families/fft/fft_chirp.wgsl"), [writes("out", "k"), reads("position", "k")], tiles={"k": 8}
)
_MULTIPLY = StepProgram(
    Template("families/fft/fft_multiply.wgsl"), [_OUT, _X, reads("factors", "k")], tiles=_ELEMENTWISE
)
_JOIN = StepProgram(
    Template("families/fft/fft_join.wgsl"),
    [_OUT, reads("real", "b", "k", "c"), reads("imaginary", "b", "k", "c")],
    tiles=_ELEMENTWISE,
)
_MOVE = StepProgram(Template("launch/move.wgsl"), [_OUT, _X], tiles=_ELEMENTWISE)
_UNTANGLE = StepProgram(
    Template("families/fft/fft_untangle.wgsl"),
    [_OUT, _X, reads("mirror", "b", "k", "c"), reads("first", "b", "c"), reads("frequency", "k")],
    tiles=_ELEMENTWISE,
)


@functools.cache
def _butterfly_pass(radix: int) -> StepProgram:
    return StepProgram(
        Template("families/fft/fft_pass.wgsl"),
        [*_PASS_OPERANDS, reads("frequency", "k")],
        tiles={"b": 1, "j": 1, "k": 1, "c": 1},
        work=128 * radix,
        radix=radix,
        **butterfly(radix)._asdict(),
    )


@functools.lru_cache(maxsize=256)
def _padded_length(least: int) -> int:
    """The length of `least` or more that is quickest to transform."""
    odd = [3**threes * 5**fives for threes, fives in itertools.product(range(3), range(7))]
    lengths: list[int] = [factor << (-(-least // factor) - 1).bit_length() for factor in odd]
    return min(lengths, key=lambda length: length * (len(factors(length, RADICES) or ()) + 1))


def _radices(x: GpuArray) -> tuple[int, ...] | None:
    """The radix of each pass. None if the length has too large a prime factor."""
    _, length, after = x.shape
    # The launcher cannot cut a line, so it must leave bindings for the other operand.
    tile = min(x.context.tuning.fft_tile, x.context.limits.binding_size // 16)
    if after == 1 and length in large_radices(tile):
        return (length,)
    # A strided pass takes several lines at once, so that its loads use whole sectors of memory.
    return factors(length, RADICES + _PRIMES + large_radices(tile // 4))


def _transform(x: GpuArray, inverse: bool, scale: float, into: GpuArray | None = None) -> GpuArray:
    """The result is `into` if that is given, which must be contiguous."""
    before, length, after = x.shape
    radices = _radices(x)
    if radices is None:
        return _bluestein(x, inverse, scale, into)
    done = 1  # the length of the transforms so far
    for radix in radices or (1,):
        left = length // (done * radix)
        terms = x.with_shape((before, radix, left, done, after))
        shape = (before, left, radix, done, after)
        out = into.with_shape(shape) if into and left == 1 else x.new_empty(*shape)
        period, factor = done * radix, float_bits(scale if left == 1 else 1)
        if radix in large_radices(x.context.tuning.fft_tile):
            launch(WorkgroupPass(period, inverse, factor), out, terms, iota(x.context, (done,)))
        else:
            step, frequencies = (_butterfly_pass(radix), (done,)) if radix in RADICES else (_DIRECT, (radix, done))
            step(out, terms, iota(x.context, frequencies), period=period, inverse=inverse, scale=factor)
        x, done = out.with_shape(x.shape), period
    return x


def _bluestein(x: GpuArray, inverse: bool, scale: float, into: GpuArray | None) -> GpuArray:
    before, length, after = x.shape
    padded, head = _padded_length(2 * length - 1), slice(length)
    chirp, terms = x.new_empty(padded), x.new_empty(before, padded, after)
    _CHIRP(chirp, iota(x.context, (padded,)), length=length, padded=padded)
    _MULTIPLY(terms[:, head], x, chirp[head], conjugate=not inverse)
    tail = terms[:, length:]
    anything = _parts(chirp)[0][0].broadcast_to(tail.shape)
    _JOIN(tail, anything, anything, keep_real=False, keep_imaginary=False, conjugate=False)
    # The chirp is symmetric, so the spectrum of its conjugate is the conjugate of its spectrum.
    response = _transform(chirp.with_shape((1, padded, 1)), False, 1 / padded).with_shape((padded,))
    _MULTIPLY(terms, _transform(terms, False, 1), response, conjugate=inverse)
    out = into or x.new_empty(*x.shape)
    _MULTIPLY(out, _transform(terms, True, scale)[:, head], chirp[head], conjugate=not inverse)
    return out


def _parts(z: GpuArray) -> list[GpuArray]:
    """Views of the real and the imaginary parts."""
    strides = tuple(2 * stride for stride in z.layout.strides)
    return [z.as_strided(z.shape, strides, 2 * z.layout.offset + i, float32) for i in range(2)]


def _around_axis(x: GpuArray, axis: int) -> GpuArray:
    """`x` with the shape (before, length, after)."""
    return reshape_in_buffer(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


def _scale(norm: str, length: int, inverse: bool) -> float:
    return 1 / math.sqrt(length) if norm == "ortho" else 1 / length if (norm == "backward") == inverse else 1


@register_kernel(FFT, "webgpu")
def fft(x: GpuArray, axis: int, norm: str, inverse: bool) -> GpuArray:
    if x.size == 0:
        return x.new_empty(*x.shape)
    return _transform(_around_axis(x, axis), inverse, _scale(norm, x.shape[axis], inverse)).with_shape(x.shape)


@register_kernel(RFFT, "webgpu")
def rfft(x: GpuArray, axis: int, norm: str) -> GpuArray:
    """An even length takes a transform of half the length, with odd terms as imaginary parts."""
    length, half = x.shape[axis], x.shape[axis] // 2
    result = allocate(x.context, with_length(x.shape, axis, half + 1), complex64)
    if x.size == 0:
        return result
    x, out, scale = _around_axis(x, axis), _around_axis(result, axis), _scale(norm, length, False)
    if length % 2:
        z = allocate(x.context, x.shape, complex64)
        _JOIN(z, x, x, keep_real=True, keep_imaginary=False, conjugate=False)
        z = _transform(z, False, scale)
        for terms, imaginary in ((slice(1), False), (slice(1, half + 1), True)):
            _copy(out[:, terms], z[:, terms], imaginary)
        return result
    shape = with_length(x.shape, 1, half)
    if x.shape[2] == 1 and x.layout.contiguous and x.layout.offset % 2 == 0:
        z = x.as_strided(shape, (half, 1, 0), x.layout.offset // 2, complex64)
    else:
        z = allocate(x.context, shape, complex64)
        evens, odds = (x[:, first::2] for first in range(2))
        _JOIN(z, evens, odds, keep_real=True, keep_imaginary=True, conjugate=False)
    # The spectrum is viewed with one more term, for which the untangling takes the first.
    room = z.new_empty(z.size + z.shape[2])
    z = _transform(z, False, scale, into=room[: z.size].with_shape(shape))
    _untangle(out, room.as_strided(out.shape, (z.layout.strides[0], shape[2], 1), 0), inverse=False)
    return result


@register_kernel(IRFFT, "webgpu")
def irfft(x: GpuArray, axis: int, norm: str, length: int) -> GpuArray:
    shape, half = with_length(x.shape, axis, length), length // 2
    if x.size == 0:
        return allocate(x.context, shape, float32)
    x, scale = _around_axis(x, axis), _scale(norm, length, True)
    if length % 2:
        z = x.new_empty(*with_length(x.shape, 1, length))
        _copy(z[:, :1], x[:, :1], imaginary=False)
        for terms, conjugate in ((slice(1, half + 1), False), (slice(None, half, -1), True)):
            _copy(z[:, terms], x[:, 1:], conjugate=conjugate)
        samples = _parts(_transform(z, True, scale))[:1]
    else:
        z = x.new_empty(*with_length(x.shape, 1, half))
        _untangle(z, x, inverse=True)
        z = _transform(z, True, scale)
        if z.shape[2] == 1:  # the parts are in order already
            return z.view(dense(shape, float32))
        samples = _parts(z)
    out = allocate(x.context, shape, float32)
    for start, each in enumerate(samples):
        _MOVE(_around_axis(out, axis)[:, start :: len(samples)], each)
    return out


def _copy(out: GpuArray, z: GpuArray, imaginary: bool = True, conjugate: bool = False) -> None:
    _JOIN(out, *_parts(z), keep_real=True, keep_imaginary=imaginary, conjugate=conjugate)


def _untangle(out: GpuArray, x: GpuArray, inverse: bool) -> None:
    """Run fft_untangle.wgsl. `x` has the terms from frequency 0 to half the period."""
    terms, period, scale = slice(out.shape[1]), 2 * (x.shape[1] - 1), float_bits(1 if inverse else 0.5)
    operands = x[:, terms], x[:, ::-1][:, terms], x[:, 0], iota(x.context, (out.shape[1],))
    _UNTANGLE(out, *operands, period=period, inverse=inverse, scale=scale)
