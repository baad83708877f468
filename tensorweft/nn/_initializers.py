"""The functions of `tw.nn.initializers`."""

import math
from collections.abc import Callable
from typing import Protocol

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.shapes import Shape, ShapeLike
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import full
from tensorweft.ops.elementwise import where
from tensorweft.ops.factorization.basic import qr
from tensorweft.ops.random import samplers

_TRUNCATED_DEVIATION = 0.8796256610342398  # of a standard normal that is truncated at ±2


class Initializer(Protocol):
    """Makes a tensor. `dtype` defaults to the one that the initializer was given, or else to the default float."""

    def __call__(
        self, shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
    ) -> Tensor: ...


def _initializer(
    make: Callable[[Shape, DType, DeviceLike | None], Tensor], default_dtype: DTypeLike | None
) -> Initializer:
    default_dtype = None if default_dtype is None else as_dtype(default_dtype)

    @op
    def init(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None) -> Tensor:
        wanted = next(x for x in (dtype, default_dtype, float) if x is not None)
        return make(check.shape(shape), as_dtype(wanted), device)

    return init


@op
def constant(value: TensorLike, dtype: DTypeLike | None = None) -> Initializer:
    """Fills with `value`, broadcast to the shape.

    >>> tw.nn.initializers.constant([1, 2])((2, 2)).tolist()
    [[1.0, 2.0], [1.0, 2.0]]
    """
    return _initializer(lambda shape, dtype, device: full(shape, value, dtype, device=device), dtype)


@op
def zeros(dtype: DTypeLike | None = None) -> Initializer:
    """Fills with 0.

    >>> tw.nn.initializers.zeros()(2, "int8").tolist()
    [0, 0]
    """
    return constant(0, dtype)


@op
def ones(dtype: DTypeLike | None = None) -> Initializer:
    """Fills with 1.

    >>> tw.nn.initializers.ones()(2).tolist()
    [1.0, 1.0]
    """
    return constant(1, dtype)


def _sampling(
    draw: Callable[..., Tensor], a: float, b: float, seed: int | None, dtype: DTypeLike | None
) -> Initializer:
    return _initializer(lambda shape, dtype, device: draw(shape, a, b, dtype, seed, device=device), dtype)


@op
def random_uniform(
    minval: float = 0, maxval: float = 1, seed: int | None = None, dtype: DTypeLike | None = None
) -> Initializer:
    """Draws from `tw.random.uniform`.

    >>> bool(tw.nn.initializers.random_uniform(5, 6)(9).min() >= 5)
    True
    """
    return _sampling(samplers.uniform, minval, maxval, seed, dtype)


@op
def random_normal(
    mean: float = 0, stddev: float = 1, seed: int | None = None, dtype: DTypeLike | None = None
) -> Initializer:
    """Draws from `tw.random.normal`.

    >>> tw.nn.initializers.random_normal(stddev=0.02)((4, 2)).shape
    (4, 2)
    """
    return _sampling(samplers.normal, mean, stddev, seed, dtype)


@op
def truncated_normal(
    mean: float = 0, stddev: float = 1, seed: int | None = None, dtype: DTypeLike | None = None
) -> Initializer:
    """Draws from `tw.random.truncated_normal`, so within two standard deviations.

    >>> bool(tw.nn.initializers.truncated_normal()(99).max() <= 2)
    True
    """
    return _sampling(samplers.truncated_normal, mean, stddev, seed, dtype)


@op
def variance_scaling(
    scale: float = 1.0,
    mode: str = "fan_in",
    distribution: str = "normal",
    seed: int | None = None,
    dtype: DTypeLike | None = None,
) -> Initializer:
    """Draws with variance ``scale / fan``, where `mode` picks the fan: "fan_in", "fan_out" or "fan_avg".

    `distribution` is "normal", "truncated_normal" or "uniform". Both fans of a vector are its length.

    >>> round(tw.nn.initializers.variance_scaling(4, "fan_out", seed=0)((100, 50)).std().item(), 1)
    0.2
    """
    check.one_of(mode, ("fan_in", "fan_out", "fan_avg"), "mode")
    check.one_of(distribution, ("normal", "truncated_normal", "uniform"), "distribution")
    if not scale >= 0:
        raise invalid(ValueError, f"scale must not be negative, but got {brief(scale)}. Pass the gain's square.")

    def make(shape: Shape, dtype: DType, device: DeviceLike | None) -> Tensor:
        outputs, inputs = (each * math.prod(shape[2:]) for each in (*shape, *shape, 1, 1)[:2])
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[mode]
        deviation = math.sqrt(scale / (fan or 1))
        if distribution == "uniform":
            return samplers.uniform(shape, -(3**0.5) * deviation, 3**0.5 * deviation, dtype, seed, device=device)
        if distribution == "normal":
            return samplers.normal(shape, 0, deviation, dtype, seed, device=device)
        return samplers.truncated_normal(shape, 0, deviation / _TRUNCATED_DEVIATION, dtype, seed, device=device)

    return _initializer(make, dtype)


