"""Products with weights that are widened as they are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Linear
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, Product, contract
from tensorweft.kernels.webgpu.families.linalg.tiles import Panel
from tensorweft.kernels.webgpu.launch.launcher import packed
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning


@dataclass(frozen=True)
class QuantizedProduct(Product):
    """An element of b (columns, depth / 4) holds four values. After b come the scales and the offsets."""

    operands: ClassVar[int] = 5

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        out, a, b, scales, offsets = layouts
        shader = super().shader(
            tuning, out, a, Layout(b.dtype, (a.shape[-1], b.shape[0]), (0, 0), 0, b.source, False), **after
        )
        params = {**shader.params, "block_bits": (a.shape[-1] // scales.shape[1]).bit_length() - 1}
        for name, x in {"b": b, "scales": scales, "offsets": offsets}.items():
            params[f"{name}_line_step"], params[f"{name}_depth_step"] = x.strides
        extras = Operand("scales", scales.dtype), Operand("offsets", offsets.dtype)
        return shader._replace(
            template=f"{shader.template} dequantize_loader",
            holes={**shader.holes, "has_bytes": b.dtype is dtypes.uint32},
            operands=[*shader.operands[:3], *extras, *shader.operands[3:]],
            params=params,
        )

    def right_panel(self, b: Layout) -> Panel:
        return Panel("b", along_depth=True, quads=False, loader="quantized")

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        row, column = Axis("row"), Axis("column")
        return [[None, row, column], [row, None], *[[column, None]] * 3]


def as_contraction(
    x: GpuArray, weight: GpuArray, scales: GpuArray | None = None, offsets: GpuArray | None = None
) -> Contraction:
    if scales is None or offsets is None:
        return Contraction.of(x, weight.transpose(1, 0))
    columns, quads = weight.shape[0], x.shape[1] // 4
    b = packed(weight).as_strided(
        (columns, quads), (quads, 1), 0, dtypes.uint32 if weight.dtype is dtypes.int8 else dtypes.uint16
    )
    return Contraction(QuantizedProduct, x, b, (x.shape[0], columns), columns, (scales, offsets))


@register_kernel(Linear, "webgpu")
def linear(x: GpuArray, weight: GpuArray, scales: GpuArray | None, offsets: GpuArray | None) -> GpuArray:
    shape = x.shape[0], weight.shape[0]
    if not (x.size and weight.size):
        return full(x.context, shape, 0, x.dtype)
    return contract(as_contraction(x, weight, scales, offsets), x.dtype).with_shape(shape)
