"""Matmul with weights that are widened or dequantized as they are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Linear
from tensorweft.kernels.webgpu.codegen.program import Shader, SplitAxis
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, MatMulProgram, contract
from tensorweft.kernels.webgpu.families.linalg.matvec import matvec_of_quantized
from tensorweft.kernels.webgpu.families.linalg.tiles import Loader
from tensorweft.kernels.webgpu.launch.launcher import packed
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_LOADER = Template("families/weights/dequantize_loader.wgsl")
_TILE_LOADER = Template("families/weights/dequantize_tile.wgsl")


@dataclass(frozen=True)
class QuantizedMatMulProgram(MatMulProgram):
    """Each element of b (N, K / 4) holds four weights. After b come the scales and the offsets."""

    operands: ClassVar[int] = 5

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        out, a, b, scales, offsets = layouts
        shader = super().shader(
            tuning, out, a, Layout(b.dtype, (a.shape[-1], b.shape[0]), (0, 0), 0, b.source, False), **after
        )
        uniforms = {**shader.uniforms, "block_bits": (a.shape[-1] // scales.shape[1]).bit_length() - 1}
        for name, x in {"b": b, "scales": scales, "offsets": offsets}.items():
            uniforms[f"{name}_stride_mn"], uniforms[f"{name}_stride_k"] = x.strides
        extras = Operand("scales", scales.dtype), Operand("offsets", offsets.dtype)
        loader = _TILE_LOADER if self.b_loader(b).width == 16 else _LOADER
        shader = shader.with_parameters(b_loader=loader.fill(is_int8=b.dtype is dtypes.uint32))
        return shader._replace(operands=[*shader.operands[:3], *extras, *shader.operands[3:]], uniforms=uniforms)

    def b_loader(self, b: Layout) -> Loader:
        return Loader("b", along_k=True, vectorized=False, special="dequantize")

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        row, column = SplitAxis("row"), SplitAxis("column")
        return [[None, row, column], [row, None], *[[column, None]] * 3]


@dataclass(frozen=True)
class WideQuantizedMatMulProgram(QuantizedMatMulProgram):
    """For a shared tile, and blocks of 16 weights or more. Weights of 4 bits come 16 to an element of b."""

    def b_loader(self, b: Layout) -> Loader:
        return Loader("b", along_k=True, vectorized=b.dtype is dtypes.uint32, special="dequantize", width=16)


def as_contraction(
    x: GpuArray, weight: GpuArray, scales: GpuArray | None = None, offsets: GpuArray | None = None
) -> Contraction:
    if scales is None or offsets is None:
        return Contraction.of(x, weight.transpose(1, 0))
    columns, vec4s = weight.shape[0], x.shape[1] // 4
    four_weights = dtypes.uint32 if weight.dtype is dtypes.int8 else dtypes.uint16
    weight = packed(weight)
    b = weight.as_strided((columns, vec4s), (vec4s, 1), 0, four_weights)
    matvec = matvec_of_quantized(x, weight, scales, offsets)
    job = Contraction(QuantizedMatMulProgram, x, b, (x.shape[0], columns), columns, (scales, offsets), matvec)
    if matvec or x.shape[1] // scales.shape[1] < 16 or not (tile := job.program(x.dtype).tile).shared or tile.unit:
        return job
    if weight.dtype is not dtypes.int8:
        b = weight.as_strided((columns, vec4s // 4), (vec4s // 4, 1), 0, dtypes.uint64)
    return job._replace(kind=WideQuantizedMatMulProgram, b=b)


@register_kernel(Linear, "webgpu")
def linear(x: GpuArray, weight: GpuArray, scales: GpuArray | None, offsets: GpuArray | None) -> GpuArray:
    shape = x.shape[0], weight.shape[0]
    if not (x.size and weight.size):
        return full(x.context, shape, 0, x.dtype)
    return contract(as_contraction(x, weight, scales, offsets), x.dtype).with_shape(shape)
