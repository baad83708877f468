"""Forward mode: `jvp`. Each kernel's tangent is derived from its gradient rule, so no kernel needs a second rule."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine.arguments import replace_tensors
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.execute import decompose
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.registry import GRADIENTS
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.engine.tracing.interpreter import (
    Attrs,
    HigherOrderPrimitive,
    Inputs,
    Interpreter,
    OptionalTensors,
    each_tensor,
)
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.manipulation.reshaping import broadcast_to
from tensorweft.transforms.autodiff.reverse import FlatFunction, leaves_like
from tensorweft.transforms.autodiff.tape import (
    ListFunction,
    Recording,
    Transposing,
    check_not_overtaken,
    filled,
    has_rule,
    presence,
    present,
    spread,
)
from tensorweft.transforms.modules.journal import call_and_undo
from tensorweft.transforms.pytree.tree import check_same_structures, composites, elements, with_derivatives
from tensorweft.transforms.validation import check_callable

# In general a tangent comes from transposing the gradient rule. Two kinds of kernel have a shortcut: an elementwise
# rule is its own transpose, and a linear kernel is its own derivative.
_DIAGONAL = names.ELEMENTWISE | {names.Cast, names.Clip, names.Where}
_LINEAR = names.VIEWS | {names.CumSum, names.Fill, names.ScatterAdd, names.Sum, names.Take}


class Dual(Traced):
    """The tracer of forward mode: a primal, `inner`, with its tangent."""

    __slots__ = ("tangent",)

    def __init__(self, forward: JvpInterpreter, inner: Value, tangent: Value) -> None:
        super().__init__(forward, inner)
        self.tangent = tangent


class JvpInterpreter(Interpreter):
    def __init__(self, name: str) -> None:
        GRADIENTS.load_built_ins()
        super().__init__(name)

    def wrap(self, x: Tensor, tangent: Tensor | None) -> Tensor:
        value = x._current().alias()
        return Tensor(value if tangent is None else Dual(self, value, tangent._current().alias()))

    def split(self, xs: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor | None]]:
        """The primals of `xs`, as the next interpreter sees them, and their tangents. None stands for zero."""
        primals, tangents = [], []
        for value in [x._current() for x in xs]:
            dual = value if type(value) is Dual and value.interpreter is self else None
            primals.append(Tensor((dual.inner if dual else value).alias()))
            tangents.append(Tensor(dual.tangent.alias()) if dual else None)
        return primals, tangents

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        if not has_rule(name) and (decomposed := decompose(name, inputs, attrs)) is not NotImplemented:
            return decomposed
        xs, tangents = self.split(list(each_tensor(inputs)))
        several = False

        def run(xs: list[Tensor]) -> Sequence[Tensor]:
            nonlocal several
            result: Any = ENGINE.run_kernel(name, replace_tensors(inputs, xs), attrs)
            several = type(result) is tuple
            return tuple(result) if several else [result]

        built_in = name in GRADIENTS and not GRADIENTS[name].from_plugin
        dys: OptionalTensors
        if built_in and name in _LINEAR:
            ys, moved = run(xs), [x if dx is None else dx for x, dx in zip(xs, tangents, strict=True)]
            dys = run(moved) if ys[0].dtype.kind in "fc" else [None]
        elif built_in and name in _DIAGONAL and all(x.dtype.kind != "c" for x in xs) and name != names.Complex:
            ys = run(xs)
            dys = [
                _elementwise_tangent(
                    name, ys[0], {**replace_tensors(inputs, xs), **attrs}, replace_tensors(inputs, tangents)
                )
            ]
        else:
            ys, dys = _jvp_by_transposing(self.name, run, xs, tangents)
        results = tuple(map(self.wrap, ys, dys))
        return results if several else results[0]

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        xs, tangents = self.split(xs)
        made, found = primitive.jvp(xs, tangents) or _jvp_by_transposing(self.name, primitive, xs, tangents)
        check_not_overtaken(self, made)
        # A Python function in the primitive may close over this interpreter's tracers. Add the tangents from those.
        ys, enclosed = self.split(made)
        dys = spread(self.split(present(found))[0], presence(found))
        return [self.wrap(y, add_optional(*shares)) for y, *shares in zip(ys, dys, enclosed, strict=True)]


def add_optional(*terms: Tensor | None) -> Tensor | None:
    """The sum of the terms that are not None, or None if they all are."""
    return functools.reduce(operator.add, present(terms)) if any(presence(terms)) else None


def _elementwise_tangent(
    name: str, y: Tensor, arguments: dict[str, Any], tangents: dict[str, Tensor | None]
) -> Tensor | None:
    """The tangent of an elementwise kernel, from applying its gradient rule to each input's tangent."""
    if y.dtype.kind not in "fc":
        return None
    terms, pullbacks = [], GRADIENTS[name](y, frozenset(tangents), **arguments)
    for key, tangent in tangents.items():
        if tangent is not None:
            tangent = tangent if tangent.shape == y.shape else broadcast_to(tangent, y.shape)
            if pullback := pullbacks.get(key):
                terms.append(cast(pullback(tangent), y.dtype))
    return add_optional(*terms)


