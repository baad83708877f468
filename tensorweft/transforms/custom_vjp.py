"""`custom_vjp`: a function with a gradient rule of its own.

Under `grad` alone, the user's three functions (`fun`, `fwd` and `bwd`) run as plain Python. Under jit or vmap they are
traced, which finds the tensors that they close over and makes those inputs.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from tensorweft.batching._shared import repeated
from tensorweft.engine.backends.graph import Graph, Var, dependent_outputs
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE, HigherOrderPrimitive, OptionalTensors, Pullback
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import backend_of, convert_to_tensor
from tensorweft.ops.random.streams import is_split
from tensorweft.transforms.autodiff.arguments import leaf_locations
from tensorweft.transforms.autodiff.reverse import stop_gradient
from tensorweft.transforms.autodiff.tape import filled, presence, present, spread
from tensorweft.transforms.control.assignments import Assignments
from tensorweft.transforms.control.bodies import trace_optional, unique_tensors, with_captures, written_captures
from tensorweft.transforms.control.values import aligned_leaves, describe_trees
from tensorweft.transforms.jit.host_arguments import HostArgument
from tensorweft.transforms.modules.copies import (
    TreeCopy,
    abstract_copy,
    abstract_tensor,
    copy_with_leaves,
    modules_in,
    tree_map_tensors,
    uncopied,
)
from tensorweft.transforms.modules.lending import Lending
from tensorweft.transforms.pytree.tree import children, leaves, tied_leaves, tree_map, with_leaves
from tensorweft.transforms.staging.call import call_closed_graph, function_of, recompute_vjp
from tensorweft.transforms.staging.graphs import evaluate, pruned
from tensorweft.transforms.staging.tracing import ClosedGraph, trace_to_graph
from tensorweft.transforms.validation import check_functions
from tensorweft.transforms.vmap.interpreter import flat_vmap

T = TypeVar("T")

FlatBackward = Callable[[list[Tensor], list[Tensor]], OptionalTensors]
"""Maps the residuals and the cotangents of the results to the cotangents of the arguments."""
Forward = Callable[[list[Tensor], bool], tuple[list[Tensor], list[Tensor], FlatBackward]]
"""Maps the inputs, and whether side effects should run, to the outputs, the residuals and the backward pass."""

_IN_RULE = ContextVar("tensorweft_tracing_a_rule", default=False)


class custom_vjp:
    """`fun`, with the gradient that ``defvjp(fwd, bwd)`` gives it. Use it as a decorator.

    `fwd` takes the same arguments and returns ``(result, residuals)``. ``bwd(residuals, cotangent)`` returns a tuple
    with a cotangent for each argument, where None stands for zeros. The arguments at `nondiff_argnums` may be anything;
    they get no cotangent, and `bwd` takes them first.

    >>> @tw.custom_vjp
    ... def clipped(x):
    ...     return x
    >>> clipped.defvjp(lambda x: (x, None), lambda _, dy: (tw.clip(dy, -1, 1),))
    >>> tw.grad(lambda x: 5 * clipped(x))(2.0).item()
    1.0
    """

    fun: Callable[..., Any]
    fwd: Callable[..., Any] | None
    bwd: Callable[..., Any] | None
    nondiff_argnums: Sequence[int]

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: int | Sequence[int] = ()) -> None:
        check_functions("custom_vjp", fun=fun)
        functools.update_wrapper(self, fun, updated=())
        with prefixing_errors("custom_vjp"):
            self.nondiff_argnums = check.whole_numbers(nondiff_argnums, "nondiff_argnums")
        self.fun = fun
        self.fwd = None
        self.bwd = None

    def defvjp(self, fwd: Callable[..., tuple[Any, Any]], bwd: Callable[..., tuple[Any, ...]]) -> None:
        """Set the rule."""
        check_functions("defvjp", fwd=fwd, bwd=bwd)
        self.fwd, self.bwd = fwd, bwd

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = _FlatCall(self, _positional(self.fun, args, kwargs))
        xs, call.xs = call.xs, []
        in_vmap = is_split()  # even if no argument is batched, a closure may be
        if TRACE.get() is None and not in_vmap and all(x._current().readable for x in xs):
            ys = _EagerCustom(call)(xs)
        else:
            assignments = Assignments("custom_vjp")
            ys = assignments.run(lambda: _call_traced(call, xs, assignments))
        return copy_with_leaves(call.result, ys)


def _positional(fun: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if kwargs or getattr(fun, "__defaults__", None):
        bound = inspect.signature(fun).bind(*args, **kwargs)
        bound.apply_defaults()
        if by_name := sorted(kwargs.keys() & bound.kwargs.keys()):
            message = f"fwd and bwd know arguments by position, but {by_name[0]} has none. Make it positional."
            raise invalid(TypeError, message, "custom_vjp")
        return bound.args
    return args


def _is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not isinstance(leaf, HostArgument)


def _split_tensors(tree: Any) -> tuple[list[Tensor], Callable[[Sequence[Any]], Any]]:
    """The tensors in a pytree, and a function that rebuilds it around others without keeping these alive."""
    found = leaves(tree)
    mask = list(map(_is_tensor, found))
    rest = copy_with_leaves(
        tree, (abstract_tensor(leaf) if is_tensor else leaf for leaf, is_tensor in zip(found, mask, strict=True))
    )

    def rebuild(xs: Sequence[Any]) -> Any:
        pairs = zip(spread(xs, mask), leaves(rest), strict=True)
        return copy_with_leaves(rest, (leaf if x is None else x for x, leaf in pairs))

    return list(itertools.compress(found, mask)), rebuild


class _FlatCall:
    """The three functions of one call, on flat lists of tensors."""

    def __init__(self, custom: custom_vjp, args: tuple[Any, ...]) -> None:
        self.name = getattr(custom.fun, "__name__", "the function")
        if custom.fwd is None or custom.bwd is None:
            raise self.error(AttributeError, f"it has no rule. Give it one with {self.name}.defvjp(fwd, bwd).")
        self.fun, self.fwd, self.bwd = custom.fun, custom.fwd, custom.bwd
        if not all(-len(args) <= number < len(args) for number in custom.nondiff_argnums):
            message = f"nondiff_argnums {custom.nondiff_argnums} must name arguments, but the call has {len(args)}."
            raise self.error(TypeError, f"{message} Correct it.")
        self.fixed = {
            i: _stop_gradients(args[i]) for i in sorted(number % len(args) for number in custom.nondiff_argnums)
        }
        covered = [x for i, x in enumerate(args) if i not in self.fixed]
        self.xs, self._arguments = _split_tensors(covered)
        self._with_modules = _lending_caller(covered) if modules_in(covered) else None
        self.likes = list(map(abstract_tensor, self.xs))
        self.result: Any = ...
        """An abstract copy of the result, once `fun` or `fwd` has run."""

    def error(self, kind: type[Exception], message: str) -> Exception:
        return invalid(kind, f"for {self.name}, {message}", "custom_vjp")

    def _apply(self, function: Callable[..., Any], xs: list[Tensor], finish: Callable[[Any], T]) -> T:
        """Call `function` on the arguments rebuilt around `xs`, and pass its result to `finish`.

        `finish` must take snapshots, since it runs while the modules' tensors are still lent.
        """

        def call(args: list[Any]) -> T:
            for i, x in self.fixed.items():
                args.insert(i, x)
            return finish(function(*args))

        xs = [x._snapshot() for x in xs]
        if self._with_modules is None:
            return call(self._arguments(xs))
        result: T = self._with_modules(call, xs)
        return result

    def _flat(self, result: Any) -> list[Tensor]:
        backend = backend_of(self.likes)
        made = [convert_to_tensor(y, "a result", "custom_vjp", backend=backend)._snapshot() for y in leaves(result)]
        result = copy_with_leaves(result, made)
        if self.result is ...:
            self.result = abstract_copy(result)
        ys = aligned_leaves(self.result, result)
        if ys is None or describe_trees([ys]) != describe_trees([leaves(self.result)]):
            expected, got = describe_trees([self.result, result])
            raise self.error(TypeError, f"the result is {expected}, but fwd gives {got}. Return (result, residuals).")
        return ys

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return self._apply(self.fun, xs, self._flat)

    def forward(self, xs: list[Tensor]) -> tuple[list[Tensor], list[Tensor], FlatBackward]:
        return self._apply(self.fwd, xs, self._with_backward)

    def _with_backward(self, pair: Any) -> tuple[list[Tensor], list[Tensor], FlatBackward]:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            message = f"fwd must return a pair, but returned {brief(pair)}."
            raise self.error(TypeError, f"{message} Return (result, residuals).")
        residuals, rebuild = _split_tensors(pair[1])

        def backward(residuals: list[Tensor], dys: list[Tensor]) -> OptionalTensors:
            residuals, dys = ([x._snapshot() for x in each] for each in (residuals, dys))
            found = self.bwd(*self.fixed.values(), rebuild(residuals), with_leaves(self.result, dys))
            arguments = self._arguments(self.likes)
            if not isinstance(found, tuple | list) or len(found) != len(arguments):
                got = f"a tuple of {len(found)}" if isinstance(found, tuple | list) else describe_trees([found])[0]
                message = f"bwd must return a tuple with a cotangent for each of {len(arguments)} arguments"
                raise self.error(TypeError, f"{message}, but returned {got}. For one, write (dx,); for zeros, None.")
            dxs = list(self._cotangents(arguments, found))
            # A module's gradient repeats a tied weight's under each name. Count it once.
            repeats = tied_leaves(_only_tensors(arguments))
            return [None if i in repeats and dx is dxs[repeats[i]] else dx for i, dx in enumerate(dxs)]

        return self._flat(pair[0]), [x._snapshot() for x in residuals], backward

    def _cotangents(self, pattern: Any, found: Any) -> Iterator[Tensor | None]:
        """Yield a cotangent, or None, for each tensor in the arguments `pattern`, from what `bwd` returned."""
        if found is None or not any(map(_is_tensor, leaves(pattern))):
            yield from (None for leaf in leaves(pattern) if _is_tensor(leaf))
            return
        if isinstance(pattern, Tensor):
            if children(found) is None:
                dx = convert_to_tensor(found, "a cotangent", "custom_vjp", backend=pattern._value.backend)
                if dx.shape == pattern.shape:
                    yield dx
                    return
        elif (given := children(found)) and (parts := children(pattern)) and given.keys() == parts.keys():
            for key, subtree in parts.items():
                yield from self._cotangents(subtree, given[key])
            return
        expected, got = describe_trees([pattern, found])
        message = f"a cotangent must be like its argument, {expected}, but bwd returned {got}."
        raise self.error(ValueError, f"{message} Nest it alike, and sum over the axes that were broadcast.")


def _only_tensors(tree: Any) -> Any:
    return tree_map(lambda leaf: leaf if _is_tensor(leaf) else None, tree)


def _lending_caller(tree: Any) -> Callable[..., Any]:
    """Return ``call(function, xs)``, which calls `function` on `tree` with `xs` in place of its tensors.

    The modules in `tree` are passed as they are, with their tensors lent.
    """
    found = leaf_locations(tree)

    def call(function: Callable[[Any], T], xs: list[Tensor]) -> T:
        remaining = iter(xs)
        given = [next(remaining) if _is_tensor(location.leaf) else location.leaf for location in found]
        pairs: dict[int, tuple[Tensor, Tensor]] = {}
        for location, x in zip(found, given, strict=True):
            if location.outermost is not None and type(location.leaf) is Tensor:
                pairs.setdefault(id(location.leaf), (location.leaf, x))
        arguments = TreeCopy(tree, given, uncopied(modules_in(tree))).tree
        return Lending(None).run(pairs.values(), lambda: function(arguments))

    return call


def _stop_gradients(tree: Any) -> Any:
    if not any(map(_is_tensor, leaves(tree))):
        return tree
    return tree_map_tensors(lambda leaf: stop_gradient(leaf) if _is_tensor(leaf) else leaf, tree)


class _EagerCustom(HigherOrderPrimitive):
    """A call outside jit and vmap, where the user's functions need no tracing."""

    name = "Custom"

    def __init__(self, call: _FlatCall) -> None:
        self.call = call

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return self.call.run(xs)

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        ys, residuals, backward = self.call.forward(xs)
        likes = leaves(self.call.result)
        return ys, lambda dys: backward(residuals, filled(dys, likes))


