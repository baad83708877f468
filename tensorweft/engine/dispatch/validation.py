"""Checking the results of plugins' kernels. The shape rule is asked once for each set of shapes, dtypes and attrs."""

import contextlib
import contextvars
from collections.abc import Sequence
from typing import Any

from tensorweft.engine.arguments import fingerprint, replace_tensors
from tensorweft.engine.backends.devices import call_on, find_backend
from tensorweft.engine.backends.graph import Var
from tensorweft.engine.backends.host import call_kernel, wrap
from tensorweft.engine.backends.protocol import InvalidArrayError, Spec
from tensorweft.engine.backends.value import Value
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.registry import DECOMPOSITIONS, KERNELS, VERIFIED, Registration
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import Attrs, Inputs


def bad_result(entry: Registration, result: str) -> RuntimeError:
    """The error for a registered function that returned the wrong thing, which `result` describes."""
    message = f"{entry} returned {result}. Correct it, or report this to its authors."
    return invalid(RuntimeError, message)


def declined(entry: Registration, error: Exception) -> bool:
    """Whether `error` only means that the kernel returned NotImplemented. Other errors are made to name the kernel."""
    if isinstance(error, InvalidArrayError):
        if error.result is NotImplemented:
            return True
        if entry.table is KERNELS["meta"]:
            raise bad_result(entry, f"{brief(error.result)}, where a shape and a dtype are due") from None
        raise bad_result(entry, str(error)) from error.__cause__
    if entry.from_plugin:
        error.add_note(f"This happened in {entry}.")
    return False


def verify(entry: Registration, made: Any, inputs: Inputs, values: Sequence[Value], attrs: Attrs) -> None:
    """Raise unless `made`, a Value or a tuple of them, has the shapes and dtypes that are predicted for the call."""
    if attrs or type(made) is tuple or not 0 < len(values) < 3:
        return _verify(entry, made, inputs, values, attrs)
    a, b = values[0], values[-1]  # a fast path, for a call of one or two inputs that is like the last
    facts = (made.shape, made.dtype, a.shape, a.dtype, b.shape, b.dtype)
    if facts != VERIFIED.get(entry):
        _verify(entry, made, inputs, values, attrs)
        VERIFIED.keep(entry, facts)


def _verify(entry: Registration, made: Any, inputs: Inputs, values: Sequence[Value], attrs: Attrs) -> None:
    key: Any = (entry, _specs(made)) if type(made) is tuple else (entry, made.shape, made.dtype.name)
    for value in values:
        key += value.shape, value.dtype.name
    if attrs:
        try:
            key += (*attrs, *map(fingerprint, attrs.values()))
        except TypeError:
            key = None
    if key in VERIFIED:
        return
    got, expected = _specs(made), predict(entry, inputs, values, attrs)
    if expected is not None and got != expected:
        given = ", ".join(f"{value.shape} {value.dtype}" for value in values) or "no inputs"
        raise bad_result(entry, f"{_in_words(got)} for {given}, where {_in_words(expected)} is due")
    if key:
        VERIFIED.keep(key, True)


def _specs(made: Any) -> Any:
    return tuple(map(_specs, made)) if type(made) is tuple else Spec(made.shape, made.dtype)


def _in_words(specs: Any) -> str:
    if type(specs) is Spec:
        return f"shape {specs.shape} of {specs.dtype}"
    return f"a tuple of {len(specs)} ({', '.join(map(_in_words, specs))})"


def predict(entry: Registration, inputs: Inputs, values: Sequence[Value], attrs: Attrs) -> Any:
    """The Specs that a registered function ought to return, judged without calling it. None if there is no telling."""
    if entry.table is KERNELS["meta"]:
        return None
    return result_specs(entry.name, inputs, values, attrs, decomposes=entry.table is not DECOMPOSITIONS)


def result_specs(
    name: str, inputs: Inputs, values: Sequence[Value | Var], attrs: Attrs, decomposes: bool = True
) -> Any:
    """The Specs of a kernel's results, from its shape rule or else its decomposition. None if neither can tell."""
    meta, specs = find_backend("meta"), [Spec(value.shape, value.dtype) for value in values]
    for rule in KERNELS["meta"].stack(name):
        try:
            return _specs(call_kernel(meta, rule.function, {**replace_tensors(inputs, specs), **attrs}, []))
        except Exception as error:
            if not declined(rule, error):
                raise
    if decomposes and name in DECOMPOSITIONS:
        blanks = replace_tensors(inputs, [Tensor(wrap(meta, spec)) for spec in specs])
        with contextlib.suppress(Exception):  # it may decline, or read its inputs
            isolated = contextvars.Context()  # in which no profile or trace is running
            return _specs(isolated.run(call_on, meta, DECOMPOSITIONS[name], {**blanks, **attrs}))
    return None
