"""Reducing the rows of each segment, and sparse matmul, which reduces each segment of products.

The work is divided by entries, not by segments, so it stays balanced however long a segment is. Each chunk of entries
leaves one carry, and the next pass reduces the carries by segment in the same way. No two invocations write to one
element, so there are no atomics and results repeat.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorweft.engine.promotion import identity_of
from tensorweft.engine.registry import register_kernel
from tensorweft.kernel_names import Add, Multiply, SegmentReduce, SparseMatMul
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.reduction.accumulators import Accumulator
from tensorweft.kernels.webgpu.launch.launcher import launch
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.runtime.array import GpuArray, iota
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/segments/segments.wgsl")
_NAMES = "out", "carries", "positions", "segments", "x", "sources", "columns", "values"


@dataclass(frozen=True)
class SegmentProgram:
    """Launch it with the output and the carries, both holding the identity, an iota along the output's rows, the
    segment ids and x. For a sparse matmul there follow an iota along the rows of x, the columns and the values."""

    combiner: str
    tile: int
    """The columns of one invocation."""
    chunk: int
    """Its entries."""
    carried: bool
    """Whether there are several chunks, so that each one's first segment goes to its carry."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        named = dict(zip(_NAMES, layouts, strict=False))
        out, carries, _, segments, x = layouts[:5]
        vectorized, kind = self.tile > 1, wgsl_type(x.dtype)
        multiplies, vectors = "values" in named, ceil_divide(self.tile, 4)
        # lavapipe takes a fifth less time for each word when it loads four at once.
        by_eight = multiplies and tuning.widest_word == 2 * x.dtype.itemsize == 8
        by_eight &= self.tile % 8 == x.offset % 8 == x.strides[0] % 8 == 0
        accumulator = Accumulator(self.combiner, x.dtype).parameters(x.dtype)
        code = _TEMPLATE.fill(
            type=accumulator["type"],
            identity=accumulator["identity"],
            combination=accumulator["combination"],
            multiplies=multiplies,
            product=EXPRESSIONS[Multiply][kind],
            is_first_piece=multiplies and named["sources"].offset == 0,
            vectorized=vectorized,
            width=min(self.tile, 4),
            vectors=vectors,
            by_eight=by_eight,
            pairs=tuple((even, even + 1) for even in range(0, vectors, 2)),
            loaded=("out", "carries") if by_eight else ("out", "carries", "x"),
            stored=("out", "carries"),
        )
        operands = [
            Operand(name, each.dtype, "write" if i < 2 else "read", vectorized and len(each.shape) == 2)
            for i, (name, each) in enumerate(named.items())
        ]
        operands[4] = operands[4]._replace(by_eight=by_eight)
        uniforms = {f"{name}_stride": each.strides[0] for name, each in named.items()}
        uniforms |= {"entries": segments.size, "chunk": self.chunk, "carried": self.carried}
        uniforms |= {"piece_rows": out.shape[0], "sources": x.shape[0]}
        strides = {"entry": [self.chunk, 0], "carries": [carries.strides[0], self.tile]}
        strides |= {"out": [0, self.tile], "x": [0, self.tile * x.strides[1]]}
        space = IndexSpace([carries.shape[0], x.shape[1] // self.tile], strides)
        work = 8 * self.chunk * (self.tile + 8)
        return Shader(code, operands, space, uniforms, carries.size // self.tile, work)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        row, column = SplitAxis("row"), SplitAxis("column", self.tile)
        entry, source = SplitAxis("chunk", self.chunk), SplitAxis("source")
        rest = [[entry, column]] if len(layouts) == 5 else [[source, column], [source], [entry], [entry]]
        return [[row, column], [SplitAxis("chunk"), column], [row], [entry], *rest]


def _tiled(x: GpuArray, entries: int) -> tuple[GpuArray, int]:
    """`x` and the columns that an invocation takes. Tiles need aligned rows, and a padded copy may be worth making."""
    layout, (rows, width) = x.layout, x.shape
    aligned = layout.source == "buffer" and layout.strides[1] == 1 and layout.strides[0] % 4 == layout.offset % 4 == 0
    for tile in x.context.tuning.segment_tiles:
        padded = ceil_divide(width, tile) * tile
        if aligned and padded == width:
            return x, tile
        if entries > 2 * rows and 3 * padded <= 4 * width:
            copy = full(x.context, (rows, padded), 0, x.dtype)
            launch(COPY, copy[:, :width], x)
            return copy, tile
    return x, 1


def _reduce(combiner: str, size: int, segments: GpuArray, x: GpuArray, *factors: GpuArray) -> GpuArray:
    context, width, identity = x.context, x.shape[1], identity_of(combiner, x.dtype)
    if not (size and x.size and segments.size):
        return full(context, (size, width), identity, x.dtype)
    (x, tile), chunk = _tiled(x, segments.size), context.tuning.segment_chunk
    out = full(context, (size, x.shape[1]), identity, x.dtype)
    operands = [x, iota(context, x.shape[:1]), *factors] if factors else [x]
    while True:
        carried = segments.size > chunk
        carries = full(context, (ceil_divide(segments.size, chunk), x.shape[1]), identity, x.dtype)
        program = SegmentProgram(combiner, tile, chunk, carried)
        launch(program, out, carries, iota(context, (size,)), segments, *operands)
        if not carried:
            return out[:, :width]
        segments, operands = segments[::chunk], [carries]


@register_kernel(SegmentReduce, "webgpu")
def segment_reduce(x: GpuArray, segments: GpuArray, size: int, combiner: str) -> GpuArray:
    return _reduce(combiner, size, segments, x)


@register_kernel(SparseMatMul, "webgpu")
def sparse_matmul(values: GpuArray, rows: GpuArray, columns: GpuArray, b: GpuArray, size: int) -> GpuArray:
    return _reduce(Add, size, rows, b, columns, values)
