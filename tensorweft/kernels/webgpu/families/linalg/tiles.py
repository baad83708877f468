"""The variants of the matmul generator: how each kind of tile loads its operands, and the holes of its template."""

import functools
import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.expressions import MULTIPLY_ADD
from tensorweft.kernels.webgpu.codegen.program import WORKGROUP
from tensorweft.kernels.webgpu.device.driver import MatrixUnit
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tile

SIDE = 16
"""Tiles along each side of the square that a workgroup computes when it shares its loads."""


class Panel(NamedTuple):
    """How an operand is loaded: in quads that run along the contraction or across lines, and whether as vectors."""

    name: str
    along_depth: bool
    quads: bool
    loader: str = ""
    """If another template than the generator's own loads it."""
    width: int = 4
    """The elements of a load: 8 where quads are paired."""

    @staticmethod
    def of(name: str, layout: Layout, line_axis: int, depth_axis: int, tile_lines: int) -> "Panel":
        along_depth = tile_lines % 4 != 0 or abs(layout.strides[line_axis]) != 1
        run = depth_axis if along_depth else line_axis
        others = [stride for axis, stride in enumerate(layout.strides) if axis != run % len(layout.shape)]
        aligned = all(each % 4 == 0 for each in (layout.offset, layout.shape[depth_axis], *others))
        return Panel(name, along_depth, layout.source == "buffer" and layout.strides[run] == 1 and aligned)

    def limited(self, quads: bool) -> "Panel":
        return self._replace(quads=self.quads and quads)

    def loads(self, lines: int, steps: int, crew: int) -> tuple[list[tuple[str, str]], list[list[str]]]:
        """The variables and calls that bring a turn's elements into registers, and those by line and depth.

        The loads are numbered, and the lanes of a crew take turns at them.
        """
        name, width, depth, loads = self.name, self.width, 4 * steps, []
        for first in range(0, lines * depth // width, crew):
            n = f"({first}u + lane)" if crew > 1 else f"{first}u"
            line, k = f"{n} * {width}u / {depth}u", f"{n} * {width}u % {depth}u"
            if not self.along_depth:
                line, k = f"{n} / {depth}u * {width}u", f"{n} % {depth}u"
            call = f"{name}_quad(task.place.{name}, {name}_line + {line}, k + {k}, task.depth)"
            loads.append((f"{name}_{first}", f"b_cells(b_start_{first}, cells)" if self.loader == "windows" else call))

        def element(line: int, k: int) -> str:
            n, lane = divmod(line * depth + k, width) if self.along_depth else (line // width * depth + k, line % width)
            own = f"{name}_{n - n % crew}[{lane}]"
            return f"subgroupShuffle({own}, {n % crew}u)" if crew > 1 else own

        return loads, [[element(line, k) for k in range(depth)] for line in range(lines)]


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
    """A total takes all the products of a turn at once, since a large tile spills to memory."""
    a_loads, a = panels[0].loads(tile.rows, tile.steps, tile.crew)
    b_loads, b = panels[1].loads(tile.columns, tile.steps, 1)
    rows = tuple(
        (
            tuple(enumerate(a[row])),
            tuple(
                _update(value_type, row, column, ((f"factor_{k}", y) for k, y in enumerate(b[column])))
                for column in range(tile.columns)
            ),
        )
        for row in range(tile.rows)
    )
    holes: dict[str, Hashable] = {"loads": (*a_loads, *b_loads), "row_updates": rows, "steps": tile.steps}
    if tile.crew > 1:
        return Variant("matmul_registers", holes, tile.crew, ("subgroups",))
    return Variant("matmul_registers", holes)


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
    return Variant("matmul_subgroup_matrix", holes, 4 * unit.widest_subgroup, extensions)
