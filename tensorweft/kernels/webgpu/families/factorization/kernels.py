"""The kernels, which stack their matrices along one axis and deal with empty ones."""

import math

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.registry import register_kernel
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.factorization.blocks import fill_identity
from tensorweft.kernels.webgpu.families.factorization.cholesky import lower_factors
from tensorweft.kernels.webgpu.families.factorization.lu import adjugates, determinants, solutions
from tensorweft.kernels.webgpu.families.factorization.qr import r_and_q
from tensorweft.kernels.webgpu.launch.launcher import reshape_in_buffer
from tensorweft.kernels.webgpu.runtime.array import GpuArray


def _stacked(x: GpuArray) -> GpuArray:
    return reshape_in_buffer(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))


def _flag(x: GpuArray) -> GpuArray:
    return full(x.context, (), 0, dtypes.int32)


def _det_and_slogdet(x: GpuArray) -> list[GpuArray]:
    if x.size == 0:
        return [full(x.context, x.shape[:-2], one, x.dtype if one else real_dtype(x.dtype)) for one in (1, 1, 0)]
    return [each.with_shape(x.shape[:-2]) for each in determinants(_stacked(x))]


register_kernel(names.Det, "webgpu")(lambda x: _det_and_slogdet(x)[0])
register_kernel(names.SlogDet, "webgpu")(lambda x: tuple(_det_and_slogdet(x)[1:]))


@register_kernel(names.Solve, "webgpu")
def solve(a: GpuArray, b: GpuArray) -> tuple[GpuArray, GpuArray]:
    if b.size == 0:  # a singular matrix is reported even with nothing to solve
        return b.new_empty(*b.shape), solve(a, a)[1] if a.size else _flag(a)
    singular = _flag(a)
    return solutions(_stacked(a), _stacked(b), singular).with_shape(b.shape), singular


@register_kernel(names.Adjugate, "webgpu")
def adjugate(x: GpuArray) -> GpuArray:
    return adjugates(_stacked(x)).with_shape(x.shape) if x.size else x.new_empty(*x.shape)


@register_kernel(names.Cholesky, "webgpu")
def cholesky(x: GpuArray) -> tuple[GpuArray, GpuArray]:
    failed = _flag(x)
    return lower_factors(_stacked(x), failed).with_shape(x.shape) if x.size else x.new_empty(*x.shape), failed


@register_kernel(names.QR, "webgpu")
def qr(x: GpuArray, mode: str) -> GpuArray | tuple[GpuArray, GpuArray]:
    *stack, rows, columns = x.shape
    batch, inner = math.prod(stack), rows if mode == "complete" else min(rows, columns)
    if x.size:
        results = r_and_q(_stacked(x), inner, has_q=mode != "r")
    else:
        results = [x.new_empty(batch, inner, columns), fill_identity(x.new_empty(batch, rows, inner))]
    r, *q = (each.with_shape((*stack, *each.shape[1:])) for each in results)
    return r if mode == "r" else (q[0], r)
