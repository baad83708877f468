"""What all optimizers share: matching gradients to parameters, counting steps, and keeping state and master copies."""

import functools
import inspect
import math
import numbers
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.backends.value import Concrete
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.interrupt_safe import call_with
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike, Traced
from tensorweft.engine.tracing.interpreter import TRACE, StagingInterpreter
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops._shared.scalars import as_array, as_parameter
from tensorweft.ops._shared.tied_weights import keeping_ties
from tensorweft.ops._shared.views import base_of, is_read_only
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.parsing import unchecked
from tensorweft.optim import _state_dict
from tensorweft.optim._owners import (
    buffer_names,
    enclosing_module,
    find_owners,
    named_nodes,
    part_ids,
    replaced_ids,
    untrained_names,
    with_owner,
)
from tensorweft.optim._state_dict import MASTER, STEP
from tensorweft.transforms.modules.unregistered import check_registered
from tensorweft.transforms.pytree.live import live_objects, track
from tensorweft.transforms.pytree.nodes import RESTORE_LISTENERS, CompositeTensor, PyTreeNode
from tensorweft.transforms.pytree.tree import check_same_structures, holds_nodes, named_leaves

T = TypeVar("T")
Schedule: TypeAlias = Callable[[Tensor], TensorLike]
UpdateRule: TypeAlias = Callable[[Tensor, Tensor, dict[str, Tensor], int], Tensor]


def checked_range(value: Any, name: str, caller: str | None = None, below: float = math.inf) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < below):
        kind = ValueError if isinstance(value, numbers.Real) else TypeError
        raise invalid(kind, f"{name} must be a number in [0, {below}), but got {brief(value)}. Correct it.", caller)
    return float(value)


class _Pace:
    """Older pickles of optimizers keep their schedule in an instance of this class."""


