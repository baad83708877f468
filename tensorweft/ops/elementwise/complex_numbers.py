"""The parts of complex numbers."""

from tensorweft import kernel_names as names
from tensorweft.engine.geometry import complex_part
from tensorweft.engine.op import op, view_op
from tensorweft.engine.promotion import inexact, real_dtype, working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import views
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops._shared.scalars import is_array
from tensorweft.ops.creation.basic import zeros_like
from tensorweft.ops.elementwise.operands import binary, deliver, unary
from tensorweft.ops.elementwise.trigonometric import arctan2, rad2deg


def from_parts(real: TensorLike, imag: TensorLike) -> Tensor:
    """``real + 1j * imag``, with infinities and signed zeros intact."""
    return binary(names.Complex, real, imag, None, working_dtype)


@view_op
def real(x: TensorLike, /) -> Tensor:
    """A view of the real part.

    >>> tw.real([1 + 2j]).tolist()
    [1.0]
    """
    x = x if type(x) is Tensor else convert_to_tensor(x, "x")
    if x._value.dtype.kind != "c":
        return views.whole_view(x)
    return views.view_by(names.Real, x, {}, complex_part(views.geometry_of(x), 0))


@view_op
def imag(x: TensorLike, /) -> Tensor:
    """A view of the imaginary part. Of a real tensor it is read-only zeros.

    >>> tw.imag([1 + 2j]).tolist()
    [2.0]
    """
    x = x if type(x) is Tensor else convert_to_tensor(x, "x")
    if x._value.dtype.kind != "c":
        return views.read_only_view(zeros_like(x)) if x.shape or is_array(x) else zeros_like(x)._snapshot()
    return views.view_by(names.Imag, x, {}, complex_part(views.geometry_of(x), 1))


@op
def conj(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """The complex conjugate.

    >>> tw.conj([1 + 2j]).tolist()
    [(1-2j)]
    """
    x = convert_to_tensor(x, "x")
    return unary(names.Conjugate, x, out) if x.dtype.kind == "c" else deliver(x.copy(), out)


@op
def angle(x: TensorLike, /, deg: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The angle from the positive real axis, from -pi to pi, or with `deg` in degrees.

    >>> tw.round(tw.angle([1, 1j, -1], deg=True)).tolist()
    [0.0, 90.0, 180.0]
    """
    x = convert_to_tensor(x, "x")
    wide = cast(x, working_dtype(x.dtype))
    radians = arctan2(imag(wide), real(wide)) if x.dtype.kind == "c" else arctan2(0, wide)
    return deliver(cast(rad2deg(radians) if deg else radians, real_dtype(inexact(x.dtype))), out)


@op
def isreal(x: TensorLike, /, out: Tensor | None = None) -> Tensor:
    """Where the imaginary part is 0.

    >>> tw.isreal([1, 1j]).tolist()
    [True, False]
    """
    return binary(names.Equal, imag(x), False, out)


conjugate = conj


def conjugated(x: Tensor) -> Tensor:
    """The complex conjugate. A real `x` is returned itself."""
    return conj(x) if x.dtype.kind == "c" else x
