"""The interpreter behind `vmap`: the function sees one example, and each kernel runs on the whole batch."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from tensorweft.batching._shared import Names, repeated
from tensorweft.engine import discovery
from tensorweft.engine.arguments import map_tensors, replace_tensors
from tensorweft.engine.backends.graph import Graph, Var
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dispatch.execute import decompose
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.dispatch.validation import bad_result, verify
from tensorweft.engine.errors import UnknownValueError, brief, invalid, user_line, user_stacklevel
from tensorweft.engine.registry import BATCHING, DECOMPOSITIONS, Registration
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.engine.tracing.interpreter import (
    Attrs,
    HigherOrderPrimitive,
    Inputs,
    Interpreter,
    OptionalTensors,
    Pullback,
    each_tensor,
)
from tensorweft.kernel_names import SIGNATURES, StopGradient
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import sliced
from tensorweft.transforms.autodiff.tape import Recording, filled, has_rule
from tensorweft.transforms.pytree.tree import leaves, with_leaves

_Backward = Callable[[list[Tensor], list[Tensor]], OptionalTensors]

_WARNED: set[str] = set()


class Batched(Traced):
    """The tracer of `vmap`. It has the shape of one example; `inner` holds them all, along its first axis."""

    __slots__ = ()

    def __init__(self, batch: BatchInterpreter, inner: Value) -> None:
        super().__init__(batch, inner)
        self.shape = inner.shape[1:]

    @property
    def readable(self) -> bool:
        return False

    def concrete(self) -> NoReturn:
        raise invalid(
            UnknownValueError,
            f"{user_line()} needs the elements of a tensor (shape {self.shape}) that differs from one example of vmap "
            "to the next, so it can decide no Python branch, number or shape. Choose with tw.where or tw.cond, and "
            "keep shapes fixed; or pass the argument with in_axes=None.",
        )


class BatchInterpreter(Interpreter):
    """Runs a kernel by its batching rule, else by its decomposition, else in a loop over the examples."""

    def __init__(self, size: int) -> None:
        BATCHING.load_built_ins()
        super().__init__("vmap")
        self.size = size
        self._overwritten: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}

    def _is_inside(self, tensor: Tensor) -> bool:
        """Whether the tensor holds a tracer of this `vmap`, or of a transform that started inside it."""
        value = tensor._current()
        return isinstance(value, Traced) and value.interpreter.level >= self.level

    def before_write(self, tensor: Tensor) -> None:
        if not self._is_inside(tensor):
            self._overwritten[id(tensor)] = weakref.ref(tensor), tensor._snapshot()

    def end(self) -> list[tuple[Tensor, Tensor]]:
        """Stop, and return the unbatched tensors that a write has made batched, each with its earlier contents."""
        self.ended, overwritten, self._overwritten = True, self._overwritten.values(), {}
        return [(tensor, old) for ref, old in overwritten if (tensor := ref()) is not None and self._is_inside(tensor)]

    def wrap(self, stacked: Tensor) -> Tensor:
        return Tensor(Batched(self, stacked._current().alias()))

    def holds(self, x: Tensor) -> bool:
        value = x._current()
        return type(value) is Batched and value.interpreter is self

    def unwrap(self, x: Tensor) -> Tensor:
        """`x` as the next interpreter sees it, as a new tensor."""
        value = x._current()
        return Tensor((value.inner if type(value) is Batched and value.interpreter is self else value).alias())

    def stacked(self, x: Tensor) -> Tensor:
        """All the examples of `x` along a first axis. An unbatched `x` is broadcast."""
        return self.unwrap(x) if self.holds(x) else repeated(x, self.size)

    def run_higher_order(self, primitive: HigherOrderPrimitive, xs: list[Tensor]) -> list[Tensor]:
        results, batched = primitive.batch(list(map(self.unwrap, xs)), list(map(self.holds, xs)), self.size)
        return [self.wrap(y) if flag else y for y, flag in zip(results, batched, strict=True)]

    def run_kernel(self, name: str, inputs: Inputs, attrs: Attrs) -> Any:
        if name not in SIGNATURES and name not in BATCHING:
            discovery.find_once(name, "batching", lambda: name in BATCHING)
        batched = frozenset(key for key in inputs if any(map(self.holds, each_tensor({key: inputs[key]}))))
        inner = {**inputs, **map_tensors(self.stacked, {key: inputs[key] for key in batched})}
        for rule in BATCHING.stack(name):
            if (result := rule(batched, **inner, **attrs)) is not NotImplemented:
                return self._checked(rule, result, inputs, attrs) if rule.from_plugin else self._wrap_all(result)
        if name in SIGNATURES:
            DECOMPOSITIONS.load_built_ins()
        if name in DECOMPOSITIONS:
            followed = name not in SIGNATURES and any(isinstance(x._current(), Traced) for x in each_tensor(inner))
            with contextlib.suppress(_DeclinedError, UnknownValueError):  # a plugin's may need the data
                return (_with_own_gradient if followed and has_rule(name) else _decomposed)(name, inputs, attrs)
        return self._wrap_all(self._loop(name, batched, inner, attrs))

    def _wrap_all(self, result: Any) -> Any:
        """A 0-d result among several is a kernel's flag of failure. It stays unbatched, and covers the whole batch."""
        if isinstance(result, tuple):
            return tuple(self.wrap(each) if each.ndim else each for each in result)
        return self.wrap(result)

    def _checked(self, rule: Registration, result: Any, inputs: Inputs, attrs: Attrs) -> Any:
        """Wrap the result of a plugin's batching rule, after checking its shapes, dtypes and device."""
        values = [x._current() for x in each_tensor(inputs)]
        device = values[0].backend.device
        for each in result if isinstance(result, tuple) else (result,):
            if not isinstance(each, Tensor) or each.shape[:1] != (self.size,) or each.device != device:
                got = f"shape {each.shape} on {each.device}" if isinstance(each, Tensor) else brief(each)
                raise bad_result(rule, f"{got}, where a tensor on {device} with a first axis of {self.size} is due")
        result = self._wrap_all(result)
        made = tuple(each._value for each in result) if type(result) is tuple else result._value
        verify(rule, made, inputs, values, attrs)
        return result

    def _loop(self, name: str, batched: Names, inner: Inputs, attrs: Attrs) -> Any:
        def run(i: int) -> Any:
            def example(x: Tensor) -> Tensor:
                shape = x.shape[1:]
                return sliced(x, (i, *map(range, shape))) if self.size else zeros(shape, x.dtype, device=x.device)

            examples = map_tensors(example, {key: inner[key] for key in batched})
            return ENGINE.run_kernel(name, {**inner, **examples}, attrs)

        results = list(map(run, range(self.size or 1)))  # an empty batch needs one call too, for its shapes
        if name not in _WARNED:
            _WARNED.add(name)
            message = f"vmap: kernel {name} has no batching rule, so it runs once for each example, in a loop."
            warnings.warn(f"{message} Add a rule with register_batching.", stacklevel=user_stacklevel())
        if type(results[0]) is tuple:
            return tuple(stack(column)[: self.size] for column in zip(*results, strict=True))
        return stack(results)[: self.size]


