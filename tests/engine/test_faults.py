"""Absurd requests, interrupts, concurrency, and text that must stay text. Each is provoked for real."""

import asyncio
import functools
import io
import sys

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import IN_PAGE, check, check_mistake, in_threads, needs_threads, run_python, sample

both_backends = pytest.mark.parametrize("name", ["cpu", "webgpu"])


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space through /proc")
@both_backends
def test_absurd_requests_are_refused_under_a_memory_cap(gpu, name):
    code = """
        import json, resource, tensorweft as tw

        x = tw.ones(10**6)
        x.sum().item()
        header = json.dumps({"w": {"dtype": "U8", "shape": [10**12], "data_offsets": [0, 10**12]}}).encode()
        npy = b"{'descr': '|u1', 'fortran_order': False, 'shape': (1000000000000,)}\\n"
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 10**9,) * 2)
        for request in [
            lambda: tw.zeros((10**6, 10**6)),
            lambda: tw.eye(10**6),
            lambda: tw.arange(1e12),
            lambda: tw.random.normal((10**6, 10**6)),
            lambda: x[:, None] + x,
            lambda: x[:, None] @ x[None],
            lambda: tw.tile(x, 10**6),
            lambda: tw.pad(x, 10**12),
            lambda: tw.array([[0.0] * 10**6] * 10**6),
            lambda: tw.array(range(10**12)),
            lambda: tw.array([[0.0] * 10**5] * 5000),
            lambda: tw.array([[0.0], range(10**30)]),
            lambda: tw.zeros(range(10**12)),
            lambda: tw.array_split(x, 10**12),
            lambda: tw.unstack(tw.zeros((10**12, 0))),
            lambda: tw.jit(lambda x: tw.sort(x[:, None] + x))(x),
            lambda: tw.load(len(header).to_bytes(8, "little") + header),
            lambda: tw.load(b"\\x93NUMPY\\1\\0" + len(npy).to_bytes(2, "little") + npy),
            lambda: tw.onnx.load(b"\\x3a\\x80\\xa0\\x94\\xa5\\x8d\\x1d"),
        ]:
            try:
                print(request().shape)
            except (MemoryError, ValueError) as error:
                print(str(error).split(":")[0])
        print(x.sum().item())
    """
    ops = "zeros eye arange normal add matmul tile pad array array array array zeros array_split unstack"
    ops += " jit load load onnx.load 1000000.0"
    assert run_python(code, TENSORWEFT_BACKEND=name).split() == ops.split()


def test_running_out_of_memory_names_the_largest_tensors(fresh_gpu, monkeypatch):
    kept = [tw.ones(10), tw.ones((300, 100), "int16"), tw.ones(5000)]
    kept.append(kept[1][:2])

    def full(size):
        raise MemoryError("No room.")

    monkeypatch.setattr(fresh_gpu.driver, "create_buffer", full)
    with pytest.raises(MemoryError) as caught:
        tw.ones(10**6)
    largest = "int16 (300, 100) with 60,000, float32 (5000,) with 20,000, float32 (10,) with 40"
    assert str(caught.value) == f"ones: No room. Tensors hold 80,040 bytes, the largest being {largest}."


TAKE_TREES = {
    "grad": lambda tree: tw.grad(lambda tree: 0.0)(tree),
    "aux": lambda tree: tw.grad(lambda x: (x, tree), has_aux=True)(1.0),
    "jvp": lambda tree: tw.jvp(lambda tree: 0.0, (tree,), (tree,)),
    "vjp": lambda tree: tw.vjp(lambda tree: 0.0, tree),
    "vmap": lambda tree: tw.vmap(lambda tree: 0.0)(tree),
    "jit": lambda tree: tw.jit(lambda tree: 0.0)(tree),
    "scan": lambda tree: tw.scan(lambda carry, x: (carry, x), tree, tw.ones(2)),
    "stop_gradient": tw.stop_gradient,
    "optimizer": lambda tree: tw.optim.SGD(tree, 0.1),
    "save": lambda tree: tw.save(io.BytesIO(), tree),
    "array": tw.array,
}


@pytest.mark.parametrize("name", TAKE_TREES)
def test_a_tree_that_is_too_deep_or_holds_itself(cpu, name):
    depth = 2000 if IN_PAGE else 10**5  # freeing a deeper one overflows a browser's stack
    deep, looped = functools.reduce(lambda tree, _: [tree], range(depth), tw.ones(2)), [tw.ones(2)]
    looped.append(looped)
    for tree in (deep, looped):
        check_mistake(lambda _: TAKE_TREES[name](tree), ValueError, ".*deep")  # noqa: B023


