"""The base of all layers."""

import copy
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, ParamSpec, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.nn._foreign_arrays import check_containers, check_replacement, weight_names
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor, shape_of
from tensorweft.ops._shared.scalars import as_parameter
from tensorweft.ops._shared.tied_weights import keeping_ties
from tensorweft.ops._shared.views import base_of, is_read_only, replace
from tensorweft.ops.weights import QuantizedWeight, checked
from tensorweft.transforms.modules.copies import redirect_functions
from tensorweft.transforms.modules.journal import JOURNAL, Change, StatefulNode
from tensorweft.transforms.modules.lending import shield_from_threads
from tensorweft.transforms.modules.unregistered import (
    callable_attributes,
    check_assignment,
    check_registered,
    check_tensors,
    has_opaque_attributes,
)
from tensorweft.transforms.pytree.nodes import (
    IMMUTABLE_TYPES,
    CompositeTensor,
    PyTreeNode,
    StateDict,
    is_wrapper_of,
    node_children,
)
from tensorweft.transforms.pytree.tree import children, composites, dotted_name, index_tensors, named_leaves, tree_map
from tensorweft.transforms.pytree.wrappers import is_wrapped_layer, layer_in

Weight: TypeAlias = Tensor | QuantizedWeight
P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_MOST_LISTED = 8
_FLOATS = "float16", "bfloat16", "float32", "float64"


