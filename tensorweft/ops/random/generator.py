"""NumPy's random Generator, with a stream of its own.

Integers, permutations and weighted choices with replacement are made from the bits in integer arithmetic, so they too
are the same on every backend. `categorical` and weighted choices without replacement compare logarithms, which may
differ in the last bit.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import find_backend
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.shapes import Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.argument_values import is_negative, is_no_probability, refuse
from tensorweft.ops._shared.convert import backend_of, cast, classify, convert_to_tensor, shape_of
from tensorweft.ops._shared.host_operands import is_placed
from tensorweft.ops._shared.scalars import draws_arrays
from tensorweft.ops._shared.views import deliver
from tensorweft.ops.assertions import RANGES, forbid, within
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.dtypes import finfo
from tensorweft.ops.elementwise import log
from tensorweft.ops.indexing.gathering import take
from tensorweft.ops.manipulation.reshaping import moveaxis
from tensorweft.ops.random.samplers import draw_normal, draw_uniform, float_dtype, known_numbers, layout
from tensorweft.ops.random.streams import OwnStream
from tensorweft.ops.sorting.basic import top_k

_LOW_WORD = 2**32 - 1
_WEIGHT_BITS = 40  # a probability is counted in units of 2**-40
_SUM_TOLERANCE = 2**-11.5  # the square root of float32's epsilon, as in NumPy


@op
def default_rng(seed: "int | Sequence[int] | Generator | None" = None) -> "Generator":
    """A `Generator` with a stream of its own. With no seed it starts from the system's entropy.

    >>> rng = tw.random.default_rng(0)
    >>> rng.integers(1, 7, size=(2, 3)).shape, sorted(rng.permutation(4).tolist())
    ((2, 3), [0, 1, 2, 3])
    """
    return seed if isinstance(seed, Generator) else Generator(seed)


def _condensed(seed: Any) -> int | None:
    """Reduce a NumPy seed, which may be several integers of any size, to one integer of 64 bits."""
    if seed is None:
        return None
    numbers = check.whole_numbers(seed, "seed")
    if any(each < 0 for each in numbers):
        raise invalid(ValueError, f"seed must be 0 or more, but got {brief(seed)}. Take it modulo 2**64.")
    if len(numbers) == 1 and numbers[0] < 2**64:
        return numbers[0]
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0])


class Generator:
    """Draws with the signatures of NumPy's Generator, on the device of their parameters or else the current one.

    Floats default to float32 and integers to int32. The numbers are not NumPy's for the same seed. Under `vmap` each
    example draws its own.

    >>> tw.random.Generator(1).normal(size=3).tolist() == tw.random.default_rng(1).normal(size=3).tolist()
    True
    """

    __module__ = "tensorweft.random"  # where pickles look for it

    def __init__(self, seed: int | Sequence[int] | None = None) -> None:
        self._stream = OwnStream(_condensed(seed))

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self._stream.as_seed(),)

    def _draw(self, shape: Shape, backend: Backend) -> Tensor:
        return self._stream.draw_for_each_example(shape, backend)

    @draws_arrays
    @op
    def random(
        self, size: ShapeLike | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
    ) -> Tensor:
        """Floats spread evenly over ``[0, 1)``."""
        return self._standard(draw_uniform, size, dtype, out)

    @draws_arrays
    @op
    def standard_normal(
        self, size: ShapeLike | None = None, dtype: DTypeLike | None = None, out: Tensor | None = None
    ) -> Tensor:
        """Normal floats with mean 0 and deviation 1."""
        return self._standard(draw_normal, size, dtype, out)

    def _standard(self, draw: Any, size: Any, dtype: Any, out: Tensor | None) -> Tensor:
        device = None
        if isinstance(out, Tensor):
            size, dtype, device = out.shape if size is None else size, out.dtype if dtype is None else dtype, out.device
        return deliver(draw(self._draw, size, {"first": 0, "second": 1}, dtype, device), out)

    @draws_arrays
    @op
    def uniform(self, low: TensorLike = 0.0, high: TensorLike = 1.0, size: ShapeLike | None = None) -> Tensor:
        """Floats spread evenly over ``[low, high)``."""
        return draw_uniform(self._draw, size, {"low": low, "high": high}, float_dtype(low=low, high=high), None)

    @draws_arrays
    @op
    def normal(self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: ShapeLike | None = None) -> Tensor:
        """Normal floats with mean `loc` and deviation `scale`."""
        return draw_normal(self._draw, size, {"loc": loc, "scale": scale}, float_dtype(loc=loc, scale=scale), None)

    @draws_arrays
    @op
    def integers(
        self,
        low: TensorLike,
        high: TensorLike | None = None,
        size: ShapeLike | None = None,
        dtype: DTypeLike = "int32",
        endpoint: bool = False,
    ) -> Tensor:
        """Integers spread evenly over ``[low, high)``, or ``[0, low)``. With `endpoint` the upper bound is included."""
        wanted = as_dtype(dtype)
        check.kind(wanted, "biu", "an integer dtype", "dtype")
        low, high = (0, low) if high is None else (low, high)
        shape, backend = layout(size, low=low, high=high)
        if 0 in shape:
            return zeros(shape, wanted, device=backend.device)
        first, last = _bound(low, 0, wanted, backend), _bound(high, int(not endpoint), wanted, backend)
        if not isinstance(first, Tensor) and not isinstance(last, Tensor) and np.any(first > last):
            message = f"there is no integer from low ({brief(low)}) up to high ({brief(high)})."
            raise invalid(ValueError, f"{message} Make high larger.")
        start, stop = _as_uint64(first, backend), _as_uint64(last, backend)
        if isinstance(first, Tensor) or isinstance(last, Tensor):
            shift = -_limits(wanted)[0]  # so that signed numbers are in order as uint64
            message = "there is no integer from low ({value}) up to high. Make high larger."
            forbid(start + shift > stop + shift, ValueError, message, cast(start, wanted))
        return cast(start + self._up_to(stop - start, shape, wide=wanted.itemsize == 8), wanted)

    def _up_to(self, top: Tensor, shape: Shape, *, wide: bool) -> Tensor:
        """Uniform integers from 0 to `top`, inclusive: ``floor((top + 1) * u)`` for a random fraction `u` of 96 bits.

        `top` fits in 32 bits unless `wide` is set.
        """
        words: list[Tensor] = list(cast(self._draw((3, *shape), top._value.backend), dtypes.uint64))
        low, digits = (top & _LOW_WORD) + 1, []
        carry: Any = 0
        for word in words:
            total: Tensor = word * low + carry
            digits.append(total)
            carry = total >> 32
        if wide:
            high, above, carry = top >> 32, [digits[1] & _LOW_WORD, digits[2] & _LOW_WORD, carry], 0
            for word, digit in zip(words, above, strict=True):
                total = word * high + digit + carry
                carry = total >> 32
        return total if wide else total >> 32

    @op
    def permutation(self, x: TensorLike, axis: int = 0) -> Tensor:
        """`x` in a random order along `axis`. An integer stands for ``arange(x)``."""
        if isinstance(x, int | np.integer):
            return self._order(max(int(x), 0), find_backend(None))
        x = convert_to_tensor(x, "x")
        if x.ndim == 0 and x.dtype.kind in "iu":
            return self._order(max(int(x), 0), x._value.backend)
        axis = check.axis(axis, x.ndim)
        return take(x, self._order(x.shape[axis], x._value.backend), axis)

    def _order(self, count: int, backend: Backend) -> Tensor:
        return self._draw(check.shape(2 * count), backend).view(dtypes.uint64).argsort()

    @op
    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put a tensor, a NumPy array or a list in a random order along `axis`, in place."""
        if isinstance(x, Tensor):
            x[...] = self.permutation(x, axis)
        elif isinstance(x, np.ndarray):
            axis = check.axis(axis, x.ndim)
            x[...] = x.take(self._order(x.shape[axis], find_backend("cpu")).numpy(), axis)
        elif isinstance(x, list) and axis == 0:
            x[:] = [x[i] for i in self._order(len(x), find_backend("cpu")).tolist()]
        else:
            message = f"x must be a tensor, a NumPy array, or a list with axis 0, but got {brief(x)} and axis {axis}."
            raise invalid(TypeError, f"{message} Use permutation.")

    @draws_arrays
    @op
    def choice(
        self,
        a: TensorLike,
        size: ShapeLike | None = None,
        replace: bool = True,
        p: TensorLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Tensor:
        """Pick along an axis of `a`, or from ``arange(a)``, evenly or with probabilities `p`. The order is random."""
        backend = backend_of([a, p]) or find_backend(None)
        pool = convert_to_tensor(a, "a", backend=backend) if shape_of(a, "a") else None
        length = check.length(a, "a") if pool is None else pool.shape[check.axis(axis, pool.ndim)]
        shape = check.shape(() if size is None else size)
        count, available = math.prod(shape), length if p is None else _possible(p, length)
        if count > available and not (replace and available):
            message = f"{count} cannot be drawn from {available} with replace={replace}."
            raise invalid(ValueError, f"{message} Draw fewer, or offer more.")
        if count == 0:
            picks = zeros(shape, dtypes.int32, device=backend.device)
        elif p is not None:
            if isinstance(source := classify(p, "p"), Tensor):
                _check_probabilities(convert_to_tensor(source, "p", backend=backend), 1 if replace else count)
            picks = self._weighted(convert_to_tensor(p, "p", dtype=dtypes.float32, backend=backend), shape, replace)
        elif replace:
            picks = cast(self._up_to(_as_uint64(length - 1, backend), shape, wide=False), dtypes.int32)
        else:
            picks = self._order(length, backend)[:count].reshape(shape)
        return picks if pool is None else take(pool, picks, axis)

    def _weighted(self, p: Tensor, shape: Shape, replace: bool) -> Tensor:
        if not replace:
            scores = log(p) + self._gumbel(p.shape, p._value.backend)
            return top_k(scores, math.prod(shape))[1].reshape(shape)
        ends = cast(p * 2.0**_WEIGHT_BITS, dtypes.uint64).cumsum()
        return ends.searchsorted(self._up_to(ends[-1] - 1, shape, wide=True), "right")

    def _gumbel(self, shape: Shape, backend: Backend) -> Tensor:
        inside = (cast(self._draw(shape, backend) >> 9, dtypes.float32) + 0.5) * 2.0**-23  # never 0 or 1
        return -log(-log(inside))

    @draws_arrays
    @op
    def bernoulli(self, p: TensorLike = 0.5, size: ShapeLike | None = None) -> Tensor:
        """Bools, each true with probability `p`."""
        shape, backend = layout(size, p=p)
        refuse(p, "p", is_no_probability, "must be from 0 to 1", "Pass a probability.")
        chance = convert_to_tensor(p, "p", dtype=working_dtype(float_dtype(p=p)), backend=backend)
        return cast(self._draw(shape, backend), dtypes.int64) < cast(chance * 2.0**32, dtypes.int64)

    @draws_arrays
    @op
    def categorical(self, logits: TensorLike, size: ShapeLike | None = None, axis: int = -1) -> Tensor:
        """Positions along `axis`, drawn with probabilities ``softmax(logits)``. The other axes broadcast to `size`."""
        logits = convert_to_tensor(logits, "logits")
        check.kind(logits.dtype, "biuf", "real", "logits")
        scores = moveaxis(cast(logits, working_dtype(logits.dtype)), axis, -1)
        shape = scores.shape[:-1] if size is None else check.shape(size)
        check.broadcasts_to(scores.shape[:-1], shape, "logits without its axis of categories")
        peak = scores.max(-1, keepdims=True)
        message = "the largest of each row of logits must be a number above -inf, but is {value}. Allow a category."
        forbid(~(peak > -math.inf), ValueError, message, peak)
        noise = self._gumbel(check.shape((*shape, scores.shape[-1])), logits._value.backend)
        return (scores - peak + noise).argmax(-1)


def _possible(p: TensorLike, length: int) -> int:
    """Check `p`, and count its nonzero elements. If `p` is a tensor, all are assumed to be nonzero."""
    known, shape = known_numbers(p, "p"), shape_of(p, "p")
    if shape != (length,):
        raise invalid(ValueError, f"p must have shape ({length},), but has {shape}. Give one for each element.")
    if known.size and not (known.min() >= 0 and abs(known.sum() - 1) <= _SUM_TOLERANCE):
        message = f"p must hold probabilities that sum to 1, but is {brief(p)} with sum {known.sum()}."
        raise invalid(ValueError, f"{message} Divide non-negative weights by their sum.")
    return int(np.count_nonzero(known)) if known.size else length


def _check_probabilities(p: Tensor, needed: int) -> None:
    """Assert that the tensor `p` is a distribution with at least `needed` nonzero elements."""
    remedy = "Divide non-negative weights by their sum."
    refuse(p, "p", is_negative, "must hold probabilities", remedy)
    tolerance = max(_SUM_TOLERANCE, finfo(p.dtype).eps ** 0.5 if p.dtype.kind == "f" else 0)
    total = p.sum(dtype=working_dtype(p.dtype))
    forbid(~(abs(total - 1) <= tolerance), ValueError, f"p must sum to 1, but has sum {{value}}. {remedy}", total)
    if needed > 1:
        message = f"{needed} cannot be drawn from {{value}} with replace=False. Draw fewer, or offer more."
        within((p > 0).sum(), needed, p.size, ValueError, message)


def _limits(dtype: dtypes.DType) -> tuple[int, int]:
    return RANGES.get(dtype, (0, 1))


def _bound(given: Any, less: int, dtype: dtypes.DType, backend: Backend) -> Any:
    """``given - less``, as a tensor if `given` is one, and else as Python integers that must fit in `dtype`."""
    least, most = _limits(dtype)
    if isinstance(source := classify(given, "the bounds"), Tensor):
        check.kind(source.dtype, "biu", "integers", "the bounds")
        if not is_placed(source) or source.dtype.kind == "b":
            wide = dtypes.uint64 if dtypes.uint64 in (source.dtype, dtype) else dtypes.int64
            source = convert_to_tensor(source, "the bounds", dtype=wide, backend=backend)
        message = f"the bounds must leave integers of {dtype} ({least} to {most}), but one is {{value}}."
        within(source, least + less, most + less, ValueError, f"{message} Widen the range or the dtype.")
        return cast(source, dtypes.int64) - less
    numbers = np.array(given, object)
    bounds = np.array([int(each) - less for each in numbers.flat], object).reshape(numbers.shape)
    if not all(least - less <= each <= most for each in bounds.flat):
        message = f"the bounds must fit in {dtype} ({least} to {most}), but got {brief(given)}."
        raise invalid(ValueError, f"{message} Choose a wider dtype.")
    return bounds


def _as_uint64(numbers: Any, backend: Backend) -> Tensor:
    wrapped = numbers if isinstance(numbers, Tensor) else np.array(numbers % 2**64, np.uint64)
    return convert_to_tensor(wrapped, "the bounds", dtype=dtypes.uint64, backend=backend)
