"""Reverse mode on pytrees: `grad`, `value_and_grad`, `vjp` and `stop_gradient`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.kernel_names import Fill, StopGradient
from tensorweft.ops._shared import check, views
from tensorweft.ops._shared.convert import backend_of, convert_to_tensor, scalar_beside
from tensorweft.ops._shared.scalars import as_array, as_parameter, as_scalar, is_array
from tensorweft.transforms.autodiff.arguments import Arguments
from tensorweft.transforms.autodiff.tape import Recording, filled, presence
from tensorweft.transforms.modules.copies import abstract_copy, abstract_tensor, copy_with_leaves, tree_map_tensors
from tensorweft.transforms.pytree.tree import check_same_structures, leaves, matching_leaves, tree_map, with_leaves
from tensorweft.transforms.validation import check_callable


class FlatFunction:
    """One call of a user's function on pytrees, as a function from a list of tensors to a list of tensors.

    It takes the differentiated leaves of `primals`. It returns the `count` leaves of the result, followed by the
    tensors in aux. The methods `result` and `aux` rebuild the pytrees from that list.
    """

    def __init__(
        self,
        name: str,
        call: Callable[[Any, Sequence[Any]], Any],
        primals: Any,
        others: Sequence[Any],
        has_aux: bool,
        several: bool = True,
    ) -> None:
        """`primals` is a sequence of arguments if `several` is set, and else a single argument.

        A tensor inside an argument, as opposed to one that is the whole argument, is marked as a parameter.
        """
        self.name, self._call, self._others, self._has_aux = name, call, others, has_aux
        self.arguments = arguments = Arguments(primals)
        self.gradients, self.composites = arguments.gradients, arguments.composites
        backend = backend_of(arguments.leaves) or backend_of(leaves(others))
        with prefixing_errors(name):
            self.primals = [_differentiable(x, backend) for x in arguments.differentiated]
        for x in arguments.differentiated:
            if (
                type(x) is Tensor
                and not x._value.shape
                and all(x is not y for y in (primals if several else [primals]))
            ):
                as_parameter(x)

    def __call__(self, xs: list[Tensor]) -> list[Tensor]:
        for x, primal in zip(xs, self.primals, strict=True):
            if primal._geometry:  # so that `x` reshapes as the primal does, and is a 0-d array if that is one
                views.like_view(x, primal._geometry._replace(writeable=True))
        backend = backend_of(xs)
        ys = self.arguments.call(lambda *given: self._flat(self._call(*given), backend), xs, self._others)
        self.arguments.check_threads(ys[: self.count], self.name)
        if TRACE.get():
            for x, primal in zip(xs, self.primals, strict=True):
                # The function depended on the strides. jit guards those if the argument has a view group, so give it
                # one.
                if x._view_group:
                    views.locked(primal)
        return ys

    def _flat(self, result: Any, backend: Any) -> list[Tensor]:
        with prefixing_errors(self.name):
            if self._has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                message = f"with has_aux=True the function must return a pair, but returned {brief(result)}."
                raise invalid(TypeError, f"{message} Return (result, aux).")
            result, aux = result if self._has_aux else (result, None)
            ys = [convert_to_tensor(y, "the result", backend=backend) for y in leaves(result)]
        self.count = len(ys)
        self._result, self._aux = (
            tree_map(lambda _: ..., result),
            None if aux is None else abstract_copy(aux, keep_others=True),
        )
        ys += [leaf for leaf in leaves(aux) if isinstance(leaf, Tensor)]
        self._arrays = [i for i, y in enumerate(ys) if i >= self.count and is_array(y)]
        return [y._snapshot() for y in ys]

    def result(self, ys: Iterable[Any]) -> Any:
        return with_leaves(self._result, ys)

    def aux(self, ys: Sequence[Tensor]) -> Any:
        for i in self._arrays:
            as_array(ys[i])
        remaining = iter(ys[self.count :])
        return tree_map_tensors(lambda _: next(remaining), self._aux)


class _Vjp:
    """One run of a user's function on a tape, and its backward pass to a pytree of gradients."""

    def __init__(self, function: FlatFunction, fun: Callable[..., Any]) -> None:
        self._gradients, self._likes = function.gradients, [abstract_tensor(x) for x in function.primals]
        self._flat = Recording(function.name, function, function.primals, [True] * len(self._likes))
        self.result, self.aux = function.result(self._flat.results), function.aux(self._flat.results)
        if not any(self._flat.outputs[: function.count]):
            function.arguments.check_unused(fun, function.name)

    def pull_back(self, cotangents: list[Tensor], *, once: bool, compact: bool = False) -> Any:
        for_aux = [None] * (len(self._flat.outputs) - len(cotangents))
        found = self._flat.pull_back([*cotangents, *for_aux], once=once, compact=compact)
        # For an unused sparse table, a dense gradient of zeros would make an optimizer update every row.
        if compact and not all(presence(found)):
            found = self._gradients.with_sparse_zeros(found)
        gradients = filled(found, self._likes)
        if self._gradients.is_bare:
            return as_scalar(gradients[0])
        # In a pytree they are 0-d arrays rather than scalars, so that a loop over it can scale them in place.
        return self._gradients.tree(list(map(as_array, gradients)))


def _differentiable(leaf: Any, backend: Any) -> Tensor:
    x = convert_to_tensor(leaf, "each differentiated argument", backend=backend)
    if x.dtype.kind not in "fc":
        message = f"differentiated arguments must be float or complex, but one is {x.dtype} of shape {x.shape}."
        raise invalid(TypeError, f"{message} Write 1.0 for 1, convert with astype, or leave it out of argnums.")
    return x


