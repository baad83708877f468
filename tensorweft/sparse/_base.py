"""What the three classes share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, cast

import numpy as np

from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.late import tw
from tensorweft.engine.methods.named import NumPyMethods
from tensorweft.engine.methods.operators import Operators, op_for_ufunc
from tensorweft.engine.tensor import Tensor, Traced
from tensorweft.ops._shared import views
from tensorweft.ops._shared.along_axis import detached
from tensorweft.ops.elementwise import where
from tensorweft.ops.segments.sorted_segments import by_row
from tensorweft.sparse._checks import refuse
from tensorweft.sparse._dispatch import no_rule, take_over
from tensorweft.transforms.pytree.nodes import CompositeTensor
from tensorweft.transforms.pytree.tree import index_tensors, leaves, tree_map

if TYPE_CHECKING:
    from tensorweft.engine.backends.devices import DeviceLike
    from tensorweft.engine.backends.protocol import Device
    from tensorweft.engine.dtypes import DType

Part = TypeVar("Part", bound=Any)


class Compact(CompositeTensor, Operators):
    """Its structure never changes. Under jit `values` may end in *padding*: rows of zeros that belong nowhere."""

    __hash__ = None  # type: ignore[assignment]
    _kind: ClassVar[type]
    """The class under which its rules are registered."""
    _padded: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        take_over(cls)
        return super().__new__(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not vars(self).get(name, self):  # as it is after ``x.values *= 2``
            message = f"its {name} cannot be replaced. Use with_values, or make another."
            raise invalid(AttributeError, message, type(self).__name__)

    def _hold(self, values: Any, padded: bool, **structure: Any) -> Self:
        vars(self).update(values=values, **structure, _padded=padded)
        if isinstance(values, Tensor):
            vars(self)["values"] = _zeroed(values, self._stored()) if padded else values._snapshot()
        return self

    def _stored(self) -> Tensor:
        """For each row of `values`, whether it is no padding."""
        raise NotImplementedError

    def _plainer(self) -> Any:
        """The same elements in a form that has more rules, or else itself."""
        return self

    def _arguments(self) -> dict[str, Any]:
        """Those of the constructor."""
        raise NotImplementedError

    def _misfit(self, values: Any) -> Exception:
        message = f"values (shape {values.shape}) must match those that it stores ({self.values.shape})."
        remedy = "Remove the padding with trim() first." if self._padded else "Give one for each."
        return invalid(ValueError, f"{message} {remedy}")

    def _validate(self) -> None:
        type(self)(**self._arguments())

    def _check_same_structure(self, derivative: Self, caller: str) -> None:
        rule, remedy = f"a derivative must have the structure of its {type(self).__name__}", "Make it with with_values."
        ours, theirs = index_tensors(self), index_tensors(derivative)
        if (self.shape, [x.shape for x in ours]) != (derivative.shape, [x.shape for x in theirs]):
            sizes = [f"shape {x.shape} with {len(x._elements())} values" for x in (derivative, self)]
            raise invalid(ValueError, f"{rule}, but has {' for '.join(sizes)}. {remedy}", caller)
        for one, other in zip(ours, theirs, strict=True):
            if one is not other:
                refuse(caller, one != other, lambda at: f"{rule}, but differs at position {at}. {remedy}")

    def _shielded(self, operand: Any) -> Any:
        """Another operand of a function of `values`, to which padding passes no gradient. That might be a NaN."""
        if not (self._padded and type(operand) is Tensor and isinstance(operand._current(), Traced)):
            return operand
        return where(by_row(self._stored(), self.values), operand, detached(operand))

    def _updated(self, result: Any, operand: Any) -> Any:
        """The values are written to if the structure stays. Else the name gets another tensor, as in SciPy."""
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
        """The bytes that it stores."""
        return sum(x.nbytes for x in leaves(self))

    def to_device(self, device: DeviceLike, /) -> Self:
        """The same on another device."""
        moved: Self = tree_map(lambda x: x.to_device(device), self)
        return moved

    # Each hands over to an op, as it does for a tensor.
    all, any, astype, clip = NumPyMethods.all, NumPyMethods.any, NumPyMethods.astype, NumPyMethods.clip
    conj, copy, imag, real = NumPyMethods.conj, NumPyMethods.copy, NumPyMethods.imag, NumPyMethods.real
    max, mean, min, prod = NumPyMethods.max, NumPyMethods.mean, NumPyMethods.min, NumPyMethods.prod
    round, sum, take, dot = NumPyMethods.round, NumPyMethods.sum, NumPyMethods.take, NumPyMethods.dot

    def __len__(self) -> int:
        return Tensor.__len__(self)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return tw.ops.indexing.subscript.getitem(self, key)  # type: ignore[arg-type]

    def _only(self, name: str) -> NoReturn:
        with prefixing_errors(name):
            raise no_rule(type(self).__name__)

    def __setitem__(self, key: Any, update: Any) -> NoReturn:
        self._only("setitem")

    def numpy(self) -> NoReturn:
        """An error, since it would make all the elements. Use ``to_dense().numpy()``."""
        self._only("numpy")

    def __bool__(self) -> NoReturn:
        self._only("bool")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._only("asarray")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return (op_for_ufunc(ufunc, method, options) or self._only(ufunc.__name__))(*inputs)

    def __repr__(self) -> str:
        found, name = leaves(self), type(self).__name__
        if not found or not all(isinstance(x, Tensor) for x in found):  # a transform's outline of one
            return f"{name}({brief(self.values)}, ...)"
        details = f"dtype={self.dtype}, device='{self.device}'"
        if not all(x._readable() for x in found):
            return f"{name}(..., shape={self.shape}, {details})"
        parts = [f"{key}={_text(each)}" for key, each in self._arguments().items()]
        return f"{name}({', '.join(parts)}, {details})"


def read_only(x: Part) -> Part:
    """For a part of a sparse or ragged tensor that is handed out as a copy, where a write would be lost."""
    if isinstance(x, Tensor):
        return cast(Part, views.read_only_view(x._snapshot())) if x.shape else x
    part: Part = x._like(x.values)
    vars(part)["values"] = read_only(part.values)
    return part


def _zeroed(values: Tensor, kept: Tensor) -> Tensor:
    return where(by_row(kept, values), values, False)


def _text(thing: Any) -> str:
    return " ".join(thing._elements_text(", ").split()) if isinstance(thing, Tensor) else repr(thing)
