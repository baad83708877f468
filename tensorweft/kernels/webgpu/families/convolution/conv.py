"""Convolution as a matmul: the filters are the rows of `a`, and the input's windows, in place, the columns of `b`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tensorweft.engine.registry import register_kernel
from tensorweft.engine.shapes import Pairs, Shape, conv_shape
from tensorweft.kernel_names import Conv
from tensorweft.kernels._shared.convolution import placement
from tensorweft.kernels.webgpu.codegen.program import Axis, Shader
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, Product, contract
from tensorweft.kernels.webgpu.families.linalg.tiles import Panel
from tensorweft.kernels.webgpu.launch.launcher import launch, reshape_in_buffer
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.runtime.array import GpuArray, allocate
from tensorweft.kernels.webgpu.runtime.layout import Layout
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_REUSE = 256
"""Operands whose elements are each used so often are worth copying with their channels last, to be loaded in quads."""


@dataclass(frozen=True)
class Convolution(Product):
    """Launch it with the output (images, groups, parts, filters, positions), a (groups, filters, depth), and
    b (images, groups, *positions, *cells), whose cells are the channels and the window in the order of a's depth.
    A tile's columns run on from one image into the next."""

    runs: ClassVar[bool] = False
    """Whether the last axis of b is whole quads of channels, side by side."""

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        out, a, b = layouts
        rank, columns = (len(b.shape) - 3) // 2, out.shape[0] * out.shape[-1]

        def matrices(x: Layout, shape: Shape, strides: Shape) -> Layout:
            return Layout(x.dtype, (*shape, columns), strides, 0, x.source, False)

        results = {name: matrices(x, x.shape[1:-1], x.strides[1:]) for name, x in {"out": out, **after}.items()}
        windows = matrices(b, (b.shape[1], a.shape[-1]), (b.strides[1], 0, 0))
        shader = super().shader(tuning, results.pop("out"), a, windows, **results)
        params = {f"{name}_image_step": x.strides[0] for name, x in {"out": out, "b": b, **after}.items()}
        params |= {"positions": out.shape[-1], "b_depth": math.prod(b.shape[2 + rank :])}
        for axis in range(2, len(b.shape)):
            params |= {f"b_length_{axis}": b.shape[axis], f"b_step_{axis}": b.strides[axis]}
        holes = {
            "windows": True,
            "position_axes": range(1 + rank, 1, -1),
            "first_cell_axis": 2 + rank,
            "cell_axes": range(2 + 2 * rank, 2 + rank, -1),
            "has_runs": self.runs,
            "run": 4 if self.runs else 1,
        }
        return shader._replace(
            template=f"{shader.template} im2col_loader",
            holes={**shader.holes, **holes},
            params={**shader.params, **params},
        )

    def right_panel(self, b: Layout) -> Panel:
        return Panel("b", along_depth=self.runs or not self.tile.shared, quads=self.runs, loader="windows")

    def axes(self, *layouts: Layout) -> Sequence[Sequence[Axis | None]]:
        shape = layouts[2].shape
        image, group, row = Axis("image"), Axis("group"), Axis("row")
        return [
            [image, group, None, row, Axis("position", math.prod(shape[3 : (len(shape) + 1) // 2]))],
            [group, row, None],
            [image, group, Axis("position"), *[None] * (len(shape) - 3)],
        ]


@dataclass(frozen=True)
class ConvolutionOfRuns(Convolution):
    runs: ClassVar[bool] = True


def as_contraction(
    x: GpuArray, weight: GpuArray, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> Contraction:
    images, filters, *results = conv_shape(x.shape, weight.shape, stride, padding, dilation, spread)
    channels, window, everything = weight.shape[1], weight.shape[2:], (slice(None), slice(None))
    covered, sources, targets = placement(x.shape[2:], tuple(results), window, stride, padding, dilation, spread)
    x = x[*everything, *sources]
    positions, axes = math.prod(results), range(2, x.ndim)
    runs = channels % 4 == 0 and x.dtype.itemsize == 4 and min(images * positions, weight.size // x.shape[1]) >= _REUSE
    if runs or x.shape[2:] != covered or x.layout.source != "buffer":
        order = (0, *axes, 1) if runs else range(x.ndim)
        shape = tuple((*x.shape[:2], *covered)[axis] for axis in order)
        copy = allocate(x.context, shape, x.dtype) if x.shape[2:] == covered else full(x.context, shape, 0, x.dtype)
        copy = copy.transpose(*map(order.index, range(x.ndim)))
        launch(COPY, copy[*everything, *targets], x)
        x = copy
    image, channel, *cells = x.layout.strides
    moves, taps = ([cell * step for cell, step in zip(cells, steps, strict=True)] for steps in (stride, dilation))
    depth, steps = ((*window, channels), (*taps, channel)) if runs else ((channels, *window), (channel, *taps))
    a = reshape_in_buffer(
        weight.transpose(0, *axes, 1) if runs else weight, (groups, filters // groups, math.prod(depth))
    )
    b = x.as_strided((images, groups, *results, *depth), (image, channel * channels, *moves, *steps), x.layout.offset)
    kind = ConvolutionOfRuns if runs else Convolution
    return Contraction(kind, a, b, (images, *a.shape[:2], positions), images * positions)


@register_kernel(Conv, "webgpu")
def conv(
    x: GpuArray, weight: GpuArray, stride: Shape, padding: Pairs, dilation: Shape, spread: Shape, groups: int
) -> GpuArray:
    shape = conv_shape(x.shape, weight.shape, stride, padding, dilation, spread)
    if 0 in shape or not weight.size:
        return full(x.context, shape, 0, x.dtype)
    return contract(as_contraction(x, weight, stride, padding, dilation, spread, groups), x.dtype).with_shape(shape)
