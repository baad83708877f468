"""The variants of the matmul generator: how each kind of tile loads its operands, and its template's parameters."""

import functools
import itertools
from collections.abc import Hashable, Iterable
from typing import Literal, NamedTuple

from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.program import WORKGROUP_SIZE
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.device.driver import MatrixUnit
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import SIDE, Tile


class Loader(NamedTuple):
    """How an operand of a matmul is loaded: in vectors that run along K, or else along M or N."""

    name: str
    along_k: bool
    vectorized: bool
    """Whether a vector is one load. If not, it is put together from single elements."""
    special: Literal["im2col", "dequantize"] | None = None
    """The loader of another family that takes the place of matmul.wgsl's own, if any."""
    width: int = 4
    """The elements in a vector: 4 or 8, or 16 quantized weights that their own loader copies to a shared tile."""
    in_halves: bool = False
    """Whether a vector is two words of 16-bit elements, which a shared tile decodes only when it needs them."""

    @staticmethod
    def of(name: str, layout: Layout, mn_axis: int, k_axis: int, tile_mn: int) -> "Loader":
        along_k = tile_mn % 4 != 0 or abs(layout.strides[mn_axis]) != 1
        vector_axis = k_axis if along_k else mn_axis
        others = [stride for axis, stride in enumerate(layout.strides) if axis != vector_axis % len(layout.shape)]
        aligned = all(each % 4 == 0 for each in (layout.offset, layout.shape[k_axis], *others))
        return Loader(name, along_k, layout.source == "buffer" and layout.strides[vector_axis] == 1 and aligned)

    def limited(self, vectorized: bool) -> "Loader":
        """The same, but loading single elements unless `vectorized`."""
        return self._replace(vectorized=self.vectorized and vectorized)

    def of_dtype(self, dtype: DType) -> "Loader":
        """The same, but `in_halves` if it can be."""
        return self._replace(in_halves=self.vectorized and not self.special and dtype.itemsize == 2)

    def loads(self, tile_mn: int, k_vec4s: int, lanes: int) -> tuple[list[tuple[str, str]], list[list[str]]]:
        """The WGSL that brings one K step of the operand into registers.

        Returns the variable and call of each load, and an expression for each element, by its M or N index and then by
        K. If several `lanes` share the operand, each makes one load in every `lanes`, and gets the others by shuffles.
        """
        name, width, k_step, loads = self.name, self.width, 4 * k_vec4s, []
        for first in range(0, tile_mn * k_step // width, lanes):
            n = f"({first}u + lane)" if lanes > 1 else f"{first}u"
            mn, k = f"{n} * {width}u / {k_step}u", f"{n} * {width}u % {k_step}u"
            if not self.along_k:
                mn, k = f"{n} / {k_step}u * {width}u", f"{n} % {k_step}u"
            call = f"{name}_vec4(task.offsets.{name}, {name}_mn + {mn}, k + {k}, task.length_k)"
            if self.special == "im2col":
                call = f"values_of(load(window_{first}, taps))"
            loads.append((f"{name}_{first}", call))

        def element(mn: int, k: int) -> str:
            n, lane = divmod(mn * k_step + k, width) if self.along_k else (mn // width * k_step + k, mn % width)
            own = f"{name}_{n - n % lanes}[{lane}]"
            return f"subgroupShuffle({own}, {n % lanes}u)" if lanes > 1 else own

        return loads, [[element(mn, k) for k in range(k_step)] for mn in range(tile_mn)]


class Variant(NamedTuple):
    """A template that includes matmul.wgsl, with the values of its own parameters."""

    template: Template
    parameters: dict[str, Hashable]
    workgroup_size: int = WORKGROUP_SIZE
    extensions: tuple[str, ...] = ()


@functools.cache
def variant_of(tile: Tile, loaders: tuple[Loader, Loader], value_type: str, multiply_add: str) -> Variant:
    """`multiply_add` is a format string like those of `MULTIPLY_ADD`."""
    if tile.unit:
        return _on_matrix_units(tile.unit, loaders)
    return (
        _shared(tile, loaders, value_type, multiply_add) if tile.shared else _in_registers(tile, loaders, multiply_add)
    )


def _update(multiply_add: str, row: int, column: int, factors: Iterable[tuple[str, str]]) -> tuple[str, str]:
    """An accumulator's variable, and its value once the products of `factors` are added."""
    total = value = f"acc_{row}_{column}"
    for a, b in factors:
        value = multiply_add.format(total=value, a=a, b=b)
    return total, value


def _in_registers(tile: Tile, loaders: tuple[Loader, Loader], multiply_add: str) -> Variant:
    """Each accumulator takes all its products of a K step in one statement, since a large tile spills to memory."""
    a_loads, a = loaders[0].loads(tile.rows, tile.k_vec4s, tile.lanes)
    b_loads, b = loaders[1].loads(tile.columns, tile.k_vec4s, 1)
    rows = tuple(
        (
            tuple(enumerate(a[row])),
            tuple(
                _update(multiply_add, row, column, ((f"factor_{k}", y) for k, y in enumerate(b[column])))
                for column in range(tile.columns)
            ),
        )
        for row in range(tile.rows)
    )
    template = Template("families/linalg/matmul_registers.wgsl")
    parameters: dict[str, Hashable] = {"loads": (*a_loads, *b_loads), "row_updates": rows, "k_vec4s": tile.k_vec4s}
    if tile.lanes > 1:
        return Variant(template, parameters, tile.lanes, ("subgroups",))
    return Variant(template, parameters)


def _shared(tile: Tile, loaders: tuple[Loader, Loader], value_type: str, multiply_add: str) -> Variant:
    """A K step is as long as fits in the 16 KiB of workgroup memory that every adapter has."""
    tile_k = 8 * SIDE // max(tile.rows, tile.columns)
    operands = (loaders[0], tile.rows), (loaders[1], tile.columns)
    factor_type, updates = "f16" if tile.in_f16 else value_type, []
    for i, j in itertools.product(range(tile.rows), range(tile.columns // 4)):
        total, a = f"{'f16_' * tile.in_f16}acc_{i}_{j}", f"vec4(a_{i // 4}[{i % 4}])"
        updates.append((total, multiply_add.format(total=total, a=a, b=f"b_{j}")))
    parameters: dict[str, Hashable] = {
        "side": SIDE,
        "tile_k": tile_k,
        "tiles": tuple((each.name, side // 4, each.along_k and each.width == 4) for each, side in operands),
        "loaders": tuple(
            (each.name, each.along_k, side * tile_k // (4 * SIDE), each.in_halves)
            for each, side in operands
            if each.width == 4 and each.special != "im2col"
        ),
        "row_vectors": tile.rows // 4,
        "column_vectors": tile.columns // 4,
        "factor_type": factor_type,
        "updates": tuple(updates),
        "in_f16": tile.in_f16,
    }
    return Variant(Template("families/linalg/matmul_shared.wgsl"), parameters, SIDE**2, ("f16",) * tile.in_f16)


def _on_matrix_units(unit: MatrixUnit, loaders: tuple[Loader, Loader]) -> Variant:
    parameters: dict[str, Hashable] = {
        "loaders": tuple((each.name, each.along_k) for each in loaders),
        "factor_type": unit.factors,
        "unit_rows": unit.rows,
        "unit_columns": unit.columns,
        "unit_k": unit.k,
        "units_down": 32 // unit.rows,
        "units_across": 32 // unit.columns,
        "a_order": "row_major" if loaders[0].along_k else "col_major",
        "b_order": "col_major" if loaders[1].along_k else "row_major",
    }
    extensions = (*["f16"] * (unit.factors == "f16"), "subgroups", "matrices")
    template = Template("families/linalg/matmul_subgroup_matrix.wgsl")
    return Variant(template, parameters, 4 * unit.widest_subgroup, extensions)
