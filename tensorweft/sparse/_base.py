"""What SparseTensor, IndexedSlices and RaggedTensor share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, cast

import numpy as np

from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.methods.named import NumPyMethods
from tensorweft.engine.methods.operators import Operators, op_for_ufunc
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.ops._shared import views
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops.elementwise import where
from tensorweft.ops.indexing.subscript import getitem
from tensorweft.ops.segments.sorted_segments import by_row
from tensorweft.sparse._checks import raise_where
from tensorweft.sparse._dispatch import enable_dispatch, no_rule
from tensorweft.transforms.pytree.nodes import CompositeTensor
from tensorweft.transforms.pytree.tree import index_tensors, leaves, tree_map

if TYPE_CHECKING:
    from tensorweft.engine.backends.devices import DeviceLike
    from tensorweft.engine.backends.protocol import Device
    from tensorweft.engine.dtypes import DType

Part = TypeVar("Part", bound=Any)


class SparseOrRagged(CompositeTensor, Operators):
    """Stored `values`, and a structure (coordinates or row splits) that never changes.

    Under jit `values` may end in *padding*: rows of zeros that belong to no element of the tensor.
    """

    __hash__ = None  # type: ignore[assignment]
    _rule_class: ClassVar[type]
    """The class under which its rules are registered. A user's subclass inherits it."""
    _padded: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        enable_dispatch(cls)
        return super().__new__(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not vars(self).get(name, self):  # ``x.values *= 2`` assigns the same object
            message = f"its {name} cannot be replaced. Use with_values, or make another."
            raise invalid(AttributeError, message, type(self).__name__)

    def _set_fields(self, values: Any, padded: bool, **structure: Any) -> Self:
        vars(self).update(values=values, **structure, _padded=padded)
        if isinstance(values, Tensor):
            vars(self)["values"] = _zeroed(values, self._valid_mask()) if padded else values._snapshot()
        return self

    def _valid_mask(self) -> Tensor:
        """For each row of `values`, True unless it is padding."""
        raise NotImplementedError

    def _general_form(self) -> Any:
        """The same elements in a class that has more rules, or `self` if there is none."""
        return self

    def _init_arguments(self) -> dict[str, Any]:
        """The arguments from which the constructor would make this tensor again."""
        raise NotImplementedError

    def _values_mismatch(self, values: Any) -> Exception:
        message = f"values (shape {values.shape}) must match those that it stores ({self.values.shape})."
        remedy = "Remove the padding with trim() first." if self._padded else "Give one for each."
        return invalid(ValueError, f"{message} {remedy}")

    def _validate(self) -> None:
        type(self)(**self._init_arguments())

    def _check_same_structure(self, derivative: Self, caller: str) -> None:
        rule, remedy = f"a derivative must have the structure of its {type(self).__name__}", "Make it with with_values."
        ours, theirs = index_tensors(self), index_tensors(derivative)
        if (self.shape, [x.shape for x in ours]) != (derivative.shape, [x.shape for x in theirs]):
            sizes = [f"shape {x.shape} with {len(x._elements())} values" for x in (derivative, self)]
            raise invalid(ValueError, f"{rule}, but has {' for '.join(sizes)}. {remedy}", caller)
        for one, other in zip(ours, theirs, strict=True):
            if one is not other:
                raise_where(caller, one != other, lambda at: f"{rule}, but differs at position {at}. {remedy}")

    def _mask_gradient(self, operand: Any) -> Any:
        """Keep padding out of the gradient of `operand`, which is combined with `values`. Padding could give it NaN."""
        if not (self._padded and type(operand) is Tensor and isinstance(operand._current(), Traced)):
            return operand
        return where(by_row(self._valid_mask(), self.values), operand, detached(operand))

    def _updated(self, result: Any, operand: Any) -> Any:
        """The outcome of ``self += operand`` and the like, given the out-of-place `result`.

        If the structure is unchanged, `values` is written in place. Otherwise the name is rebound, as in SciPy.
        """
        views.check_writeable(values := self._elements())
        if type(result) is not type(self) or result.shape != self.shape or self._merges_with(operand):
            return result
        same_structure = all(a is b for a, b in zip(index_tensors(self), index_tensors(result), strict=True))
        if not (same_structure and views.holds_kind(values, result._elements())):
            return result
        views.deliver(result._elements(), values)
        return self

    def _merges_with(self, operand: Any) -> bool:
        """Whether the structure of a result may depend on that of the operand."""
        return False

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._elements().dtype

    @property
    def device(self) -> Device:
        """Where it lives, and where ops on it run."""
        return self._elements().device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes of the stored values and indices."""
        return sum(x.nbytes for x in leaves(self))

    def to_device(self, device: DeviceLike, /) -> Self:
        """This tensor on another device."""
        moved: Self = tree_map(lambda x: x.to_device(device), self)
        return moved

    # Each of these only calls an op, so Tensor's own methods work here.
    all, any, astype, clip = NumPyMethods.all, NumPyMethods.any, NumPyMethods.astype, NumPyMethods.clip
    conj, copy, imag, real = NumPyMethods.conj, NumPyMethods.copy, NumPyMethods.imag, NumPyMethods.real
    max, mean, min, prod = NumPyMethods.max, NumPyMethods.mean, NumPyMethods.min, NumPyMethods.prod
    round, sum, take, dot = NumPyMethods.round, NumPyMethods.sum, NumPyMethods.take, NumPyMethods.dot

    def __len__(self) -> int:
        return Tensor.__len__(self)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return getitem(self, key)  # type: ignore[arg-type]

    def _only(self, name: str) -> NoReturn:
        with prefixing_errors(name):
            raise no_rule(type(self).__name__)

    def __setitem__(self, key: Any, update: Any) -> NoReturn:
        self._only("setitem")

    def numpy(self) -> NoReturn:
        """Raises, since the dense array may be huge. Use ``to_dense().numpy()``."""
        self._only("numpy")

    def __bool__(self) -> NoReturn:
        self._only("bool")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._only("asarray")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return (op_for_ufunc(ufunc, method, options) or self._only(ufunc.__name__))(*inputs)

    def __repr__(self) -> str:
        found, name = leaves(self), type(self).__name__
        if not found or not all(isinstance(x, Tensor) for x in found):  # `tree_map` has put other leaves in it
            return f"{name}({brief(self.values)}, ...)"
        details = f"dtype={self.dtype}, device='{self.device}'"
        if not all(x._readable() for x in found):
            return f"{name}(..., shape={self.shape}, {details})"
        parts = [f"{key}={_text(each)}" for key, each in self._init_arguments().items()]
        return f"{name}({', '.join(parts)}, {details})"


def read_only(x: Part) -> Part:
    """A read-only version of a part of a sparse or ragged tensor. The part is a copy, so a write would be lost."""
    if isinstance(x, Tensor):
        return cast(Part, views.read_only_view(x._snapshot())) if x.shape else x
    part: Part = x._with_values(x.values)
    vars(part)["values"] = read_only(part.values)
    return part


def _zeroed(values: Tensor, kept: Tensor) -> Tensor:
    return where(by_row(kept, values), values, False)


def _text(obj: Any) -> str:
    return " ".join(obj._elements_text(", ").split()) if isinstance(obj, Tensor) else repr(obj)
