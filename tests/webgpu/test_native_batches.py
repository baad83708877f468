"""What Metal does to a native batch, staged on whatever adapter is there: killing it, and giving bad timestamps."""

import contextlib

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.device.driver import MOST_TIMESTAMPS
from tensorweft.kernels.webgpu.device.native.query_slots import QuerySlots
from tests.support.helpers import IN_PAGE

if IN_PAGE:
    pytest.skip("a page has a driver of its own", allow_module_level=True)

from tensorweft.kernels.webgpu.device.native import driver


@contextlib.contextmanager
def killing(gpu, monkeypatch, which=0):
    """One of the passes that are submitted meanwhile stops after its first dispatch, with no error."""
    passes, encode = [], driver._encode

    def stop_early(compute, dispatches):
        encode(compute, dispatches[:1] if len(passes) == which else dispatches)
        passes.append(dispatches)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "_encode", stop_early)
        yield
        gpu.flush()
    assert len(passes) > which


@pytest.mark.parametrize(("timed", "which"), [(False, 0), (True, 0), (True, 1), (True, 2)])
def test_a_killed_batch_raises_and_invalidates_only_what_came_since(fresh_gpu, monkeypatch, timed, which):
    older, changed = tw.arange(4.0) + 1, tw.zeros(4)
    fresh_gpu.flush()
    with killing(fresh_gpu, monkeypatch, which), tw.profile(timed=timed):
        made = older * 2 + 1
        changed += 1
    later = made + 1
    with pytest.raises(RuntimeError, match=r"^read: the GPU did not finish some work"):
        later.numpy()
    for lost in (made, changed, later):
        with pytest.raises(RuntimeError, match="lost to an earlier GPU error"):
            (lost + 1).numpy()
    assert (older * 2).tolist() == [2, 4, 6, 8]


def test_a_loop_that_never_reads_hears_of_a_killed_batch(fresh_gpu, monkeypatch):
    x = tw.zeros(4)
    with killing(fresh_gpu, monkeypatch):
        x += 1
    with pytest.raises(RuntimeError, match="did not finish"):
        for _ in range(100):
            x += 1
            fresh_gpu.flush()


def test_every_read_in_flight_hears_of_a_killed_batch(fresh_gpu, monkeypatch):
    with killing(fresh_gpu, monkeypatch):
        x = tw.ones(4) + 1
    buffer = x._current().data.storage.buffer
    first, second = (fresh_gpu.start_read(buffer, 0, 16) for _ in range(2))
    for readback in (first, second):
        with pytest.raises(Exception, match="did not finish") as caught:
            readback.wait()
        fresh_gpu.recover(caught.value)
        if readback is first:
            between = tw.ones(4) * 3
            fresh_gpu.flush()
    assert between.tolist() == [3] * 4


def test_a_read_that_did_not_run_gives_no_earlier_reads_bytes(fresh_gpu, monkeypatch):
    """After a fault Metal may ignore every later command buffer of the queue."""
    x, y = tw.ones(4), tw.zeros(4)
    x.numpy()
    submit = fresh_gpu.driver._submit
    monkeypatch.setattr(fresh_gpu.driver, "_submit", lambda _, *rest: submit(fresh_gpu.driver._encoder(), *rest))
    with pytest.raises(RuntimeError, match="did not finish"):
        y.numpy()


def test_no_wait_blocks_inside_wgpu(fresh_gpu, monkeypatch):
    """A wait inside wgpu ignores Ctrl-C, and never ends after a command buffer is killed."""
    blocking, lib = [], driver.lib

    class Watched:
        def __getattr__(self, name):
            return getattr(lib, name)

        def wgpuDevicePoll(self, device, wait, index):
            blocking.append(wait)
            return lib.wgpuDevicePoll(device, wait, index)

    monkeypatch.setattr(driver, "lib", Watched())
    with tw.profile() as profile:
        large = [tw.array(np.ones(2**21, np.float32)) for _ in range(2)]
        assert (large[0] + large[1])[-1].item() == 2
    assert profile.times
    fresh_gpu.driver.drain()
    fresh_gpu.driver.finish_before_exit()
    assert set(blocking) == {False}


def test_timestamps_are_resolved_only_after_their_work_has_finished(fresh_gpu, monkeypatch):
    import wgpu.backends.wgpu_native as backend

    idle, resolve = [], backend.GPUCommandEncoder.resolve_query_set
    watched = lambda *args: idle.append(fresh_gpu.driver._poll()) or resolve(*args)  # noqa: E731
    monkeypatch.setattr(backend.GPUCommandEncoder, "resolve_query_set", watched)
    x = tw.zeros(4)
    with tw.profile() as profile:
        for _ in range(MOST_TIMESTAMPS // 2 + 10):
            x += 1
    assert all(each.gpu_seconds is not None for each in profile.times)
    assert idle == [True, True]


def test_zeros_and_earlier_timestamps_are_not_taken_for_times():
    slots = QuerySlots()
    answers = [[5, 9], [0, 0], [5, 9], [12, 11], [10, 14]]
    times = [slots.record(2, lambda first: None, lambda count, answer=answer: answer)() for answer in answers]
    assert times == [[5, 9], None, None, None, [10, 14]]