def flat_vmap(
    function: Callable[[list[Tensor]], list[Tensor]], xs: list[Tensor], batched: list[bool], size: int
) -> tuple[list[Tensor], list[bool]]:
    """`vmap` over the first axis of the `xs` that are `batched`. Return the results, and which have that axis."""
    batch = BatchInterpreter(size)
    try:
        results = function([batch.wrap(x) if flag else x._snapshot() for x, flag in zip(xs, batched, strict=True)])
        return list(map(batch.unwrap, results)), list(map(batch.holds, results))
    finally:
        batch.end()


class _DeclinedError(Exception):
    """The decomposition returned NotImplemented for these inputs."""


def _decomposed(name: str, inputs: Inputs, attrs: Attrs) -> Any:
    if (result := decompose(name, inputs, attrs)) is NotImplemented:
        raise _DeclinedError
    return result


def _with_own_gradient(name: str, inputs: Inputs, attrs: Attrs) -> Any:
    """Run a plugin kernel's decomposition, but let an outer `grad` use the kernel's own rule, which may differ."""

    def kernel(xs: list[Tensor]) -> list[Tensor]:
        return leaves(ENGINE.run_kernel(name, replace_tensors(keys, xs), attrs))

    def backward(xs: list[Tensor], dys: list[Tensor]) -> OptionalTensors:
        return Recording("vmap", kernel, xs, [x.dtype.kind in "fc" for x in xs]).pull_back(dys)

    keys, xs = map_tensors(id, inputs), list(each_tensor(inputs))  # `backward` must not keep `inputs` alive
    constants = [ENGINE.run_kernel(StopGradient, {"x": x}, {}) for x in xs]
    result = _decomposed(name, replace_tensors(keys, constants), attrs)
    return with_leaves(result, _attach_gradient(xs, leaves(result), backward))


def _attach_gradient(xs: list[Tensor], ys: list[Tensor], backward: _Backward) -> list[Tensor]:
    return _AttachGradient([*xs, *ys], len(xs), backward)([*xs, *ys])


class _AttachGradient(HigherOrderPrimitive):
    """Takes `count` tensors and the results computed from them with no gradient, and returns those results unchanged.

    In reverse mode, ``backward(tensors, cotangents of the results)`` gives the cotangents of the tensors.
    """

    name = "AttachGradient"

    def __init__(self, xs: list[Tensor], count: int, backward: _Backward) -> None:
        inputs = [Var(x.shape, x.dtype, x._value.backend) for x in xs]
        self.body, self._count, self._backward = Graph(inputs, [], inputs[count:], {}), count, backward

    def results(self, xs: list[Tensor]) -> list[Value]:
        return [y._value for y in xs[self._count :]]

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return [y._snapshot() for y in xs[self._count :]]

    def vjp(self, xs: list[Tensor], wanted: list[bool]) -> tuple[list[Tensor], Pullback]:
        inputs, likes = xs[: self._count], [Tensor(Value(y._value)) for y in xs[self._count :]]
        # The results get their cotangents too, for any tensors that the decomposition closes over.
        return self(xs), lambda dys: [*self._backward(inputs, filled(dys, likes)), *dys]

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        count = self._count

        def backward(inputs: list[Tensor], dys: list[Tensor]) -> OptionalTensors:
            batch = BatchInterpreter(size)
            try:
                examples = [batch.wrap(x) if flag else x for x, flag in zip(inputs, batched, strict=False)]
                dxs = self._backward(examples, list(map(batch.wrap, dys)))
                stacks = [None if dx is None else batch.stacked(dx) for dx in dxs]
            finally:
                batch.end()
            return [dx if dx is None or flag else dx.sum(0) for dx, flag in zip(stacks, batched, strict=False)]

        # Every result is batched, since each example has a cotangent of its own.
        ys = [y if flag else repeated(y, size) for y, flag in zip(xs[count:], batched[count:], strict=True)]
        return _attach_gradient(xs[:count], ys, backward), [True] * len(ys)
