"""`assert_allclose` and `check_grads`."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.backends.devices import DeviceLike, find_backend, set_backend
from tensorweft.engine.backends.fallback import fallbacks_allowed
from tensorweft.engine.profiling.profile import profile
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared.convert import convert_to_tensor
from tensorweft.testing._conformance import listed_backends
from tensorweft.transforms.autodiff.reverse import vjp
from tensorweft.transforms.pytree.tree import leaves, tree_map, with_leaves


def _numbers(x: TensorLike) -> NDArray[Any]:
    array = np.asarray(x)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def assert_allclose(actual: TensorLike, expected: TensorLike, *, rtol: float = 1e-5, atol: float = 0.0) -> None:
    """Raise AssertionError unless the shapes are equal and the elements close. NaN equals NaN.

    >>> tw.testing.assert_allclose(tw.sqrt([4.0, 2.0]), [2.0, 2**0.5])
    """
    got, want = _numbers(actual), _numbers(expected)
    if got.shape != want.shape:
        raise AssertionError(f"assert_allclose: the shape is {got.shape}, but {want.shape} was expected.")
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def check_grads(
    fun: Callable[..., Any],
    args: Sequence[Any],
    order: int = 2,
    *,
    rtol: float = 1e-5,
    eps: float = 1e-5,
    backends: Iterable[DeviceLike] | None = None,
) -> None:
    """Raise AssertionError unless the derivatives of `fun` at `args`, up to `order`, match finite differences.

    The differences are taken in float64 with step `eps`, so `fun` must follow the dtype of its arguments. The
    derivatives are taken in the dtypes of `args`, and must agree within `rtol` of the size of the terms that make
    them up. Where those vanish, the size of fun's results counts instead, up to 1.

    With `backends` the check runs on each of those in turn, as the current backend and with `args` moved there.
    It then fails too if `fun` or a derivative falls back to the CPU.

    >>> tw.testing.check_grads(lambda x, y: tw.tanh(x * y), (tw.array([0.5, 1.0]), tw.array(2.0)))
    """
    inputs = tree_map(lambda leaf: convert_to_tensor(leaf, "args", "check_grads"), tuple(args))
    if backends is None:
        _check_derivatives(fun, inputs, order, rtol, eps)
        return
    before = find_backend(None).device
    for backend in listed_backends(backends, "check_grads"):
        set_backend(backend.device)
        try:
            moved = tree_map(operator.methodcaller("to_device", backend.device), inputs)
            with fallbacks_allowed():
                fallbacks = _check_derivatives(fun, moved, order, rtol, eps, f" on {backend.name}")
        finally:
            set_backend(before)
        if fallbacks:
            raise AssertionError(
                f"check_grads: {fallbacks[0]} fell back to the CPU, so {backend.name} was not checked."
            )


def _check_derivatives(
    fun: Callable[..., Any], inputs: Any, order: int, rtol: float, eps: float, where: str = ""
) -> list[str]:
    """Check each order in turn. Returns the kernels that fell back, apart from those in the finite differences."""
    fallbacks: list[str] = []
    rng = np.random.default_rng(0)
    floor = 0.0
    for derivative in range(1, order + 1):
        results = [_numbers(y) for y in leaves(fun(*tree_map(Tensor.copy, inputs)))]
        floor = min(floor + sum(np.abs(y).sum(dtype=float) for y in results), 1.0)
        weights = [rng.standard_normal(y.shape) for y in results]
        gradient = _pulled_back(fun, weights)
        with profile() as seen:
            gradients = leaves(gradient(*inputs))
        fallbacks += seen.fallbacks
        for i, slopes in enumerate(gradients):
            direction = rng.standard_normal(slopes.shape)
            terms = _numbers(slopes) * direction
            estimate = _slope(fun, inputs, i, direction, weights, eps)
            if not abs(terms.sum() - estimate) <= rtol * max(np.abs(terms).sum(), floor):
                raise AssertionError(
                    f"check_grads: derivative {derivative}{where} along a random direction in input {i} is "
                    f"{terms.sum()}, but finite differences give {estimate}."
                )
        fun = gradient
    return fallbacks


def _pulled_back(fun: Callable[..., Any], weights: list[NDArray[Any]]) -> Callable[..., Any]:
    def gradient(*args: Any) -> Any:
        result, pull_back = vjp(fun, *args)
        return pull_back(with_leaves(result, weights))

    return gradient


def _slope(
    fun: Callable[..., Any], inputs: Any, i: int, direction: NDArray[Any], weights: list[NDArray[Any]], eps: float
) -> float:
    """The central difference of the weighted sum of fun's results, as input `i` moves along `direction`."""

    def height(step: float) -> float:
        points: list[Tensor] = [x.astype("float64") for x in leaves(inputs)]
        points[i] = points[i] + step * direction
        results = leaves(fun(*with_leaves(inputs, points)))
        return float(sum((_numbers(y) * weight).sum() for y, weight in zip(results, weights, strict=True)))

    with fallbacks_allowed():
        return (height(eps) - height(-eps)) / (2 * eps)
