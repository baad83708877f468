"""The variants of the matmul generator: how each kind of tile loads its operands, and the holes of its template."""

import functools
import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tensorweft.kernels.webgpu.device.driver import MatrixUnit
from tensorweft.kernels.webgpu.expressions import MULTIPLY_ADD
from tensorweft.kernels.webgpu.layout import Layout
from tensorweft.kernels.webgpu.program import WORKGROUP
from tensorweft.kernels.webgpu.tuning import Tile

SIDE = 16
"""Tiles along each side of the square that a workgroup computes when it shares its loads."""


class Panel(NamedTuple):
    """How an operand is loaded: in quads that run along the contraction or across lines, and whether as vectors."""

    name: str
    along_depth: bool
    quads: bool
    loader: str = ""
    """If another template than the generator's own loads it."""

    @staticmethod
    def of(name: str, layout: Layout, line_axis: int, depth_axis: int, tile_lines: int) -> "Panel":
        along_depth = tile_lines % 4 != 0 or abs(layout.strides[line_axis]) != 1
        run = depth_axis if along_depth else line_axis
        others = [stride for axis, stride in enumerate(layout.strides) if axis != run % len(layout.shape)]
        aligned = all(each % 4 == 0 for each in (layout.offset, layout.shape[depth_axis], *others))
        return Panel(name, along_depth, layout.source == "buffer" and layout.strides[run] == 1 and aligned)

    def limited(self, quads: bool) -> "Panel":
        return self._replace(quads=self.quads and quads)

    def element(self, line: int, k: int) -> tuple[tuple[str, str], str]:
        """The variable and the call that bring an element into registers, and its expression."""
        first_line, first_k, lane = (line, 0, k) if self.along_depth else (line - line % 4, k, line % 4)
        name, variable = self.name, f"{self.name}_{first_line}_{first_k}"
        call = f"{name}_quad(task.place.{name}, {name}_line + {first_line}u, k + {first_k}u, task.depth)"
        return (
            variable,
            f"b_cells(b_start_{line}, cells)" if self.loader == "windows" else call,
        ), f"{variable}[{lane}]"


class Variant(NamedTuple):
    template: str
    holes: dict[str, Hashable]
    workgroup: int = WORKGROUP
    extensions: tuple[str, ...] = ()


@functools.cache
def variant_of(tile: Tile, panels: tuple[Panel, Panel], value_type: str) -> Variant:
    if tile.unit:
        return _on_matrix_units(tile.unit, panels)
    return _shared(tile, value_type) if tile.shared else _in_registers(tile, panels, value_type)


def _update(value_type: str, row: int, column: int, factors: Iterable[tuple[str, str]]) -> tuple[str, str]:
    """A total's variable, and its value once the products of `factors` are added."""
    total = value = f"total_{row}_{column}"
    for a, b in factors:
        value = MULTIPLY_ADD[value_type].format(total=value, a=a, b=b)
    return total, value


def _in_registers(tile: Tile, panels: tuple[Panel, Panel], value_type: str) -> Variant:
    """Four steps along the contraction. A total takes all four at once, since a large tile spills to memory."""
    a, b = (
        [[panel.element(line, k) for k in range(4)] for line in range(lines)]
        for panel, lines in zip(panels, tile[:2], strict=True)
    )
    loads = tuple(dict.fromkeys(load for line in a + b for load, _ in line))
    updates = tuple(
        _update(value_type, row, column, ((x, y) for (_, x), (_, y) in zip(a[row], b[column], strict=True)))
        for row, column in itertools.product(range(tile.rows), range(tile.columns))
    )
    return Variant("matmul_registers", {"loads": loads, "updates": updates})


def _shared(tile: Tile, value_type: str) -> Variant:
    """The tile is square, and a slab is as deep as gives each invocation one block to load."""
    a, b = ([f"{name}_{line // 4}[{line % 4}]" for line in range(tile.rows)] for name in "ab")
    pairs = list(itertools.product(range(tile.rows), repeat=2))
    holes: dict[str, Hashable] = {
        "side": SIDE,
        "vectors": tile.rows // 4,
        "slab_depth": 8 * SIDE // tile.rows,
        "in_halves": tile.in_halves,
        "factor_type": value_type,
        "updates": tuple(_update(value_type, row, column, [(a[row], b[column])]) for row, column in pairs),
        "widenings": (),
    }
    if tile.in_halves:
        shorts = {f"short_{i}_{j // 4}": (a[i], f"b_{j // 4}") for i, j in pairs}
        holes["updates"] = tuple((name, f"fma(Vector({x}), {y}, {name})") for name, (x, y) in shorts.items())
        holes["widenings"] = tuple((f"total_{i}_{j}", f"short_{i}_{j // 4}[{j % 4}]") for i, j in pairs)
        holes["factor_type"] = "f16"
    return Variant("matmul_shared", holes, SIDE**2, ("f16",) * tile.in_halves)


def _on_matrix_units(unit: MatrixUnit, panels: tuple[Panel, Panel]) -> Variant:
    holes: dict[str, Hashable] = {f"unit_{name}": getattr(unit, name) for name in ("rows", "columns", "depth")}
    holes |= {"factor_type": unit.factors, "units_down": 32 // unit.rows, "units_across": 32 // unit.columns}
    holes["a_order"] = "row_major" if panels[0].along_depth else "col_major"
    holes["b_order"] = "col_major" if panels[1].along_depth else "row_major"
    extensions = (*["f16"] * (unit.factors == "f16"), "subgroups", "matrices")
    return Variant("matmul_matrices", holes, 4 * unit.widest_subgroup, extensions)
