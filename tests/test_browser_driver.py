"""The driver for navigator.gpu, from inside a page: each way to read, each kind of failure, and leaks."""

import asyncio
import contextlib
import gc
from types import SimpleNamespace

import numpy as np
import pyodide_js
import pytest
from conftest import new_gpu
from helpers import GPU_DTYPES, check, sample, widened
from pyodide.code import run_js
from pyodide.ffi import can_run_sync, create_once_callable

import tensorweft as tw
from tensorweft.engine import devices
from tensorweft.kernels.webgpu.array import GpuArray
from tensorweft.kernels.webgpu.device import connection
from tensorweft.kernels.webgpu.layout import dense


def in_callback(function):
    """Call `function` from plain JavaScript, where JSPI cannot suspend Python. Safari is like that everywhere."""
    results, errors = [], []

    def call():
        try:
            assert not can_run_sync()
            results.append(function())
        except BaseException as error:
            errors.append(error)

    run_js("(call) => call()")(create_once_callable(call))
    if errors:
        raise errors.pop()
    return results[0]


WAYS = {
    "jspi": lambda x: x.numpy(),
    "canvas": lambda x: in_callback(x.numpy),
    "await": lambda x: asyncio.run(x.read()),
}
each_way = pytest.mark.parametrize("way", WAYS)

_PATCH = """(name, method, replacement) => {
  const owner = globalThis[name].prototype, original = owner[method], record = { calls: 0 };
  owner[method] = function (...args) {
    record.calls++;
    return replacement ? replacement((...others) => original.apply(this, others), ...args) : original.apply(this, args);
  };
  record.undo = () => { owner[method] = original; };
  return record;
}"""


@contextlib.contextmanager
def patched(method, replacement=None):
    """Counts the calls of a browser's method. `replacement` is JavaScript, and gets the original first."""
    record = run_js(_PATCH)(*method.split("."), replacement and run_js(replacement))
    try:
        yield record
    finally:
        record.undo()


def test_the_device_has_the_adapters_full_limits(gpu):
    adapter = asyncio.run(run_js('navigator.gpu.requestAdapter({powerPreference: "high-performance"})'))
    names = "BufferSize StorageBufferBindingSize StorageBuffersPerShaderStage ComputeWorkgroupsPerDimension"
    assert list(gpu.driver.limits) == [getattr(adapter.limits, f"max{name}") for name in names.split()]


@pytest.mark.parametrize(("way", "maps", "pictures"), [("jspi", 1, 0), ("canvas", 0, 1), ("await", 1, 0)])
def test_each_way_is_the_one_it_claims(gpu, way, maps, pictures):
    with patched("GPUBuffer.mapAsync") as mapping, patched("GPUCanvasContext.getCurrentTexture") as drawing:
        assert WAYS[way](tw.arange(3) * 2).tolist() == [0, 2, 4]
    assert (mapping.calls, drawing.calls) == (maps, pictures)


@each_way
@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_dtypes_and_views(gpu, way, dtype):
    array = sample((9, 7), dtype)
    x = tw.array(array)
    for key in [np.s_[...], np.s_[3, 1:], np.s_[::-2, 5], np.s_[:0]]:
        assert np.array_equal(widened(WAYS[way](x[key])), widened(array[key]))


@each_way
@pytest.mark.parametrize("size", [1, 2044, 2045, 2**16 + 1, 2**21, 2**22 + 5])
def test_every_bit_arrives(gpu, way, size):
    array = sample(size, "uint8")
    assert np.array_equal(WAYS[way](tw.array(array)), array)


@pytest.mark.parametrize("run", [lambda function: function(), in_callback], ids=["jspi", "canvas"])
def test_blocking_code(gpu, run):
    def script():
        tw.set_fallback("allow")
        x = tw.array([1.5, -2.0]) * 2
        tw.synchronize()
        with tw.profile() as profile:
            wide = x.astype("float64") / 3
        return float(x[0]), str(x), "up" if x[1] > 0 else "down", wide.tolist(), profile.fallbacks

    assert run(script) == (3, "[ 3. -4.]", "down", [1, -4 / 3], ["Cast", "Divide"])


@pytest.mark.parametrize(
    "sabotage",
    [
        ("OffscreenCanvas.getContext", "() => null"),
        ("OffscreenCanvasRenderingContext2D.drawImage", "() => {}"),
        (
            "OffscreenCanvasRenderingContext2D.getImageData",
            "(original, ...args) => { const image = original(...args); image.data[41] ^= 1; return image; }",
        ),
    ],
    ids=["no canvas", "blank", "noise against fingerprinting"],
)
def test_with_no_way_left_the_error_names_read(fresh_gpu, sabotage):
    x = tw.arange(100) + 1
    with patched(*sabotage):
        with pytest.raises(RuntimeError, match=r"^read: Python cannot wait .* 'await x.read\(\)'\.$"):
            in_callback(x.numpy)
        assert asyncio.run(x.read()).tolist() == list(range(1, 101))