class Optimizer(ABC):
    """Updates `params`, a module or another pytree of tensors, in place. A jitted function can capture it.

    `lr` is a number, or a function that computes it from the number of steps so far. A 16-bit parameter has float32
    state and a float32 master copy, in which small updates add up. `step` raises if the model has replaced a parameter.
    """

    params: Any
    _guarded = ("_schedule", "_params", "_owners")

    def __init__(self, params: Any, lr: float | Schedule, slots: list[str]) -> None:
        self._name, self._slots = type(self).__name__, slots
        if isinstance(params, Iterator):
            message = "params must be a tree like the gradients, but got an iterator. Pass the module itself."
            raise invalid(TypeError, message, self._name)
        self.params = params
        names: dict[int, list[str]] = {}
        floats: dict[str, Tensor] = {}
        for name, leaf in named_leaves(params):
            if isinstance(leaf, Tensor) and leaf.device == "meta":
                raise invalid(ValueError, f"{name!r} is on meta, so it has no elements. Load it first.", self._name)
            if isinstance(leaf, Tensor) and leaf.dtype.kind == "f":
                if floats.setdefault(name, as_parameter(leaf)) is not leaf:
                    message = f"each parameter needs a name of its own, but two are {name!r}. Rename one."
                    raise invalid(ValueError, message, self._name)
                names.setdefault(id(leaf), []).append(name)
            elif isinstance(leaf, np.ndarray | float) or (isinstance(leaf, Tensor) and leaf.dtype.kind == "c"):
                message = f"each parameter must be a real tensor, to be written to, but {name!r} is {brief(leaf)}."
                raise invalid(TypeError, f"{message} Convert it with tw.array.", self._name)
        self._names = list(names.values())
        """The names of each float tensor. Its index in this list is the *position* that keys all other state."""
        check_registered(params)
        self._set_parameters([floats[first] for first, *_ in self._names])
        if not self._params:
            raise invalid(ValueError, f"params ({brief(params)}) holds no float tensor. Pass the model.", self._name)
        self._owners = find_owners(params)
        self._has_all = bool(self._owners) and not untrained_names(self._owners, self._params.values())
        """Whether `params` has all of the model's parameters. If so, one that is added later is an error."""
        track(self)
        device = next(iter(self._params.values())).device
        is_double = any(x.dtype is dtypes.float64 for x in self._params.values())
        self._rate = zeros((), dtypes.float64 if is_double else dtypes.float32, device=device)
        self._counts = zeros(len(self._names) + 1, dtypes.int32, device=device)
        """The step count of each parameter, followed by the optimizer's own."""
        self._state: dict[int, dict[str, Tensor]] = {}
        self._schedule: Schedule | None = None
        self.lr = lr

    def _set_parameters(self, floats: list[Tensor]) -> None:
        """Take `floats` as the parameters. Buffers are left out, since a module rebinds them as it runs."""
        buffers = buffer_names(self.params)
        kept = [[name for name in names if name not in buffers] for names in self._names]
        self._params = {i: x for i, x in enumerate(floats) if kept[i]}
        self._names = [own or names for own, names in zip(kept, self._names, strict=True)]
        self._needs_masters = any(x.itemsize == 2 for x in floats)
        self._masters: dict[int, Tensor] = {}
        earlier = _live_masters() if self._needs_masters else {}
        self._inherited = {i for i, x in self._params.items() if id(x) in earlier}
        """The positions of the weights that had a master copy already. It is reset before this optimizer uses it."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_owners": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_masters" not in state:  # an older pickle
            self._schedule = vars(self).pop("_pace").schedule
            self._set_parameters(state["_params"])
            self._has_all = False
        track(self)
        self._owners = find_owners(self.params)
        _RESTORED[id(self)] = weakref.ref(self, functools.partial(_RESTORED.pop, id(self))), part_ids(self.params)

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] != "_" and name != "params" and not hasattr(type(self), name):
            ours = next(each for each in type(self).__mro__ if each.__module__.startswith("tensorweft."))
            if ours is type(self) or (ours is not Optimizer and name in inspect.signature(ours).parameters):
                message = f"of its options only lr can be assigned, so {name!r} would have no effect."
                remedy = "Make another optimizer with the new options, and load this one's state_dict() into it."
                raise invalid(AttributeError, f"{message} {remedy}", type(self).__name__)
        super().__setattr__(name, value)

    @property
    def lr(self) -> Tensor:
        """The rate of the next step. Assign a number or a schedule, which jitted steps then use."""
        if self._schedule is None:
            return self._rate._snapshot()
        rate = self._schedule(cast(self._counts[-1], self._rate.dtype))
        like = self._rate
        return convert_to_tensor(rate, "the schedule's rate", self._name, dtype=like.dtype, backend=like.device)

    @lr.setter
    def lr(self, rate: float | Tensor | Schedule) -> None:
        if not callable(rate):
            self._rate[...] = rate if isinstance(rate, Tensor) else checked_range(rate, "lr", self._name)
        self._schedule = rate if callable(rate) else None

    @abstractmethod
    def _rule(self, lr: Tensor, counts: Tensor) -> UpdateRule:
        """This step's update, as a function from a parameter, its gradient, state and position to its next value."""

    def step(self, grads: Any) -> None:
        """Update each parameter with the entry of `grads` that has its name. An entry of None skips the parameter.

        A tensor with several names uses one of their entries if it is in a module, and their sum in a plain pytree. A
        gradient that is `IndexedSlices` changes only its rows of the parameter and of the state.
        """
        gradients = self._match_gradients(grads)
        lr = self.lr
        self._counts += np.array([*(i in gradients for i in range(len(self._names))), True], np.int32)
        rule = self._rule(lr, cast(self._counts, lr.dtype))
        if self._needs_masters:
            self._make_masters(gradients)
        for i, gradient in gradients.items():
            x, state, master = self._params[i], self._state_of(i), self._masters.get(i)
            if isinstance(gradient, Tensor):
                new = rule(cast(x, gradient.dtype) if master is None else _precise(x, master), gradient, state, i)
                rows: Any = ...
            elif x.size:
                rows = unchecked(gradient.indices, x)  # padding lies past the end. Each state has x's shape.
                parts = {slot: each[rows] for slot, each in state.items()}
                old = cast(x[rows], gradient.dtype) if master is None else _precise(x[rows], master[rows])
                new = rule(old, gradient.values, parts, i)
                for slot, each in state.items():
                    each[rows] = parts[slot]
            else:
                continue
            if master is not None:
                master[rows] = new = cast(new, master.dtype)
            x[rows] = cast(new, x.dtype)

    def _match_gradients(self, grads: Any) -> dict[int, Any]:
        given, now = dict(named_leaves(grads, keep_none=True, keep_composites=True)), dict(named_leaves(self.params))
        if any(isinstance(each, CompositeTensor) for each in given.values()):
            check_same_structures(self.params, grads, self._name)
        _RESTORED.pop(id(self), None)
        lost = replaced_ids(self._owners)
        found: dict[int, Any] = {}
        for i, x in self._params.items():
            for n, name in enumerate(self._names[i]):
                is_replaced = now.pop(name, None) is not x or (lost and id(base_of(x)) in lost)
                if (leaf := given[name] if name in given else self._missing(given, name)) is None:
                    continue
                if is_replaced:
                    message = f"the parameter {name!r} has been replaced or removed since the optimizer was made."
                    remedy = "Write to it in place, or make another optimizer. For state, use register_buffer."
                    raise invalid(RuntimeError, f"{message} {remedy}", self._name)
                if leaf is ... and holds_nodes(self.params) and not given.keys().isdisjoint(self._names[i]):
                    continue  # a gradient's state_dict lists a tied weight once
                if leaf is ...:
                    message = f"grads must have an entry for {name!r}, but has {brief(list(given))}."
                    raise invalid(ValueError, f"{message} Nest it as params is, with None for what stays.", self._name)
                if is_read_only(x):
                    message = f"a parameter is written to, but {name!r} is read-only, like a broadcast or a diagonal."
                    raise invalid(ValueError, f"{message} Use its .copy(), or freeze it.", self._name)
                if i in found and self._repeats(grads, given, name, self._names[i][:n]):
                    continue
                gradient = self._converted(leaf, name, x)
                if gradient.shape != x.shape or gradient.device != x.device:
                    message = (
                        f"the gradient of {name!r} (shape {gradient.shape} on {gradient.device}) must match the "
                        f"parameter ({x.shape} on {x.device}). Pass the gradient of this optimizer's params."
                    )
                    raise invalid(ValueError, message, self._name)
                found[i] = found[i] + gradient if i in found else gradient
        for name, x in now.items():
            has_gradient = given.get(name) is not None and isinstance(x, Tensor) and x.dtype.kind in "fc"
            if has_gradient and name in dict(named_nodes(self.params)) and id(x) not in map(id, self._params.values()):
                self._refuse_added(name)  # it is neither a buffer nor another name for a parameter
        if self._has_all and sum(each is not None for each in given.values()) > len(found):
            trained = (x for each in _optimizers() for x in each._params.values())
            has_new = untrained_names(self._owners, self._params.values())
            if has_new and (names := untrained_names(self._owners, trained)):
                self._refuse_added(names[0])
        return found

    def _refuse_added(self, name: str) -> NoReturn:
        message = f"the parameter {name!r} has been added since the optimizer was made, and would not be trained."
        remedy = "Make another optimizer, or freeze it. For state, such as a cache or a mask, use register_buffer."
        raise invalid(RuntimeError, f"{message} {remedy}", self._name)

    def _repeats(self, grads: Any, given: dict[str, Any], name: str, earlier: list[str]) -> bool:
        """Whether the entry `name` repeats an earlier one, as in a module.

        A plain pytree has a part under each name.
        """
        if not holds_nodes(grads):
            return False
        others = [each for each in earlier if given.get(each) is not None]
        module = enclosing_module(grads, name)
        if module is not None and module in [enclosing_module(grads, x) for x in others]:
            return True
        return any(given[each] is given[name] for each in others)

    def _converted(self, leaf: Any, name: str, x: Tensor) -> Any:
        if isinstance(leaf, CompositeTensor):
            from tensorweft.sparse import IndexedSlices

            if isinstance(leaf, IndexedSlices):
                return leaf.astype(working_dtype(x.dtype))
        return convert_to_tensor(leaf, name, self._name, dtype=working_dtype(x.dtype), backend=x.device)

    def _missing(self, given: dict[str, Any], name: str) -> Any:
        """The gradient for a name that `given` lacks: None if an enclosing subtree is None, and otherwise ``...``."""
        while name and name not in given:
            name = name.rpartition(".")[0]
        return None if given.get(name, ...) is None else ...

    def _call_in_home_trace(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` in the trace that made this optimizer, if still running, or else outside of any trace.

        The state that it creates then lives as long as the optimizer does.
        """
        value: Any = self._counts._value
        is_running = (
            isinstance(value, Traced)
            and isinstance(value.interpreter, StagingInterpreter)
            and not value.interpreter.ended
        )
        return call_with(TRACE, value.interpreter if is_running else None, function, *args)

    def _state_of(self, i: int) -> dict[str, Tensor]:
        """A parameter's state. It is created at the first step, so frozen parameters have none."""
        if i not in self._state:
            x = self._params[i]
            blank = functools.partial(zeros, x.shape, working_dtype(x.dtype), device=x.device)
            self._state[i] = {slot: self._call_in_home_trace(blank) for slot in self._slots}
        return self._state[i]

    def _make_masters(self, positions: Iterable[int]) -> None:
        """Create the missing master copies.

        Weights that are views of one base get the same views of one master copy.
        """
        new = [x for i in positions if (x := self._params[i]).itemsize == 2 and i not in self._masters]
        if bases := {id(base_of(x)) for x in new}:
            siblings = {i: x for i, x in self._params.items() if id(base_of(x)) in bases and not is_read_only(x)}
            self._call_in_home_trace(self._add_masters, siblings)

    def _add_masters(self, params: dict[int, Tensor]) -> None:
        """All the optimizers of a weight share one master copy."""
        shared, widened = _live_masters(), keeping_ties(_widened, list(params.values()))
        for i, x in params.items():
            if x.itemsize == 2 and i not in self._masters:
                self._masters[i] = shared[id(x)] if id(x) in shared else widened(x)
                if id(x) in shared and i in self._inherited:
                    self._masters[i][...] = widened(x)

    def state_dict(self) -> dict[str, Tensor]:
        """The step count, the rate, and each parameter's step count, state and master copy. They are not copied."""
        state = {"steps": self._counts[-1, ...], "lr": self.lr if self._schedule else self._rate}
        for i in self._trained():
            own = {STEP: self._counts[i, ...], **self._state_tensors(i)}
            state |= {f"{kind}.{self._names[i][0]}": x for kind, x in own.items()}
        return state

    def _trained(self) -> dict[int, Tensor]:
        """The parameters, except those that have since turned out to be buffers."""
        buffers = buffer_names(self.params)
        return {i: x for i, x in self._params.items() if not buffers.issuperset(self._names[i])}

    def _state_tensors(self, i: int) -> dict[str, Tensor]:
        return self._state.get(i, {}) | ({MASTER: self._masters[i]} if i in self._masters else {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from the state of an optimizer of the same class, options and names. On an error nothing changes."""

        def fitted(entry: Any, like: Tensor) -> Tensor:
            x = convert_to_tensor(entry, "each entry", dtype=working_dtype(like.dtype), backend=like.device)
            return x.to_device(like.device)._snapshot()  # it may be one of this optimizer's own

        with prefixing_errors("load_state_dict"):
            counts, entries = _state_dict.read(state_dict, self._names, self._trained(), self._slots)
            rate = fitted(state_dict["lr"], self._rate)
            given = {(i, kind): fitted(x, self._params[i]) for (i, kind), x in entries.items()}
            self._counts[...] = np.array(counts, np.int32)
        self._rate[...] = rate
        for i, x in self._params.items():
            for kind, tensor in self._state_tensors(i).items():
                if (i, kind) not in given:
                    tensor[...] = x if kind == MASTER else 0
        self._make_masters(i for i, kind in given if kind == MASTER)
        for (i, kind), entry in given.items():
            if kind != MASTER:
                self._state_of(i)[kind][...] = entry
            elif i in self._masters:  # otherwise the parameter is no longer 16-bit
                self._masters[i][...] = entry


_RESTORED: dict[int, tuple[weakref.ref[Optimizer], set[int]]] = {}
"""Optimizers that were unpickled or copied, until their first step. Their models may be restored after them."""


def _on_restore(node: PyTreeNode) -> None:
    """Let each restored optimizer adopt a module that was just restored, if that holds its parameters."""
    for reference, parts in _RESTORED.copy().values():
        if (optimizer := reference()) is not None:
            optimizer._owners = with_owner(optimizer._owners, node, parts)


RESTORE_LISTENERS.append(_on_restore)


def _optimizers() -> list[Optimizer]:
    return [each for each in live_objects() if issubclass(type(each), Optimizer)]


def _live_masters() -> dict[int, Tensor]:
    """The master copies of all optimizers, by the ids of their weights, except those made in a trace that has ended."""
    found = [(id(each._params[i]), x) for each in _optimizers() for i, x in each._masters.copy().items()]
    return {key: x for key, x in found if not (isinstance(x._value, Traced) and x._value.interpreter.ended)}


def _widened(x: Tensor) -> Tensor:
    """A new master copy of `x`.

    If `x` is traced, zeros will do, since `_precise` falls back to `x` where they differ.
    """
    is_known = isinstance(base_of(x)._value, Concrete)
    return as_array(cast(x, dtypes.float32)) if is_known else zeros(x.shape, dtypes.float32, device=x.device)


def _precise(x: Tensor, master: Tensor) -> Tensor:
    """`x` in float32: the master copy where that still rounds to `x`, and `x` itself where it has been overwritten."""
    return where(cast(master, x.dtype) == x, master, cast(x, master.dtype))
