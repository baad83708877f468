"""A short benchmark whose sizes are the same on every adapter, so that people can compare theirs."""

import functools
import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorweft import nn
from tensorweft.engine.backends.devices import DeviceLike
from tensorweft.engine.errors import invalid
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.tuning.defaults import VERSION, default_tuning
from tensorweft.measuring.timing import PeakMeter, gpu_of, pseudo_random, times_of
from tensorweft.ops.elementwise import add
from tensorweft.ops.linalg.products import matmul
from tensorweft.ops.sorting.basic import sort
from tensorweft.transforms.jit.api import jit

_ROUNDS, _CHAIN = 3, 100
_SIDE = 2048


class _Job(NamedTuple):
    function: Callable[..., Tensor]
    shapes: list[Shape]
    flops: int = 0
    exponentials: int = 0
    dtype: str = "float32"
    has_roofline: bool = True


def _small_ops(x: Tensor, y: Tensor) -> Tensor:
    return functools.reduce(add, [y] * _CHAIN, x)


_JOBS = {
    "matmul 1024": _Job(matmul, [(1024, 1024)] * 2, 2 * 1024**3),
    "matmul 1024, float16": _Job(matmul, [(1024, 1024)] * 2, 2 * 1024**3, dtype="float16"),
    "matmul 4096": _Job(matmul, [(4096, 4096)] * 2, 2 * 4096**3),
    "matrix-vector 2048": _Job(matmul, [(_SIDE, _SIDE), (_SIDE,)], 2 * _SIDE**2),
    "conv2d 64x56x56": _Job(nn.conv2d, [(2, 64, 58, 58), (64, 64, 3, 3)], 2 * 2 * 56**2 * 64**2 * 9),
    "attention 8x256x64": _Job(nn.scaled_dot_product_attention, [(8, 256, 64)] * 3, 4 * 8 * 256**2 * 64, 8 * 256**2),
    "add 2048x2048": _Job(add, [(_SIDE, _SIDE)] * 2),
    "sum 2048x2048": _Job(lambda x: x.sum(-1), [(_SIDE, _SIDE)]),
    "softmax 2048x2048": _Job(jit(nn.softmax), [(_SIDE, _SIDE)], exponentials=_SIDE**2),
    "sort 262144": _Job(sort, [(2**18,)], has_roofline=False),
    f"{_CHAIN} small ops": _Job(_small_ops, [(256,)] * 2, has_roofline=False),
}
_MOST_SECONDS = 1  # a job that would take longer at the peak rate is left out


def lines(device: DeviceLike = "webgpu") -> Iterator[str]:
    """Each line of the table as soon as it is measured."""
    backend = gpu_of(device)
    is_tuned = backend.gpu.tuning != default_tuning(backend.gpu.driver)
    yield f"tensorweft {VERSION}, {'tuned' if is_tuned else 'with default kernels'}, on {backend.device.description}"
    if backend.gpu.driver.is_software:
        yield "A software adapter runs on the CPU, so these figures say nothing of a GPU."
    peaks = PeakMeter(backend, _ROUNDS).peaks
    rates = f"{peaks.copied_bytes / 1e9:,.1f} GB/s copying, {peaks.read_bytes / 1e9:,.1f} GB/s reading"
    yield f"Peaks: {peaks.flops / 1e9:,.1f} GFLOP/s, {rates}"
    yield f"{'':22}{'ms':>10}{'GFLOP/s':>10}{'GB/s':>10}{'of peak':>9}"
    for name, job in _JOBS.items():
        if peaks.least_seconds(job.flops) > _MOST_SECONDS or (backend.gpu.driver.is_software and job.flops > 2**32):
            yield f"{name:22}  left out: too long on this adapter"
            continue
        seconds, read, written = _measured(backend, name, job)
        share = peaks.least_seconds(job.flops, read, written, job.exponentials) / seconds
        rate = f"{job.flops / seconds / 1e9:,.1f}" if job.flops else ""
        figures = f"{rate:>10}{(read + written) / seconds / 1e9:10,.1f}{share:9.0%}" if job.has_roofline else ""
        yield f"{name:22}{seconds * 1e3:10,.3f}{figures}"


def _measured(backend: WebGpuBackend, name: str, job: _Job) -> tuple[float, int, int]:
    """The median seconds, and the bytes of the operands and of the result, which is first compared with the CPU's."""
    operands = [pseudo_random(backend, shape, seed).astype(job.dtype) for seed, shape in enumerate(job.shapes)]
    result = job.function(*operands)
    # Only a product's last row is compared, since all of it would take minutes in Pyodide's NumPy.
    rows = slice(-1, None) if job.function is matmul or job.function is nn.conv2d else slice(None)
    want = job.function(*(x.to_device("cpu") for x in (operands[0][rows], *operands[1:])))
    error = abs(result[rows].to_device("cpu") - want).max() / abs(want).max()
    if not error <= (1e-4 if want.itemsize > 2 else 1e-2):
        message = f"{name} is off by {float(error):.2g} on this GPU. Run 'python -m tensorweft check', and report it."
        raise invalid(RuntimeError, message, "bench")
    seconds = statistics.median(times_of(backend, functools.partial(job.function, *operands), _ROUNDS))
    return seconds, sum(x.nbytes for x in operands), result.nbytes