@both_backends
def test_ctrl_c_at_any_moment_leaves_the_engine_usable(gpu, name):
    code = """
        import random, signal, sys, tensorweft as tw

        def work(scale):
            x = tw.arange(40.0)
            for _ in range(3):
                x += 1
            loss = lambda x: (x * x).sum() * scale
            total = tw.jit(tw.grad(loss))(x) + kept(x) + tw.grad(loss)(x)
            return total.tolist() == [(4 * scale + 3) * (i + 3) for i in range(40)]

        kept = tw.jit(lambda x: x * 3)
        assert work(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 1e-4)  # it came in a finalizer
        random.seed(0)
        for _ in range(100):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-3))
                while True:
                    assert work(2)
            except KeyboardInterrupt:
                assert work(5)
        print("usable")
    """
    assert run_python(code, TENSORWEFT_BACKEND=name) == "usable"


def loss(w, x):
    return tw.sum(tw.tanh(x @ w) ** 2)


def gradient_by_hand(w, x):
    y = np.tanh(x @ w)
    return x.T @ (2 * y * (1 - y * y))


@needs_threads
def test_eight_threads_differentiate_at_once(backend):
    w, jitted = sample((6, 5)), tw.jit(tw.grad(loss))
    shared = tw.array(w)

    def work(seed):
        for step in range(12):
            x = sample((4 + step % 3, 6), seed=100 * seed + step)
            function = (tw.grad(loss), jitted, tw.jacfwd(loss))[(seed + step // 3) % 3]
            check(function(shared, tw.array(x)), gradient_by_hand(w, x), atol=1e-5)

    in_threads(work, 8)


def test_tasks_differentiate_at_once(backend):
    w = sample((6, 5))

    async def work(seed):
        x = sample((4, 6), seed=seed)
        with tw.name_scope(f"task{seed}"), tw.profile(timed=False) as profile:
            y, pull_back = tw.vjp(loss, tw.array(w), tw.array(x))
            await y.read()
            await asyncio.sleep(0)
            np.testing.assert_allclose(await pull_back(1.0)[0].read(), gradient_by_hand(w, x), atol=1e-5)
        return {name.split("/")[0] for name in profile.kernels}

    async def main():
        return await asyncio.gather(*map(work, range(8)))

    assert asyncio.run(main()) == [{f"task{seed}"} for seed in range(8)]


@both_backends
def test_results_repeat_bit_for_bit_in_another_process(gpu, name):
    code = """
        import hashlib, tensorweft as tw

        tw.random.seed(0)
        x, bins = tw.random.normal((300, 700)), tw.random.default_rng(0).integers(0, 9, 210_000)
        step = tw.jit(tw.grad(lambda w, x: tw.nn.log_softmax(tw.tanh(x @ w))[bins[:50]].sum()))
        results = [x.sum(), x.var(0), x.cumsum(), tw.zeros(9).at[bins].add(x.ravel()), step(x.T[:, :20], x)]
        results.append(tw.einsum("ab,cb,cd->ad", x, x, x))
        print([hashlib.sha256(each.tobytes()).hexdigest() for each in results])
    """
    first, second = (run_python(code, TENSORWEFT_BACKEND=name, PYTHONHASHSEED=seed) for seed in "12")
    assert first == second


def test_names_reach_no_shader(fresh_gpu, monkeypatch):
    name, sources, compile_ = "*/ fn stray() {} \n<b> {{ x }}", [], fresh_gpu.driver.compile
    monkeypatch.setattr(fresh_gpu.driver, "compile", lambda text, *rest: sources.append(text) or compile_(text, *rest))
    tw.save(file := io.BytesIO(), {name: tw.arange(3.0)})

    def function(tree):
        with tw.name_scope(name):
            return {name: tw.exp(tree[name] * 0).sum()}

    function.__name__ = function.__qualname__ = name
    with tw.profile():
        assert tw.jit(function)(tw.load(file.getvalue()))[name].item() == 3
    assert sources
    assert not any("stray" in text for text in sources)


def test_text_reaches_a_notebook_as_text(cpu):
    with np.printoptions(nanstr="<script>"):
        shown = tw.array([np.nan])._repr_html_()
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown
