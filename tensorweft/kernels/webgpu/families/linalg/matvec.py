"""The product of a few vectors and a matrix on a GPU, where the time goes into reading the matrix once.

The matrix has floats or quantized weights. If it is aligned, it is passed as 32-bit words that the shader unpacks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, aligned_axes, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import TYPES, Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.launch.planning import bytes_in
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout, is_aligned
from tensorweft.kernels.webgpu.runtime.pacing import WORK_PER_BYTE
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

WORKGROUP_SIZE = 64

_TEMPLATE = Template("families/linalg/matvec.wgsl")
_LANES = 16  # that share K, as in the template
_MOST_VECTORS, _SHORTEST_K = 16, 128
_SHORTEST_SLICE, _LONGEST_SLICE = 8192, 65536  # the longest gives each accumulator 4,096 terms at most
_PER_WORD = {"float32": 1, "float16": 2, "bfloat16": 2, "int8": 4, "uint4": 8}


@dataclass(frozen=True)
class MatVecProgram:
    """Launch it with the output (..., slices, M, N) and a (..., M, K), and then each matrix, with its scales and
    offsets if it has any. A matrix is (..., N, K) if it is loaded `along_k`, and else (..., K, N)."""

    along_k: bool
    words_of: str | None
    """The format of the elements, if the last axis of a matrix is words that hold them."""
    block: int
    """The elements that share a scale, or 0."""
    slice_k: int
    matrices: int = 1

    @property
    def operands(self) -> int:
        """The number of arrays in a launch, before those of an epilogue."""
        return 2 + self.matrices * (3 if self.block else 1)

    @property
    def _per_word(self) -> int:
        return _PER_WORD[self.words_of or "float32"]

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        """`after` are the operands of an epilogue, in the output's shape."""
        out, a, *rest = layouts
        *batch, slices, size_m, size_n = out.shape
        matrices, results = ("b", "c")[: self.matrices], {"out": out, **after}
        parts = ("", "_scales", "_offsets") if self.block else ("",)
        named = dict(zip((name + part for name in matrices for part in parts), rest, strict=True))
        vectors, per_word = 1 if size_m == 1 else 4, self._per_word
        if self.along_k:
            outputs, chunk_vec4s, chunks = 2, per_word, min(4, (16 if vectors == 1 else 8) // per_word)
        else:
            outputs, chunk_vec4s, chunks = 4 * per_word, 1, 4
        tiles_m, tiles_n = ceil_divide(size_m, vectors), ceil_divide(size_n, outputs * WORKGROUP_SIZE // _LANES)

        strides = {name: x.strides[:-2] for name, x in results.items()}
        strides["start"] = (*[0] * len(batch), self.slice_k)
        strides["a"] = (*a.strides_in(out.shape[1:])[:-2], a.strides[-1] * self.slice_k)
        for name in matrices:
            steps = named[name].strides_in(out.shape[1:])
            per_slice = steps[-1] * (self.slice_k // per_word) if self.along_k else steps[-2] * self.slice_k
            strides[name] = (*steps[:-2], per_slice)
        uniforms = {"size_m": size_m, "size_n": size_n, "size_k": a.shape[-1], "slice_k": self.slice_k}
        uniforms |= {"tiles_m": tiles_m, "tiles_n": tiles_n, "block_bits": max(self.block.bit_length() - 1, 0)}
        uniforms["a_stride_m"], uniforms["a_stride_k"] = a.strides[-2:]
        for name, x in named.items():
            uniforms[f"{name}_stride_row"], uniforms[f"{name}_stride_element"] = x.strides[-2:]
        for name, x in results.items():
            uniforms[f"{name}_stride_m"], uniforms[f"{name}_stride_n"] = x.strides[-2:]

        a_is_vectorized = is_aligned(a, 4)
        operands = [Operand("out", out.dtype, "write"), Operand("a", a.dtype, vectorized=a_is_vectorized)]
        operands += [Operand(n, x.dtype, vectorized=bool(self.words_of) and n in matrices) for n, x in named.items()]
        operands += [Operand(name, x.dtype) for name, x in after.items()]
        code = _TEMPLATE.fill(
            along_k=self.along_k,
            vectors=vectors,
            matrices=matrices,
            chunks=chunks,
            chunk_vec4s=chunk_vec4s,
            chunk_loads=outputs if self.along_k else 4,
            accumulators=outputs if self.along_k else per_word,
            outputs=outputs,
            staged=_LANES * chunks * chunk_vec4s // WORKGROUP_SIZE,
            loads_words=bool(self.words_of),
            per_word=per_word,
            from_half=next((TYPES[each].decode for each in dtypes.HALVES if each.name == self.words_of), ""),
            is_int8=self.words_of == "int8",
            is_uint4=self.words_of == "uint4",
            blocks=self.block and ceil_divide(4 * per_word, self.block),
            a_is_vectorized=a_is_vectorized,
            prologue="",
            type="f32",
            products=self.matrices,
            is_convolution=False,
            results=tuple(results),
            vec4_results=(),
            epilogue="",
            epilogue_operands=(),
            epilogue_outputs=(),
        )
        invocations = math.prod(batch) * slices * tiles_m * tiles_n * WORKGROUP_SIZE
        streamed = WORK_PER_BYTE * sum(map(bytes_in, layouts)) // invocations
        products = self.matrices * vectors * outputs * min(self.slice_k, a.shape[-1]) // _LANES
        return Shader(
            code,
            operands,
            IndexSpace.over((*batch, slices), strides),
            uniforms,
            invocations,
            work=max(4 * products, streamed),
            workgroup_size=WORKGROUP_SIZE,
            extensions=("subgroups",) * tuning.subgroups,
            counted_work=streamed,
            is_output_new=True,
        )

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        out, a, *rest = layouts
        m, k = SplitAxis("m"), SplitAxis("k", self.slice_k)
        if self.along_k:
            n, of_matrix = SplitAxis("n"), [SplitAxis("n"), SplitAxis("k", self.slice_k // self._per_word)]
        else:
            n, of_matrix = SplitAxis("n", 4 * self._per_word), [k, SplitAxis("n", 4)]
        of_parts = [of_matrix, *[[n, SplitAxis("k", self.slice_k // (self.block or 1))]] * (2 * bool(self.block))]
        return [
            [*aligned_axes(out.shape, inner=3), SplitAxis("k"), m, n],
            [*aligned_axes(a.shape, inner=2), m, k],
            *([*aligned_axes(x.shape, inner=2), *own] for x, own in zip(rest, of_parts * self.matrices, strict=True)),
        ]


class MatVec(NamedTuple):
    """A matrix-vector product that is ready to be launched."""

    program: MatVecProgram
    operands: tuple[GpuArray, ...]
    """The arrays of the launch, after the output."""


def matvec_of_floats(a: GpuArray, b: GpuArray) -> MatVec | None:
    """The product of a (..., M, K) and b (..., K, N), or None if a matmul suits it better."""
    if not _suits(a) or b.dtype.name not in _PER_WORD or b.layout.source != "buffer":
        return None
    along_k = abs(b.layout.strides[-1]) != 1
    matrix = b.transpose(*range(b.ndim - 2), b.ndim - 1, b.ndim - 2) if along_k else b
    words = as_words(matrix)
    program = MatVecProgram(along_k, b.dtype.name if words else None, 0, _slice_k(a, b.size // b.shape[-2]))
    return MatVec(program, (a, words or matrix))


def matvec_of_quantized(a: GpuArray, values: GpuArray, scales: GpuArray, offsets: GpuArray) -> MatVec | None:
    """The same for the bytes (N, blocks, bytes) of a quantized matrix, which are row-major."""
    if not _suits(a) or not (words := as_words(values.with_shape((values.shape[0], values.size // values.shape[0])))):
        return None
    block, words_of = a.shape[-1] // scales.shape[1], "int8" if values.dtype is dtypes.int8 else "uint4"
    program = MatVecProgram(True, words_of, block, max(_slice_k(a, values.shape[0]), block))
    return MatVec(program, (a, words, scales, offsets)) if block <= _LONGEST_SLICE else None


def _suits(a: GpuArray) -> bool:
    size_m, size_k = a.shape[-2:]
    return (
        size_m <= _MOST_VECTORS and size_k >= _SHORTEST_K and a.dtype.kind == "f" and not a.context.tuning.vector_tiles
    )


def _slice_k(a: GpuArray, outputs: int) -> int:
    """The length of a split-K slice, a power of two. Only a long K with few outputs is split."""
    wanted = outputs * _LANES * a.shape[-1] // a.context.tuning.full_occupancy
    length = min(max(1 << wanted.bit_length(), _SHORTEST_SLICE), _LONGEST_SLICE)
    return min(length, 1 << (a.context.limits.binding_size // 16).bit_length() - 1)


def as_words(x: GpuArray, dtype: dtypes.DType = dtypes.uint32) -> GpuArray | None:
    """`x` with 32-bit words along its last axis, if those are whole vec4s."""
    per_word, layout = 4 // x.dtype.itemsize, x.layout
    if x.shape[-1] % (4 * per_word) or not is_aligned(layout, 4 * per_word):
        return None
    shape, strides = (*x.shape[:-1], x.shape[-1] // per_word), (*(each // per_word for each in layout.strides[:-1]), 1)
    return x.as_strided(shape, strides, layout.offset // per_word, dtype)