class Custom(HigherOrderPrimitive):
    """A traced call.

    Its inputs are `arguments` tensors, followed by the captured ones. Its outputs are `results` tensors, followed by
    the new values of the captured tensors that it writes to. The user's rule gives the cotangents of the arguments.
    Those of the captured tensors come from differentiating `body`.
    """

    name = "Custom"
    body: Graph

    def __init__(self, body: Graph, forward: Forward, arguments: int, results: int) -> None:
        self.body, self.graphs, self.forward, self.arguments, self.count = body, [body], forward, arguments, results

    def without_effects(self) -> Custom:
        return Custom(pruned(self.body, False), lambda xs, _: self.forward(xs, False), self.arguments, self.count)

    def results(self, xs: list[Tensor]) -> Sequence[Var]:
        return self.body.outputs

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return evaluate(self.body, xs)

    def _captured(self, flags: list[bool]) -> list[bool]:
        return [False] * self.arguments + flags[self.arguments :]

    def depends_on(self, followed: list[bool]) -> list[bool]:
        by_rule = any(followed[: self.arguments])
        return [
            flag or (by_rule and i < self.count)
            for i, flag in enumerate(dependent_outputs(self.body, self._captured(followed)))
        ]

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        ys, residuals, backward = self.forward(xs, True)
        likes, captured = list(map(abstract_tensor, ys[: self.count])), self._captured(wanted)
        inputs = xs if any(dependent_outputs(self.body, captured)) else None

        def pullback(dys: OptionalTensors) -> OptionalTensors:
            dxs: list[Tensor | None] = [None] * len(wanted)
            if inputs:
                dxs = recompute_vjp(self.body, inputs, captured, dys)
            if any(wanted[: self.arguments]) and any(presence(dys[: self.count])):
                dxs[: self.arguments] = backward(residuals, filled(dys[: self.count], likes))
            return dxs

        return ys, pullback

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        flags: list[bool] = []

        def stacked(y: Tensor, has_axis: bool, needs_axis: bool = True) -> Tensor:
            return repeated(y, size) if needs_axis and not has_axis else y

        def body(xs: list[Tensor]) -> list[Tensor]:
            ys, found = flat_vmap(function_of(self.body), xs, batched, size)
            flags[:] = [True] * self.count + found[self.count :]  # each example has a cotangent of its own
            return list(map(stacked, ys, found, flags))

        def forward(xs: list[Tensor], effects: bool) -> tuple[list[Tensor], list[Tensor], FlatBackward]:
            backwards: list[FlatBackward] = []

            def one(xs: list[Tensor]) -> list[Tensor]:
                ys, residuals, inner_backward = self.forward(xs, effects)
                backwards.append(inner_backward)
                return ys + residuals

            def backward(residuals: list[Tensor], dys: list[Tensor]) -> OptionalTensors:
                mask: list[bool] = []

                def one(given: list[Tensor]) -> list[Tensor]:
                    dxs = backwards[0](given[: len(residuals)], given[len(residuals) :])
                    mask.extend(presence(dxs))
                    return present(dxs)

                dxs, varying = flat_vmap(one, residuals + dys, found[len(flags) :] + [True] * len(dys), size)
                pairs = zip(spread(list(map(stacked, dxs, varying)), mask), batched, strict=False)
                return [dx if dx is None or flag else dx.sum(0) for dx, flag in pairs]

            made, found = flat_vmap(one, xs, batched, size)
            return list(map(stacked, made, found, flags)), made[len(flags) :], backward

        closed = trace_to_graph(body, xs, "vmap")
        return Custom(closed.graph, forward, self.arguments, self.count)(xs), flags


