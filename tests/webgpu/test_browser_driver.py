"""The driver for navigator.gpu, from inside a page: each way to read and wait, each kind of failure, and leaks."""

import asyncio
import contextlib
import gc
import itertools
from types import SimpleNamespace

import numpy as np
import pyodide_js
import pytest
from pyodide.code import run_js
from pyodide.ffi import can_run_sync, create_once_callable

import tensorweft as tw
from tensorweft.engine.backends import devices
from tensorweft.kernels.webgpu.device.browser import connection
from tensorweft.kernels.webgpu.device.driver import MOST_TIMESTAMPS
from tensorweft.kernels.webgpu.runtime import pacing
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.layout import dense
from tensorweft.kernels.webgpu.tuning import defaults
from tests.conftest import new_gpu
from tests.support.helpers import GPU_DTYPES, check, sample, widened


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
with_and_without_jspi = pytest.mark.parametrize(
    "run", [lambda function: function(), in_callback], ids=["jspi", "canvas"]
)
GET_PIXELS = "OffscreenCanvasRenderingContext2D.getImageData"
UNTIL_RELEASED = "(original, ...args) => Promise.all([original(...args), globalThis.gate?.promise]).then(() => {})"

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
    names += " ComputeWorkgroupStorageSize"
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


@with_and_without_jspi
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
        (GET_PIXELS, "(original, ...args) => { const image = original(...args); image.data[41] ^= 1; return image; }"),
    ],
    ids=["no canvas", "blank", "noise against fingerprinting"],
)
def test_with_no_way_left_the_error_names_read(fresh_gpu, sabotage):
    x = tw.arange(100) + 1
    with patched(*sabotage):
        with pytest.raises(RuntimeError, match=r"^read: Python cannot wait .* 'await x.read\(\)'\.$"):
            in_callback(x.numpy)
        assert asyncio.run(x.read()).tolist() == list(range(1, 101))


def noisy(offsets, pixels="true"):
    """Adds to the four channels of each pixel `i` that is chosen."""
    return f"""(original, ...args) => {{
      const image = original(...args);
      for (let i = 0; 4 * i < image.data.length; i++) {{
        if ({pixels}) {list(offsets)}.forEach((offset, channel) => (image.data[4 * i + channel] += offset));
      }}
      return image;
    }}"""


def test_no_noise_of_a_private_window_passes_for_numbers(fresh_gpu):
    """Safari moves each channel by up to 3. The last offsets are what rounding may make of that in a lowered alpha."""
    x = tw.full(4, 100, "uint8")
    for offsets in [*itertools.product(range(-3, 4), range(-3, 4), range(-3, 4), [0]), (3, 4, 3, -3)]:
        if any(offsets):
            with patched(GET_PIXELS, noisy(offsets, "i === 2")), pytest.raises(RuntimeError, match="other pixels"):
                in_callback(x.numpy)
    assert in_callback(x.tolist) == [100] * 4


@pytest.mark.parametrize("offset", [-3, 3])
def test_noise_does_not_break_a_wait(fresh_gpu, offset):
    with patched(GET_PIXELS, noisy([offset] * 4)):
        assert fresh_gpu.driver.drain()


@pytest.mark.parametrize(
    "sabotage",
    [("OffscreenCanvas.getContext", "() => null"), ("OffscreenCanvasRenderingContext2D.drawImage", "() => {}")],
    ids=["no canvas", "blank"],
)
def test_with_no_way_to_wait_work_goes_on(fresh_gpu, sabotage):
    with patched(*sabotage):
        assert not fresh_gpu.driver.drain()
        x = count_in_batches(fresh_gpu, 2 * pacing.QUEUE_SUBMISSIONS)
    assert x.item() == 2 * pacing.QUEUE_SUBMISSIONS


def test_a_drawing_that_times_out_is_not_taken_for_the_result(fresh_gpu):
    """After a timeout Safari hands over the previous picture."""
    late = """(() => {
      const [earlier, late] = [new Map(), new Set([3, 4])];
      let calls = 0;
      return (original, x, y, width, height) => {
        if (!late.has(++calls)) earlier.set(width, original(x, y, width, height));
        else for (const end = performance.now() + 500; performance.now() < end; );
        return earlier.get(width);
      };
    })()"""
    first, second = tw.arange(3), tw.arange(3) + 10
    with patched(GET_PIXELS, late) as pictures:
        assert fresh_gpu.driver.drain()
        assert in_callback(lambda: [first.tolist(), second.tolist()]) == [[0, 1, 2], [10, 11, 12]]
    assert pictures.calls == 6


