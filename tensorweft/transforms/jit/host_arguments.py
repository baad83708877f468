"""Python numbers and NumPy arrays as arguments of a jitted function.

They behave as they do in eager code, although the trace does not depend on their values. In

    jit(lambda x, rate: x * (1 - rate))

`rate` arrives as a `HostArgument`. Python's operators on it are recorded in a `HostArithmetic`, so ``1 - rate`` runs on
the host on every call. The multiplication then takes the result as an input of the graph, in the dtype and on the
device that it would convert a number to.
"""

from __future__ import annotations

import copy
import enum
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.backends.graph import Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.backends.value import LinearForm, Value
from tensorweft.engine.dtypes import PYTHON_DEFAULTS, DType, complex128, float64
from tensorweft.engine.errors import invalid, user_line
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import StagingInterpreter
from tensorweft.ops._shared import views
from tensorweft.ops._shared.convert import HostData, HostTracer, classify, realize
from tensorweft.transforms.guards.libraries import package_of
from tensorweft.transforms.staging.affine_index import combine_forms

HOST_TYPES = (int, float, complex, np.ndarray, np.number, np.bool_)

_FLAGS = (bool, np.bool_, enum.Enum)
_LIBRARIES = {"tensorweft", "numpy", *sys.stdlib_module_names}
_LINEAR = {operator.add: names.Add, operator.sub: names.Subtract, operator.mul: names.Multiply}
_MAX_UNKNOWNS = 16
_VIEW_METHODS = ("reshape", "ravel", "squeeze", "swapaxes", "transpose", "view")
_DESCRIPTION = "a number or an array among the arguments"


def is_host_argument(obj: Any) -> bool:
    """Whether it is a number or a NumPy array.

    Bools and enum members are not: they have few values and code tests them with ``if`` and ``is``, so they are static.
    """
    return isinstance(obj, HOST_TYPES) and not isinstance(obj, _FLAGS)


def type_key(obj: Any) -> Any:
    """What a trace depends on: the type of a Python number, or the shape, dtype and kind of a NumPy value."""
    if type(obj) in PYTHON_DEFAULTS:
        return type(obj)
    return np.shape(obj), np.asarray(obj).dtype, isinstance(obj, np.ndarray)


class HostArithmetic:
    """The recorded Python arithmetic on host arguments, over a list of values that starts with the arguments."""

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., Any], list[tuple[bool, Any]], Any, str]] = []
        self.count = 0

    def evaluate(self, values: list[Any]) -> None:
        """Run the steps, and append the result of each to `values`."""
        for function, operands, kind, line in self.steps:
            values.append(function(*[values[each] if is_value else each for is_value, each in operands]))
            if type_key(values[-1]) != kind:
                message = f"{line} gave {values[-1]!r}, but another type or shape when it was traced."
                raise invalid(TypeError, f"{message} Pass floats, or name the argument in static_argnames.", "jit")


class _PendingValue(Value):
    """The Value of a tensor that each call will make from a host argument, in one dtype."""

    __slots__ = ("form",)
    form: LinearForm

    def linear_form(self) -> LinearForm:
        return self.form


def _operator(function: Callable[..., Any], name: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: HostArgument, *others: Any) -> Any:
        operands = [*others, self] if reflected else [self, *others]
        if all(isinstance(each, (*HOST_TYPES, HostArgument)) for each in others) and not self._trace.ended:
            return self._derive(function, operands)
        return getattr(Tensor, name)(self, *others)

    return apply


