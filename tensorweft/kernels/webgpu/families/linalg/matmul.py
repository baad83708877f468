"""The matmul generator, for a (M, K) times b (K, N).

`mn` is an index along M in a or along N in b, so that the same code loads both. The variants differ in their tile. It
is either loaded straight into registers, with a single row for a matrix-vector product, or fed through workgroup
memory, to ordinary arithmetic or to matrix units. Any variant can use split-K, whose slices are then summed.

A large tile is slow to compile, so it always loads whole vec4s: an operand that does not allow that is copied first.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tensorweft.engine.dtypes import DType, int8, int32
from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Shape, along, matmul_shape
from tensorweft.kernel_names import Add, MatMul
from tensorweft.kernels.webgpu.codegen.expressions import MULTIPLY_ADD
from tensorweft.kernels.webgpu.codegen.program import (
    IndexSpace,
    Shader,
    SplitAxis,
    aligned_axes,
    can_load_eight,
    ceil_divide,
)
from tensorweft.kernels.webgpu.codegen.storage import TYPES, Operand, wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matvec import (
    MatVec,
    MatVecProgram,
    as_words,
    matvec_of_floats,
)
from tensorweft.kernels.webgpu.families.linalg.tiles import Loader, variant_of
from tensorweft.kernels.webgpu.families.reduction.kernels import reduce
from tensorweft.kernels.webgpu.launch.launcher import launch, reshape_in_buffer
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.launch.planning import bytes_in
from tensorweft.kernels.webgpu.launch.steps import StepProgram, reads, writes
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout, is_aligned
from tensorweft.kernels.webgpu.runtime.pacing import WORK_PER_BYTE
from tensorweft.kernels.webgpu.tuning.defaults import SIDE, Tile, Tuning

_MOVE = StepProgram(
    Template("launch/move.wgsl"),
    [writes("out", "b", "c", "k"), reads("x", "b", "c", "k")],
    tiles={"b": 1, "c": 1, "k": 16},
)
_INT8_DOT = Template("families/linalg/int8_dot.wgsl")
_PACKED_FROM = 32  # rows, columns and K: with fewer, a copy that puts int8s in words costs more than it saves
_SMALL_WORK = 2**18  # multiply-adds: smaller products share one shader, however they are aligned
_WIDE_WORK = {"complex64": 4, "int64": 16, "uint64": 16}  # what one multiply-add of a two-word type costs
_LONGEST_K_STEP = 32
_SLICE_COST = 16  # on a GPU that is 1/n full, a slice is at least 16/n times the shortest
_MAX_SLICE_K = 8192  # bounds rounding errors, and loops: lavapipe ends them after 65,535 iterations


@dataclass(frozen=True)
class MatMulProgram:
    """Launch it with the output (..., slices, M, N), a (..., M, K) and b (..., K, N)."""

    tile: Tile
    slice_k: int
    """The length of each split-K slice. K is not split if it is no longer."""
    vectorized: bool
    """Whether to load vectors where the layout allows."""
    operands: ClassVar[int] = 3
    """The number of arrays in a launch, before those of an epilogue."""

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        """`after` are the operands of an epilogue, in the output's shape."""
        out, a, b = layouts
        *batch, slices, rows, columns = out.shape
        loaders = Loader.of("a", a, -2, -1, self.tile.rows).limited(self.vectorized), self.b_loader(b)
        contiguous = 4 * self.tile.k_vec4s if loaders[1].along_k else self.tile.columns
        if self.tile.rows == 1 and loaders[1].vectorized and contiguous % 8 == 0 and can_load_eight(b, tuning):
            loaders = loaders[0], loaders[1]._replace(width=8)
        if self.tile.shared and tuning.widest_word == 4:
            loaders = loaders[0].of_dtype(a.dtype), loaders[1].of_dtype(b.dtype)
        side = SIDE if self.tile.shared else 1
        tiles_m = ceil_divide(rows, self.tile.rows * side)
        tiles_n = ceil_divide(columns, self.tile.columns * side * self.tile.lanes)
        space = IndexSpace.over(
            (*batch, slices),
            {
                **{name: each.strides[:-2] for name, each in {"out": out, **after}.items()},
                "a": (*a.strides_in(out.shape[1:])[:-2], a.strides[-1] * self.slice_k),
                "b": (*b.strides_in(out.shape[1:])[:-2], b.strides[-2] * self.slice_k),
                "start": (*[0] * len(batch), self.slice_k),
            },
        )
        uniforms = {
            "size_k": a.shape[-1],
            "slice_k": self.slice_k,
            "tiles_m": tiles_m,
            "tiles_n": tiles_n,
            "a_size_mn": rows,
            "a_stride_mn": a.strides[-2],
            "a_stride_k": a.strides[-1],
            "b_size_mn": columns,
            "b_stride_mn": b.strides[-1],
            "b_stride_k": b.strides[-2],
        }
        for name, each in {"out": out, **after}.items():
            uniforms[f"{name}_stride_m"], uniforms[f"{name}_stride_n"] = each.strides[-2:]
        vec4_results = self.vec4_results({"out": out, **after})
        operands = [Operand("out", out.dtype, "write", bool(vec4_results))]
        for loader, x in zip(loaders, (a, b), strict=True):
            operands.append(Operand(loader.name, x.dtype, vectorized=loader.vectorized, by_eight=loader.width == 8))
        operands += [Operand(name, x.dtype, vectorized=vec4_results.get(name, False)) for name, x in after.items()]
        value_type = wgsl_type(a.dtype)
        variant = variant_of(self.tile, loaders, value_type, self.multiply_add(value_type))
        code = variant.template.fill(
            type=value_type,
            rows=self.tile.rows,
            columns=self.tile.columns,
            column_groups=tuple(range(first, first + 4) for first in range(0, self.tile.columns, 4)),
            lower_elements=range(self.tile.columns, self.tile.rows * self.tile.columns),
            lanes=self.tile.lanes,
            plain_loaders=tuple((x.name, x.along_k, x.vectorized, x.width) for x in loaders if not x.special),
            b_loader="",
            is_convolution=False,
            results=("out", *after),
            vec4_results=tuple(vec4_results.items()),
            epilogue="",
            epilogue_operands=(),
            epilogue_outputs=(),
            products=1,
            **variant.parameters,
        )
        per_task = variant.workgroup_size if self.tile.shared else self.tile.lanes
        invocations = math.prod(batch) * slices * tiles_m * tiles_n * per_task
        outputs = self.tile.rows * self.tile.columns * side**2 * self.tile.lanes // per_task
        streamed = WORK_PER_BYTE * sum(map(bytes_in, layouts)) // invocations  # memory time, which bounds a matvec
        return Shader(
            code,
            operands,
            space,
            uniforms,
            invocations,
            work=max(outputs * min(self.slice_k, a.shape[-1]) * _WIDE_WORK.get(value_type, 1), streamed),
            workgroup_size=variant.workgroup_size,
            extensions=variant.extensions,
            counted_work=max(out.size // slices * a.shape[-1] // invocations, streamed),
            is_output_new=True,
        )

    def multiply_add(self, value_type: str) -> str:
        return MULTIPLY_ADD[value_type]

    def b_loader(self, b: Layout) -> Loader:
        return Loader.of("b", b, -1, -2, self.tile.columns).limited(self.vectorized)

    def vec4_results(self, results: Mapping[str, Layout]) -> dict[str, bool]:
        """Whether each operand of the output's shape is vectorized, or nothing if single elements are stored.

        Only one that is repeated along N, and so cannot be an output, may be loaded by elements.
        """
        if not self.tile.shared or results["out"].shape[-1] % 4:
            return {}
        aligned = {name: is_aligned(x, 4) for name, x in results.items()}
        return aligned if all(aligned[name] or not x.strides[-1] for name, x in results.items()) else {}

    def prepared(self, a: GpuArray, b: GpuArray) -> tuple[GpuArray, GpuArray]:
        """The operands, or copies of them that a large tile can load."""
        if not self.tile.is_large:
            return a, b
        return vectorizable(a, -2, -1), b if self.b_loader(b.layout).special else vectorizable(b, -1, -2)

    def would_copy(self, a: GpuArray, b: GpuArray) -> bool:
        """Whether `prepared` has to copy an operand."""
        if not self.tile.is_large:
            return False
        left, right = Loader.of("a", a.layout, -2, -1, 4), self.b_loader(b.layout)
        return not (left.vectorized and (right.vectorized or right.special))

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        out, a, b = layouts
        m, n, k = SplitAxis("m"), SplitAxis("n"), SplitAxis("k", self.slice_k)
        return [
            [*aligned_axes(out.shape, inner=3), SplitAxis("k"), m, n],
            [*aligned_axes(a.shape, inner=2), m, k],
            [*aligned_axes(b.shape, inner=2), k, n],
        ]


@dataclass(frozen=True)
class Int8MatMulProgram(MatMulProgram):
    """Each int32 of a and b is four int8s along K, whose products take one instruction."""

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        return super().shader(tuning, *layouts, **after).with_parameters(b_loader=_INT8_DOT.fill())

    def multiply_add(self, value_type: str) -> str:
        return "{total} + int8_dots({a}, {b})" if self.tile.shared else "{total} + int8_dot({a}, {b})"


class Contraction(NamedTuple):
    """A matmul that is yet to be launched, by a kernel or by fusion."""

    kind: Callable[..., MatMulProgram]
    a: GpuArray
    b: GpuArray
    shape: Shape
    """The output's shape, without the axis of the split-K slices."""
    columns: int
    """N. A convolution's is not the last axis of the output, since it spans all the images."""
    extras: tuple[GpuArray, ...] = ()
    """The arrays that the program takes after b."""
    matvec: MatVec | tuple[MatMulProgram, tuple[GpuArray, ...]] | None = None
    """The kernel that runs in place of the matmul, for a few rows or a direct convolution, and its operands."""

    @staticmethod
    def of(a: GpuArray, b: GpuArray) -> "Contraction":
        """A matrix times a vector is computed as the vector times its transpose, which has the same elements."""
        if b.shape[-1] == 1:
            a, b = _transposed(b), _transposed(a)
        shape = matmul_shape(a.shape, b.shape)
        if a.dtype is b.dtype is int8 and a.context.tuning.packed_dot and min(*shape[-2:], a.shape[-1]) >= _PACKED_FROM:
            return Contraction(
                Int8MatMulProgram, _in_words(a), _transposed(_in_words(_transposed(b))), shape, shape[-1]
            )
        return Contraction(MatMulProgram, a, b, shape, shape[-1], (), matvec_of_floats(a, b))

    def program(self, dtype: DType) -> MatMulProgram:
        """Choose the tile and the split-K slices. Only a result whose `dtype` has 16 bits may be computed in f16."""
        left = dtype if dtype.kind == "f" else TYPES[self.a.dtype].computed_as
        factors = int8 if self.kind is Int8MatMulProgram else left, self.b.dtype
        tuning, rows, columns, size_k = self.a.context.tuning, self.shape[-2], self.columns, self.a.shape[-1]
        outputs = math.prod(self.shape)
        tile = Tile(1 if rows == 1 else 4, 1 if columns == 1 else 4)
        if self.a.dtype.itemsize <= 4:  # 64-bit tiles would overflow registers and workgroup memory
            tile = tuning.tile_for(rows, columns, size_k, outputs, *factors) or tile
        if self.extras and not tile.shared and rows > tile.rows:
            tile = tuning.quantized_tile or tile
        is_large = outputs * size_k >= _SMALL_WORK
        is_vector = rows == 1 and self.kind is MatMulProgram and size_k % _LONGEST_K_STEP == 0
        if is_vector and is_large and tuning.vector_tiles:
            loader = Loader.of("b", self.b.layout, -1, -2, 4)
            wanted = tuning.vector_tiles[loader.along_k]
            tile = wanted if loader.vectorized and wanted.suits(*factors) else tile
        slices = ceil_divide(tuning.full_occupancy * tile.rows * tile.columns, outputs)
        if tile.shared:  # the fuller the GPU is, the longer a slice must be to pay for storing and loading its sums
            shortest = tuning.min_slice_k * ceil_divide(_SLICE_COST, slices)
            slices = min(slices, max(size_k // shortest, 1)) if slices > 2 else 1
        length = min(max(ceil_divide(size_k, slices), tuning.min_slice_k), _MAX_SLICE_K)
        return self.kind(tile, in_whole_k_steps(length), vectorized=tile.is_large or is_large)


def in_whole_k_steps(length: int) -> int:
    """`length`, rounded up so that every tile covers a slice of it in whole K steps."""
    return ceil_divide(length, _LONGEST_K_STEP) * _LONGEST_K_STEP


def _transposed(x: GpuArray) -> GpuArray:
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _in_words(x: GpuArray) -> GpuArray:
    """The rows of int8s as whole vec4s of int32s: a view, or else a copy that is padded with zeros."""
    if words := as_words(x, int32):
        return words
    x = unbroadcast_batch(x)
    shape = *x.shape[:-1], ceil_divide(x.shape[-1], 16) * 16
    copy = allocate(x.context, shape, int8) if shape == x.shape else full(x.context, shape, 0, int8)
    launch(COPY, copy.sliced(along(shape, x.ndim - 1, range(x.shape[-1]))), x)
    return _in_words(copy)


def padded(x: GpuArray) -> GpuArray:
    """A row-major copy, with its last two axes padded with zeros to multiples of four."""
    *batch, rows, columns = x.shape
    out = full(x.context, (math.prod(batch), ceil_divide(rows, 4) * 4, ceil_divide(columns, 4) * 4), 0, x.dtype)
    _MOVE(out[:, :rows, :columns], reshape_in_buffer(x, (math.prod(batch), rows, columns)))
    return out.with_shape((*batch, *out.shape[1:]))


def unbroadcast_batch(x: GpuArray) -> GpuArray:
    """With length 1 for each batch axis that is only broadcast, so that a copy does not repeat its matrices."""
    return x[tuple(slice(None if stride else 1) for stride in x.layout.strides[:-2])]


def vectorizable(x: GpuArray, mn_axis: int, k_axis: int) -> GpuArray:
    """`x`, or a copy that is contiguous along the same axis, can be loaded as vec4s, and has a K of whole vec4s."""
    loader = Loader.of("x", x.layout, mn_axis, k_axis, 4)
    if loader.vectorized:
        return x
    x = unbroadcast_batch(x)
    copy = padded(x) if (k_axis if loader.along_k else mn_axis) == -1 else _transposed(padded(_transposed(x)))
    return copy.sliced(along(copy.shape, x.ndim + mn_axis, range(x.shape[mn_axis])))


def new_output(shape: Shape, dtype: DType, a: GpuArray, slice_k: int) -> GpuArray:
    """The array (..., slices, M, N) for a product of `a`. The sums of several slices are not rounded to `dtype` yet."""
    slices = ceil_divide(a.shape[-1], slice_k)
    return allocate(a.context, (*shape[:-2], slices, *shape[-2:]), dtype if slices == 1 else TYPES[dtype].computed_as)


def contract(job: Contraction, dtype: DType) -> GpuArray:
    """Launch a matmul, and sum its split-K slices if it has several."""
    program: MatMulProgram | MatVecProgram
    if job.matvec:
        program, operands = job.matvec
    else:
        program = job.program(dtype)
        operands = *program.prepared(job.a, job.b), *job.extras
    launch(program, out := new_output(job.shape, dtype, operands[0], program.slice_k), *operands)
    return out.with_shape(job.shape) if out.shape[-3] == 1 else reduce(Add, out, (out.ndim - 3,), dtype)


@register_kernel(MatMul, "webgpu")
def matmul(a: GpuArray, b: GpuArray, dtype: DType) -> GpuArray:
    shape = matmul_shape(a.shape, b.shape)
    if not (a.size and b.size):
        return full(a.context, shape, 0, dtype)
    return contract(Contraction.of(a, b), dtype).with_shape(shape)