def count_in_batches(gpu, batches):
    x = tw.zeros(1)
    for _ in range(batches):
        x += 1
        gpu.flush()
    return x


def most_workgroups_queued(work):
    """The most workgroups that `work` queues between two waits for the GPU."""
    queue = run_js("globalThis.queued = { now: 0, most: 0 }")
    dispatch = "(original, count) => { queued.most = Math.max(queued.most, (queued.now += count)); original(count); }"
    wait = "(original, ...args) => { queued.now = 0; return original(...args); }"
    with patched("GPUComputePassEncoder.dispatchWorkgroups", dispatch), patched(GET_PIXELS, wait):
        work()
    return queue.most


@with_and_without_jspi
def test_a_loop_queues_a_bounded_number_of_submissions(fresh_gpu, run):
    most = most_workgroups_queued(lambda: run(lambda: count_in_batches(fresh_gpu, 5 * pacing.QUEUE_SUBMISSIONS)))
    assert 0 < most <= 2 * pacing.QUEUE_SUBMISSIONS + 1  # each has the addition, and the dispatch that counts it


def test_reads_that_nobody_waits_for_do_not_lift_the_bound(fresh_gpu):
    run_js("globalThis.gate = Promise.withResolvers()")
    steps = 3 * pacing.QUEUE_SUBMISSIONS

    async def main():
        x, reads = tw.zeros(1), []
        for _ in range(steps):
            x = x + 1
            reads.append(asyncio.ensure_future(x.read()))
            await asyncio.sleep(0)
        run_js("gate.resolve(); delete globalThis.gate")
        assert np.ravel(await asyncio.gather(*reads)).tolist() == list(range(1, steps + 1))

    with patched("GPUBuffer.mapAsync", UNTIL_RELEASED):
        assert 0 < most_workgroups_queued(lambda: asyncio.run(main())) <= 2 * (pacing.QUEUE_SUBMISSIONS + 1) + 1


def test_a_wait_lets_no_other_task_in(fresh_gpu, monkeypatch):
    monkeypatch.setattr(pacing, "QUEUE_SUBMISSIONS", 1)
    total, order = tw.zeros(4), []

    @tw.jit
    def add_to_the_end(x):
        total[2:] += x

    async def work(name):
        for _ in range(5):
            for update in (total.__iadd__, total[1:].__iadd__, add_to_the_end):
                update(tw.ones(()))
                fresh_gpu.flush()
                order.append(name)

    async def main():
        await asyncio.gather(work("a"), work("b"))

    with patched(GET_PIXELS) as waits:
        asyncio.run(main())
    assert waits.calls >= 29
    assert (total.tolist(), order) == ([10, 20, 30, 30], sorted(order))


@with_and_without_jspi
def test_ctrl_c_during_a_wait_ends_a_huge_product(fresh_gpu, monkeypatch, run):
    huge, kept = tw.ones((4096, 4096)), tw.arange(3) * 2
    tw.synchronize()
    monkeypatch.setattr(pacing, "QUEUE_SUBMISSIONS", 1)
    pyodide_js.setInterruptBuffer(run_js("globalThis.signals = new Uint8Array(1)"))
    try:
        with (
            patched(GET_PIXELS, "(original, ...args) => { signals[0] = 2; return original(...args); }") as waits,
            pytest.raises(KeyboardInterrupt),
        ):
            run(lambda: huge @ huge)
    finally:
        pyodide_js.setInterruptBuffer(None)
    assert waits.calls <= 3  # Pyodide looks for a signal only now and then
    assert run((kept + 1).tolist) == [1, 3, 5]


def test_a_loop_that_never_yields_asks_for_a_bounded_number_of_error_scopes(fresh_gpu):
    x = count_in_batches(fresh_gpu, 300)
    with patched("GPUDevice.popErrorScope") as scopes:
        for _ in range(100):
            x += 1
            fresh_gpu.flush()
    assert (scopes.calls, x.item()) == (0, 400)