def test_tasks_interleave_at_blocking_reads(gpu):
    order = []

    async def work(scale):
        x = tw.zeros(50)
        for step in range(1, 11):
            x += scale
            gradient = tw.grad(lambda x: (x * x).sum() * x[0].item())(x)
            order.append(scale)
            check(gradient, np.full(50, 2 * (step * scale) ** 2, np.float32))

    async def main():
        await asyncio.gather(*map(work, [1, 2, 3]))

    asyncio.run(main())
    assert order != sorted(order)


def test_an_update_that_falls_back_is_not_lost_among_tasks(gpu):
    tw.set_fallback("allow")
    total, one = tw.zeros(2), tw.asarray(np.ones(2))

    async def work():
        for _ in range(5):
            tw.add(total, one, out=total)

    async def main():
        await asyncio.gather(*(work() for _ in range(4)))

    asyncio.run(main())
    assert total.tolist() == [20, 20]


def test_an_interrupt_that_lands_as_a_read_ends_does_not_hang_it(gpu, monkeypatch):
    class Interrupted(asyncio.Future):
        def set_result(self, result):
            if result is None:
                raise KeyboardInterrupt
            super().set_result(result)

    x = tw.arange(3)
    with monkeypatch.context() as patch:
        patch.setattr("tensorweft.kernels.webgpu.device.browser.asyncio", SimpleNamespace(Future=Interrupted))
        with pytest.raises(KeyboardInterrupt):
            x.numpy()
    assert x.tolist() == [0, 1, 2]


@each_way
def test_more_than_the_address_space_cannot_be_read(gpu, way):
    with pytest.raises(MemoryError, match=r"^read: .*\(32768, 32768\)"):
        WAYS[way](tw.broadcast_to(tw.ones(1), (2**15, 2**15)))


def test_a_cancelled_read_harms_nothing(gpu):
    async def main():
        abandoned = asyncio.ensure_future(tw.arange(5).read())
        await asyncio.sleep(0)
        abandoned.cancel()
        return await (tw.arange(5) + 1).read()

    assert asyncio.run(main()).tolist() == [1, 2, 3, 4, 5]


def test_a_batch_crosses_in_one_call_with_cached_bind_groups(fresh_gpu):
    x = tw.zeros(8)
    tw.synchronize()
    with patched("GPUQueue.submit") as submits, patched("GPUDevice.createBindGroup") as groups:
        for step in range(200):
            x = x + step
        assert (submits.calls, groups.calls) == (0, 0)
        fresh_gpu.flush()
        assert (submits.calls, groups.calls) == (1, 2)
    assert x[0].item() == sum(range(200))


def test_javascript_forgets_what_the_caches_drop(fresh_gpu):
    fresh_gpu._bind_groups.capacity = 4
    xs = [tw.array([i]) for i in range(100)]
    counts = []
    for _ in range(3):
        assert [(x + 1).item() for x in xs] == list(range(1, 101))
        counts.append(fresh_gpu.driver._gpu.objects.size)
    assert counts[1] == counts[2] < 120


@each_way
def test_no_proxy_leaks(gpu, way):
    runtime, canvas = pyodide_js._module, run_js("new OffscreenCanvas(1, 1)")

    def count_after(steps):
        for step in range(steps):
            tw.browser.draw(tw.array(np.full((2, 2), step)), canvas)
            assert WAYS[way](tw.browser.from_pixels(canvas))[0, 0, 0] == step
        asyncio.run(asyncio.sleep(0.05))  # the event loop lets go of finished callbacks
        gc.collect()
        return runtime._hiwire_num_refs(), runtime.pyproxy_alloc_map.size

    runtime.enable_pyproxy_allocation_tracing()
    try:
        assert count_after(3) == count_after(40)
    finally:
        runtime.disable_pyproxy_allocation_tracing()


def loses_only_later_work(way, cause, kind, pattern):
    """`cause` makes a tensor that the GPU fails to compute."""
    read = WAYS[way]
    kept, changed = tw.arange(4) * 3, tw.zeros(4)
    tw.synchronize()
    spoiled = cause()
    later = kept + 1
    changed += 1
    if way == "canvas":  # it sees that work was dropped, but cannot wait to hear why
        kind, pattern = RuntimeError, "the GPU dropped some work"
    with pytest.raises(kind, match=f"^read: {pattern}"):
        read(later)
    for lost in (spoiled, later, changed):
        for use in (read, tw.negative):
            with pytest.raises(RuntimeError, match="a tensor was lost to an earlier GPU error"):
                use(lost)
    del spoiled, later, changed, lost
    for reader in WAYS.values():
        assert [reader(kept + i).tolist() for i in range(2)] == [[0, 3, 6, 9], [1, 4, 7, 10]]


