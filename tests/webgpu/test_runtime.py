"""The machinery of the webgpu backend: batches, caches, the pool, and the adapter's real limits."""

import copy

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.backends import devices
from tensorweft.kernels.webgpu.runtime import context, pool
from tests.support.helpers import check, in_software_class, sample


@pytest.fixture
def count(monkeypatch):
    """Records the calls of a driver's method."""

    def watch(device, method):
        calls, original = [], getattr(device.driver, method)

        def record(*args):
            calls.append([copy.copy(each) if isinstance(each, list) else each for each in args])
            return original(*args)

        monkeypatch.setattr(device.driver, method, record)
        return calls

    return watch


def test_a_chain_is_one_batch_and_reuses_everything(fresh_gpu, count):
    x = tw.zeros(100)
    tw.synchronize()
    submits, binds, buffers, writes = (count(fresh_gpu, m) for m in ("submit", "bind", "create_buffer", "write_buffer"))
    with tw.profile(timed=False) as profile:
        for step in range(50):
            x = x + step
    assert (profile.dispatches, profile.compiles, len(submits), len(writes)) == (50, 1, 0, 0)
    assert x.tolist() == [sum(range(50))] * 100
    assert len(submits) == 1
    assert len(binds) == 2
    assert len(buffers) <= 1


def test_batches_are_bounded_in_length(fresh_gpu, count):
    submits = count(fresh_gpu, "submit")
    x = tw.zeros(4)
    for _ in range(3 * context.BATCH_DISPATCHES):
        x += 1
    assert [len(batch) for batch, _ in submits] == [context.BATCH_DISPATCHES] * 3


def test_views_copy_nothing(gpu):
    x = tw.ones((6, 4, 5))
    with tw.profile() as profile:
        views = [x.reshape(-1, 5), x.T, x[::-1, 1:, None], tw.broadcast_to(x[0], (9, 4, 5)), x[::2].reshape(3, 2, 10)]
        assert all(view.numpy().all() for view in views)
    assert profile.dispatches == 0


@pytest.mark.parametrize(
    "function", [tw.sum, tw.argmax, tw.cumsum, tw.sort, tw.fft.fft, tw.nn.softmax, lambda x: x[None] @ x[:, None]]
)
def test_a_first_call_runs_and_compiles_only_what_it_needs(fresh_gpu, function):
    x, profiles = tw.array(np.arange(8, dtype="float16")), []
    for _ in range(2):
        with tw.profile() as profile:
            function(x)
        profiles.append(profile)
    first, second = profiles
    assert 0 < first.compiles <= first.dispatches == second.dispatches
    assert second.compiles == 0


def test_new_scalars_compile_nothing(fresh_gpu):
    def work(factor, divisor):
        x = tw.ones((8, 16))
        return (tw.exp(x * factor + x[0]).sum(axis=1) / divisor).numpy()

    work(8, 16)
    with tw.profile() as profile:
        work(7, 13)
    assert profile.compiles == 0


def test_an_upload_does_not_overtake_work_on_a_recycled_buffer(fresh_gpu, count):
    submits = count(fresh_gpu, "submit")
    first = tw.array(np.ones(100, np.float32))
    doubled, unused = first * 2, first * 3
    del first, unused  # the open batch still reads one of these buffers, and writes the other
    uploads = [tw.array(np.full(100, 7, np.float32)) for _ in range(2)]
    assert not submits
    check(tw.stack([doubled, *uploads])[:, 0], np.float32([2, 7, 7]))


def test_the_pool_is_capped_and_destroys_only_after_submitting(fresh_gpu, count):
    fresh_gpu.pool.cap = 100_000
    destroyed, total = count(fresh_gpu, "destroy_buffer"), tw.zeros(())
    for size in range(1000, 40_000, 1000):
        total += tw.ones(size).sum()
        assert tw.memory().pooled_bytes <= 100_000
    assert destroyed
    assert total.item() == sum(range(1000, 40_000, 1000))


