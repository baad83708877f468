"""What all optimizers share: pairing gradients with parameters, counting steps, and keeping state."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tensorweft.engine import dtypes
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.interpreter import Untraced
from tensorweft.engine.late import tw
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops.convert import cast, convert_to_tensor, shape_of
from tensorweft.ops.creation import zeros
from tensorweft.ops.keys import unchecked
from tensorweft.ops.scalars import as_parameter
from tensorweft.ops.views import is_read_only
from tensorweft.transforms.structs import Composite, Struct, watch
from tensorweft.transforms.tree import check_same_structures, named_leaves

Schedule: TypeAlias = Callable[[Tensor], TensorLike]
Rule: TypeAlias = Callable[[Tensor, Tensor, dict[str, Tensor], int], Tensor]


def bounded(value: Any, name: str, caller: str | None = None, below: float = math.inf) -> float:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < below):
        kind = ValueError if isinstance(value, numbers.Real) else TypeError
        raise invalid(kind, f"{name} must be a number in [0, {below}), but got {brief(value)}. Correct it.", caller)
    return float(value)


class _Pace(Struct):
    """Holds the schedule, so that jit notices another."""

    def __init__(self) -> None:
        self.schedule: Schedule | None = None


class Optimizer(ABC):
    """Updates `params`, a module or another tree of tensors, in place. A jitted function can capture it.

    `lr` is a number, or a function from the count of steps so far to one. The state of 16-bit parameters is float32.
    """

    params: Any

    def __init__(self, params: Any, lr: float | Schedule, slots: list[str]) -> None:
        self._name, self._slots = type(self).__name__, slots
        if isinstance(params, Iterator):
            message = "params must be a tree like the gradients, but got an iterator. Pass the module itself."
            raise invalid(TypeError, message, self._name)
        self.params = params
        names: dict[int, list[str]] = {}
        self._params: list[Tensor] = []
        for name, leaf in named_leaves(params):
            if isinstance(leaf, Tensor) and leaf.device == "meta":
                raise invalid(ValueError, f"{name!r} is on meta, so it has no elements. Load it first.", self._name)
            if isinstance(leaf, Tensor) and leaf.dtype.kind == "f":
                self._params += [] if id(leaf) in names else [as_parameter(leaf)]
                names.setdefault(id(leaf), []).append(name)
            elif isinstance(leaf, np.ndarray | float) or (isinstance(leaf, Tensor) and leaf.dtype.kind == "c"):
                message = f"each parameter must be a real tensor, to be written to, but {name!r} is {brief(leaf)}."
                raise invalid(TypeError, f"{message} Convert it with tw.array.", self._name)
        if not self._params:
            raise invalid(ValueError, f"params ({brief(params)}) holds no float tensor. Pass the model.", self._name)
        self._names, device = list(names.values()), self._params[0].device
        is_double = any(x.dtype is dtypes.float64 for x in self._params)
        self._rate = zeros((), dtypes.float64 if is_double else dtypes.float32, device=device)
        self._counts = zeros(len(self._params) + 1, dtypes.int32, device=device)
        """The steps that each parameter has taken, and then those of the optimizer."""
        self._state: dict[int, dict[str, Tensor]] = {}
        self._pace = _Pace()
        self.lr = lr

    @property
    def lr(self) -> Tensor:
        """The rate of the next step. Assign a number or a schedule, which jitted steps then use."""
        watch(self._pace)
        if self._pace.schedule is None:
            return self._rate._snapshot()
        rate = self._pace.schedule(cast(self._counts[-1], self._rate.dtype))
        like = self._rate
        return convert_to_tensor(rate, "the schedule's rate", self._name, dtype=like.dtype, backend=like.device)

    @lr.setter
    def lr(self, rate: float | Tensor | Schedule) -> None:
        if not callable(rate):
            self._rate[...] = rate if isinstance(rate, Tensor) else bounded(rate, "lr", self._name)
        if (schedule := rate if callable(rate) else None) is not self._pace.schedule:
            self._pace.schedule = schedule

    @abstractmethod
    def _rule(self, lr: Tensor, counts: Tensor) -> Rule:
        """For this step, a function from a parameter, its gradient, its state and its position to its next value."""

    def step(self, grads: Any) -> None:
        """Update each parameter by the entry of `grads` that has its name, unless that is None.

        The gradients of a tensor that has several names are added. For `IndexedSlices`, only their rows of the
        parameter and of its state change.
        """
        gradients = self._paired(grads)
        lr = self.lr
        self._counts += np.array([*(i in gradients for i in range(len(self._params))), True], np.int32)
        rule = self._rule(lr, cast(self._counts, lr.dtype))
        for i, gradient in gradients.items():
            x, state = self._params[i], self._state_of(i)
            if isinstance(gradient, Tensor):
                x[...] = cast(rule(cast(x, gradient.dtype), gradient, state, i), x.dtype)
            elif x.size:
                rows = unchecked(gradient.indices, x)  # padding lies past the end. Each state has x's shape.
                parts = {slot: each[rows] for slot, each in state.items()}
                x[rows] = cast(rule(cast(x[rows], gradient.dtype), gradient.values, parts, i), x.dtype)
                for slot, each in state.items():
                    each[rows] = parts[slot]

    def _paired(self, grads: Any) -> dict[int, Any]:
        given, now = dict(named_leaves(grads, keep_none=True, keep_composites=True)), dict(named_leaves(self.params))
        if any(isinstance(each, Composite) for each in given.values()):
            check_same_structures(self.params, grads, self._name)
        found: dict[int, Any] = {}
        for i, x in enumerate(self._params):
            for name in self._names[i]:
                if (leaf := self._entry(given, name)) is None:
                    continue
                if now.get(name) is not x:
                    message = f"the parameter {name!r} has been replaced since the optimizer was made."
                    raise invalid(
                        RuntimeError, f"{message} Write to it in place, or make another optimizer.", self._name
                    )
                if is_read_only(x):
                    message = f"a parameter is written to, but {name!r} is read-only, like a broadcast or a diagonal."
                    raise invalid(ValueError, f"{message} Use its .copy(), or freeze it.", self._name)
                gradient = self._converted(leaf, name, x)
                if gradient.shape != x.shape or gradient.device != x.device:
                    message = (
                        f"the gradient of {name!r} (shape {gradient.shape} on {gradient.device}) must match the "
                        f"parameter ({x.shape} on {x.device}). Pass the gradient of this optimizer's params."
                    )
                    raise invalid(ValueError, message, self._name)
                found[i] = found[i] + gradient if i in found else gradient
        return found

    def _converted(self, leaf: Any, name: str, x: Tensor) -> Any:
        if isinstance(leaf, Composite) and isinstance(leaf, tw.sparse.IndexedSlices):
            return leaf.astype(working_dtype(x.dtype))
        return convert_to_tensor(leaf, name, self._name, dtype=working_dtype(x.dtype), backend=x.device)

    def _entry(self, given: dict[str, Any], name: str) -> Any:
        branch = name
        while branch and branch not in given:
            branch = branch.rpartition(".")[0]
        if branch not in given or (branch != name and given[branch] is not None):
            message = f"grads must have an entry for {name!r}, but has {brief(list(given))}."
            raise invalid(ValueError, f"{message} Nest it as params is, with None for what stays.", self._name)
        return given[branch]

    def _state_of(self, i: int) -> dict[str, Tensor]:
        """It is made at a parameter's first step, outside any trace, so that frozen ones have none."""
        if i not in self._state:
            x = self._params[i]
            with Untraced():
                self._state[i] = {slot: zeros(x.shape, working_dtype(x.dtype), device=x.device) for slot in self._slots}
        return self._state[i]

    def _key(self, i: int, slot: str) -> str:
        return f"{slot}.{self._names[i][0]}"

    def state_dict(self) -> dict[str, Tensor]:
        """The counts of steps, the rate, and each slot of each parameter that has taken a step. They are not copies."""
        return self._cells() | ({"lr": self.lr} if self._pace.schedule else {})

    def _cells(self) -> dict[str, Tensor]:
        slots = {self._key(i, slot): x for i, state in sorted(self._state.items()) for slot, x in state.items()}
        return {"steps": self._counts, "lr": self._rate, **slots}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from where an optimizer of the same kind, options and parameters was. On an error nothing changes."""
        places = {self._key(i, slot): (i, slot) for i in range(len(self._params)) for slot in self._slots}
        shapes = {"steps": self._counts.shape, "lr": (), **{k: self._params[i].shape for k, (i, _) in places.items()}}
        faults = [f"{key!r} is unexpected" for key in state_dict if key not in shapes]
        stepped = {places[key][0] for key in state_dict if key in places}
        for key, shape in shapes.items():
            if key in state_dict and (got := shape_of(state_dict[key], key)) != shape:
                faults.append(f"{key!r} has shape {got} for {shape}")
            elif key not in state_dict and (key not in places or places[key][0] in stepped):
                faults.append(f"{key!r} is missing")
            elif isinstance(x := state_dict.get(key), Tensor) and x.dtype.itemsize < 4:
                faults.append(f"{key!r} has been narrowed to {x.dtype}")
        if places and not (faults or stepped) and np.any(np.asarray(state_dict["steps"])[:-1]):
            faults.append(f"it took steps without {self._slots[0]!r}")
        if faults:
            message = f"the state must be that of such an optimizer, but {', '.join(faults[:8])}."
            remedy = "Make it with the same model and options, and load the file with no dtype."
            raise invalid(ValueError, f"{message} {remedy}", "load_state_dict")
        given = {key: convert_to_tensor(x, key, backend=self._rate.device) for key, x in state_dict.items()}
        for i in stepped:
            self._state_of(i)
        for key, x in self._cells().items():
            x[...] = given[key].to_device(x.device) if key in given else 0
