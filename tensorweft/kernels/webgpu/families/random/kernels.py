"""Threefry's random bits, and normal samples from them. Both are the same, bit for bit, on every backend."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape
from tensorweft.kernel_names import NormalFromBits, RandomBits
from tensorweft.kernels._shared.random import SCALE_BITS, TERMS, quantile_table
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.launcher import apply, launch
from tensorweft.kernels.webgpu.launch.map import Map
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate, iota, upload
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_QUANTILES = Template("families/random/normal_quantiles.wgsl")
THREEFRY = Map(("key_0", "key_1", "i"), {"u32": "threefry(vec2u(key_0, key_1), i)"})


@dataclass(frozen=True)
class Quantiles:
    """Launch it with the output, the bits and the table."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, bits, table = layouts
        operands = [Operand("out", out.dtype, "write"), Operand("bits", bits.dtype), Operand("table", table.dtype)]
        code = _QUANTILES.fill(terms=TERMS, descending=range(TERMS - 1, -1, -1), scale_bits=SCALE_BITS)
        space = IndexSpace.over(out.shape, {"out": out.strides, "bits": bits.strides})
        return Shader(code, operands, space, {}, out.size, work=256)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        labels = aligned_axes(layouts[0].shape)
        return [labels, labels, [None, None]]


@register_kernel(RandomBits, "webgpu")
def random_bits(key: GpuArray, shape: Shape) -> GpuArray:
    return apply(THREEFRY, shape, dtypes.uint32, key.sliced((0,)), key.sliced((1,)), iota(key.context, shape))


@register_kernel(NormalFromBits, "webgpu")
def normal_from_bits(bits: GpuArray) -> GpuArray:
    out = allocate(bits.context, bits.shape, dtypes.float32)
    launch(Quantiles(), out, bits, upload(bits.context, quantile_table()))
    return out
