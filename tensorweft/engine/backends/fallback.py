"""Whether a kernel may leave its device for the CPU, and telling the user when it does."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Literal

from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import PYTHON_DEFAULTS, DType, complex128, float64
from tensorweft.engine.errors import SCOPE, brief, invalid, user_stacklevel
from tensorweft.engine.op import op
from tensorweft.engine.profiling.profile import PROFILES


class FallbackWarning(UserWarning):
    """A kernel ran on the CPU, not on the device of its tensors."""


_policy: str | None = None
_warned: set[tuple[str, DType | None]] = set()


def _checked(policy: str, source: str) -> str:
    if policy not in ("warn", "raise", "allow"):
        raise invalid(ValueError, f"{source} is {brief(policy)}, which is no policy. Use 'warn', 'raise' or 'allow'.")
    return policy


@op
def set_fallback(policy: Literal["warn", "raise", "allow"]) -> None:
    """Choose what happens when a kernel has to run on the CPU. This overrides ``TENSORWEFT_FALLBACK``.

    ``"warn"``, the default, warns once for each kernel and dtype, and just once for all that is in float64 or
    complex128, unless float64 is the default dtype. ``"raise"`` raises RuntimeError.

    >>> tw.set_fallback("allow")
    >>> (tw.asarray(np.ones(2)) / 3).dtype
    float64
    """
    global _policy
    _policy = _checked(policy, "policy")


@contextlib.contextmanager
def fallbacks_allowed() -> Iterator[None]:
    global _policy
    before, _policy = _policy, "allow"
    try:
        yield
    finally:
        _policy = before


def report_fallback(name: str, backend: Backend, dtypes: list[DType]) -> None:
    """Warn, raise or do nothing, as the policy says, because kernel `name` on `dtypes` has to run on the CPU."""
    policy = _policy or _checked(os.environ.get("TENSORWEFT_FALLBACK") or "warn", "TENSORWEFT_FALLBACK")
    dtype = next((dtype for dtype in dtypes if dtype not in backend.dtypes), dtypes[0] if dtypes else None)
    if policy == "raise":
        reason, remedy = _explain(name, backend, dtype)
        raise invalid(RuntimeError, f"{reason}, and the fallback policy is 'raise'. {remedy}")
    lacks_doubles = _lacks_doubles(backend, dtype)
    cause = (backend.name, float64) if lacks_doubles else (name, dtype)
    if policy == "warn" and cause not in _warned and not (lacks_doubles and PYTHON_DEFAULTS[float] is float64):
        reason, remedy = _explain(name, backend, dtype)
        effect = "it runs on the CPU, as will all such work" if lacks_doubles else "it runs on the CPU"
        warnings.warn(f"{reason}, so {effect}. {remedy}", FallbackWarning, stacklevel=user_stacklevel())
        _warned.add(cause)
    for profile in PROFILES.get():
        profile.fallbacks.append(SCOPE.get() + name)


def _lacks_doubles(backend: Backend, dtype: DType | None) -> bool:
    return (dtype is float64 or dtype is complex128) and dtype not in backend.dtypes


def _explain(name: str, backend: Backend, dtype: DType | None) -> tuple[str, str]:
    remedy = "Call tw.set_fallback('allow') to accept the CPU."
    if _lacks_doubles(backend, dtype):
        remedy = (
            'For NumPy\'s precision throughout, on the CPU, call tw.set_default_dtype("float64"). To stay on '
            f'{backend.name}, convert 64-bit data with dtype="float32", as in tw.asarray(data, dtype="float32"), or '
            "call tw.set_narrowing(True)."
        )
    return f"{backend.name} has no {name} kernel for {dtype}", remedy