def _jvp_by_transposing(
    name: str, function: ListFunction, xs: list[Tensor], tangents: OptionalTensors
) -> tuple[list[Tensor], OptionalTensors]:
    """The results of `function` and their tangents, from differentiating its backward pass.

    The backward pass is linear in the cotangents: it computes ``J.T @ dy``. So its own backward pass, taken at any `dy`
    (here zeros), computes ``J @ tangent``.
    """
    first = Recording(name, function, xs, presence(tangents))
    has_output = [output is not None for output in first.outputs]
    seeds: list[Tensor | None] = []

    def backward(dys: list[Tensor]) -> list[Tensor]:
        # Undo what a custom rule assigns, since it would come from the dummy cotangents.
        dxs = call_and_undo(first.pull_back, spread(dys, has_output))
        seeds.extend(tangent for tangent, dx in zip(tangents, dxs, strict=True) if dx is not None)
        return present(dxs)

    dummies = [broadcast_to(zeros((), y.dtype, device=y.backend.device), y.shape) for y in filter(None, first.outputs)]
    second = Recording(name, backward, dummies, [True] * len(dummies), Transposing)
    found = iter(second.pull_back(seeds))
    return first.results, [next(found) if flag else None for flag in has_output]


def flat_jvp(
    name: str, function: ListFunction, xs: Sequence[Tensor], tangents: OptionalTensors
) -> tuple[list[Tensor], OptionalTensors]:
    """`jvp` on flat lists: the results of `function`, and their tangents."""
    forward = JvpInterpreter(name)
    try:
        return forward.split(function([forward.wrap(*pair) for pair in zip(xs, tangents, strict=True)]))
    finally:
        forward.ended = True


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Run ``fun(*primals)``, and return its result and that result's derivative along `tangents`.

    With `has_aux`, `fun` returns ``(result, aux)``, and `aux` is returned third. An integer result's tangent is zero.

    >>> y, slope = tw.jvp(lambda x: x**3, (2.0,), (10.0,))
    >>> y.item(), slope.item()
    (8.0, 120.0)
    """
    check_callable(fun, "jvp")
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        message = f"primals and tangents must be tuples, but are {brief(primals)} and {brief(tangents)}."
        raise invalid(TypeError, f"{message} Write jvp(f, (x,), (dx,)).", "jvp")
    function = FlatFunction("jvp", lambda given, _: fun(*given), primals, [tangents], has_aux)
    if function.composites:
        check_same_structures(primals, tangents, "jvp")
    with prefixing_errors("jvp"):
        directions = leaves_like(function.gradients.pattern(function.primals), tangents, "a tangent", "its primal")
    ys, dys = flat_jvp("jvp", function, function.primals, directions)
    result, slopes = function.result(ys), function.result(filled(dys[: function.count], ys[: function.count]))
    results = result, with_derivatives(result, composites(result), elements(slopes))
    return (*results, function.aux(ys)) if has_aux else results