def test_out_of_memory_empties_the_pool_first_and_is_recoverable(fresh_gpu, monkeypatch):
    x = tw.ones(1000) + 1
    assert tw.memory().pooled_bytes
    with monkeypatch.context() as patch:

        def full(size):
            raise MemoryError

        patch.setattr(fresh_gpu.driver, "create_buffer", full)
        with pytest.raises(MemoryError):
            tw.ones(10**6)
    assert tw.memory().pooled_bytes == 0
    assert x.sum().item() == 2000


def test_the_pool_keeps_a_bounded_number_of_small_buffers(fresh_gpu, count):
    destroyed, many = count(fresh_gpu, "destroy_buffer"), pool.MOST_IDLE + 100
    for _ in range(2):
        xs = [tw.array([i]) for i in range(many)]
        assert [x.item() for x in xs[::500]] == list(range(0, many, 500))
        del xs
        assert tw.memory().pooled_bytes <= pool.MOST_IDLE * 256
    assert destroyed


def test_large_uploads_do_not_overtake_work_either(fresh_gpu):
    arrays = [sample(2**20 + 7, seed=seed) for seed in range(3)]
    for got, array in zip([-tw.array(array) for array in arrays], arrays, strict=True):
        check(got, -array)


def test_tensors_larger_than_a_binding(gpu):
    a, b = sample((150, 1, 64)), sample((1, 4000, 64), seed=1)
    big, want = tw.array(a) + b, a + b
    check(big[::37, ::999, ::21], want[::37, ::999, ::21])
    check(big.max(axis=(0, 1)), want.max(axis=(0, 1)))
    check(tw.take(big, [149, 0], axis=0), want[[149, 0]])
    big[-1, -1] = 5
    assert big[-1, -2:, 0].tolist() == [want[-1, -2, 0], 5]


def test_more_workgroups_than_a_dispatch_holds(gpu):
    size = 65_536 * 64 + 5
    check(tw.take(tw.array([3, 4], "int8"), tw.arange(size) % 2)[-3:], np.int8([3, 4, 3]))


@in_software_class
def test_long_spans_of_looping_functions(gpu):
    """lavapipe ends an invocation's loops after 65,535 iterations in all."""
    a, b = sample(2**18, "int64"), sample(2**18, "int64", seed=1) >> 20
    check(tw.array(a) // b, a // b)
    check(tw.full(2**18, 3e38) % 7e-31, np.full(2**18, np.float32(3e38) % np.float32(7e-31)))


def test_scatter_add_does_not_depend_on_the_order(gpu):
    weights, bins = sample(10_000) * 10.0 ** (np.arange(10_000) % 9), np.arange(10_000) % 3
    forwards, backwards = (tw.dense_bincount(bins[::s], weights[::s].astype(np.float32), 3) for s in (1, -1))
    assert forwards.tolist() == backwards.tolist()


def test_products_sorts_and_copies_of_tensors_larger_than_a_binding(gpu):
    rows, columns = 2**22 + 5, 8
    array = np.random.default_rng(0).integers(-99, 99, (rows, columns), np.int8).astype(np.float32)
    x, picked = tw.array(array), np.s_[::-4099]
    assert x.nbytes > 2**27
    check((x @ array[:columns, :2])[picked], array[picked] @ array[:columns, :2])
    check((tw.ones(rows) @ tw.sign(x)), np.sign(array).sum(0))
    check(tw.sort(x)[picked], np.sort(array[picked]))
    check(x.T.copy().T[picked], array[picked])
    check(x, array)


@pytest.mark.parametrize(
    "key",
    [np.s_[1], np.s_[::-1], np.s_[:, -1, 1:], np.s_[None, 1], np.s_[..., None, :, :2], np.s_[0, ..., 3], (), ...],
    ids=str,
)
def test_a_kernels_array_is_indexed_as_in_numpy(gpu, key):
    backend, x = devices.find_backend(None), np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    np.testing.assert_array_equal(backend.download(backend.upload(x)[key]), x[key], strict=True)
