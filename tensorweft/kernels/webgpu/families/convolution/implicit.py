"""Convolution as an implicit matmul: the filters are the rows of `a`, and the input's windows the columns of `b`."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tensorweft.engine.shapes import Shape
from tensorweft.kernels._shared.convolution import Axis, placement
from tensorweft.kernels.webgpu.codegen.program import Shader, SplitAxis
from tensorweft.kernels.webgpu.codegen.storage import wgsl_type
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.families.convolution import taps
from tensorweft.kernels.webgpu.families.convolution.filters import by_phase
from tensorweft.kernels.webgpu.families.creation import full
from tensorweft.kernels.webgpu.families.linalg.matmul import Contraction, MatMulProgram
from tensorweft.kernels.webgpu.families.linalg.tiles import Loader
from tensorweft.kernels.webgpu.launch.launcher import compact, launch, reshape_in_buffer
from tensorweft.kernels.webgpu.launch.map import COPY
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import Layout, axis_last, is_aligned
from tensorweft.kernels.webgpu.tuning.defaults import Tuning

_LOADER = Template("families/convolution/im2col_loader.wgsl")
_REUSE = 256
"""If each element of an operand is used this often, it pays to copy it with its channels last."""
_PADDED_WORK = 2**22  # multiply-adds, from which the filters are padded to whole vec4s


@dataclass(frozen=True)
class ConvProgram(MatMulProgram):
    """Launch it with the output (images, groups, slices, filters, positions), the filters a (groups, first taps,
    filters, K), and b. N runs over the positions of all images, so a tile may span two.

    If the program has `axes`, b is the input (images, groups, *K), with its lengths in place of the window's. If not,
    every window lies within the input, and b is a view of them: (images, groups, *positions, *K).
    """

    axes: tuple[Axis, ...]
    channels_last: bool
    """Whether K is the taps and then the channels, in whole vec4s. If not, the channels come first."""
    loads_vec4s: bool
    stores_vec4s: bool = False

    @property
    def _has_phases(self) -> bool:
        return any(axis.spread > 1 for axis in self.axes)

    def shader(self, tuning: Tuning, *layouts: Layout, **after: Layout) -> Shader:
        out, a, b = layouts
        windows = _windows(b, self.axes, self.channels_last) if self.axes else b
        rank, results = (len(windows.shape) - 3) // 2, {"out": out, **after}
        images, groups, slices, filters, _ = out.shape
        batch = groups, math.prod(axis.phases for axis in self.axes)
        positions = math.prod(windows.shape[2 : 2 + rank]) if self.axes else out.shape[-1]

        def matrices(x: Layout, shape: Shape, strides: Shape) -> Layout:
            return Layout(x.dtype, (*batch, *shape), (strides[0], 0, *strides[1:]), x.offset, x.source, False)

        # A vec4 of the output must not span two images, and the results of a phase are not neighbours.
        steps = positions, *(x.strides[0] for x in results.values() if x.strides[-1])
        program = replace(self, stores_vec4s=not self._has_phases and all(each % 4 == 0 for each in steps))
        views = {name: matrices(x, (slices, filters, images * positions), x.strides[1:]) for name, x in results.items()}
        left = matrices(a, a.shape[2:], (a.strides[0], *a.strides[2:]))
        right = matrices(b, (a.shape[-1], images * positions), (b.strides[1], 0, 0))
        shader = MatMulProgram.shader(program, tuning, views.pop("out"), left, right, **views)

        uniforms = {f"{name}_stride_image": x.strides[0] for name, x in {**results, "b": b}.items()}
        uniforms |= {"positions": positions, "slices": slices, "b_size_k": math.prod(windows.shape[2 + rank :])}
        for axis in range(2, len(windows.shape)):
            uniforms |= {f"b_length_{axis}": windows.shape[axis], f"b_stride_{axis}": windows.strides[axis]}
        uniforms |= {f"unit_{axis}": 1 for axis in range(2 + rank, len(windows.shape))}
        first_tap = 2 + rank + (not self.channels_last)
        for i, each in enumerate(self.axes):
            uniforms |= {f"unit_{first_tap + i}": each.gap, f"step_{i}": each.step, f"origin_{i}": -each.before}
            uniforms |= {f"input_length_{i}": each.length, f"input_stride_{i}": b.strides[first_tap - rank + i]}
        if self._has_phases:
            uniforms |= self._uniforms_of_phases(a, b)
            shader = shader._replace(counted_work=None)
        is_staged = self.tile.shared and not self.tile.unit
        has_long_taps = not self.channels_last and windows.shape[-1] > windows.shape[1 + rank]
        loader = _LOADER.fill(
            type=wgsl_type(a.dtype),
            **taps.parameters_of(self.axes * self._has_phases),
            has_phases=self._has_phases,
            bounded_axes=tuple((i, 2 + i, first_tap + i) for i in reversed(range(len(self.axes)))),
            position_axes=range(1 + rank, 1, -1),
            first_k_axis=2 + rank,
            k_axes=range(2 + 2 * rank, 2 + rank, -1),
            last_k_axis=2 + 2 * rank,
            channels_last=self.channels_last,
            vectorized=self.loads_vec4s,
            in_halves=is_staged and b.dtype.itemsize == 2 and b.source == "buffer" and tuning.widest_word == 4,
            checked_lanes=1 if self.channels_last else 4,
            tile_loads=2 * self.tile.columns // max(self.tile[:2]) if is_staged else 0,
            # Only a shared tile, a phase or a last vec4 that is not whole reaches past the end.
            within_k="tap.k < params.b_size_k" if is_staged or self._has_phases or not self.channels_last else "true",
            lanes_along_k=self.loads_vec4s or has_long_taps,
        )
        shader = shader.with_parameters(b_loader=loader, is_convolution=True)
        return shader._replace(uniforms={**shader.uniforms, **uniforms})

    def _uniforms_of_phases(self, a: Layout, b: Layout) -> dict[str, int]:
        uniforms = {"images": b.shape[0], "channels": b.shape[-1 if self.channels_last else 2]}
        for i, axis in enumerate(self.axes):
            first_taps = math.prod(min(each.window, each.tap_period) for each in self.axes[i + 1 :])
            uniforms |= {f"phases_{i}": axis.phases, f"period_{i}": axis.period}
            uniforms[f"a_first_tap_step_{i}"] = first_taps * a.strides[1]
        return uniforms | taps.uniforms_of(self.axes)

    def b_loader(self, b: Layout) -> Loader:
        return Loader("b", along_k=True, vectorized=self.loads_vec4s, special="im2col")

    def vec4_results(self, results: Mapping[str, Layout]) -> dict[str, bool]:
        return super().vec4_results(results) if self.stores_vec4s else {}

    def split_axes(self, *layouts: Layout) -> Sequence[Sequence[SplitAxis | None]]:
        shape = layouts[2].shape
        image, group, row = SplitAxis("image"), SplitAxis("group"), SplitAxis("row")
        columns = None if self.axes else SplitAxis("position", math.prod(shape[3 : (len(shape) + 1) // 2]))
        return [
            [image, group, None, row, columns],
            [group, None, row, None],
            [image, group, columns and SplitAxis("position"), *[None] * (len(shape) - 3)],
        ]


def _windows(x: Layout, axes: Sequence[Axis], channels_last: bool) -> Layout:
    """The windows of the largest phase of x (images, groups, *K), as if the first began at its first element."""
    spatial = slice(2, -1) if channels_last else slice(3, None)
    shape, strides, pixel = list(x.shape), list(x.strides), list(zip(axes, x.strides[spatial], strict=True))
    shape[spatial], strides[spatial] = [axis.most_taps for axis in axes], [axis.gap * each for axis, each in pixel]
    shape[2:2], strides[2:2] = [axis.most_results for axis in axes], [axis.step * each for axis, each in pixel]
    return Layout(x.dtype, tuple(shape), strides, x.offset, x.source, False)


def padded(x: GpuArray, axes: tuple[Axis, ...], channels_last: bool = False) -> tuple[GpuArray, tuple[Axis, ...]]:
    """x (images, groups, channels, ...), or a copy among zeros, so that every window lies within it. And its axes."""
    if all(axis.is_within_input for axis in axes):
        return x, axes
    covered, sources, targets = placement(axes)
    if channels_last:
        copy = _channels_first(full(x.context, (*x.shape[:2], *covered, x.shape[2]), 0, x.dtype))
    else:
        copy = full(x.context, (*x.shape[:3], *covered), 0, x.dtype)
    launch(COPY, copy[:, :, :, *targets], x[:, :, :, *sources])
    return copy, tuple(axis._replace(length=n, before=0, spread=1) for axis, n in zip(axes, covered, strict=True))


def _channels_first(x: GpuArray) -> GpuArray:
    """A view (images, groups, channels, ...) of an array whose channels are last."""
    return x.transpose(0, 1, x.ndim - 1, *range(2, x.ndim - 1))


def as_matmul(x: GpuArray, weight: GpuArray, axes: tuple[Axis, ...]) -> Contraction:
    """The matmul for x (images, groups, channels, ...) and weight (groups, filters, channels, ...)."""
    (images, groups, channels), filters, tuning = x.shape[:3], weight.shape[1], x.context.tuning
    columns, size_k = images * math.prod(a.most_results for a in axes), channels * math.prod(a.most_taps for a in axes)
    periods, has_phases = tuple(axis.tap_period for axis in axes), any(axis.spread > 1 for axis in axes)
    shape = images, groups, filters, math.prod(axis.results for axis in axes)

    # With its channels last, a vec4 along K takes one check for padding. Neighbours in a shared tile load neighbouring
    # windows, wherever the channels lie, but a tile in registers needs them side by side.
    is_shared = tuning.small_tile.shared and min(filters, columns) >= tuning.small_from[0]
    channels_last = channels % 4 == 0 and (columns >= _REUSE or has_phases or size_k == channels)
    if channels_last and not is_aligned(axis_last(x.layout, 2), 4):
        if is_shared:
            channels_last = axes[-1].most_taps <= axes[-1].results
        elif x.dtype.itemsize <= 4 and min(columns, weight.size // (groups * channels)) >= _REUSE:
            if tuning.pads_convolutions and not has_phases and not all(axis.is_within_input for axis in axes):
                x, axes = padded(x, axes, channels_last=True)
            else:
                x = _channels_first(compact(x.view(axis_last(x.layout, 2))))
        else:
            channels_last = has_phases or size_k == channels
    if tuning.pads_convolutions and not (channels_last or has_phases):
        x, axes = padded(x, axes)
    if channels_last:
        x, weight = x.view(axis_last(x.layout, 2)), weight.view(axis_last(weight.layout, 2))
    loads_vec4s = channels_last and is_aligned(x.layout, 4)

    if has_phases or (size_k % 4 and math.prod(shape) * size_k >= _PADDED_WORK and filters >= tuning.small_from[0]):
        a = by_phase(weight, (*periods, 1) if channels_last else (1, *periods))
    else:
        a = reshape_in_buffer(weight, (groups, 1, filters, size_k))
    if all(axis.is_within_input for axis in axes):
        windows = _windows(x.layout, axes, channels_last)
        offset = -sum(axis.before * x.layout.strides[i] for i, axis in enumerate(axes, 3 - channels_last))
        x, axes = x.as_strided(windows.shape, windows.strides, x.layout.offset + offset), ()
    kind = functools.partial(ConvProgram, axes=axes, channels_last=channels_last, loads_vec4s=loads_vec4s)
    return Contraction(kind, a, x, shape, columns)