@op
def glorot_uniform(seed: int | None = None, dtype: DTypeLike | None = None) -> Initializer:
    """Uniform within ``±sqrt(6 / (fan_in + fan_out))``: PyTorch's `xavier_uniform_`.

    >>> round(tw.nn.initializers.glorot_uniform(0)((100, 100)).std().item(), 2)
    0.1
    """
    return variance_scaling(1, "fan_avg", "uniform", seed, dtype)


@op
def glorot_normal(seed: int | None = None, dtype: DTypeLike | None = None) -> Initializer:
    """Normal with variance ``2 / (fan_in + fan_out)``: PyTorch's `xavier_normal_`.

    >>> round(tw.nn.initializers.glorot_normal(0)((100, 100)).std().item(), 2)
    0.1
    """
    return variance_scaling(1, "fan_avg", "normal", seed, dtype)


@op
def he_uniform(seed: int | None = None, dtype: DTypeLike | None = None) -> Initializer:
    """Uniform within ``±sqrt(6 / fan_in)``: PyTorch's `kaiming_uniform_`.

    >>> round(tw.nn.initializers.he_uniform(0)((50, 200)).std().item(), 2)
    0.1
    """
    return variance_scaling(2, "fan_in", "uniform", seed, dtype)


@op
def he_normal(seed: int | None = None, dtype: DTypeLike | None = None) -> Initializer:
    """Normal with variance ``2 / fan_in``: PyTorch's `kaiming_normal_`.

    >>> round(tw.nn.initializers.he_normal(0)((50, 200)).std().item(), 2)
    0.1
    """
    return variance_scaling(2, "fan_in", "normal", seed, dtype)


@op
def lecun_uniform(seed: int | None = None, dtype: DTypeLike | None = None) -> Initializer:
    """Uniform within ``±sqrt(3 / fan_in)``.

    >>> round(tw.nn.initializers.lecun_uniform(0)((100, 100)).std().item(), 2)
    0.1
    """
    return variance_scaling(1, "fan_in", "uniform", seed, dtype)


@op
def lecun_normal(seed: int | None = None, dtype: DTypeLike | None = None) -> Initializer:
    """Normal with variance ``1 / fan_in``.

    >>> round(tw.nn.initializers.lecun_normal(0)((100, 100)).std().item(), 2)
    0.1
    """
    return variance_scaling(1, "fan_in", "normal", seed, dtype)


@op
def orthogonal(gain: float = 1.0, seed: int | None = None, dtype: DTypeLike | None = None) -> Initializer:
    """`gain` times a random matrix with orthonormal rows, or columns if it is tall. Later axes are flattened.

    >>> w = tw.nn.initializers.orthogonal()((2, 5))
    >>> bool(tw.allclose(w @ w.T, tw.eye(2), atol=1e-5))
    True
    """

    def make(shape: Shape, dtype: DType, device: DeviceLike | None) -> Tensor:
        if len(shape) < 2:
            raise invalid(
                ValueError, f"an orthogonal tensor needs two axes or more, but the shape is {shape}. Add one."
            )
        rows, columns = shape[0], math.prod(shape[1:])
        check.kind(dtype, "f", "floating", "dtype")
        tall = max(rows, columns), min(rows, columns)
        q, r = qr(samplers.normal(tall, 0, 1, working_dtype(dtype), seed, device=device))
        q = where(r.diagonal() < 0, -q, q) * gain  # QR's own signs would bias the distribution
        return cast((q.T if rows < columns else q).reshape(shape), dtype)

    return _initializer(make, dtype)
