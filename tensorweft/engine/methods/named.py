"""Tensor's named methods. Each calls an op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from tensorweft.engine.late import tw

if TYPE_CHECKING:
    from tensorweft.engine.dtypes import DTypeLike
    from tensorweft.engine.late import Tensor, TensorLike
    from tensorweft.engine.shapes import Axes, ShapeLike


class NumPyMethods:
    """The methods of NumPy's ndarray."""

    __slots__ = ()

    @property
    def real(self: Any) -> Tensor:
        """See `tw.real`."""
        return tw.real(self)

    @real.setter
    def real(self: Any, values: TensorLike) -> None:
        tw.ops.indexing.flat.set_part(self, "real", values)

    @property
    def imag(self: Any) -> Tensor:
        """See `tw.imag`."""
        return tw.imag(self)

    @imag.setter
    def imag(self: Any, values: TensorLike) -> None:
        tw.ops.indexing.flat.set_part(self, "imag", values)

    def astype(self: Any, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", *, copy: bool = True) -> Tensor:
        """See `tw.astype`. `casting` is as in `tw.can_cast`."""
        return tw.ops.dtypes.astype(self, dtype, order, casting, copy=copy)

    def copy(self: Any, order: str = "C") -> Tensor:
        """See `tw.copy`. That of a scalar is a scalar."""
        return tw.ops._shared.scalars.same_kind(tw.copy(self, order), self)

    def view(self: Any, dtype: DTypeLike | None = None) -> Tensor:
        """See `tw.view`."""
        return tw.view(self, dtype)

    def reshape(
        self: Any,
        shape: ShapeLike,
        /,
        *more: SupportsIndex,
        order: str = "C",
        copy: bool | None = None,
        zero_keeps_dim: bool = False,
    ) -> Tensor:
        """See `tw.reshape`. The lengths may be given one by one. With `zero_keeps_dim` a 0 means the present length."""
        lengths: Any = (shape, *more) if more else shape
        return (tw.ops.manipulation.burn_methods.reshape if zero_keeps_dim else tw.reshape)(
            self, lengths, order, copy=copy
        )

    def transpose(self: Any, axes: Axes | None = None, /, *more: SupportsIndex) -> Tensor:
        """See `tw.transpose`. The axes may be given one by one."""
        order: Any = (axes, *more) if more else axes
        return tw.transpose(self, order)

    def ravel(self: Any, order: str = "C") -> Tensor:
        """See `tw.ravel`."""
        return tw.ravel(self, order)

    def flatten(self: Any, start: int | str = 0, end: int = -1, *, order: str | None = None) -> Tensor:
        """A copy with the axes from `start` to `end`, which is included, merged. NumPy's `order` is as in `ravel`."""
        if order is not None or isinstance(start, str):
            return tw.ops.manipulation.burn_methods.flatten(tw.ravel(self, order or str(start)), 0, -1)
        return tw.ops.manipulation.burn_methods.flatten(self, start, end)

    def squeeze(self: Any, axis: Axes | None = None) -> Tensor:
        """See `tw.squeeze`."""
        return tw.squeeze(self, axis)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Tensor:
        """See `tw.swapaxes`."""
        return tw.swapaxes(self, axis1, axis2)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """See `tw.diagonal`."""
        return tw.diagonal(self, offset, axis1, axis2)

    def trace(
        self: Any,
        offset: int = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """See `tw.trace`."""
        return tw.trace(self, offset, axis1, axis2, dtype, out)

    def repeat(self: Any, repeats: TensorLike, axis: int | None = None) -> Tensor:
        """See `tw.repeat`."""
        return tw.repeat(self, repeats, axis)

    def take(
        self: Any, indices: TensorLike, axis: int | None = None, out: Tensor | None = None, mode: str = "raise"
    ) -> Tensor:
        """See `tw.take`."""
        return tw.take(self, indices, axis, out, mode)

    def nonzero(self: Any) -> tuple[Tensor, ...]:
        """See `tw.nonzero`."""
        return tw.nonzero(self)

    def compress(self: Any, condition: TensorLike, axis: int | None = None, out: Tensor | None = None) -> Tensor:
        """The slices along `axis` at which the vector `condition` is true."""
        return tw.ops.indexing.gathering.compress(self, condition, axis, out)

    def choose(self: Any, choices: Sequence[TensorLike], out: Tensor | None = None, mode: str = "raise") -> Tensor:
        """For each element i, the element of ``choices[i]`` in its place."""
        return tw.ops.indexing.gathering.choose(self, choices, out, mode)

    def put(self: Any, indices: TensorLike, values: TensorLike, mode: str = "raise") -> None:
        """Write `values`, repeated as needed, to these positions of the flattened tensor."""
        tw.ops.indexing.flat.put(self, indices, values, mode)

    def fill(self: Any, value: TensorLike) -> None:
        """Write `value` to every element."""
        self[...] = value

    def sum(
        self: Any,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        """See `tw.sum`."""
        return tw.sum(self, axis, dtype, out, keepdims, **options)

    def prod(
        self: Any,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        """See `tw.prod`."""
        return tw.prod(self, axis, dtype, out, keepdims, **options)

    def mean(
        self: Any,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        """See `tw.mean`."""
        return tw.mean(self, axis, dtype, out, keepdims, **options)

    def var(
        self: Any,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        """See `tw.var`."""
        return tw.var(self, axis, dtype, out, ddof, keepdims, **options)

    def std(
        self: Any,
        axis: Axes | None = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        """See `tw.std`."""
        return tw.std(self, axis, dtype, out, ddof, keepdims, **options)

    def max(
        self: Any, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        """See `tw.max`."""
        return tw.max(self, axis, out, keepdims, **options)

    def min(
        self: Any, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        """See `tw.min`."""
        return tw.min(self, axis, out, keepdims, **options)

    def any(
        self: Any, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        """See `tw.any`."""
        return tw.any(self, axis, out, keepdims, **options)

    def all(
        self: Any, axis: Axes | None = None, out: Tensor | None = None, keepdims: bool = False, **options: Any
    ) -> Tensor:
        """See `tw.all`."""
        return tw.all(self, axis, out, keepdims, **options)

    def argmax(self: Any, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
        """See `tw.argmax`."""
        return tw.argmax(self, axis, out, keepdims=keepdims)

    def argmin(self: Any, axis: int | None = None, out: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
        """See `tw.argmin`."""
        return tw.argmin(self, axis, out, keepdims=keepdims)

    def cumsum(
        self: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None, **options: Any
    ) -> Tensor:
        """See `tw.cumsum`."""
        return tw.cumsum(self, axis, dtype, out, **options)

    def cumprod(
        self: Any, axis: int | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None, **options: Any
    ) -> Tensor:
        """See `tw.cumprod`."""
        return tw.cumprod(self, axis, dtype, out, **options)

    def sort(self: Any, axis: int = -1, kind: str | None = None, **options: Any) -> None:
        """Sort in place. See `tw.sort`."""
        self[...] = tw.sort(self, tw.ops._shared.check.whole_number(axis, "axis"), kind, **options)

    def partition(self: Any, kth: Axes, axis: int = -1, kind: str = "introselect") -> None:
        """Partition in place. See `tw.partition`."""
        self[...] = tw.partition(self, kth, tw.ops._shared.check.whole_number(axis, "axis"), kind)

    def argsort(self: Any, axis: int | None = -1, kind: str | None = None, **options: Any) -> Tensor:
        """See `tw.argsort`."""
        return tw.argsort(self, axis, kind, **options)

    def argpartition(self: Any, kth: Axes, axis: int | None = -1, kind: str = "introselect") -> Tensor:
        """See `tw.argpartition`."""
        return tw.argpartition(self, kth, axis, kind)

    def searchsorted(
        self: Any, v: TensorLike, side: Literal["left", "right"] = "left", sorter: TensorLike | None = None
    ) -> Tensor:
        """See `tw.searchsorted`."""
        return tw.searchsorted(self, v, side, sorter)

    def clip(
        self: Any, min: TensorLike | None = None, max: TensorLike | None = None, out: Tensor | None = None
    ) -> Tensor:
        """See `tw.clip`."""
        return tw.clip(self, min, max, out)

    def round(self: Any, decimals: int = 0, out: Tensor | None = None) -> Tensor:
        """See `tw.round`."""
        return tw.round(self, decimals, out)

    def conj(self: Any) -> Tensor:
        """See `tw.conj`. As in NumPy, a real tensor gives a view of itself."""
        return tw.conj(self) if self.dtype.kind == "c" else tw.real(self)

    def conjugate(self: Any) -> Tensor:
        """The same as `conj`."""
        return NumPyMethods.conj(self)

    def dot(self: Any, other: TensorLike, /, out: Tensor | None = None) -> Tensor:
        """See `tw.dot`."""
        return tw.dot(self, other, out)


class BurnMethods:
    """The methods of the Tensor of Burn, a deep learning framework in Rust."""

    __slots__ = ()

    def swap_dims(self: Any, dim1: int, dim2: int) -> Tensor:
        """See `tw.swapaxes`."""
        return tw.swapaxes(self, dim1, dim2)

    def permute(self: Any, axes: Axes, *more: SupportsIndex) -> Tensor:
        """See `tw.transpose`."""
        return tw.Tensor.transpose(self, axes, *more)

    def flip(self: Any, axes: Axes | None = None) -> Tensor:
        """See `tw.flip`."""
        return tw.flip(self, axes)

    def unsqueeze_dim(self: Any, dim: int) -> Tensor:
        """See `tw.expand_dims`."""
        return tw.expand_dims(self, dim)

    def unsqueeze_dims(self: Any, axes: Axes) -> Tensor:
        """Add axes of length 1, at these places in the result. A place that repeats gets several."""
        return tw.ops.manipulation.burn_methods.unsqueeze_dims(self, axes)

    def unsqueeze_to(self: Any, rank: int) -> Tensor:
        """Add axes of length 1 in front, until there are `rank`."""
        return tw.ops.manipulation.burn_methods.unsqueeze_to(self, rank)

    def expand(self: Any, shape: ShapeLike, *more: SupportsIndex) -> Tensor:
        """A read-only view, broadcast to `shape`, in which -1 keeps a length."""
        lengths: Any = (shape, *more) if more else shape
        return tw.ops.manipulation.burn_methods.expand(self, lengths)

    def repeat_dim(self: Any, dim: int, times: int) -> Tensor:
        """Repeat an axis of length 1."""
        return tw.ops.manipulation.burn_methods.repeat_dim(self, dim, times)

    def narrow(self: Any, dim: int, start: int, length: int) -> Tensor:
        """A view of `length` elements of an axis, from `start` on."""
        return tw.ops.manipulation.burn_methods.narrow(self, dim, start, length)

    def chunk(self: Any, chunks: int, dim: int = 0) -> list[Tensor]:
        """Cut into at most `chunks` views of one length, but for a shorter last one."""
        return tw.ops.manipulation.burn_methods.chunk(self, chunks, dim)

    def iter_dim(self: Any, dim: int) -> tw.ops.manipulation.burn_methods.Layers:
        """An iterator over the views of length 1 along an axis. It can be reversed."""
        return tw.ops.manipulation.burn_methods.iter_dim(self, dim)

    def slice(self: Any, ranges: Sequence[Any]) -> Tensor:
        """A view of the block with these ranges of the first axes. Each is a slice, a range or a pair."""
        return tw.ops.manipulation.burn_methods.slice(self, ranges)

    def slice_assign(self: Any, ranges: Sequence[Any], values: TensorLike) -> Tensor:
        """A new tensor with `values` in that block, whose shape they must have."""
        return tw.ops.manipulation.burn_methods.slice_assign(self, ranges, values)

    def any_dim(self: Any, dim: int) -> Tensor:
        """`tw.any` along an axis, which stays with length 1."""
        return tw.any(self, dim, keepdims=True)

    def all_dim(self: Any, dim: int) -> Tensor:
        """`tw.all` along an axis, which stays with length 1."""
        return tw.all(self, dim, keepdims=True)

    def equal(self: Any, other: TensorLike) -> Tensor:
        """``x == other``, for a number or a tensor of the same shape."""
        return tw.ops.manipulation.burn_methods.equal(self, other)

    def not_equal(self: Any, other: TensorLike) -> Tensor:
        """``x != other``, for a number or a tensor of the same shape."""
        return tw.ops.manipulation.burn_methods.not_equal(self, other)
