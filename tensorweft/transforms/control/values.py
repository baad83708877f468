"""The values that branches return and loops carry: pytrees of tensors, in which Python numbers stay weakly typed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from tensorweft.engine import dtypes
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.backends.value import Value
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.engine.op import OVERRIDES, _override
from tensorweft.engine.promotion import promote
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.ops._shared.convert import HostData, HostTracer, backend_of, cast, convert_to_tensor
from tensorweft.ops._shared.host_operands import on_host
from tensorweft.ops._shared.scalars import same_kind
from tensorweft.ops.manipulation.reshaping import reshaped
from tensorweft.transforms.pytree.tree import children, leaves, matching_leaves, tree_map

P = ParamSpec("P")
R = TypeVar("R")

_SAMPLES = {"i": 0, "f": 0.0, "c": 0j}
_NUMBERS = (int, float, complex)


def _arithmetic(name: str) -> Callable[..., Any]:
    def apply(self: WeakScalar, *others: Any) -> Any:
        result = getattr(Tensor, f"__{name}__")(self, *others)
        return WeakScalar(result) if all(map(is_weak, others)) else result

    return apply


def _operators(name: str) -> tuple[Callable[..., Any], ...]:
    """An operator's plain, reflected and in-place methods. The in-place one rebinds, as it does for a number."""
    return _arithmetic(name), _arithmetic(f"r{name}"), _arithmetic(name)


class WeakScalar(HostTracer):
    """A Python number that has become a tensor of the default dtype, but still promotes as a Python number does."""

    __slots__ = ("_exact",)

    def __init__(self, x: Tensor, exact: complex | None = None) -> None:
        super().__init__(x._current().alias())
        self._like, self._exact = HostData(_SAMPLES[x.dtype.kind], x.dtype), exact

    def _realized(self, name: str, dtype: DType, backend: Backend | None) -> Tensor:
        backend = backend or self._value.backend
        if self._exact is not None and promote([type(self._exact), dtype]) is dtype:
            return convert_to_tensor(self._exact, name, dtype=dtype, backend=backend)
        x = self._snapshot()
        return cast(x if backend is x._value.backend else x.to_device(backend.device), dtype)

    def _derive(self, function: Callable[..., Any], operands: list[Any]) -> Any:
        """Its value is not on the host, so in host arithmetic it counts as an ordinary tensor."""
        return on_host(function, *(x._snapshot() if isinstance(x, WeakScalar) else x for x in operands))

    def _put(self, value: Value) -> None:
        self._exact = None
        super()._put(value)

    __add__, __radd__, __iadd__ = _operators("add")
    __sub__, __rsub__, __isub__ = _operators("sub")
    __mul__, __rmul__, __imul__ = _operators("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operators("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators("floordiv")
    __mod__, __rmod__, __imod__ = _operators("mod")
    __pow__, __rpow__, __ipow__ = _operators("pow")
    __neg__, __abs__ = _arithmetic("neg"), _arithmetic("abs")


def is_weak(x: Any) -> bool:
    return type(x._like.data if isinstance(x, HostTracer) else x) in _NUMBERS


def tensor_leaves(tree: Any, what: str, name: str, backend: Backend | None = None) -> list[Tensor]:
    """The leaves of `tree` as new tensors, with a `WeakScalar` for each Python number."""
    found = leaves(tree)
    backend = backend_of(found) or backend

    def adopt(leaf: Any) -> Tensor:
        x = convert_to_tensor(leaf, what, name, backend=backend)
        if not is_weak(leaf):
            return same_kind(x._snapshot(), leaf)
        return WeakScalar(x, getattr(leaf, "_exact", None) if isinstance(leaf, Tensor) else leaf)

    return list(map(adopt, found))


def promotes_to(x: Tensor, other: Tensor) -> bool:
    """Whether `x` is a weak scalar that can take the dtype of `other`."""
    return isinstance(x, WeakScalar) and promote([type(x._like.data), other.dtype]) is other.dtype


def convert_like(x: Tensor, like: Tensor) -> Tensor:
    return convert_to_tensor(x, "a number", dtype=like.dtype, backend=like._value.backend)


def aligned_leaves(pattern: Any, tree: Any) -> list[Any] | None:
    """The leaves of `tree` in the order of those of `pattern`, or None if the two differ in structure."""
    try:
        found = matching_leaves(pattern, tree, "")
    except TypeError:
        return None
    return None if any(children(leaf) is not None for leaf in found) else found


def are_compatible(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors have the same shape, dtype and device, or could have once a weak scalar is promoted."""
    same = a.dtype is b.dtype and a._value.backend is b._value.backend
    return a.shape == b.shape and (same or promotes_to(a, b) or promotes_to(b, a))


def describe_trees(trees: list[Any]) -> list[str]:
    """Each pytree as text for an error, with the dtype and shape of each tensor."""
    several = len({str(leaf.device) for leaf in leaves(trees) if isinstance(leaf, Tensor)}) > 1

    def describe(leaf: Any) -> str:
        if not isinstance(leaf, Tensor):
            return type(leaf).__name__
        return f"{leaf.dtype} of shape {leaf.shape}" + f" on {leaf.device}" * several

    return [repr(tree_map(describe, tree)).replace("'", "") for tree in trees]


def predicate(given: Any, what: str, name: str) -> Tensor | bool:
    """`given` as a 0-d bool tensor, or as a bool if it is a Python number."""
    if type(given) in (bool, *_NUMBERS):
        return bool(given)
    x = convert_to_tensor(given, what, name)
    if x.size != 1:
        message = f"{what} must be a scalar, but has shape {x.shape}. Reduce it with any or all, or use tw.where."
        raise invalid(TypeError, message, name)
    return reshaped(cast(x, dtypes.bool_), ())._snapshot()


def can_run_eagerly(predicates: Sequence[Tensor | bool]) -> bool:
    """Whether Python can do the branching: no trace is running, and every predicate can be read."""
    return TRACE.get() is None and all(isinstance(each, bool) or each._readable() for each in predicates)


def overridable(function: Callable[P, R]) -> Callable[P, R]:
    """Like `op`, but errors get no prefix, so that one from the user's function keeps the name of its own op."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if OVERRIDES and (handler := _override(*args, *kwargs.values())):
            result: R = handler(wrapper, *args, **kwargs)
            return result
        return function(*args, **kwargs)

    return wrapper
