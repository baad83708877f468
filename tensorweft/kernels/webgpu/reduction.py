"""Reductions, as passes that each shrink the last axis by a chunk's length. That is pairwise summation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import without_axes
from tensorweft.kernels.webgpu.array import GpuArray, allocate, counter
from tensorweft.kernels.webgpu.codec import TYPES, Operand, wgsl_type
from tensorweft.kernels.webgpu.creation import full
from tensorweft.kernels.webgpu.expressions import EXPRESSIONS, by_type, conversion
from tensorweft.kernels.webgpu.launcher import launch
from tensorweft.kernels.webgpu.layout import Layout, Strides, axis_last, broadcast, for_reduction
from tensorweft.kernels.webgpu.program import WORKGROUP, Axis, Shader, Walk, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.tuning import Tuning

CHUNK = 256
"""The elements that one invocation takes alone. It keeps four running totals, so rounding errors stay small."""
_MEMBER_CHUNK = 32  # the elements that it takes as one of a team

_IDENTITIES = {
    names.Add: by_type({"bool": "false", "f32 i32 u32": "0", "int64 uint64": "vec2u()", "complex64": "vec2f()"}),
    names.Multiply: by_type(
        {"bool": "true", "f32 i32 u32": "1", "int64 uint64": "vec2u(1u, 0u)", "complex64": "vec2f(1.0, 0.0)"}
    ),
    names.Maximum: {
        "bool": "false",
        "f32": "-infinity()",
        "complex64": "vec2f(-infinity())",
        "i32": "-2147483648",
        "u32": "0",
        "int64": "vec2u(0u, 0x80000000u)",
        "uint64": "vec2u()",
    },
    names.Minimum: {
        "bool": "true",
        "f32": "infinity()",
        "complex64": "vec2f(infinity())",
        "i32": "2147483647",
        "u32": "0xffffffff",
        "int64": "vec2u(0xffffffffu, 0x7fffffffu)",
        "uint64": "vec2u(0xffffffffu)",
    },
}


def walk_chunks(x: Layout, chunk: int, chunked: Mapping[str, Layout], per_chunk: Mapping[str, Layout]) -> Walk:
    """A task for each chunk of x's last axis, neighbours in memory first. `start` is where on the axis it begins."""

    def by_chunks(strides: Strides) -> Strides:
        return (*strides[:-1], strides[-1] * chunk)

    strides = {
        "start": by_chunks((*[0] * len(x.shape[:-1]), 1)),
        **{name: by_chunks(layout.strides) for name, layout in {"x": x, **chunked}.items()},
        **{name: layout.strides for name, layout in per_chunk.items()},
    }
    return Walk.over((*x.shape[:-1], ceil_divide(x.shape[-1], chunk)), strides, follow="x")


def chunk_axes(layout: Layout, unit: int) -> list[Axis | None]:
    return [*aligned_axes(layout.shape, inner=1), Axis("chunk", unit)]


@dataclass(frozen=True)
class Reduce:
    """Launch it with the output and x; to find positions, also with the output's positions and x's."""

    combiner: str
    chunk: int
    team: int = 1
    identity: str | None = None
    """The WGSL that totals start from, if not NumPy's choice."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x, *positions = layouts
        value_type = wgsl_type(out.dtype)
        operands = [
            Operand("out", out.dtype, "write"),
            Operand("x", x.dtype, quads=x.source == "buffer" and x.strides[-1] == 1),
        ]
        params = {"length": x.shape[-1], "chunk": self.chunk, "x_step": x.strides[-1]}
        chunked, per_chunk = {}, {"out": out}
        if positions:
            per_chunk["found"], chunked["positions"] = positions
            operands += [Operand("found", dtypes.int32, "write"), Operand("positions", dtypes.int32)]
            params["positions_step"] = positions[1].strides[-1]
        holes = {
            "type": value_type,
            "x_type": wgsl_type(x.dtype),
            "conversion": conversion(wgsl_type(x.dtype), value_type),
            "identity": self.identity or _IDENTITIES[self.combiner][value_type],
            "combination": EXPRESSIONS[self.combiner][value_type],
            "beats": EXPRESSIONS[names.Greater if self.combiner == names.Maximum else names.Less][value_type],
            "finds": bool(positions),
            "nan_test": {"f32": "is_nan", "complex64": "complex_is_nan"}.get(value_type),
            "quads": operands[1].quads,
            "team": self.team,
            "halvings": tuple(self.team >> level for level in range(1, self.team.bit_length())),
        }
        walk, work = walk_chunks(x, self.chunk, chunked, per_chunk), 32 * self.chunk // self.team
        return Shader("reduce", holes, operands, walk, params, out.size * self.team, work, max(WORKGROUP, self.team))

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        return [chunk_axes(layout, self.chunk if i % 2 else 1) for i, layout in enumerate(layouts)]


def _next_pass(combiner: str, x: GpuArray) -> tuple[Reduce, tuple[int, ...]]:
    """The program for x's last axis, and the shape that it leaves."""
    team = x.device.tuning.team if x.layout.strides[-1] == 1 and x.shape[-1] > CHUNK else 1
    chunk = max(CHUNK, team * _MEMBER_CHUNK)
    return Reduce(combiner, chunk, team), (*x.shape[:-1], ceil_divide(x.shape[-1], chunk))


def reduce(combiner: str, x: GpuArray, axes: tuple[int, ...], dtype: DType) -> GpuArray:
    shape = without_axes(x.shape, axes)
    if x.size == 0:
        return full(x.device, shape, int(combiner == names.Multiply), dtype)
    while True:
        x = x.view(for_reduction(x.layout, axes))
        program, left = _next_pass(combiner, x)
        done = left == (*shape, 1)
        out = allocate(x.device, left, dtype if done else TYPES[dtype].computed_as)
        launch(program, out, x)
        if done:
            return out.with_shape(shape)
        x, axes = out, tuple(range(len(shape), out.ndim))


def _find(combiner: str, x: GpuArray, axis: int) -> GpuArray:
    x = x.view(axis_last(x.layout, axis))
    positions = counter(x.device, x.shape[-1:], dtypes.int32)
    positions = positions.view(broadcast(positions.layout, x.shape))
    while True:
        program, left = _next_pass(combiner, x)
        out, found = allocate(x.device, left, TYPES[x.dtype].computed_as), allocate(x.device, left, dtypes.int32)
        launch(program, out, x, found, positions)
        if left[-1] == 1:
            return found.with_shape(left[:-1])
        x, positions = out, found


register_kernel(names.Sum, "webgpu")(lambda x, axes, dtype: reduce(names.Add, x, axes, dtype))
register_kernel(names.Prod, "webgpu")(lambda x, axes, dtype: reduce(names.Multiply, x, axes, dtype))
register_kernel(names.Max, "webgpu")(lambda x, axes: reduce(names.Maximum, x, axes, x.dtype))
register_kernel(names.Min, "webgpu")(lambda x, axes: reduce(names.Minimum, x, axes, x.dtype))
register_kernel(names.ArgMax, "webgpu")(lambda x, axis: _find(names.Maximum, x, axis))
register_kernel(names.ArgMin, "webgpu")(lambda x, axis: _find(names.Minimum, x, axis))