class _Rule(NamedTuple):
    """The traced `fwd` and `bwd`."""

    forward: ClosedGraph
    backward: ClosedGraph
    has_cotangent: tuple[bool, ...]
    """For each argument, whether `bwd` returns a cotangent for it rather than None."""


def _trace_rule(call: _FlatCall, assignments: Assignments) -> _Rule:
    found: list[Any] = []

    def forward(xs: list[Tensor]) -> list[Tensor]:
        ys, residuals, backward = call.forward(xs)
        found.extend([len(ys), backward])
        return ys + residuals

    def both() -> _Rule:
        traced_fwd, made = trace_optional(assignments.tracked(forward), call.likes, "custom_vjp")
        count, backward = found
        inner_backward = assignments.tracked(lambda given: backward(given[count:], given[:count]), is_branch=False)
        traced_bwd, dxs = trace_optional(inner_backward, made, "custom_vjp")
        return _Rule(traced_fwd, traced_bwd, presence(dxs))

    return call_with(_IN_RULE, True, both)


def _call_traced(call: _FlatCall, xs: list[Tensor], assignments: Assignments) -> list[Tensor]:
    body = trace_to_graph(assignments.tracked(call.run), xs, "custom_vjp")
    rule = functools.cache(functools.partial(_trace_rule, call, assignments))
    arguments, count, tensors, changed = len(xs), len(leaves(call.result)), body.captured, written_captures(body)
    # Trace the rule now, to find what it captures. But a call inside a rule, as when fwd calls the function itself,
    # waits until its own rule is needed. An error in the rule waits until then too.
    if not _IN_RULE.get():
        with contextlib.suppress(Exception):
            tensors = unique_tensors([*tensors, *rule().forward.captured, *rule().backward.captured])
            changed = unique_tensors([*changed, *written_captures(rule().forward)])
    positions = [i for i, tensor in enumerate(tensors) if any(tensor is each for each in changed)]

    def run(closed: ClosedGraph, xs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Run `fun`'s or `fwd`'s graph, and return its residuals and the outputs of `Custom`."""
        own = [x._snapshot() for x in xs[arguments:]]
        made = call_closed_graph(with_captures(closed, tensors, own), xs[:arguments])
        return made[count:], made[:count] + [own[i] for i in positions]

    def forward(xs: list[Tensor], effects: bool) -> tuple[list[Tensor], list[Tensor], FlatBackward]:
        traced_fwd, traced_bwd, mask = rule()
        residuals, ys = run(traced_fwd._replace(graph=pruned(traced_fwd.graph, effects)), xs)
        # What bwd only reads becomes a residual. A tensor that it writes to has to stay the original.
        read = {id(tensor) for tensor in traced_bwd.captured} - set(map(id, written_captures(traced_bwd)))
        used = [id(tensor) in read for tensor in tensors]
        residual_count = len(residuals)

        def backward(residuals: list[Tensor], dys: list[Tensor]) -> OptionalTensors:
            closed = with_captures(traced_bwd, list(itertools.compress(tensors, used)), residuals[residual_count:])
            return spread(call_closed_graph(closed, dys + residuals[:residual_count]), mask)

        return ys, residuals + list(itertools.compress(xs[arguments:], used)), backward

    graph = trace_to_graph(lambda xs: run(body, xs)[1], xs + tensors, "custom_vjp").graph
    return call_closed_graph(ClosedGraph(graph, tensors, positions), xs, Custom(graph, forward, arguments, count))
