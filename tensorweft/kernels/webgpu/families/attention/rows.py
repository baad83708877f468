"""The parameters, uniforms and index space that rows.wgsl needs."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from tensorweft.kernels.webgpu.codegen.program import IndexSpace
from tensorweft.kernels.webgpu.codegen.storage import Operand
from tensorweft.kernels.webgpu.runtime.layout import Layout

_SCALARS = ("mask", "lengths", "statistics")
"""The operands that are not moved as vec4s."""


class Matrices(NamedTuple):
    """An operand as a batch of matrices."""

    layout: Layout
    batch_strides: tuple[int, ...]
    stride_head: int = 0
    """Between the heads that share their keys."""

    @staticmethod
    def of(layout: Layout, folds_heads: bool = False, inner: int = 2) -> "Matrices":
        """The batch is all but the `inner` last axes. With `folds_heads`, its last axis becomes part of the rows."""
        batch = layout.strides[:-inner]
        return Matrices(layout, batch[:-1], batch[-1]) if folds_heads else Matrices(layout, batch)


def operands_of(named: Mapping[str, Matrices], outputs: Collection[str]) -> list[Operand]:
    return [
        Operand(name, x.layout.dtype, "write" if name in outputs else "read", vectorized=name not in _SCALARS)
        for name, x in named.items()
    ]


def row_parameters(
    named: Mapping[str, Matrices], inputs: Sequence[str], outputs: Sequence[str], with_rows: Collection[str]
) -> dict[str, Hashable]:
    return {
        "vec4_inputs": tuple(inputs),
        "vec4_outputs": tuple(outputs),
        "row_operands": tuple(name for name in named if name in with_rows),
        "folds_heads": any(x.stride_head for x in named.values()),
        "has_mask": "mask" in named,
        "mask_is_bool": "mask" in named and named["mask"].layout.dtype.kind == "b",
    }


def row_uniforms(named: Mapping[str, Matrices], rows: int, heads: int) -> dict[str, int]:
    uniforms = {"rows": rows, "heads": heads}
    for name, (layout, _, stride_head) in named.items():
        uniforms |= {f"{name}_stride_row": layout.strides[-2], f"{name}_stride_head": stride_head}
    if "mask" in named:
        uniforms["mask_stride_column"] = named["mask"].layout.strides[-1]
    return uniforms


def index_space(batch: Sequence[int], named: Mapping[str, Matrices], **inner: tuple[int, int]) -> IndexSpace:
    """The batch's axes, and then the `inner` ones, each with its length and the step of the offset of that name."""
    lengths, strides = IndexSpace.over(tuple(batch), {name: x.batch_strides for name, x in named.items()})
    strides = {name: [*steps, *[0] * len(inner)] for name, steps in strides.items()}
    for name, (_, step) in inner.items():
        strides[name] = [*[0] * len(lengths), *(step * (each == name) for each in inner)]
    return IndexSpace([*lengths, *(length for length, _ in inner.values())], strides)
