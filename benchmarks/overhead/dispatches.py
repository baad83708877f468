"""The time of a small dispatch, compared with loops written directly on wgpu.

`python -m benchmarks.overhead.dispatches` runs these alone.
"""

import functools
import sys
from collections.abc import Callable, Iterator

import numpy as np

import tensorweft as tw
from benchmarks.overhead.plugins import plugin_op
from benchmarks.peers import bare_wgpu
from benchmarks.report import Row, best_times, in_words, report
from tensorweft.plugin import register_kernel, wgsl_kernel

CHAIN = 1000


def rows() -> Iterator[Row]:
    """Each side is timed until its result is on the host."""
    a, b = np.random.default_rng(0).integers(0, 9, (2, 256)).astype(np.float32)
    x, y = tw.array(a), tw.array(b)

    def against(name: str, ours: Callable[[], tw.Tensor], chain: Callable[..., bare_wgpu.Job], target: float) -> Row:
        job = chain(a, b, CHAIN)
        with tw.profile(timed=False) as profile:
            tw.testing.assert_allclose(ours(), a + CHAIN * b, rtol=0)
        tw.testing.assert_allclose(job().read(), a + CHAIN * b, rtol=0)
        assert profile.dispatches == CHAIN
        times = [each / CHAIN for each in best_times(lambda: ours().numpy(), lambda: job().read(), rounds=31)]
        return Row(f"a small dispatch, {name}", times[0] / times[1], "<=", target, in_words(*times))

    register_kernel("UnfusedAdd", "webgpu")(wgsl_kernel("a + b"))  # jit fuses no plugin's kernel
    add = plugin_op("UnfusedAdd")
    replayed = tw.jit(lambda x, y: functools.reduce(add, [y] * CHAIN, x))
    yield against("eager: time / a submission for each", lambda: sum([y] * CHAIN, x), bare_wgpu.chain, 0.5)
    yield against("eager: time / a bare batch's", lambda: sum([y] * CHAIN, x), bare_wgpu.batched_chain, 1.5)
    yield against("replayed: time / a bare batch's", lambda: replayed(x, y), bare_wgpu.batched_chain, 1)


if __name__ == "__main__":
    tw.set_backend("webgpu")
    sys.exit(report(rows()))