@each_way
def test_work_rejected_late_in_such_a_loop_gives_no_stale_numbers(fresh_gpu, way):
    kept = tw.arange(3) * 2
    tw.synchronize()
    x = count_in_batches(fresh_gpu, 300)
    with patched("GPUComputePassEncoder.dispatchWorkgroups", "(original) => original(2 ** 31)"):
        x += 1
        fresh_gpu.flush()
    with pytest.raises(RuntimeError, match=r"^read: the (browser rejected|GPU dropped)"):
        WAYS[way](x)
    assert WAYS[way](kept + 1).tolist() == [1, 3, 5]
    if way == "canvas":  # the error scope's result is still to come, and may be of an upload earlier in the loop
        with pytest.raises(RuntimeError, match="the browser rejected"):
            tw.synchronize()


def test_exhaustion_after_such_a_loop_spares_its_results(fresh_gpu, too_much):
    x = count_in_batches(fresh_gpu, 300)
    with pytest.raises(MemoryError):
        tw.ones(too_much, "int8")[0].item()
    assert x.item() == 300


def timed_additions(gpu, batches, each=1):
    x = tw.array([0.0])
    with tw.profile() as profile:
        for _ in range(batches):
            for _ in range(each):
                x += 1
            gpu.flush()
    return profile


def are_timed(profile):
    return [each.gpu_seconds is not None for each in profile.times]


@with_and_without_jspi
def test_a_profile_reuses_one_query_set_and_resolves_only_what_has_completed(fresh_gpu, run):
    record = run_js("globalThis.queries = { running: new Set(), early: 0 }")
    write = """(original, options) => {
      if (options) queries.running.add(options.timestampWrites.endOfPassWriteIndex);
      return original(options);
    }"""
    wait = "(original, ...args) => { queries.running.clear(); return original(...args); }"
    done = """(original) => {
      const before = [...queries.running];
      return original().then(() => before.forEach((index) => queries.running.delete(index)));
    }"""
    resolve = """(original, set, first, ...rest) => {
      queries.early += queries.running.has(first + 1);
      original(set, first, ...rest);
    }"""
    batches, each = 40, MOST_TIMESTAMPS // 64
    with (
        patched("GPUDevice.createQuerySet") as sets,
        patched("GPUCommandEncoder.beginComputePass", write),
        patched(GET_PIXELS, wait),
        patched("GPUQueue.onSubmittedWorkDone", done),
        patched("GPUCommandEncoder.resolveQuerySet", resolve),
    ):
        profile = run(lambda: timed_additions(fresh_gpu, batches, each))
        asyncio.run(tw.zeros(1).read())
        assert run(lambda: are_timed(profile)) == [True] * (batches * each)
    assert (sets.calls, record.early) == (1, 0)


@pytest.mark.parametrize("times", [[0, 0], [0, 7], [7, 0], [7, 5], [7, 2**64 - 1]], ids=str)
def test_timestamps_that_were_not_taken_are_no_times(fresh_gpu, times):
    with patched("GPUBuffer.getMappedRange", f"() => BigUint64Array.from({list(map(str, times))}).buffer"):
        assert are_timed(timed_additions(fresh_gpu, 1)) == [False]
    assert are_timed(timed_additions(fresh_gpu, 1)) == [True]


def test_timestamps_from_the_last_use_of_the_query_set_are_no_times(fresh_gpu):
    fresh_gpu.driver._timer.capacity = 2
    with patched("GPUBuffer.getMappedRange", "() => BigUint64Array.of(1000n, 3000n).buffer"):
        assert [each.gpu_seconds for each in timed_additions(fresh_gpu, 2).times] == [2e-6, None]


@pytest.mark.parametrize(
    "sabotage",
    [
        ("GPUComputePassEncoder.dispatchWorkgroups", "(original) => original(2 ** 31)"),
        ("GPUDevice.createQuerySet", "(original, options) => original({ ...options, count: 2 ** 20 })"),
    ],
    ids=["dispatch", "query set"],
)
def test_a_dropped_batch_has_no_times_and_the_next_has(fresh_gpu, sabotage):
    fresh_gpu.driver._timer.capacity = 2
    with patched(*sabotage), patched("GPUCommandEncoder.resolveQuerySet") as resolves:
        assert (are_timed(timed_additions(fresh_gpu, 2)), resolves.calls) == ([False] * 2, 0)
    with pytest.raises(RuntimeError, match="the browser rejected"):
        tw.synchronize()
    assert are_timed(timed_additions(fresh_gpu, 2)) == [True] * 2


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
        patch.setattr("tensorweft.kernels.webgpu.device.browser.driver.asyncio", SimpleNamespace(Future=Interrupted))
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
    invalidated = cause()
    later = kept + 1
    changed += 1
    if way == "canvas":  # it sees that work was dropped, but cannot wait to hear why
        kind, pattern = RuntimeError, "the GPU dropped some work"
    with pytest.raises(kind, match=f"^read: {pattern}"):
        read(later)
    for lost in (invalidated, later, changed):
        for use in (read, tw.negative):
            with pytest.raises(RuntimeError, match="a tensor was lost to an earlier GPU error"):
                use(lost)
    del invalidated, later, changed, lost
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


def test_a_late_error_scope_spares_what_was_computed_after_recovering(fresh_gpu, too_much):
    def script():
        invalid = fresh_gpu.allocate(too_much)  # fails in one batch, and is first used in the next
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

    async def read_slowly(x):
        with patched("GPUBuffer.mapAsync", UNTIL_RELEASED):
            asyncio.get_running_loop().call_soon(held.set)
            return await x.read()

    async def main():
        tw.ones(1).numpy()  # leaves a staging buffer to spare
        early = asyncio.ensure_future(read_slowly(tw.arange(size) * 2))
        await held.wait()
        with patched("GPUComputePassEncoder.dispatchWorkgroups", "(original) => original(2 ** 31)"):
            invalidated = tw.ones(4) * 2
            fresh_gpu.flush()
        await fresh_gpu.driver._gpu.scopeResults
        run_js("gate.resolve(); delete globalThis.gate")
        return await early, invalidated

    early, invalidated = asyncio.run(main())
    assert early.tolist() == list(range(0, 2 * size, 2))
    with pytest.raises(RuntimeError, match=r"^read: the browser rejected GPU work"):
        invalidated.numpy()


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
    """Puts tensorweft in its state just after the import, on a hardware adapter."""
    monkeypatch.setattr(connection, "_shared", None)
    monkeypatch.setattr(devices, "_current", None)
    monkeypatch.setattr(devices, "_awaited", None)
    monkeypatch.setattr(devices, "_cpu_is_temporary", False)
    monkeypatch.setattr(devices, "LOADED", {"cpu": devices.find_backend("cpu")})
    hardware = """async (original, options) => Object.defineProperty(await original(options), "info", {
      value: { vendor: "acme", architecture: "anvil", isFallbackAdapter: false },
      configurable: true,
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


MAC, ANDROID, LINUX = "(Macintosh; Intel Mac OS X 10.15)", "(Android 15; Mobile)", "(X11; Linux x86_64)"


@pytest.mark.parametrize(
    ("info", "system", "has_astc", "want"),
    [
        ({"vendor": "apple", "architecture": "apple", "description": "apple"}, MAC, True, "tile-based"),
        ({"vendor": "qualcomm", "description": "Adreno (TM) 740"}, ANDROID, True, "tile-based"),
        ({"vendor": "amd", "architecture": "rdna-1"}, MAC, False, "discrete"),
        ({}, MAC, True, "tile-based"),
        ({}, MAC, False, "discrete"),
        ({}, ANDROID, True, "tile-based"),
        ({}, LINUX, True, "discrete"),
    ],
)
def test_the_class_of_an_adapter_as_browsers_describe_it(unopened, info, system, has_astc, want):
    described = f"""async (original, options) => Object.defineProperties(await original(options), {{
      info: {{ value: {{ ...{info}, isFallbackAdapter: false }} }},
      features: {{ value: new Set({["texture-compression-astc"] * has_astc}) }},
    }})"""
    run_js(f"Object.defineProperty(navigator, 'userAgent', {{ value: '{system}', configurable: true }})")
    try:
        with patched("GPU.requestAdapter", described):
            asyncio.run(tw.ready())
    finally:
        run_js("delete navigator.userAgent")
    assert defaults.own_class(devices.find_backend("webgpu").gpu.driver) == want


@pytest.mark.parametrize("name", ["discrete", "tile-based"])
def test_the_environment_chooses_the_class_of_kernels(unopened, monkeypatch, name):
    monkeypatch.setenv("TENSORWEFT_ADAPTER_CLASS", name)
    asyncio.run(tw.ready())
    a = sample((64, 64), "int8").astype("float32")
    assert devices.find_backend(None).gpu.tuning.small_tile == defaults.CLASSES[name].small_tile
    check((tw.array(a) @ tw.array(a)).max(axis=1), (a @ a).max(axis=1))


def test_without_jspi_the_cpu_is_used_until_ready(unopened):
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
