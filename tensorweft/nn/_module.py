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
from tensorweft.nn._foreign_arrays import check_containers, check_replacement, weight_paths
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
    """Lets type checkers give a module's call the signature of its `forward`."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class IncompatibleKeys(NamedTuple):
    """What `Module.load_state_dict` left out."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(StatefulNode):
    """A pytree of parameters with a `forward`, so `grad`, `jit`, `vmap` and `tw.save` take it as it is.

    Every float tensor in its attributes, or in lists, tuples and dicts there, is a parameter unless it is a buffer.
    A layer may be wrapped in `jit`, `checkpoint`, `vmap` or a partial function. A layer inside any other object is an
    error.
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
            check_tensors(self, name, value)  # tensors that a call leaves behind are state, so they are not checked
        layers = [child for _, child in _modules_in(value, "")]
        if not is_wrapper_of(value, self) and any(x is self for child in layers for x in child.modules()):
            message = f"a module cannot lie within itself, as it would through {name!r}. Keep a weakref.ref there."
            raise invalid(ValueError, message, _name(self))
        if layers and not any(isinstance(each, Weight) for _, each in _named_items(value, "")):
            self._clear_flags(name)
        old, value = vars(self).get(name), _writeable(value) if name in self._buffers else value
        tensors, journal = _own_tensors(value), JOURNAL.get()
        for _, each in _named_items(value, ""):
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
            # A tensor that `forward` assigns once may be a lazily initialized weight. If it is reassigned, it is state.
            if name in self._late and _is_in_forward():
                self._mark_as_buffer(name, persistent=False)
            elif not _tensors_in(old) and _is_in_forward():
                self._late |= {name}

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._clear_flags(name)
        self._list_weights(name, None)

    def _clear_flags(self, name: str) -> None:
        """Clear an attribute's flags, so that the next value of that name is neither frozen nor a buffer."""
        for mark in ("_buffers", "_constants", "_late", "_unsaved"):
            if name in (names := getattr(self, mark)):
                vars(self)[mark] = names - {name}

    def _list_weights(self, name: str, value: Any) -> None:
        is_kept = isinstance(value, dict | list) and not _is_in_forward()  # what `forward` assigns may change
        listed = {each for each in self._listed if each.partition(".")[0] != name}
        if (listed := listed | (weight_paths(name, value) if is_kept else set())) != self._listed:
            vars(self)["_listed"] = frozenset(listed)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """Weights that are tied through views stay tied, and functions that the copy stores refer to the copy."""
        is_outermost = memo.setdefault(Module, self) is self
        if is_outermost:
            weights = [x for _, x, _, _ in self._named_weights() if isinstance(x, Tensor) and id(x) not in memo]
            tied = keeping_ties(lambda x: copy.deepcopy(x, memo), weights)
            memo.update({id(x): tied(x) for x in weights})
        clone = memo[id(self)] = self._blank()
        clone.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        if is_outermost:
            del memo[Module]
            redirect_functions(callable_attributes(clone), memo)
        return clone

    def register_buffer(self, name: str, tensor: TensorLike | None, persistent: bool = True) -> None:
        """Add a tensor that is not a parameter, and is in `state_dict` if `persistent`. Assigning to it rebinds it."""
        is_ready = tensor is None or isinstance(tensor, CompositeTensor)
        buffer = tensor if is_ready else convert_to_tensor(tensor, name, "register_buffer")
        super().__setattr__(name, _writeable(buffer))
        self._mark_as_buffer(name, persistent)

    def _mark_as_buffer(self, name: str, persistent: bool) -> None:
        self._buffers |= {name}
        self._constants |= {name}
        self._unsaved = self._unsaved - {name} if persistent else self._unsaved | {name}

    def _classify(self, name: str, changes: list[Change]) -> None:
        """Mark as buffers the tensors that a transformed function assigned where there was no parameter.

        In PyTorch, too, such tensors are not parameters.
        """
        if name in self._buffers or not (now := _own_tensors(vars(self).get(name))):
            return
        added = [change for change in changes if not _tensors_in(change.before) and _tensors_in(change.after)]
        has_grown = any(isinstance(change.holder, list) for change in added)
        if name in self._late or has_grown or sum(len(_tensors_in(change.after)) for change in added) == len(now):
            self._mark_as_buffer(name, persistent=False)

    # Traversal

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

    def _named_weights(self) -> Iterator[tuple[str, Weight, "Module", str]]:
        """Each parameter and buffer with its dotted name, and the module and attribute that hold it."""
        for path, module in self.named_modules():
            for attribute, subtree in node_children(module).items():
                for name, weight in _named_items(subtree, dotted_name(path, attribute)):
                    if isinstance(weight, Weight):
                        yield name, as_parameter(weight), module, attribute

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """The parameters with their dotted names, frozen ones included and quantized ones not.

        A tied one comes once.
        """
        found: dict[int, tuple[str, Tensor]] = {}
        for name, x, owner, attribute in self._named_weights():
            if isinstance(x, Tensor) and attribute not in owner._buffers and x.dtype.kind in "fc":
                found.setdefault(id(x), (name, x))
        return iter(found.values())

    def parameters(self) -> Iterator[Tensor]:
        """The tensors of `named_parameters`."""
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
            del vars(self)["_training"]  # restores the treedef that the module was made with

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
        """Unfreeze or freeze all parameters within. A frozen one has no gradient, so optimizers leave it alone."""
        check_registered(self)
        for _, weight, owner, attribute in list(self._named_weights()):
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
        target: Any = device
        if isinstance(target, DType | type | np.dtype) or target in _FLOATS:
            target, dtype = None, target
        if dtype is not None:
            check.kind(as_dtype(dtype), "f", "floating", "dtype")

        def converted(x: Tensor) -> Tensor:
            x = cast(x, as_dtype(dtype, x.dtype)) if dtype is not None and x.dtype.kind == "f" else x
            return x if target is None or x.device == target else x.to_device(target)

        convert = keeping_ties(converted, [x for _, x, _, _ in self._named_weights() if isinstance(x, Tensor)])
        self._replace_weights(lambda weight: tree_map(convert, weight))
        return self

    def _replace_weights(self, function: Callable[[Weight], Weight]) -> None:
        """Replace each weight within by ``function(weight)``. Tied weights stay tied."""
        made: dict[int, tuple[Weight, Weight]] = {}

        def once(weight: Weight) -> Weight:
            if tie_key(weight) not in made:
                made[tie_key(weight)] = weight, as_parameter(function(weight))
            return made[tie_key(weight)][1]

        for module in {id(each): each for each in self.modules()}.values():
            for attribute, subtree in node_children(module).items():
                PyTreeNode.__setattr__(module, attribute, new := _replaced(subtree, once))
                if isinstance(new, QuantizedWeight):
                    module._constants |= {attribute}
                elif isinstance(subtree, QuantizedWeight):
                    module._constants -= {attribute}
        if replaced := {id(old): new for old, new in made.values() if new is not old}:
            redirect_functions(callable_attributes(self), replaced)

    # State

    def _persistent_weights(self) -> dict[str, Weight]:
        check_registered(self)
        return {name: x for name, x, owner, attribute in self._named_weights() if attribute not in owner._unsaved}

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters and buffers by their dotted names. They are the module's own, not copies.

        A quantized ``weight`` is there as ``weight.values``, ``weight.scales`` and ``weight.offsets``.
        """
        return StateDict(named_leaves(self._persistent_weights()))

    @op
    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy each entry into the tensor of its name. With `assign` it replaces that, keeping its dtype and device.

        A wrong shape is an error, and so are missing and unexpected entries if `strict`. On an error nothing is loaded.
        Tied weights stay tied, and need an entry for one of their names. A weight is quantized if its entry is.

        >>> tw.nn.Linear(2, 1).load_state_dict({"weight": [[1.0, 2.0]]}, strict=False)
        IncompatibleKeys(missing_keys=['bias'], unexpected_keys=[])
        """
        if not isinstance(state_dict, Mapping):
            message = f"state_dict must map names to tensors, but got {brief(state_dict)}. Pass tw.load(path)."
            raise invalid(TypeError, message)
        own, given = self._persistent_weights(), dict(state_dict)
        for name in own.keys() - given.keys():
            if all(f"{name}.{field}" in given for field in QuantizedWeight._fields):
                given[name] = QuantizedWeight(*(given.pop(f"{name}.{field}") for field in QuantizedWeight._fields))
        names = {tie_key(x): name for name, x in own.items() if name in given}
        # A tensor that `forward` created may lack an entry, as if the state had been loaded before that call.
        late = {name for name, _, owner, attribute in self._named_weights() if attribute in owner._late}
        missing = [name for name, x in own.items() if tie_key(x) not in names and name not in late]
        result = IncompatibleKeys(missing, [name for name in given if name not in own])
        shapes = {name: _shape(given[name], name) for name in own if name in given}
        problems = {
            "misshapen": [f"{k} has shape {v} for {own[k].shape}" for k, v in shapes.items() if v != own[k].shape],
            "missing": result.missing_keys if strict else [],
            "unexpected": result.unexpected_keys if strict else [],
        }
        if any(problems.values()):
            found = "; ".join(f"{len(each)} {kind} ({_abbreviated(each)})" for kind, each in problems.items() if each)
            remedy = "Check the model's sizes." if problems["misshapen"] else "Rename them, or pass strict=False."
            raise invalid(ValueError, f"the entries must match those of {_name(self)}, but there are {found}. {remedy}")
        entries = {key: _converted_entry(_snapshot(given[name]), own[name], assign) for key, name in names.items()}
        for each in composites(self):
            if (new := tree_map(lambda x: entries.get(tie_key(x), x), each)).device != "meta":
                new._validate()
        # A sparse tensor may share its indices with others, so they are replaced and never written to.
        fixed = {id(x) for each in composites(self) for x in index_tensors(each)}
        tensors = [x for x in own.values() if isinstance(x, Tensor) and id(x) in entries]
        written = {id(base_of(x)) for x in tensors if not (is_read_only(x) or assign or x.device == "meta")}
        for x in filter(is_read_only, tensors):
            if id(base_of(x)) in written:  # a view of a weight that is loaded anyway
                entries.pop(id(x), None)
            fixed.add(id(x))

        def loaded(x: Weight) -> Weight:
            return _loaded(x, entries.pop(tie_key(x)), assign or id(x) in fixed) if tie_key(x) in entries else x

        self._replace_weights(loaded)
        return result

    def __repr__(self) -> str:
        subtrees = node_children(self)
        shown = [(key, each) for key, each in vars(self).items() if key[0] != "_" and each is not None]
        parts = [f"{key}={_described(each) if key in subtrees else brief(each)}" for key, each in shown]
        if not any(_modules_in(subtrees, "")):
            return f"{_name(self)}({', '.join(parts)})"
        return f"{_name(self)}(\n" + "".join(textwrap.indent(f"{part},\n", "    ") for part in parts) + ")"


