"""Choosing kernel variants by timing them."""

import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.errors import brief, invalid, prefixing_errors, user_stacklevel
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.engine.tracing.interpreter import TRACE
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.tuning.choices import DEFAULT, ROUNDING, as_table, choices_for, tuning_with
from tensorweft.kernels.webgpu.tuning.defaults import Tuning
from tensorweft.measuring.timing import calls_for, gpu_of, pseudo_random, seconds_of
from tensorweft.nn import scaled_dot_product_attention
from tensorweft.ops.elementwise import add
from tensorweft.ops.linalg.products import matmul
from tensorweft.ops.sorting.basic import sort

_ROUNDS = 5
_MARGIN = 0.95  # a variant must take less than this share of the default's time. A smaller gain may be noise.
_HOPELESS = 3  # a variant whose first run is this many times slower than the best is not timed further


class _Trial(NamedTuple):
    function: Callable[..., Tensor]
    on_hardware: list[Shape]
    in_software: list[Shape]
    dtype: str = "float32"


_TRIALS = {
    "large matmul": _Trial(matmul, [(2048, 2048)] * 2, [(512, 512)] * 2),
    "small matmul": _Trial(matmul, [(512, 512)] * 2, [(96, 96)] * 2),
    "float16 matmul": _Trial(matmul, [(2048, 2048)] * 2, [(256, 256)] * 2, "float16"),
    "matrix-vector": _Trial(matmul, [(4096, 4096), (4096,)], [(1024, 2048), (2048,)]),
    "split products": _Trial(matmul, [(64, 16384), (16384, 64)], [(8, 16384), (16384, 32)]),
    "reductions": _Trial(lambda x: x.sum(-1), [(4096, 4096)], [(256, 4096)]),
    "elementwise": _Trial(add, [(2**24,)] * 2, [(2**21,)] * 2),
    "attention": _Trial(scaled_dot_product_attention, [(16, 1024, 64)] * 3, [(4, 256, 64)] * 3),
    "sort": _Trial(sort, [(2**22,)], [(2**17,)]),
}


def tune(
    device: DeviceLike = "webgpu", *, progress: bool | Callable[[int, int], object] = True, exact: bool = True
) -> dict[str, str]:
    """Time the kernel variants on a GPU, use the fastest from now on, and keep the choices for later runs.

    It takes up to a minute, and returns the variant chosen for each kernel. ``progress=True`` prints those as it goes,
    and a function is called with ``(done, total)``. With ``exact=False`` float16 matmuls may sum partly in float16.
    """
    with prefixing_errors("tune"):
        if not (isinstance(progress, bool) or callable(progress)):
            message = f"progress must be True, False or a function, but got {brief(progress)}."
            raise invalid(TypeError, f"{message} Pass one that takes two numbers.")
        if TRACE.get():
            raise invalid(RuntimeError, "a function that jit is tracing runs nothing to time. Call it outside.")
        backend = gpu_of(device)
        driver, chosen, done = backend.gpu.driver, dict[str, str](), 0
        total = sum(map(len, _offered(backend, exact).values()))

        def advance() -> None:
            nonlocal done
            done += 1
            if callable(progress):
                progress(done, total)

        for name, option, times in trials(backend, exact, advance):
            chosen[name] = option
            if progress is True:
                gain = times[DEFAULT] / times[chosen[name]]
                print(f"[{done}/{total}] {name}: {chosen[name]}, {gain:.2f}x", file=sys.stderr, flush=True)
        backend.gpu.retune(tuning_with(driver, chosen))
        try:
            driver.save_tuning(as_table(driver, chosen))
        except OSError as error:
            message = f"the choices hold for this run, but could not be kept ({error})."
            remedy = "" if sys.platform == "emscripten" else " Set TENSORWEFT_CACHE to a folder that can be written."
            warnings.warn(f"tune: {message}{remedy}", RuntimeWarning, stacklevel=user_stacklevel())
        return chosen


def _offered(backend: WebGpuBackend, exact: bool) -> dict[str, list[str]]:
    offered = {name: [DEFAULT, *options] for name, options in choices_for(backend.gpu.driver).items()}
    return {name: [each for each in names if not exact or each != ROUNDING] for name, names in offered.items()}


def trials(
    backend: WebGpuBackend, exact: bool = True, advance: Callable[[], None] = lambda: None
) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each choice, the option that wins it, and the options' seconds. The backend's own tuning stays as it is."""
    chosen: dict[str, str] = {}
    with backend.twin() as bench:
        for name, options in _offered(backend, exact).items():
            tunings = {option: tuning_with(backend.gpu.driver, {**chosen, name: option}) for option in options}
            times = _time_variants(bench, _TRIALS[name], tunings, advance)
            best = min(times, key=times.__getitem__)
            chosen[name] = best if times[best] < _MARGIN * times[DEFAULT] else DEFAULT
            yield name, chosen[name], times


def _time_variants(
    bench: WebGpuBackend, trial: _Trial, tunings: dict[str, Tuning], advance: Callable[[], None]
) -> dict[str, float]:
    """The best time of each variant that compiles and agrees with the first. Their runs are interleaved."""
    shapes = trial.in_software if bench.gpu.driver.is_software else trial.on_hardware
    operands = [pseudo_random(bench, shape, seed).astype(trial.dtype) for seed, shape in enumerate(shapes)]
    job, times = functools.partial(trial.function, *operands), dict[str, float]()
    want: Any = None
    for name, tuning in tunings.items():
        if not any(tunings[other] == tuning for other in times):
            bench.gpu.retune(tuning)
            want = job() if want is None else want
            if name == DEFAULT or _agrees(bench, job, want):
                bench.synchronize()
                times[name] = seconds_of(bench, job)
        advance()
    calls = calls_for(fastest := min(times.values()))
    contenders = [name for name, seconds in times.items() if seconds < _HOPELESS * fastest]
    times |= dict.fromkeys(contenders, math.inf)
    for name in contenders * _ROUNDS:
        bench.gpu.retune(tunings[name])
        times[name] = min(times[name], seconds_of(bench, job, calls))
    return times


def _agrees(bench: WebGpuBackend, job: Callable[[], Tensor], want: Tensor) -> bool:
    """Whether a variant gives the right result. One that hits a driver's bug must not be chosen."""
    bench.synchronize()
    try:
        return bool((abs(job() - want) <= abs(want).max() * (1e-5 if want.itemsize > 2 else 1e-2)).all())
    except Exception:  # each platform raises its own type for a shader that it rejects
        if bench.lost:
            raise
        return False
