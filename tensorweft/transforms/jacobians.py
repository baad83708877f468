"""`jacfwd`, `jacrev` and `hessian`: one forward or backward pass, batched over the standard basis."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft.batching._shared import repeated
from tensorweft.engine.errors import invalid, prefixing_errors
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.creation.basic import eye
from tensorweft.ops.manipulation.reshaping import moveaxis, part
from tensorweft.transforms.autodiff.forward import flat_jvp
from tensorweft.transforms.autodiff.reverse import FlatFunction, flatten_for_argnums
from tensorweft.transforms.autodiff.tape import Recording, filled
from tensorweft.transforms.modules.journal import call_and_undo
from tensorweft.transforms.pytree.tree import refuse_composites
from tensorweft.transforms.vmap.interpreter import flat_vmap

Blocks = list[list[Tensor]]
"""A Jacobian in blocks: for each leaf of the result, its derivative in each leaf of the arguments."""


def _over_basis(linear: Callable[[list[Tensor]], list[Tensor]], likes: list[Tensor]) -> Blocks:
    """Apply `linear` to every unit vector of the space that `likes` span together.

    Block ``[i][j]`` is result ``j`` for the unit vectors of ``likes[i]``. It has the axes of ``likes[i]`` first.
    """
    *starts, count = itertools.accumulate((x.size for x in likes), initial=0)
    pairs = list(zip(likes, starts, strict=True))
    basis = [eye(count, x.size, -start, x.dtype, device=x.device).reshape(count, *x.shape) for x, start in pairs]
    results, batched = flat_vmap(linear, basis, [True] * len(basis), count)
    stacks = [y if flag else repeated(y, count) for y, flag in zip(results, batched, strict=True)]
    return [[part(y, 0, slice(at, at + x.size)).reshape(x.shape + y.shape[1:]) for y in stacks] for x, at in pairs]


def _forward(function: FlatFunction, holomorphic: bool) -> tuple[list[Tensor], Blocks]:
    _check_kinds(function.name, function.primals, "arguments", "c" if holomorphic else "f")
    ys: list[Tensor] = []

    def linear(tangents: list[Tensor]) -> list[Tensor]:
        ys[:], dys = flat_jvp(function.name, function, function.primals, tangents)
        _refuse_composites(function.name, function.result(ys))
        return filled(dys[: function.count], ys[: function.count])

    columns = _over_basis(linear, function.primals)
    pairs = [(column, range(x.ndim), range(-x.ndim, 0)) for column, x in zip(columns, function.primals, strict=True)]
    return ys, [[moveaxis(column[i], first, last) for column, first, last in pairs] for i in range(function.count)]


def _reverse(function: FlatFunction, holomorphic: bool) -> tuple[list[Tensor], Blocks]:
    xs = function.primals
    recording = Recording(function.name, function, xs, [True] * len(xs))
    ys, for_aux = recording.results[: function.count], [None] * (len(recording.results) - function.count)
    _refuse_composites(function.name, function.result(ys))
    _check_kinds(function.name, ys, "results", "c" if holomorphic else "f")
    return recording.results, _over_basis(
        lambda dys: filled(call_and_undo(recording.pull_back, [*dys, *for_aux]), xs), ys
    )


def _refuse_composites(name: str, tree: Any) -> None:
    with prefixing_errors(name):
        refuse_composites(tree, "a Jacobian", "Pass and return its values, and use with_values inside")


def _check_kinds(name: str, xs: list[Tensor], what: str, kind: str) -> None:
    for x in xs:
        if x.dtype.kind != kind:
            rule = f"with holomorphic=True the {what} must be complex" if kind == "c" else f"the {what} must be floats"
            remedy = "Pass holomorphic=True, or use jvp or vjp." if x.dtype.kind == "c" else "Convert it with astype."
            raise invalid(TypeError, f"{rule}, but one is {x.dtype} of shape {x.shape}. {remedy}", name)


def _jacobian(
    name: str,
    mode: Callable[..., tuple[list[Tensor], Blocks]],
    fun: Any,
    argnums: Any,
    has_aux: bool,
    holomorphic: bool,
) -> Callable[..., Any]:
    choose = flatten_for_argnums(name, fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function = choose(*args, **kwargs)
        _refuse_composites(name, function.composites)
        ys, blocks = mode(function, holomorphic)
        if holomorphic:
            _check_kinds(name, function.primals + ys[: function.count], "arguments and results", "c")
        tree = function.result(function.gradients.tree([y._snapshot() for y in row]) for row in blocks)
        return (tree, function.aux(ys)) if has_aux else tree

    return jacobian


def jacfwd(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The Jacobian of `fun`, column by column, which suits few inputs. It has the result's axes, then the argument's.

    For pytrees it is a pytree like the result, whose leaves are pytrees like the arguments. `holomorphic` promises that
    `fun`, from complex numbers to complex numbers, has a complex derivative. `argnums` and `has_aux` are as in `grad`.

    >>> tw.jacfwd(lambda x: x * x[0])(tw.array([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    return _jacobian("jacfwd", _forward, fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The same as `jacfwd`, but row by row, which suits few outputs.

    >>> tw.jacrev(lambda x: x * x[0])(tw.array([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    return _jacobian("jacrev", _reverse, fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """The second derivatives of `fun`, as ``jacfwd(jacrev(fun))`` gives them.

    >>> tw.hessian(lambda x: x[0] ** 2 * x[1])(tw.array([2.0, 3.0])).tolist()
    [[6.0, 4.0], [4.0, 0.0]]
    """
    first = _jacobian("hessian", _reverse, fun, argnums, has_aux, holomorphic)
    return _jacobian("hessian", _forward, first, argnums, has_aux, holomorphic)