def _operators(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    """An operator's plain, reflected and in-place methods. In place, a number is rebound and an array raises."""
    name = function.__name__.strip("_")
    plain = _operator(function, f"__{name}__")

    def in_place(self: HostArgument, other: Any) -> Any:
        return self._put(self._value) if isinstance(self._sample, np.ndarray) else plain(self, other)

    return plain, _operator(function, f"__r{name}__", reflected=True), in_place


def _method(name: str) -> Callable[..., Any]:
    """A tensor method that runs in NumPy for a float64 or complex128 array, so its result is as in eager code.

    ``t.std()`` is then a weak scalar, and ``t.reshape(-1, 2)`` is still a NumPy array, which a layer casts.
    """

    def apply(self: HostArgument, *args: Any, **options: Any) -> Any:
        has_doubles = isinstance(self._sample, np.ndarray) and self.dtype in (float64, complex128)
        if has_doubles and not self._trace.ended and all(map(_is_static, (*args, *options.values()))):
            return self._derive(operator.methodcaller(name, *copy.deepcopy(args), **copy.deepcopy(options)), [self])
        # In eager code these return a view of the caller's array. So a write to the result is refused too.
        return getattr(Tensor, name)(views.whole_view(self) if name in _VIEW_METHODS else self, *args, **options)

    return apply


def _is_static(obj: Any) -> bool:
    return all(map(_is_static, obj)) if isinstance(obj, tuple | list) else obj is None or type(obj) in (int, bool)


class HostArgument(HostTracer):
    """The tracer for a Python number or a NumPy array."""

    __slots__ = ("_arithmetic", "_form", "_number", "_sample", "_tensors", "_trace")

    def __init__(
        self, trace: StagingInterpreter, arithmetic: HostArithmetic, sample: Any, backend: Backend, form: Any = None
    ) -> None:
        """`sample` is its value in the call that is being traced. Only its type and shape matter."""
        source = classify(sample, _DESCRIPTION)
        assert isinstance(source, HostData)
        super().__init__(Value(Var(np.shape(sample), source.dtype, backend)))
        self._like, self._trace, self._arithmetic, self._sample = source, trace, arithmetic, sample
        self._number, arithmetic.count = arithmetic.count, arithmetic.count + 1
        self._form: Any = form or ({(arithmetic, self._number): 1}, 0)
        self._tensors: dict[tuple[DType, Backend], Tensor] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Make `isinstance` in the user's code answer as in eager code. Our code and NumPy get the real class."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("abc", "functools"):
            frame = frame.f_back
        is_users = package_of(frame.f_globals.get("__name__")) not in _LIBRARIES
        return type(self._sample if is_users or frame.f_code.co_name == "isscalar" else self)

    def _realized(self, name: str, dtype: DType, backend: Backend | None) -> Tensor:
        if self._trace.ended:
            message = f"{_DESCRIPTION} escaped from a jit call that has ended. Return it from the function."
            raise invalid(RuntimeError, message)
        number, place = self._number, backend or self._value.backend
        if (dtype, place) not in self._tensors:
            pending = _PendingValue(Var(self.shape, dtype, place))
            pending.form = self._form
            self._tensors[dtype, place] = tensor = Tensor(pending)
            self._trace.rebind(
                tensor, lambda known: realize(classify(known[number], name), name, dtype, place, operand=True)
            )
        return self._tensors[dtype, place]._snapshot()

    def _current(self) -> Value:
        return self._realized(_DESCRIPTION, self.dtype, None)._value

    def _put(self, value: Value) -> NoReturn:
        message = f"{user_line()} writes to a NumPy array that is an argument of a jitted function. Pass a tensor."
        raise invalid(TypeError, message)

    def _derive(self, function: Callable[..., Any], operands: list[Any]) -> HostArgument:
        """Record `function` of `operands` as a step on the host, and return the tracer for its result."""
        sample = function(*[x._sample if isinstance(x, HostArgument) else x for x in operands])
        refs = [(True, x._number) if isinstance(x, HostArgument) else (False, _frozen(x)) for x in operands]
        self._arithmetic.steps.append((function, refs, type_key(sample), user_line()))
        form = None
        if np.asarray(sample).dtype.kind in "iu" and not np.shape(sample):
            forms: list[LinearForm] = [x._form if isinstance(x, HostArgument) else ({}, int(x)) for x in operands]
            kernel = names.Negative if function is operator.neg else _LINEAR.get(function, "")
            form = combine_forms(kernel, lambda: forms) or ({(function, *(_hashable(each) for each in forms)): 1}, 0)
        short = form if form and len(form[0]) <= _MAX_UNKNOWNS else None
        return HostArgument(self._trace, self._arithmetic, sample, self._value.backend, short)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        numbers = all(
            isinstance(each, (*HOST_TYPES, HostArgument)) and not getattr(each, "shape", ()) for each in inputs
        )
        if numbers and method == "__call__" and ufunc.nout == 1 and not options:
            return self._derive(ufunc, list(inputs))
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Defer to a real tensor among the arguments, which would take the call in eager code.

        Otherwise NumPy would ask this class first, since it is a subclass.
        """
        return NotImplemented if Tensor in types else super().__array_function__(function, types, args, kwargs)

    real = property(lambda self: self._derive(np.real, [self]))
    imag = property(lambda self: self._derive(np.imag, [self]))
    T = property(lambda self: self.transpose())
    sum, prod, mean, std, var, min, max = map(_method, ("sum", "prod", "mean", "std", "var", "min", "max"))
    mT = property(lambda self: self.swapaxes(-1, -2))
    reshape, ravel, squeeze, swapaxes, transpose, view = map(_method, _VIEW_METHODS)
    __add__, __radd__, __iadd__ = _operators(operator.add)
    __sub__, __rsub__, __isub__ = _operators(operator.sub)
    __mul__, __rmul__, __imul__ = _operators(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__, __imod__ = _operators(operator.mod)
    __pow__, __rpow__, __ipow__ = _operators(operator.pow)
    __neg__ = _operator(operator.neg, "__neg__")
    __pos__ = _operator(operator.pos, "__pos__")
    __abs__ = _operator(operator.abs, "__abs__")
    __lt__ = _operator(operator.lt, "__lt__")
    __le__ = _operator(operator.le, "__le__")
    __gt__ = _operator(operator.gt, "__gt__")
    __ge__ = _operator(operator.ge, "__ge__")
    __eq__ = _operator(operator.eq, "__eq__")
    __ne__ = _operator(operator.ne, "__ne__")


def _frozen(obj: Any) -> Any:
    return obj.copy() if isinstance(obj, np.ndarray) else obj


def _hashable(form: LinearForm) -> Any:
    return frozenset(form[0].items()), form[1]