@each_way
def test_a_validation_error_is_raised_and_gives_no_stale_numbers(fresh_gpu, way):
    def cause():
        with patched("GPUComputePassEncoder.dispatchWorkgroups", "(original) => original(2 ** 31)"):
            x = tw.ones(4) * 2
            fresh_gpu.flush()
        return x

    loses_only_later_work(way, cause, RuntimeError, "the browser rejected GPU work .*2147483648")


@each_way
def test_a_shader_that_does_not_compile(fresh_gpu, way):
    def cause():
        x = tw.ones(4)
        with patched("GPUDevice.createShaderModule", "(original, {code}) => original({code: code + 'nonsense'})"):
            return tw.tanh(x)

    loses_only_later_work(way, cause, RuntimeError, "the browser rejected GPU work .*nonsense")
    assert tw.tanh(tw.zeros(4)).tolist() == [0] * 4  # the broken pipeline is not kept


@pytest.fixture
def too_much(fresh_gpu):
    """A number of bytes that the limits allow, but the driver refuses."""
    if "swiftshader" not in fresh_gpu.driver.description:
        pytest.skip("only SwiftShader runs out of memory at a known size, which is its largest buffer")
    return fresh_gpu.limits.buffer_size


@each_way
def test_real_exhaustion(too_much, way):
    loses_only_later_work(way, lambda: tw.ones(too_much, "int8")[:4], MemoryError, "the GPU ran out of memory")


def test_exhaustion_spares_the_open_batch_and_empties_the_pool(too_much):
    before = tw.arange(1000) + 1
    with pytest.raises(MemoryError):
        tw.ones(too_much, "int8")[0].item()
    assert tw.memory().pooled_bytes == 0
    assert before.sum().item() == 500_500


def test_a_late_verdict_spares_what_was_computed_after_recovering(fresh_gpu, too_much):
    def script():
        invalid = fresh_gpu.allocate(too_much)  # fails in one step, and is first used in the next
        tw.zeros(1).numpy()
        with pytest.raises(RuntimeError, match="dropped some work"):
            devices.find_backend(None).download(GpuArray(fresh_gpu, invalid, dense((4,), tw.int8)))
        return tw.arange(4) * 2

    later = in_callback(script)
    assert [later.tolist() for _ in range(2)] == [[0, 2, 4, 6]] * 2


def test_the_random_stream_restarts_when_it_is_lost(too_much):
    tw.ones(too_much, "int8")
    with pytest.raises(MemoryError):
        tw.random.uniform(3).numpy()
    assert (tw.random.uniform(3) < 1).all()


def test_every_read_in_flight_hears_of_a_failure(too_much):
    async def main():
        small = tw.arange(2)
        early = asyncio.ensure_future(small.read())
        await asyncio.sleep(0)
        huge = tw.ones(too_much, "int8")
        return await asyncio.gather(early, huge[:2].read(), (small + 1).read(), return_exceptions=True)

    early, *late = asyncio.run(main())
    assert (early.tolist(), list(map(type, late))) == ([0, 1], [MemoryError] * 2)


@pytest.mark.parametrize("size", [2, 2**15], ids=["spare staging", "new staging"])
def test_a_slow_read_is_not_failed_by_work_that_came_after_it(fresh_gpu, size):
    held = asyncio.Event()
    run_js("globalThis.gate = Promise.withResolvers()")
    until_released = "(original, ...args) => Promise.all([original(...args), gate.promise]).then(() => {})"

    async def read_slowly(x):
        with patched("GPUBuffer.mapAsync", until_released):
            asyncio.get_running_loop().call_soon(held.set)
            return await x.read()

    async def main():
        tw.ones(1).numpy()  # leaves a staging buffer to spare
        early = asyncio.ensure_future(read_slowly(tw.arange(size) * 2))
        await held.wait()
        with patched("GPUComputePassEncoder.dispatchWorkgroups", "(original) => original(2 ** 31)"):
            spoiled = tw.ones(4) * 2
            fresh_gpu.flush()
        await fresh_gpu.driver._gpu.verdicts
        run_js("gate.resolve(); delete globalThis.gate")
        return await early, spoiled

    early, spoiled = asyncio.run(main())
    assert early.tolist() == list(range(0, 2 * size, 2))
    with pytest.raises(RuntimeError, match=r"^read: the browser rejected GPU work"):
        spoiled.numpy()


