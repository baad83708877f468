"""Baselines: shaders written by hand for one shape, run through wgpu-py with no library in between.

Each function sets up a job and returns it. Calling a job runs the work and returns its result.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import wgpu
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Job = Callable[[], "Result"]
Launch = tuple[Any, Any, tuple[int, int]]


@functools.cache
def device() -> Any:
    return wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()


def buffer(content: Floats | int) -> Any:
    """A buffer that holds the given floats or, for an integer, has room for that many."""
    if isinstance(content, int):
        return device().create_buffer(size=4 * content, usage="STORAGE|COPY_SRC")
    return device().create_buffer_with_data(data=content, usage="STORAGE|COPY_SRC")


def pipeline(body: str, inputs: str, workgroup: str, out: str = "vec4f") -> Any:
    declarations = [f"var<storage, read_write> out: array<{out}>;"]
    declarations += [f"var<storage> {name}: array<vec4f>;" for name in inputs.split()]
    header = "\n".join(f"@group(0) @binding({i}) {line}" for i, line in enumerate(declarations))
    entry = f"@compute @workgroup_size({workgroup}) fn main(@builtin(global_invocation_id) id: vec3u)"
    module = device().create_shader_module(code=f"{header}\n{entry} {{\n{body}\n}}")
    return device().create_compute_pipeline(layout="auto", compute={"module": module})


def bound(shader: Any, *buffers: Any, layout: Any = None) -> Any:
    entries = [{"binding": i, "resource": each} for i, each in enumerate(buffers)]
    return device().create_bind_group(layout=layout or shader.get_bind_group_layout(0), entries=entries)


def submit(*launches: Launch) -> None:
    commands = device().create_command_encoder()
    recording = commands.begin_compute_pass()
    for shader, bindings, grid in launches:
        recording.set_pipeline(shader)
        recording.set_bind_group(0, bindings)
        recording.dispatch_workgroups(*grid)
    recording.end()
    device().queue.submit([commands.finish()])


class Result(NamedTuple):
    buffer: Any

    def read(self, count: int | None = None) -> Floats:
        return np.frombuffer(device().queue.read_buffer(self.buffer, 0, count and 4 * count), np.float32)

    def finished(self) -> "Result":
        self.read(1)
        return self

    def __array__(self, *_: object, **__: object) -> Floats:
        return self.read()


def job(result: Any, *launches: Launch) -> Job:
    def run() -> Result:
        submit(*launches)
        return Result(result)

    return run


def add(a: Floats, b: Floats) -> Job:
    """Elementwise addition, with four vec4s for each invocation."""
    body = "\n".join(f"out[4 * id.x + {i}] = a[4 * id.x + {i}] + b[4 * id.x + {i}];" for i in range(4))
    shader, result = pipeline(body, "a b", "256"), buffer(a.size)
    return job(result, (shader, bound(shader, result, buffer(a), buffer(b)), (a.size // 4096, 1)))


def total(a: Floats) -> Job:
    """A sum, in passes with no barriers that each shrink the data 64-fold. The size must be a power of 4."""
    body = """
        if (id.x >= arrayLength(&out)) { return; }
        var lanes = vec4f();
        for (var i = 16 * id.x; i < min(16 * id.x + 16, arrayLength(&a)); i++) { lanes += a[i]; }
        out[id.x] = dot(lanes, vec4f(1));
    """
    shader, launches, partial, size = pipeline(body, "a", "64", out="f32"), [], buffer(a), a.size
    while size > 1:
        size = max(size // 64, 1)
        source, partial = partial, buffer(size)
        launches.append((shader, bound(shader, partial, source), (-(-size // 64), 1)))
    return job(partial, *launches)


def matmul(a: Floats, b: Floats, tile: int) -> Job:
    """A product of square matrices. Each invocation computes `tile` by `tile` outputs in vector registers."""
    pitch = len(a) // 4
    rows, columns, k_lanes = range(tile), range(tile // 4), range(4)
    outputs = list(itertools.product(rows, columns))
    body = [
        f"let corner = vec2u(id.x * {tile // 4}, id.y * {tile * pitch});",
        *(f"var sum_{r}_{c}: vec4f;" for r, c in outputs),
        f"for (var k = 0u; k < {pitch}; k++) {{",
        *(f"let left_{r} = a[corner.y + {r * pitch} + k];" for r in rows),
        *(f"let top_{d}_{c} = b[(4 * k + {d}) * {pitch} + corner.x + {c}];" for d in k_lanes for c in columns),
        *(f"sum_{r}_{c} += left_{r}[{d}] * top_{d}_{c};" for d in k_lanes for r, c in outputs),
        "}",
        *(f"out[corner.y + corner.x + {r * pitch + c}] = sum_{r}_{c};" for r, c in outputs),
    ]
    shader, result, groups = pipeline("\n".join(body), "a b", "8, 8"), buffer(a.size), len(a) // (8 * tile)
    return job(result, (shader, bound(shader, result, buffer(a), buffer(b)), (groups, groups)))


def chain(start: Floats, step: Floats, length: int) -> Job:
    """``x = x + step`` on 256 floats, with a new buffer, bind group and submission each time."""
    shader, first, increment = pipeline("out[id.x] = a[id.x] + b[id.x];", "a b", "64"), buffer(start), buffer(step)
    layout = shader.get_bind_group_layout(0)

    def run() -> Result:
        x = first
        for _ in range(length):
            previous, x = x, buffer(start.size)
            submit((shader, bound(shader, x, previous, increment, layout=layout), (1, 1)))
        return Result(x)

    return run


def batched_chain(start: Floats, step: Floats, length: int) -> Job:
    """Like `chain`, but in one compute pass, alternating between two buffers whose bind groups are reused."""
    shader, increment = pipeline("out[id.x] = a[id.x] + b[id.x];", "a b", "64"), buffer(step)
    buffers = buffer(start), buffer(start.size), buffer(start.size)
    groups = [bound(shader, buffers[to], buffers[source], increment) for source, to in ((0, 1), (1, 2), (2, 1))]
    launches = [(shader, groups[i and 2 - i % 2], (1, 1)) for i in range(length)]
    return job(buffers[2 - length % 2], *launches)