class _HasForward(Protocol[P, R]):
    """Through which type checkers give a module's call the signature of its `forward`."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class IncompatibleKeys(NamedTuple):
    """What `Module.load_state_dict` left out."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(StatefulNode):
    """A tree of parameters with a `forward`, so `grad`, `jit`, `vmap` and `tw.save` take it as it is.

    Every float tensor among its attributes, bare or in lists, tuples and dicts, is a parameter unless it is a buffer.
    A layer may be wrapped in `jit`, `checkpoint`, `vmap` or a partial function. One in any other object is an error.
    A module's gradient is a module of the same class, with None for buffers and frozen parameters.

    >>> class Scale(tw.nn.Module):
    ...     def __init__(self):
    ...         self.factor = tw.ones(2)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> tw.grad(lambda model: model(tw.array([3.0, 4.0])).sum())(Scale()).factor.tolist()
    [3.0, 4.0]
    """

    _is_layer = True
    _training = True
    _listed: frozenset[str] = frozenset()
    """The dotted names of the tensors that its lists and dicts had when they were assigned."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call computes. Each subclass defines it."""
        raise invalid(NotImplementedError, "a module that is called needs a forward method. Define one.", _name(self))

    def __call__(self: _HasForward[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        check_replacement(self, name, value)
        check_assignment(self, name, value)
        if not (
            isinstance(value, Tensor | PyTreeNode)
            or type(value) in IMMUTABLE_TYPES
            or JOURNAL.get()
            or _is_in_forward()
        ):
            check_tensors(self, name, value)  # those of a call are state
        layers = [child for _, child in _modules_in(value, "")]
        if not is_wrapper_of(value, self) and any(x is self for child in layers for x in child.modules()):
            message = f"a module cannot lie within itself, as it would through {name!r}. Keep a weakref.ref there."
            raise invalid(ValueError, message, _name(self))
        if layers and not any(isinstance(each, Weight) for _, each in _within(value, "")):
            self._forget(name)
        old, value = vars(self).get(name), _writeable(value) if name in self._buffers else value
        tensors, journal = _bare_tensors(value), JOURNAL.get()
        for _, each in _within(value, ""):
            as_parameter(each)
        if journal and journal.modules.get(id(self)) is not None:
            for x in tensors:
                shield_from_threads(x)
        super().__setattr__(name, value)
        if self._listed or (tensors and isinstance(value, dict | list)):
            self._list_weights(name, value)
        if isinstance(value, QuantizedWeight):
            self._constants |= {name}
        elif tensors and not journal and value is not old and name not in self._buffers:
            # What `forward` assigns once may be a weight that had to wait for the input's shape.
            if name in self._late and _is_in_forward():
                self._mark_as_buffer(name, persistent=False)
            elif not _tensors_in(old) and _is_in_forward():
                self._late |= {name}

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._forget(name)
        self._list_weights(name, None)

    def _forget(self, name: str) -> None:
        """What takes the name next is not frozen, nor a buffer."""
        for mark in ("_buffers", "_constants", "_late", "_unsaved"):
            if name in (names := getattr(self, mark)):
                vars(self)[mark] = names - {name}

    def _list_weights(self, name: str, value: Any) -> None:
        is_kept = isinstance(value, dict | list) and not _is_in_forward()  # state changes from call to call
        listed = {each for each in self._listed if each.partition(".")[0] != name}
        if (listed := listed | (weight_names(name, value) if is_kept else set())) != self._listed:
            vars(self)["_listed"] = frozenset(listed)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """Ties through views last, and the functions that the copy stores use its own layers and tensors."""
        is_outermost = memo.setdefault(Module, self) is self
        if is_outermost:
            weights = [x for _, x, _, _ in self._entries() if isinstance(x, Tensor) and id(x) not in memo]
            tied = keeping_ties(lambda x: copy.deepcopy(x, memo), weights)
            memo.update({id(x): tied(x) for x in weights})
        twin = memo[id(self)] = self._blank()
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        if is_outermost:
            del memo[Module]
            redirect_functions(callable_attributes(twin), memo)
        return twin

    def register_buffer(self, name: str, tensor: TensorLike | None, persistent: bool = True) -> None:
        """Add state that is no parameter, and is in `state_dict` if `persistent`. Assigning to it rebinds it."""
        is_ready = tensor is None or isinstance(tensor, CompositeTensor)
        buffer = tensor if is_ready else convert_to_tensor(tensor, name, "register_buffer")
        super().__setattr__(name, _writeable(buffer))
        self._mark_as_buffer(name, persistent)

    def _mark_as_buffer(self, name: str, persistent: bool) -> None:
        self._buffers |= {name}
        self._constants |= {name}
        self._unsaved = self._unsaved - {name} if persistent else self._unsaved | {name}

    def _classify(self, name: str, changes: list[Change]) -> None:
        """Tensors that a transform's function puts where there were no parameters are state, as they are in PyTorch."""
        if name in self._buffers or not (now := _bare_tensors(vars(self).get(name))):
            return
        added = [change for change in changes if not _tensors_in(change.before) and _tensors_in(change.after)]
        has_grown = any(isinstance(change.holder, list) for change in added)
        if name in self._late or has_grown or sum(len(_tensors_in(change.after)) for change in added) == len(now):
            self._mark_as_buffer(name, persistent=False)

    # Walking

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """This module and all within it, with their dotted names."""
        yield prefix, self
        for name, child in _modules_in(node_children(self), prefix):
            yield from child.named_modules(name)

    def modules(self) -> Iterator["Module"]:
        """This module and all within it."""
        return (module for _, module in self.named_modules())

    def _check_contents(self) -> None:
        check_containers(self)

    def _entries(self) -> Iterator[tuple[str, Weight, "Module", str]]:
        """Each weight with its dotted name, and the module and attribute that hold it."""
        for path, module in self.named_modules():
            for attribute, branch in node_children(module).items():
                for name, weight in _within(branch, dotted_name(path, attribute)):
                    if isinstance(weight, Weight):
                        yield name, as_parameter(weight), module, attribute

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """The parameters, frozen ones too, but not quantized ones. One that is tied comes once."""
        found: dict[int, tuple[str, Tensor]] = {}
        for name, x, owner, attribute in self._entries():
            if isinstance(x, Tensor) and attribute not in owner._buffers and x.dtype.kind in "fc":
                found.setdefault(id(x), (name, x))
        return iter(found.values())

    def parameters(self) -> Iterator[Tensor]:
        """The same without their names."""
        return (tensor for _, tensor in self.named_parameters())

    # Modes

    @property
    def training(self) -> bool:
        """Whether dropout drops, and batch norm uses and tracks the batch's statistics."""
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        vars(self)["_training"] = False
        if mode:
            del vars(self)["_training"]  # so that its form is again the one that it was made with

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in all modules within. A jitted function keeps a trace for each mode."""
        if has_opaque_attributes(self):
            check_registered(self)
        self.training = mode
        for _, child in _modules_in(node_children(self), ""):
            child.train(mode)
        return self

    def eval(self) -> Self:
        """``train(False)``"""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Thaw or freeze all parameters within. A frozen one has no gradient, so optimizers leave it alone."""
        check_registered(self)
        for _, weight, owner, attribute in list(self._entries()):
            if requires_grad and isinstance(weight, Tensor) and attribute not in owner._buffers:
                owner._constants -= {attribute}
            else:
                owner._constants |= {attribute}
        return self

    def freeze(self) -> Self:
        """``requires_grad_(False)``"""
        return self.requires_grad_(False)

    def unfreeze(self) -> Self:
        """``requires_grad_(True)``"""
        return self.requires_grad_(True)

    @op
    def to(self, device: DeviceLike | DTypeLike | None = None, dtype: DTypeLike | None = None) -> Self:
        """Move all tensors to `device`, and convert the floats to `dtype`. Do it before making an optimizer."""
        check_registered(self)
        place: Any = device
        if isinstance(place, DType | type | np.dtype) or place in _FLOATS:
            place, dtype = None, place
        if dtype is not None:
            check.kind(as_dtype(dtype), "f", "floating", "dtype")

        def converted(x: Tensor) -> Tensor:
            x = cast(x, as_dtype(dtype, x.dtype)) if dtype is not None and x.dtype.kind == "f" else x
            return x if place is None or x.device == place else x.to_device(place)

        convert = keeping_ties(converted, [x for _, x, _, _ in self._entries() if isinstance(x, Tensor)])
        self._replace(lambda weight: tree_map(convert, weight))
        return self

    def _replace(self, function: Callable[[Weight], Weight]) -> None:
        """Put other weights in place of those within. What was tied stays so."""
        made: dict[int, tuple[Weight, Weight]] = {}

        def once(weight: Weight) -> Weight:
            if identity(weight) not in made:
                made[identity(weight)] = weight, as_parameter(function(weight))
            return made[identity(weight)][1]

        for module in {id(each): each for each in self.modules()}.values():
            for attribute, branch in node_children(module).items():
                PyTreeNode.__setattr__(module, attribute, new := _replaced(branch, once))
                if isinstance(new, QuantizedWeight):
                    module._constants |= {attribute}
                elif isinstance(branch, QuantizedWeight):
                    module._constants -= {attribute}
        if replaced := {id(old): new for old, new in made.values() if new is not old}:
            redirect_functions(callable_attributes(self), replaced)

    # State

    def _saved(self) -> dict[str, Weight]:
        check_registered(self)
        return {name: x for name, x, owner, attribute in self._entries() if attribute not in owner._unsaved}

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers by their dotted names. They are the module's own, not copies.

        A quantized ``weight`` is there as ``weight.values``, ``weight.scales`` and ``weight.offsets``.
        """
        return StateDict(named_leaves(self._saved()))

    @op
    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Write each entry into the tensor of its name; with `assign`, put it there with its own dtype and device.

        Misshapen entries are an error, and so are missing and unexpected ones if `strict`. Then nothing is loaded.
        Tied weights stay tied, and need an entry for one of their names. A weight is quantized if its entry is.

        >>> tw.nn.Linear(2, 1).load_state_dict({"weight": [[1.0, 2.0]]}, strict=False)
        IncompatibleKeys(missing_keys=['bias'], unexpected_keys=[])
        """
        if not isinstance(state_dict, Mapping):
            message = f"state_dict must map names to tensors, but got {brief(state_dict)}. Pass tw.load(path)."
            raise invalid(TypeError, message)
        own, given = self._saved(), dict(state_dict)
        for name in own.keys() - given.keys():
            if all(f"{name}.{field}" in given for field in QuantizedWeight._fields):
                given[name] = QuantizedWeight(*(given.pop(f"{name}.{field}") for field in QuantizedWeight._fields))
        names = {identity(x): name for name, x in own.items() if name in given}
        # What a call has made is as if the state had been loaded before that call.
        late = {name for name, _, owner, attribute in self._entries() if attribute in owner._late}
        missing = [name for name, x in own.items() if identity(x) not in names and name not in late]
        report = IncompatibleKeys(missing, [name for name in given if name not in own])
        shapes = {name: _shape(given[name], name) for name in own if name in given}
        faults = {
            "misshapen": [f"{k} has shape {v} for {own[k].shape}" for k, v in shapes.items() if v != own[k].shape],
            "missing": report.missing_keys if strict else [],
            "unexpected": report.unexpected_keys if strict else [],
        }
        if any(faults.values()):
            found = "; ".join(f"{len(each)} {kind} ({_listed(each)})" for kind, each in faults.items() if each)
            remedy = "Check the model's sizes." if faults["misshapen"] else "Rename them, or pass strict=False."
            raise invalid(ValueError, f"the entries must match those of {_name(self)}, but there are {found}. {remedy}")
        entries = {key: _fitted(_snapshot(given[name]), own[name], assign) for key, name in names.items()}
        for each in composites(self):
            if (new := tree_map(lambda x: entries.get(identity(x), x), each)).device != "meta":
                new._validate()
        # Others may share the structure of a sparse tensor, so that is never written to.
        fixed = {id(x) for each in composites(self) for x in index_tensors(each)}
        tensors = [x for x in own.values() if isinstance(x, Tensor) and id(x) in entries]
        written = {id(base_of(x)) for x in tensors if not (is_read_only(x) or assign or x.device == "meta")}
        for x in filter(is_read_only, tensors):
            if id(base_of(x)) in written:  # it shows what another weight is given
                entries.pop(id(x), None)
            fixed.add(id(x))

        def loaded(x: Weight) -> Weight:
            return _loaded(x, entries.pop(identity(x)), assign or id(x) in fixed) if identity(x) in entries else x

        self._replace(loaded)
        return report

    def __repr__(self) -> str:
        branches = node_children(self)
        shown = [(key, each) for key, each in vars(self).items() if key[0] != "_" and each is not None]
        parts = [f"{key}={_described(each) if key in branches else brief(each)}" for key, each in shown]
        if not any(_modules_in(branches, "")):
            return f"{_name(self)}({', '.join(parts)})"
        return f"{_name(self)}(\n" + "".join(textwrap.indent(f"{part},\n", "    ") for part in parts) + ")"


def identity(weight: Weight) -> int:
    """Equal for weights that are tied."""
    return id(weight.values if isinstance(weight, QuantizedWeight) else weight)


def _writeable(buffer: Any) -> Any:
    """Layers update their buffers in place, so a broadcast is copied."""
    return as_parameter(buffer.copy() if isinstance(buffer, Tensor) and is_read_only(buffer) else buffer)


def _replaced(thing: Any, function: Callable[[Weight], Weight]) -> Any:
    """Lists and dicts are changed in place. Modules are left alone."""
    if isinstance(thing, Weight):
        return function(thing)
    if isinstance(thing, CompositeTensor):
        return tree_map(function, thing)
    if isinstance(thing, tuple):
        return getattr(thing, "_make", type(thing))(_replaced(each, function) for each in thing)
    for key, branch in ({} if isinstance(thing, Module) or is_wrapped_layer(thing) else children(thing) or {}).items():
        thing[key] = _replaced(branch, function)
    return thing


def _shape(entry: Any, name: str) -> tuple[int, ...]:
    return checked(entry).shape if isinstance(entry, QuantizedWeight) else shape_of(entry, name)


def _snapshot(entry: Any) -> Any:
    """An entry may be a tensor of this module, or of one that goes on training. No elements are copied."""
    if isinstance(entry, QuantizedWeight):
        return QuantizedWeight(*map(_snapshot, entry))
    return entry._snapshot() if isinstance(entry, Tensor) else entry


def _fitted(entry: Any, weight: Weight, assign: bool) -> Weight:
    """An entry with the device and dtype that it will have in the place of `weight`."""
    device = (weight.values if isinstance(weight, QuantizedWeight) else weight).device
    place = None if device == "meta" else device

    def placed(given: Any, dtype: DType | None = None) -> Tensor:
        x = convert_to_tensor(given, "each entry", dtype=dtype, backend=place)
        return x if assign or place is None or x.device == place else x.to_device(place)

    if isinstance(entry, QuantizedWeight):
        return QuantizedWeight(*map(placed, entry))
    return placed(entry, None if assign or isinstance(weight, QuantizedWeight) else weight.dtype)


def _loaded(weight: Weight, entry: Weight, assign: bool) -> Weight:
    """What stands for `weight` afterwards: itself, written to, wherever that can hold the entry."""
    if assign or isinstance(weight, QuantizedWeight) or isinstance(entry, QuantizedWeight) or weight.device == "meta":
        return entry
    replace(weight, entry)
    return weight


class _Shown(str):
    __repr__ = str.__str__


def _described(branch: Any) -> str:
    if (layer := layer_in(branch)) is not None:
        return repr(layer)
    return repr(tree_map(lambda x: _Shown(f"{x.dtype}{list(x.shape)}") if isinstance(x, Tensor) else x, branch))


def _name(module: Module) -> str:
    return type(module).__name__


def _tensors_in(thing: Any) -> list[Tensor]:
    return [leaf for _, leaf in named_leaves(thing) if isinstance(leaf, Tensor)]


def _bare_tensors(thing: Any) -> list[Tensor]:
    """Those in an attribute that holds no modules."""
    return [] if any(_modules_in(thing, "")) else _tensors_in(thing)


def _is_in_forward() -> bool:
    """Whether the caller runs within a `forward`, and not in a constructor. Calls are too frequent to keep a flag."""
    frame: Any = sys._getframe()
    while frame and (name := frame.f_code.co_name) != "__init__":
        if name == "forward" or (name == "__call__" and isinstance(frame.f_locals.get("self"), Module)):
            return True
        frame = frame.f_back
    return False


def _listed(names: list[str]) -> str:
    return ", ".join([*map(str, names[:_MOST_LISTED]), *["..."] * (len(names) > _MOST_LISTED)])


def _within(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The modules, weights and other leaves in containers. A named tuple's fields go by their names."""
    if isinstance(tree, Module | QuantizedWeight) or (branches := children(tree)) is None:
        yield name, tree
    else:
        for key, branch in zip(getattr(tree, "_fields", branches), branches.values(), strict=True):
            yield from _within(branch, dotted_name(name, key))


def _modules_in(tree: Any, prefix: str) -> Iterator[tuple[str, Module]]:
    return ((name, each) for name, each in _within(tree, prefix) if isinstance(each, Module))
