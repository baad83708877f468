"""`grad` and its family. Arguments and results may be nested lists, tuples and dicts of tensors."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorweft.engine.core import ENGINE
from tensorweft.engine.errors import brief, invalid, sign
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import StopGradient
from tensorweft.ops import check
from tensorweft.ops.convert import backend_of, convert_to_tensor
from tensorweft.ops.creation import ones_like, zeros_like
from tensorweft.transforms.tape import Tape
from tensorweft.transforms.tree import leaves, matching_leaves, tree_map, with_leaves


@contextlib.contextmanager
def _signed(name: str) -> Iterator[None]:
    """Sign errors as `op` does. That cannot wrap a transform: errors in the user's function keep their own op."""
    try:
        yield
    except Exception as error:
        sign(error, name)
        raise


class _Recording:
    """One run of a function on a tape."""

    def __init__(self, name: str, call: Callable[[Any], Any], primals: Any, others: Any, has_aux: bool) -> None:
        self.tape = tape = Tape(name)
        backend = backend_of(leaves(primals)) or backend_of(leaves(others))
        with _signed(name):
            self.inputs = tree_map(lambda x: tape.watch(_differentiable(x, backend)), primals)
        try:
            # Fresh cells, since the function may write to its arguments.
            result = call(tree_map(Tensor._snapshot, self.inputs))
            with _signed(name):
                if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                    message = f"with has_aux=True the function must return a pair, but returned {brief(result)}."
                    raise invalid(TypeError, f"{message} Return (result, aux).")
                result, aux = result if has_aux else (result, None)
                backend = backend_of(leaves(self.inputs))
                self.outputs = tree_map(
                    lambda y: convert_to_tensor(y, "the result", backend=backend)._snapshot(), result
                )
            self.result = tree_map(tape.unwrap, self.outputs)
            self.aux = tree_map(lambda leaf: tape.unwrap(leaf) if isinstance(leaf, Tensor) else leaf, aux)
        finally:
            tape.ended = True

    def pull_back(self, cotangents: list[Tensor], *, once: bool) -> Any:
        pairs = zip(map(self.tape.taped, leaves(self.outputs)), cotangents, strict=True)
        inputs = leaves(self.inputs)
        totals = self.tape.backward([(y, dy) for y, dy in pairs if y], [x._value for x in inputs], once=once)
        return with_leaves(
            self.inputs, (zeros_like(x) if g is None else g for x, g in zip(inputs, totals, strict=True))
        )


def _differentiable(leaf: Any, backend: Any) -> Tensor:
    x = convert_to_tensor(leaf, "each differentiated argument", backend=backend)
    if x.dtype.kind not in "fc":
        message = f"differentiated arguments must be float or complex, but one is {x.dtype} of shape {x.shape}."
        raise invalid(TypeError, f"{message} Write 1.0 for 1, convert with astype, or leave it out of argnums.")
    return x


def _check_callable(fun: object, name: str) -> None:
    if not callable(fun):
        raise invalid(TypeError, f"fun must be a function, but got {brief(fun)}. Write {name}(f)(x).", name)


def _value_and_grad(name: str, fun: Callable[..., Any], argnums: Any, has_aux: bool) -> Callable[..., Any]:
    _check_callable(fun, name)
    with _signed(name):
        numbers = check.whole_numbers(argnums, "argnums")
    several = check.holds_several(argnums)

    def differentiate(*args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        positions = [number % len(args) for number in numbers if -len(args) <= number < len(args)]
        if len(set(positions)) != len(numbers):
            message = f"argnums ({argnums}) must name different positional arguments, but the call has {len(args)}."
            raise invalid(TypeError, f"{message} Pass those arguments by position, or correct argnums.", name)

        def call(chosen: tuple[Any, ...]) -> Any:
            replaced = dict(zip(positions, chosen, strict=True))
            return fun(*(replaced.get(i, argument) for i, argument in enumerate(args)), **kwargs)

        recording = _Recording(name, call, tuple(args[i] for i in positions), (args, kwargs), has_aux)
        value = recording.result
        if not isinstance(value, Tensor) or value.shape or value.dtype.kind != "f":
            got = f"{value.dtype} of shape {value.shape}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
            message = f"the function must return a float scalar, but returned {got}."
            raise invalid(TypeError, f"{message} Reduce it with sum or mean, or use vjp or has_aux=True.", name)
        grads = recording.pull_back([ones_like(value)], once=True)
        return value, recording.aux, grads if several else grads[0]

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
    _check_callable(fun, "vjp")
    recording = _Recording("vjp", lambda watched: fun(*watched), primals, None, has_aux)

    def pull_back(cotangent: Any) -> Any:
        with _signed("vjp"):
            given = matching_leaves(recording.outputs, cotangent, "the cotangent")
            cotangents = [_cotangent(y, dy) for y, dy in zip(leaves(recording.outputs), given, strict=True)]
        return recording.pull_back(cotangents, once=False)

    return (recording.result, pull_back, recording.aux) if has_aux else (recording.result, pull_back)


def _cotangent(y: Tensor, given: Any) -> Tensor:
    dy = convert_to_tensor(given, "the cotangent", dtype=y.dtype, backend=y._value.backend)
    if dy.shape != y.shape or dy.device != y.device:
        message = f"the cotangent (shape {dy.shape} on {dy.device}) must match the result ({y.shape} on {y.device})."
        raise invalid(ValueError, f"{message} Reshape it, or move it with to_device.")
    return dy


@op
def stop_gradient(x: Any) -> Any:
    """The same tensor, or tree of tensors, as a constant: no gradient flows through it.

    >>> tw.grad(lambda x: x * tw.stop_gradient(x))(3.0).item()
    3.0
    """
    return tree_map(lambda leaf: ENGINE.run_kernel(StopGradient, {"x": convert_to_tensor(leaf, "x")}, {}), x)