def tie_key(weight: Weight) -> int:
    """A key that is equal for tied weights."""
    return id(weight.values if isinstance(weight, QuantizedWeight) else weight)


def _writeable(buffer: Any) -> Any:
    """Layers update their buffers in place, so a broadcast is copied."""
    return as_parameter(buffer.copy() if isinstance(buffer, Tensor) and is_read_only(buffer) else buffer)


def _replaced(obj: Any, function: Callable[[Weight], Weight]) -> Any:
    """Apply `function` to the weights in an attribute, but not in modules. Lists and dicts change in place."""
    if isinstance(obj, Weight):
        return function(obj)
    if isinstance(obj, CompositeTensor):
        return tree_map(function, obj)
    if isinstance(obj, tuple):
        return getattr(obj, "_make", type(obj))(_replaced(each, function) for each in obj)
    for key, subtree in ({} if isinstance(obj, Module) or is_wrapped_layer(obj) else children(obj) or {}).items():
        obj[key] = _replaced(subtree, function)
    return obj


def _shape(entry: Any, name: str) -> tuple[int, ...]:
    return checked(entry).shape if isinstance(entry, QuantizedWeight) else shape_of(entry, name)


def _snapshot(entry: Any) -> Any:
    """Shield an entry from later writes, without copying. It may be a tensor of this module, or of one in training."""
    if isinstance(entry, QuantizedWeight):
        return QuantizedWeight(*map(_snapshot, entry))
    return entry._snapshot() if isinstance(entry, Tensor) else entry


