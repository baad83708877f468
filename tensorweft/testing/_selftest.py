"""A quick selection of the conformance kit, for a user's own GPU."""

import itertools
import platform
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tensorweft.engine import discovery, dtypes
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.registry import KERNELS
from tensorweft.testing import _storage
from tensorweft.testing._case import Case
from tensorweft.testing._cases import ROWS, all_cases, needs_many_shapes, usual_dtype, value_cases
from tensorweft.testing._conformance import backend_under_test, run_cases

_VERSION = sys.modules["tensorweft"].__version__
_PER_LINE = 8  # kernels. A page shows output line by line.
_SHOWN = 10  # failures


@dataclass
class Report:
    """What `selftest` found. It is true if everything agreed."""

    backend: str
    cases: int = 0
    failures: dict[str, list[str]] = field(default_factory=dict)
    """For each kernel that failed, and for ``"storage"``, what went wrong."""
    untested: list[str] = field(default_factory=list)
    """The kernels for which there is no case: plugins' own, and those of dtypes that the backend lacks."""

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        verdict = f"failures in {', '.join(self.failures)}" if self.failures else "all agree"
        return f"<selftest of {self.backend}: {self.cases} cases, {verdict}>"


@op
def selftest(backend: DeviceLike = "webgpu", *, kernels: Iterable[str] | None = None, quiet: bool = False) -> Report:
    """Compare every built-in kernel of a backend with the CPU, or only those in `kernels`. All take about a minute.

    Unless `quiet`, it prints its progress and a summary to paste into a bug report. The result is true if all agree,
    and has the attributes ``cases``, ``failures`` and ``untested``.

    >>> bool(tw.testing.selftest(tw.get_backend(), kernels=["Exp"], quiet=True))
    True
    """
    chosen = list(ROWS) if kernels is None else _checked_names(kernels)
    discovery.load_all()
    tested, start = backend_under_test(backend), time.perf_counter()
    report, selection = Report(tested.name), _selection(tested)

    def say(text: str) -> None:
        if not quiet:
            print(text, flush=True)

    say(f"Comparing {tested.name} ({tested.device.description}) with the CPU")
    if kernels is None:
        report.untested += sorted(KERNELS[tested.name].keys() - ROWS.keys())
        if failures := list(_storage_failures(tested)):
            report.failures["storage"] = failures
    for first in range(0, len(chosen), _PER_LINE):
        line = chosen[first : first + _PER_LINE]
        for name in line:
            count, failures = run_cases(name, selection[name], tested)
            report.cases += count
            report.untested += [] if count else [name]
            if failures:
                report.failures[name] = failures
        marked = " ".join(f"{name}(FAILED)" if name in report.failures else name for name in line)
        say(f"{first + len(line):4}/{len(chosen)}  {marked}")
    say("\n".join(_summary(report, tested, time.perf_counter() - start)))
    return report


def _checked_names(kernels: Iterable[str]) -> list[str]:
    if isinstance(kernels, str) or not isinstance(kernels, Iterable):
        raise invalid(TypeError, f"kernels must be a list of names, but got {brief(kernels)}. Put it in a list.")
    if not (listed := list(dict.fromkeys(kernels))):
        raise invalid(ValueError, "kernels must name at least one kernel, but is empty. Leave it out to test all.")
    for name in listed:
        if name not in ROWS:
            message = f"there are cases only for built-in kernels, such as 'Add', and {brief(name)} is none."
            raise invalid(ValueError, f"{message} For a plugin's own, use check_kernel.")
    return listed


def _selection(backend: Backend) -> dict[str, Iterator[Case]]:
    """For each kernel, the cases in its usual dtype, and one in whichever other dtype has been used least so far."""
    uses: Counter[DType] = Counter()
    selection: dict[str, Iterator[Case]] = {}
    for name, row in ROWS.items():
        usual = usual_dtype(name)
        cases = (all_cases if needs_many_shapes(name) else value_cases)(name, usual)
        selection[name] = (case for case in cases if case.layout != "transposed")  # the other kind of view will do
        if others := [dtype for dtype in row.dtypes if dtype in backend.dtypes and dtype is not usual]:
            other = min(others, key=uses.__getitem__)
            uses[other] += 1
            selection[name] = itertools.chain(selection[name], itertools.islice(value_cases(name, other), 1))
    return selection


def _storage_failures(backend: Backend) -> Iterator[str]:
    checks: list[Callable[[Backend], None]] = [
        _storage.check_requirements,
        *(partial(_storage.check_round_trips, dtype=dtype) for dtype in dtypes.ALL if dtype in backend.dtypes),
        partial(_storage.check_writes, dtype=dtypes.float32),
    ]
    for check in checks:
        try:
            check(backend)
        except Exception as error:
            yield f"{type(error).__name__}: {error}"


def _summary(report: Report, backend: Backend, seconds: float) -> Iterator[str]:
    for failures in itertools.islice(report.failures.values(), _SHOWN):
        yield f"\n{failures[0]}" + (f"\n  and {len(failures) - 1} more" if failures[1:] else "")
    yield f"\ntensorweft {_VERSION}, NumPy {np.__version__}, Python {platform.python_version()}"
    yield f"Platform: {platform.platform()}"
    yield f"Backend: {backend.name} ({backend.device.description})"
    if plugins := dict.fromkeys(f"{each.distribution} {each.version}" for each in discovery.load_all()):
        yield f"Plugins: {', '.join(plugins)}"
    if report.untested:
        yield f"No cases for: {', '.join(report.untested)}"
    verdict = "all agree with the CPU" if report else f"FAILED in {', '.join(report.failures)}"
    yield f"{report.cases} cases in {seconds:.0f} s: {verdict}"
