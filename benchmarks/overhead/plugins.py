"""A plugin's kernels compared with built-in ones.

`python -m benchmarks.overhead.plugins` runs these alone.
"""

import sys
import timeit
from collections.abc import Callable, Iterator

import numpy as np

import tensorweft as tw
from benchmarks.report import Row, in_words, report
from tensorweft.plugin import ENGINE, convert_to_tensor, op, register_kernel, register_shape, wgsl_kernel

ROUNDS = 101
SUBTRACT = """
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (4u * id.x < uniforms.size) { out[id.x] = a[id.x] - b[id.x]; }
}
"""


def like_a(a: tw.Tensor, b: tw.Tensor) -> tuple[tuple[int, ...], tw.DType]:
    return a.shape, a.dtype


def plugin_op(name: str) -> Callable[..., tw.Tensor]:
    """An op that runs the kernel `name`. It has a shape rule, so that each result is checked."""
    register_shape(name)(like_a)

    @op
    def difference(a: tw.Tensor, b: tw.Tensor) -> tw.Tensor:
        return ENGINE.run_kernel(name, {"a": convert_to_tensor(a, "a"), "b": convert_to_tensor(b, "b")}, {})

    return difference


def against_subtract(name: str, ours: Callable[..., tw.Tensor], device: str, size: int, calls: int) -> Row:
    """Compare `ours` with `tw.subtract`, timing a chain of calls until one element of its result is on the host."""
    a, b = np.random.default_rng(0).integers(0, 100, (2, size)).astype(np.float32)
    x, y = tw.array(a, device=device), tw.array(b, device=device)

    def chain(subtract: Callable[..., tw.Tensor]) -> tw.Tensor:
        result = x
        for _ in range(calls):
            result = subtract(result, y)
        return result

    sides = (ours, tw.subtract)
    for side in sides:
        tw.testing.assert_allclose(chain(side), a - calls * b, rtol=0)
    rounds = ROUNDS if calls > 1 else 15
    times = [[timeit.timeit(lambda f=f: chain(f)[0].item(), number=1) / calls for f in sides] for _ in range(rounds)]
    ratio = float(np.median([ours / theirs for ours, theirs in times]))
    return Row(f"plugin's {name}: time / built-in's", ratio, "<=", 1.1, in_words(*np.median(times, axis=0)))


def rows() -> Iterator[Row]:
    expression, shader = plugin_op("Difference"), plugin_op("ShadedDifference")
    register_kernel("Difference", "cpu")(lambda a, b: np.subtract(a, b))
    register_kernel("Difference", "webgpu")(wgsl_kernel("a - b"))
    whole = wgsl_kernel(
        SUBTRACT,
        inputs={"a": "vec4f", "b": "vec4f"},
        outputs={"out": ("vec4f", like_a)},
        uniforms={"size": ("u32", lambda a: a.size)},
        grid=lambda a: -(-a.size // 256),
    )
    register_kernel("ShadedDifference", "webgpu")(whole)
    yield against_subtract("cpu kernel, 8 floats", expression, "cpu", 8, 1000)
    yield against_subtract("WGSL expression, 256 floats", expression, "webgpu", 256, 500)
    yield against_subtract("whole shader, 256 floats", shader, "webgpu", 256, 500)
    yield against_subtract("WGSL expression, 2^22 floats", expression, "webgpu", 2**22, 1)


if __name__ == "__main__":
    sys.exit(report(rows()))