def _converted_entry(entry: Any, weight: Weight, assign: bool) -> Weight:
    """Convert a state dict's entry to the device and dtype that it will have in place of `weight`."""
    device = (weight.values if isinstance(weight, QuantizedWeight) else weight).device
    target = None if device == "meta" else device

    def placed(given: Any, dtype: DType | None = None) -> Tensor:
        x = convert_to_tensor(given, "each entry", dtype=dtype, backend=target)
        return x if assign or target is None or x.device == target else x.to_device(target)

    if isinstance(entry, QuantizedWeight):
        return QuantizedWeight(*map(placed, entry))
    return placed(entry, None if assign or isinstance(weight, QuantizedWeight) else weight.dtype)


def _loaded(weight: Weight, entry: Weight, assign: bool) -> Weight:
    """The weight after loading: `weight` itself, overwritten, if it can hold `entry`, and otherwise `entry`."""
    if assign or isinstance(weight, QuantizedWeight) or isinstance(entry, QuantizedWeight) or weight.device == "meta":
        return entry
    replace(weight, entry)
    return weight


class _Unquoted(str):
    __repr__ = str.__str__


def _described(subtree: Any) -> str:
    if (layer := layer_in(subtree)) is not None:
        return repr(layer)
    return repr(tree_map(lambda x: _Unquoted(f"{x.dtype}{list(x.shape)}") if isinstance(x, Tensor) else x, subtree))


