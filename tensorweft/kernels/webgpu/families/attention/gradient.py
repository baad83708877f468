"""The programs of attention's gradient."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.attention.forward import certain_work
from tensorweft.kernels.webgpu.families.attention.rows import (
    Matrices,
    index_space,
    operands_of,
    row_parameters,
    row_uniforms,
)
from tensorweft.kernels.webgpu.families.attention.tiles import TILE, Tiling
from tensorweft.kernels.webgpu.launch.steps import float_bits
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_COTANGENTS = Template("families/attention/cotangents.wgsl")
_GRADIENT = Template("families/attention/gradient.wgsl")

_LANES = 16
_SUMMED = {"dq": "k", "dk": "q", "dv": "dy"}
"""The operand whose rows each gradient is a weighted sum of."""
AXES = {
    **dict.fromkeys(["q", "dq", "dy", "queries"], ("query", None)),
    **dict.fromkeys(["k", "dk", "v", "dv", "keys"], ("key", None)),
    "mask": ("query", "key"),
}
"""What the last two axes of each operand of `Gradient` run over."""


@dataclass(frozen=True)
class Cotangents:
    """Launch it with the output (..., L, E + 4), dy, y, the statistics, and the lengths if there are any."""

    keys: int

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(("out", "dy", "y", "statistics", "lengths"), layouts, strict=False))
        out, dy = layouts[:2]
        space = IndexSpace.over(out.shape[:-1], {name: x.strides[:-1] for name, x in named.items()})
        uniforms = {f"{name}_stride_column": x.strides[-1] for name, x in named.items()}
        uniforms |= {"size": dy.shape[-1], "padded_size": out.shape[-1] - 4, "keys": self.keys}
        operands = [Operand(name, x.dtype, "write" if name == "out" else "read") for name, x in named.items()]
        code = _COTANGENTS.fill(lanes=_LANES, has_lengths="lengths" in named)
        invocations = math.prod(space.lengths) * _LANES
        return Shader(code, operands, space, uniforms, invocations, 64 + 4 * dy.shape[-1], is_output_new=True)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        return [[*aligned_axes(x.shape, 1), None] for x in layouts]


@dataclass(frozen=True)
class Gradient:
    """Launch it with the `outputs`, the `inputs`, and then an iota each for the queries (L, 1) and the keys (S, 1).

    Those tell where a piece of the launch starts. Along the axis that is summed, a later piece adds to the outputs.
    """

    outputs: tuple[str, ...]
    """Either "dq", or one or both of "dk" and "dv"."""
    inputs: tuple[str, ...]
    scale: float
    has_lengths: bool

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        *given, query_positions, key_positions = layouts
        named = dict(zip((*self.outputs, *self.inputs), map(Matrices.of, given), strict=True))
        owns_keys, has_slopes = "dq" not in self.outputs, self.outputs != ("dv",)
        owned, summed = (key_positions, query_positions) if owns_keys else (query_positions, key_positions)
        head_size, value_size = named["q"].layout.shape[-1], named["dy"].layout.shape[-1] - 4
        sizes = {"q": head_size, "k": head_size, "v": value_size, "dy": value_size}
        sums = [(name, _SUMMED[name]) for name in self.outputs]
        products = ([("k", "q"), ("v", "dy")] if owns_keys else [("q", "k"), ("dy", "v")])[: 1 + has_slopes]
        widths = [sizes[source] for _, source in sums]
        tiling, blocks = Tiling.of(tuning, widths, has_two_tiles=True), ceil_divide(owned.size, TILE)
        # With a causal mask the first keys and the last queries take longest, so they go first.
        batch, parts = given[0].shape[:-2], ceil_divide(max(widths), tiling.width)
        space = index_space(batch, named, column=(parts, tiling.width), row=(blocks, TILE if owns_keys else -TILE))
        uniforms = row_uniforms(named, owned.size, 1) | {f"{name}_size": size for name, size in sizes.items()}
        uniforms |= {
            "first_row": 0 if owns_keys else (blocks - 1) * TILE,
            "first_key": key_positions.offset,
            "columns": summed.size,
            "adds": summed.offset > 0,
            "scale": float_bits(self.scale),
        }
        if owns_keys and "mask" in named:
            uniforms["mask_stride_column"], uniforms["mask_stride_row"] = named["mask"].layout.strides[-2:]
        floats = [name for name in named if name not in ("dy", "mask")]
        code = _GRADIENT.fill(
            **row_parameters(named, floats, self.outputs, [*self.outputs, *dict(products), "mask"]),
            **tiling.parameters(products, sums),
            owns_keys=owns_keys,
            has_slopes=has_slopes,
            has_dv="dv" in self.outputs,
        )
        operands = operands_of(named, self.outputs)
        operands += [Operand("queries", query_positions.dtype), Operand("keys", key_positions.dtype)]
        invocations = math.prod(space.lengths) * tiling.invocations
        depth = sum(sizes[name] for name, _ in products)
        work = TILE * summed.size * (depth + len(sums) * tiling.width + 32) // tiling.invocations
        total = math.prod(batch) * owned.size * summed.size * (depth + sum(widths))
        masks = [*self.inputs, *["lengths"] * self.has_lengths]
        counted = certain_work(total, query_positions.size, key_positions.size + key_positions.offset, masks)
        shader = Shader(code, operands, space, uniforms, invocations, work, tiling.invocations)
        return shader._replace(counted_work=counted // invocations, is_output_new=True)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        named = zip((*self.outputs, *self.inputs, "queries", "keys"), layouts, strict=True)
        return [
            [*aligned_axes(x.shape, 2), *(SplitAxis(axis) if axis else None for axis in AXES[name])]
            for name, x in named
        ]