@each_way
@pytest.mark.parametrize(
    "renew", [lambda: asyncio.run(tw.ready()), lambda: tw.set_backend("webgpu")], ids=["ready", "set"]
)
def test_device_loss_raises_and_a_new_device_works(use, monkeypatch, way, renew):
    monkeypatch.setattr(connection, "_shared", None)
    device = use(new_gpu()).gpu.driver._gpu.device
    x = tw.random.uniform(3)
    device.destroy()
    with pytest.raises(RuntimeError, match=r"^read: .*await"):
        WAYS[way](x)
    asyncio.run(device.lost)
    with pytest.raises(RuntimeError, match=r"^read: the GPU device was lost .* 'await tw.ready\(\)' opens a new one"):
        WAYS[way](x + 1)
    renew()
    assert (tw.get_backend(), WAYS[way](tw.random.uniform(3) < 1).tolist()) == ("webgpu", [True] * 3)
    with pytest.raises(RuntimeError, match=r"^add: a tensor is on a device that was lost"):
        tw.ones(3) + x


def test_ready_replaces_a_lost_device_that_is_not_the_current_one(use, monkeypatch):
    monkeypatch.setattr(connection, "_shared", None)
    device = use(new_gpu()).gpu.driver._gpu.device
    tw.set_backend("cpu")
    device.destroy()
    asyncio.run(device.lost)
    tw.synchronize()
    asyncio.run(tw.ready())
    assert (tw.get_backend(), tw.ones(2, device="webgpu").tolist()) == ("cpu", [1, 1])


@pytest.fixture
def unopened(cpu, monkeypatch):
    """As after the import, on a hardware adapter."""
    monkeypatch.setattr(connection, "_shared", None)
    monkeypatch.setattr(devices, "_current", None)
    monkeypatch.setattr(devices, "_awaited", None)
    monkeypatch.setattr(devices, "_standing_in", False)
    monkeypatch.setattr(devices, "LOADED", {"cpu": devices.find_backend("cpu")})
    hardware = """async (original, options) => Object.defineProperty(await original(options), "info", {
      value: { vendor: "acme", architecture: "anvil", isFallbackAdapter: false },
    })"""
    with patched("GPU.requestAdapter", hardware) as requests:
        yield requests


def test_ready_is_optional_with_jspi_even_for_tasks_that_race(unopened):
    async def first_use():
        return tw.ones(2)

    async def main():
        return await asyncio.gather(first_use(), first_use())

    x, y = asyncio.run(main())
    assert (x + y).tolist() == [2, 2]
    assert (x.device.description, unopened.calls) == ("acme anvil, a hardware adapter, through the browser's WebGPU", 1)


def test_without_jspi_the_cpu_stands_in_until_ready(unopened):
    with pytest.warns(RuntimeWarning, match=r"using the CPU: .* 'await tw.ready\(\)'"):
        assert in_callback(tw.get_backend) == "cpu"
    asyncio.run(tw.ready())
    assert in_callback(tw.get_backend) == "webgpu"


def test_without_jspi_a_choice_by_name_waits_for_ready(unopened):
    in_callback(lambda: tw.set_backend("webgpu"))
    with pytest.raises(RuntimeError, match=r"^ones: .* 'await tw.ready\(\)'"):
        in_callback(lambda: tw.ones(2))
    asyncio.run(tw.ready())
    assert in_callback(lambda: repr(tw.ones(1))) == "Tensor([1.], dtype=float32, device='webgpu')"


def test_ready_keeps_a_choice_of_cpu_but_opens_the_gpu(unopened):
    tw.set_backend("cpu")
    asyncio.run(tw.ready())
    assert (tw.get_backend(), in_callback(lambda: tw.ones(1, device="webgpu").item())) == ("cpu", 1)


def test_a_refused_device_says_why_and_ready_tries_again(unopened):
    with patched("GPUAdapter.requestDevice", "async () => { throw new Error('driver on the blocklist'); }"):
        in_callback(lambda: tw.set_backend("webgpu"))
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"^ones: webgpu is not available"):
                tw.ones(1)
        with pytest.raises(RuntimeError, match=r"^ready: webgpu is not available, .*driver on the blocklist"):
            asyncio.run(tw.ready())
        assert tw.get_backend() == "cpu"
    asyncio.run(tw.ready())
    assert tw.ones(1, device="webgpu").item() == 1


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("Float32Array.of(1.5, 2)", np.float32([1.5, 2])),
        ("BigInt64Array.of(2n ** 40n)", np.int64([2**40])),
        ("Uint8ClampedArray.of(200)", np.uint8([200])),
        ("[[1, 2], [3, 4.5]]", np.float32([[1, 2], [3, 4.5]])),
    ],
)
def test_javascript_arrays_convert(backend, source, want):
    check(tw.array(run_js(source)), want)
    check(tw.array([run_js(source)] * 2), np.stack([want] * 2))


def test_other_javascript_objects_do_not(cpu):
    for source in ("new OffscreenCanvas(1, 1)", "({a: 1})", "['1']"):
        with pytest.raises(TypeError, match=r"^array: .* must hold numbers"):
            tw.array(run_js(source))