def _name(module: Module) -> str:
    return type(module).__name__


def _tensors_in(obj: Any) -> list[Tensor]:
    return [leaf for _, leaf in named_leaves(obj) if isinstance(leaf, Tensor)]


def _own_tensors(obj: Any) -> list[Tensor]:
    """The tensors in an attribute, or none if it holds a module."""
    return [] if any(_modules_in(obj, "")) else _tensors_in(obj)


def _is_in_forward() -> bool:
    """Whether the caller runs within a `forward`, and not in a constructor. A flag would slow down every call."""
    frame: Any = sys._getframe()
    while frame and (name := frame.f_code.co_name) != "__init__":
        if name == "forward" or (name == "__call__" and isinstance(frame.f_locals.get("self"), Module)):
            return True
        frame = frame.f_back
    return False


def _abbreviated(names: list[str]) -> str:
    return ", ".join([*map(str, names[:_MOST_LISTED]), *["..."] * (len(names) > _MOST_LISTED)])


def _named_items(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The modules, weights and other leaves in nested containers, with dotted names. Named tuples use field names."""
    if isinstance(tree, Module | QuantizedWeight) or (subtrees := children(tree)) is None:
        yield name, tree
    else:
        for key, subtree in zip(getattr(tree, "_fields", subtrees), subtrees.values(), strict=True):
            yield from _named_items(subtree, dotted_name(name, key))


def _modules_in(tree: Any, prefix: str) -> Iterator[tuple[str, Module]]:
    return ((name, each) for name, each in _named_items(tree, prefix) if isinstance(each, Module))
