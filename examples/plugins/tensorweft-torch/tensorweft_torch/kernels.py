"""The required kernels, and torch's own where they give NumPy's values. Decompositions supply the rest."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tensorweft_torch.backend import TORCH_DTYPES

Kernel = Callable[..., Any]
Axes = tuple[int, ...]
KERNELS: dict[str, Kernel] = {}

# torch holds uint16 and uint32 but has few operations on them, and 16-bit floats are to be rounded only once.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32}
_WIDER = dict.fromkeys(_SIGNED, torch.int64) | dict.fromkeys((torch.float16, torch.bfloat16), torch.float32)
_MOST_PRODUCTS = 2**24  # the most products that an integer matmul holds in memory at once


def computes(name: str, kinds: str = "biufc") -> Callable[[Kernel], None]:
    """Add a kernel for some kinds of dtype. Its operands and `dtype` are widened, and its result narrowed again."""
    taken = {theirs for ours, theirs in TORCH_DTYPES.items() if ours.kind in kinds}

    def add(function: Kernel) -> None:
        def kernel(**arguments: Any) -> Any:
            operands = {key: x for key, x in arguments.items() if isinstance(x, Tensor) and key != "indices"}
            final = TORCH_DTYPES[arguments["dtype"]] if "dtype" in arguments else None
            if final:
                arguments["dtype"] = _WIDER.get(final, final)
            given = next((x.dtype for x in operands.values()), final)
            if given not in taken:
                return NotImplemented
            if wide := _WIDER.get(given):
                arguments |= {key: x.to(wide) for key, x in operands.items()}
            if (result := function(**arguments)) is NotImplemented:
                return result
            return result.to(final or given) if final or result.dtype is wide else result

        KERNELS[name] = kernel

    return add


def _signed(x: Tensor) -> Tensor:
    """The same bits, in a dtype that torch can move about."""
    return x.view(_SIGNED.get(x.dtype, x.dtype))


# Making and moving elements

KERNELS["BroadcastTo"] = lambda x, shape: x.expand(shape)
KERNELS["Cast"] = lambda x, dtype: (x.real if x.is_complex() and dtype.kind in "iuf" else x).to(TORCH_DTYPES[dtype])
KERNELS["Concatenate"] = lambda xs, axis: torch.cat([_signed(x) for x in xs], axis).view(xs[0].dtype)
KERNELS["Fill"] = lambda x, shape: x.expand(shape).clone(memory_format=torch.contiguous_format)
KERNELS["Reshape"] = lambda x, shape: x.reshape(shape)
KERNELS["Transpose"] = lambda x, axes: x.permute(axes)
KERNELS["Where"] = lambda condition, a, b: torch.where(condition, _signed(a), _signed(b)).view(a.dtype)


@computes("Arange")
def arange(start: float, step: float, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    if dtype.is_floating_point or dtype.is_complex:
        return torch.arange(size, dtype=torch.float64, device=device) * float(step) + float(start)
    return torch.arange(size, device=device) * ((step + 2**63) % 2**64 - 2**63) + start


def bitcast(x: Tensor, dtype: Any) -> Tensor:
    if dtype.itemsize == x.itemsize:
        return x.view(TORCH_DTYPES[dtype])
    row = torch.empty(x.numel(), dtype=x.dtype, device=x.device)  # aligned for any dtype
    row.view(x.shape).copy_(x)
    return row.view(TORCH_DTYPES[dtype]).reshape(*x.shape[:-1], x.shape[-1] * x.itemsize // dtype.itemsize)


def _forwards(x: Tensor, index: tuple[int | range | None, ...]) -> tuple[Tensor, list[int]]:
    """The view that `index` selects, and the axes on which it must be flipped, since torch has no negative strides."""
    key: list[Any] = []
    for part in index:
        ends = sorted((part[0], part[-1])) if isinstance(part, range) and part else (0, -1)
        key.append(slice(ends[0], ends[1] + 1, abs(part.step)) if isinstance(part, range) else part)
    kept = [part for part in index if not isinstance(part, int)]
    return _signed(x)[tuple(key)], [axis for axis, part in enumerate(kept) if part and part.step < 0]


def slice_(x: Tensor, index: Any) -> Tensor:
    view, backwards = _forwards(x, index)
    return (view.flip(backwards) if backwards else view).view(x.dtype)


def assign(x: Tensor, update: Tensor, index: Any, out: Tensor | None = None) -> Tensor:
    out = x.clone(memory_format=torch.contiguous_format) if out is None else out
    view, backwards = _forwards(out, index)
    update = _signed(update).expand(view.shape)
    view.copy_(update.flip(backwards) if backwards else update)
    return out


def _places(indices: Tensor, length: int) -> Tensor:
    """Non-negative indices, with `length` for any that is out of range, which would abort the process on CUDA."""
    places = indices.long()
    places = torch.where(places < 0, places + length, places)
    return places.masked_fill((places < 0) | (places > length), length)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    length = x.shape[axis]
    if length == 0:
        return x.new_zeros(*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
    places = _places(indices, length)
    is_outside = (places == length).reshape(len(places), *[1] * (x.ndim - axis - 1))
    return _signed(x).index_select(axis, places.clamp(max=length - 1)).masked_fill_(is_outside, 0).view(x.dtype)


def scatter(x: Tensor, updates: Tensor, indices: Tensor, shape: Axes, axis: int, out: Tensor | None = None) -> Tensor:
    # torch lets any of the updates to one place win, so it is given only the last.
    places, order = _places(indices, shape[axis]).sort(stable=True)
    last = places != torch.cat([places[1:], places.new_full((1,), shape[axis])])
    out = x.clone(memory_format=torch.contiguous_format) if out is None else out
    _signed(out).view(shape).index_copy_(axis, places[last], _signed(updates).index_select(axis, order[last]))
    return out


KERNELS.update(Assign=assign, Bitcast=bitcast, Scatter=scatter, Slice=slice_, Take=take)


@computes("ScatterAdd")
def scatter_add(updates: Tensor, indices: Tensor, axis: int, size: int) -> Tensor:
    inexact = updates.is_floating_point() or updates.is_complex()
    terms = updates.movedim(axis, 0).to(torch.promote_types(updates.dtype, torch.float64 if inexact else torch.int64))
    totals = terms.new_zeros(size + 1, *terms.shape[1:])
    totals.index_put_((_places(indices, size),), terms, accumulate=True)  # on CUDA, index_add_ is not deterministic
    return totals[:size].movedim(0, axis).to(updates.dtype)


# Elementwise, by the kinds of dtype that torch gets right. A colon gives torch's name where it differs.

_AS_IN_TORCH = {
    "biufc": "Complex Cos Divide Equal:eq Exp Imag IsFinite IsInf Log Multiply NotEqual:ne Real Sin Sqrt",
    "biuf": "Greater GreaterEqual:ge LessEqual:le Maximum Minimum",
    "biu": "BitwiseAnd:bitwise_and BitwiseInvert:bitwise_not BitwiseOr:bitwise_or BitwiseXor:bitwise_xor",
    "iu": "LeftShift:bitwise_left_shift RightShift:bitwise_right_shift",
    "iufc": "Abs",
    "iuf": "Negative Relu",
    "f": "Acos Acosh Asin Asinh Atan Atan2 Atanh Ceil CopySign Erf Exp2 Expm1 Floor Hypot Log10 Log1p Log2 "
    "LogAddExp LogAddExp2 Rint:round Sigmoid SignBit Tan Tanh Trunc",
    "c": "Conjugate:conj_physical",
}
for kinds, listed in _AS_IN_TORCH.items():
    for name, _, alias in (each.partition(":") for each in listed.split()):
        function = getattr(torch, alias or name.lower())
        computes(name, kinds)(lambda x=None, a=None, b=None, f=function: f(a, b) if x is None else f(x))


def _by_parts(function: Kernel, a: Tensor, b: Tensor) -> Tensor:
    """Apply `function` to real and imaginary parts separately. In torch, an infinite part makes the other NaN."""
    return torch.complex(function(a.real, b.real), function(a.imag, b.imag)) if a.is_complex() else function(a, b)


computes("Add")(lambda a, b: _by_parts(torch.add, a, b))
computes("Subtract")(lambda a, b: _by_parts(torch.subtract, a, b))
computes("Power")(lambda a, b: (a**b).masked_fill(b == 0, 1) if a.is_complex() else a**b)
computes("Clip", "iuf")(lambda x, low, high: torch.clamp(x, low, high))


@computes("Less")
def less(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_complex():
        return a < b
    return ((a.real < b.real) | ((a.real == b.real) & (a.imag < b.imag))) & ~(a.isnan() | b.isnan())


def _traps(b: Tensor) -> Tensor:
    """A mask of the integer divisors that may raise an error or crash the process."""
    return (b == 0) | (b == -1) if b.is_signed() else b == 0


@computes("FloorDivide")
def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return torch.floor_divide(a, b)
    return torch.where(_traps(b), a * b, torch.floor_divide(a, b.masked_fill(_traps(b), 1)))


@computes("Fmod")
def fmod(a: Tensor, b: Tensor) -> Tensor:
    if not a.is_floating_point():
        return a.fmod(b.masked_fill(_traps(b), 1))
    scale = 2.0 ** (900 if a.dtype is torch.float64 else 100)  # torch gives NaN where the quotient overflows
    return a.fmod(b * scale * scale).fmod(b * scale).fmod(b)


# Along axes. To torch, an empty tuple of axes means all of them.


@computes("Max")
def max_(x: Tensor, axes: Axes) -> Tensor:
    if not axes or not x.is_complex():
        return x.amax(axes) if axes else x
    real = x.real.masked_fill(x.imag.isnan(), math.nan).amax(axes, keepdim=True)
    return torch.complex(real.squeeze(axes), x.imag.masked_fill(x.real < real, -math.inf).amax(axes))


@computes("Sum")
def sum_(x: Tensor, axes: Axes, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point and not x.is_floating_point():
        dtype = torch.float64  # large integers are rounded after they are added
    return x.sum(axes, dtype=dtype) if axes else x


@computes("ArgSort")
def argsort(x: Tensor, descending: bool) -> Tensor:
    def order(keys: Tensor) -> Tensor:
        # A radix sort, as on CUDA, would put NaNs with a sign bit first, and might tell the zeros apart.
        keys = (keys + 0.0).masked_fill_(keys.isnan(), math.nan) if keys.is_floating_point() else keys.long()
        return keys.argsort(dim=-1, descending=descending, stable=True)

    if not x.is_complex():
        return order(x).int()
    first = order(x.imag)
    return first.gather(-1, order(x.real.gather(-1, first))).int()


computes("Min", "biuf")(lambda x, axes: x.amin(axes) if axes else x)
computes("ArgMax", "iuf")(lambda x, axis: x.argmax(axis).int())
computes("ArgMin", "iuf")(lambda x, axis: x.argmin(axis).int())
computes("CumSum", "iufc")(lambda x, axis: x.cumsum(axis, dtype=x.dtype))
computes("CumProd", "iufc")(lambda x, axis: x.cumprod(axis, dtype=x.dtype))
computes("Softmax")(lambda x, axes: x.softmax(*axes) if len(axes) == 1 else NotImplemented)
computes("LogSoftmax")(lambda x, axes: x.log_softmax(*axes) if len(axes) == 1 else NotImplemented)


# Linear algebra. torch's FFTs refuse empty batches.


@computes("MatMul")
def matmul(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point or dtype.is_complex:
        # The program's own torch code may have asked for TF32 or for autocast. Neither touches 64 bits.
        precision = (torch.backends.cuda if a.is_cuda else torch.backends.mkldnn).matmul.fp32_precision
        if precision not in ("none", "ieee") or torch.is_autocast_enabled(a.device.type):
            dtype = torch.promote_types(dtype, torch.float64)
        return a.to(dtype) @ b.to(dtype)
    # CUDA has no matmul of integers.
    rows, columns = torch.broadcast_tensors(a.long()[..., None], b.long()[..., None, :, :])
    total = rows[..., :0, :].sum(-2)
    step = max(1, _MOST_PRODUCTS // max(1, total.numel()))
    for left, right in zip(rows.split(step, -2), columns.split(step, -2), strict=True):
        total += (left * right).sum(-2)
    return total


def solve(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    factors, pivots, failures = torch.linalg.lu_factor_ex(a)
    x = torch.linalg.lu_solve(factors, pivots, b)
    return x.masked_fill(failures[..., None, None] != 0, math.nan), failures.any().int()


def cholesky(x: Tensor) -> tuple[Tensor, Tensor]:
    lower, failures = torch.linalg.cholesky_ex(x)
    return lower.masked_fill(failures[..., None, None] != 0, math.nan), failures.any().int()


def _fourier(function: Kernel, x: Tensor, axis: int, norm: str) -> Any:
    return function(x, None, axis, norm).resolve_conj() if x.numel() else NotImplemented


KERNELS.update(Cholesky=cholesky, Solve=solve)
KERNELS["Det"] = lambda x: torch.linalg.det(x)
KERNELS["SlogDet"] = lambda x: tuple(torch.linalg.slogdet(x))
KERNELS["QR"] = lambda x, mode: torch.linalg.qr(x, mode).R if mode == "r" else tuple(torch.linalg.qr(x, mode))
KERNELS["FFT"] = lambda inverse, **others: _fourier(torch.fft.ifft if inverse else torch.fft.fft, **others)
KERNELS["RFFT"] = lambda **arguments: _fourier(torch.fft.rfft, **arguments)
