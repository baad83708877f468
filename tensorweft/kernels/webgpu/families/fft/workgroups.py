"""Passes of a large radix, which go through workgroup memory."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import IndexSpace, Shader, SplitAxis, ceil_divide
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.fft.butterflies import RADICES, butterfly, factors
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_TEMPLATE = Template("families/fft/fft_workgroup.wgsl")

_STAGE_RADICES = (2, 3, 4, 5, 6, 8, 9, 10, 12, 15, 16, 20)
"""With larger ones, too few invocations would fit in a GPU's registers."""


@functools.cache
def large_radices(most: int) -> tuple[int, ...]:
    """The products of 2, 3 and 5 that are too large for one butterfly, up to `most`."""
    return tuple(n for n in range(RADICES[-1] + 1, most + 1) if 30 ** n.bit_length() % n == 0)


class Stage(NamedTuple):
    stage: int
    previous: tuple[tuple[int, int, int, int], ...]
    """The `stage`, `size`, `done` and `turns` of the stage before, if there is one."""
    size: int
    """The radix of its butterflies."""
    done: int
    """The length of the transforms that they join."""
    turns: int
    """How many of them an invocation does."""
    is_across_lines: str
    """In WGSL, whether neighbouring invocations take neighbouring lines, and not neighbouring terms of one."""
    is_last: bool
    twiddles: tuple[tuple[int, str], ...]
    """The index of each term that has a twiddle factor, and the expression for it."""
    statements: tuple[tuple[str, str], ...]
    outputs: tuple[tuple[int, str], ...]


def _twiddles(size: int, period: int) -> Iterator[tuple[int, str]]:
    """Most are products of two earlier ones, which costs a tenth as much as a root of unity."""
    for r in range(1, size):
        if r > 4 and r % 4:
            yield r, f"complex_multiply(twiddle_{r % 4}, twiddle_{r - r % 4})"
        else:
            yield r, f"root_of_unity({r}u * own.frequency, {period}u)"


def _stages(sizes: Sequence[int], terms: int, invocations: int, across: tuple[bool, bool]) -> tuple[Stage, ...]:
    """`across` says of the loads and of the stores whether they go across lines."""
    stages = list[Stage]()
    for i, size in enumerate(sizes):
        previous = tuple((each.stage, each.size, each.done, each.turns) for each in stages[-1:])
        done, turns, is_last = math.prod(sizes[:i]), ceil_divide(terms // size, invocations), i == len(sizes) - 1
        is_across = str(across[1] if is_last else across[0] and i == 0).lower()
        twiddles = tuple(_twiddles(size, done * size)) if previous else ()
        stages.append(Stage(i, previous, size, done, turns, is_across, is_last, twiddles, *butterfly(size)))
    return tuple(stages)


@dataclass(frozen=True)
class WorkgroupPass:
    """Launch it as any pass: with the output (b, j, q, k, c), the terms (b, r, j, k, c) and an iota along k."""

    period: int
    inverse: bool
    scale: int
    """The bits of a float."""

    def shader(self, tuning: Tuning, *layouts: Layout) -> Shader:
        out, x, frequency = layouts
        b, radix, j, k, c = x.shape
        out_strides, x_strides = [*out.strides], [*x.strides]
        out_step, x_step = out_strides.pop(2), x_strides.pop(1)
        strides = {"out": out_strides, "x": x_strides, "frequency": [0, 0, *frequency.strides, 0]}
        space = IndexSpace.over((b, j, k, c), strides)
        # Neighbouring invocations load and store whichever is nearer in memory: the next term, or the next line.
        loads_across, stores_across = (
            0 < abs(space.strides[name][-1]) < abs(step) for name, step in (("x", x_step), ("out", out_step))
        )
        # There are lines enough to give each invocation one of the largest butterflies.
        sizes, wanted = factors(radix, _STAGE_RADICES), 256 if loads_across or stores_across else 64
        assert sizes
        lines = max(min(wanted * sizes[0], tuning.fft_tile) // radix, 1)
        invocations = min(64 * ceil_divide(lines * radix, 64 * sizes[0]), 256)
        code = _TEMPLATE.fill(
            radix=radix,
            lines=lines,
            words=32 * ceil_divide(lines * radix, 32),
            has_twiddles=self.period > radix,
            stages=_stages(sizes, lines * radix, invocations, (loads_across, stores_across)),
            components="xy",
        )
        operands = [Operand("out", out.dtype, "write"), Operand("x", x.dtype), Operand("frequency", frequency.dtype)]
        uniforms = {
            "x_step": x_step,
            "out_step": out_step,
            "period": self.period,
            "inverse": self.inverse,
            "scale": self.scale,
        }
        workgroups = ceil_divide(math.prod(space.lengths), lines)
        work = 256 * lines * radix // invocations
        return Shader(code, operands, space, uniforms, workgroups * invocations, work, invocations)

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        b, j, k, c = map(SplitAxis, "bjkc")
        return (b, j, None, k, c), (b, None, j, k, c), (k,)