def flatten_for_argnums(name: str, fun: Callable[..., Any], argnums: Any, has_aux: bool) -> Callable[..., FlatFunction]:
    """Return a function that makes a `FlatFunction` of each call of `fun`, differentiated in `argnums`."""
    check_callable(fun, name)
    with prefixing_errors(name):
        numbers = check.whole_numbers(argnums, "argnums")
    several = check.holds_several(argnums)

    def choose(*args: Any, **kwargs: Any) -> FlatFunction:
        positions = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
        if len(set(positions)) != len(numbers):
            message = f"argnums ({argnums}) must name different positional arguments, but the call has {len(args)}."
            raise invalid(TypeError, f"{message} Pass those arguments by position, or correct argnums.", name)

        def call(chosen: Any, others: Sequence[Any]) -> Any:
            replaced = dict(zip(positions, chosen if several else [chosen], strict=True))
            given = [replaced.get(i, other) for i, other in enumerate(others)]
            return fun(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

        primals = tuple(args[i] for i in positions)
        others = [None if i in positions else each for i, each in enumerate([*args, *kwargs.values()])]
        return FlatFunction(name, call, primals if several else primals[0], others, has_aux, several)

    return choose


def _value_and_grad(name: str, fun: Callable[..., Any], argnums: Any, has_aux: bool) -> Callable[..., Any]:
    choose = flatten_for_argnums(name, fun, argnums, has_aux)

    def differentiate(*args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        recording = _Vjp(choose(*args, **kwargs), fun)
        value = recording.result
        if not isinstance(value, Tensor) or value.shape or value.dtype.kind != "f":
            got = f"{value.dtype} of shape {value.shape}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            message = f"the function must return a float scalar, but returned {got}."
            raise invalid(TypeError, f"{message} Reduce it with sum or mean, or use vjp or has_aux=True.", name)
        one = ENGINE.run_kernel(Fill, {"x": scalar_beside(value, 1, "one")}, {"shape": ()})
        return value, recording.aux, recording.pull_back([one], once=True, compact=True)

    return differentiate


def grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The gradient of `fun`, which returns a scalar, with respect to the positional arguments `argnums`.

    With `has_aux`, `fun` returns ``(scalar, aux)`` and the new function returns ``(gradient, aux)``.

    >>> cube = lambda x: x**3
    >>> tw.grad(cube)(2.0).item(), tw.grad(tw.grad(cube))(2.0).item()
    (12.0, 12.0)
    """
    differentiate = _value_and_grad("grad", fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, grads = differentiate(*args, **kwargs)
        return (grads, aux) if has_aux else grads

    return gradient


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the new function returns ``(value, gradient)``, or ``((value, aux), gradient)``.

    >>> value, grads = tw.value_and_grad(lambda p: p["w"] * p["b"])({"w": 2.0, "b": 3.0})
    >>> value.item(), grads["w"].item(), grads["b"].item()
    (6.0, 3.0, 2.0)
    """
    differentiate = _value_and_grad("value_and_grad", fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, aux, grads = differentiate(*args, **kwargs)
        return (value, aux) if has_aux else value, grads

    return value_and_gradient


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Run ``fun(*primals)``, and return its result and a function from a cotangent to one for each primal.

    With `has_aux`, `fun` returns ``(result, aux)``, and `aux` is returned third.

    >>> y, pull_back = tw.vjp(lambda x: x * x, tw.array([1.0, 2.0]))
    >>> pull_back(tw.array([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    check_callable(fun, "vjp")
    recording = _Vjp(FlatFunction("vjp", lambda watched, _: fun(*watched), primals, (), has_aux), fun)
    pattern = tree_map(lambda y: y, recording.result)  # the caller may change the containers that it gets

    def pull_back(cotangent: Any) -> Any:
        check_same_structures(pattern, cotangent, "vjp")
        with prefixing_errors("vjp"):
            cotangents = leaves_like(pattern, cotangent, "the cotangent", "the result")
        return recording.pull_back(cotangents, once=False)

    return (recording.result, pull_back, recording.aux) if has_aux else (recording.result, pull_back)


def leaves_like(pattern: Any, tree: Any, name: str, counterpart: str) -> list[Tensor]:
    """The leaves of a tangent or cotangent `tree`, converted to and checked against the tensors in `pattern`."""
    found = []
    for like, leaf in zip(leaves(pattern), matching_leaves(pattern, tree, name), strict=True):
        x = convert_to_tensor(leaf, name, dtype=like.dtype, backend=like._value.backend)
        if x.shape != like.shape or x.device != like.device:
            message = (
                f"{name} (shape {x.shape} on {x.device}) must match {counterpart} ({like.shape} on {like.device})."
            )
            raise invalid(ValueError, f"{message} Reshape it, or move it with to_device.")
        found.append(x)
    return found


@op
def stop_gradient(x: Any) -> Any:
    """The same tensor, or pytree of tensors, as a constant: no gradient flows through it.

    >>> tw.grad(lambda x: x * tw.stop_gradient(x))(3.0).item()
    3.0
    """
    if type(x) is Tensor:
        return ENGINE.run_kernel(StopGradient, {"x": x}, {})
    return copy_with_leaves(
        x, [ENGINE.run_kernel(StopGradient, {"x": convert_to_tensor(leaf, "x")}, {}) for leaf in leaves(x)]
    )
