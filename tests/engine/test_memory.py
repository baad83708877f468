import gc

import digits
import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.backends import devices
from tests.support.helpers import EXHAUSTIVE, GPU_DTYPES, on_host, with_tiny_limits


@pytest.fixture(autouse=True)
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_a_tensor_takes_its_numpy_size_until_the_last_view_goes(backend, dtype):
    before = tw.memory().live_bytes
    x = tw.ones(10_000, dtype)
    view = x.reshape(100, 100).T[::2]
    del x
    assert tw.memory().live_bytes - before == 10_000 * view.dtype.itemsize
    assert tw.memory().peak_bytes >= tw.memory().live_bytes
    del view
    assert tw.memory().live_bytes == before


@with_tiny_limits
def test_updates_run_in_place(backend):
    x = tw.zeros((100, 100))
    row, element = x[3], x[5, 5]
    before = devices.find_backend(None).ledger.peak = tw.memory().live_bytes
    x += 1
    x[0] = 5
    x[1] = x[0]
    x[2][2] = x[1, 1]
    row *= 2
    x[4] += 1
    assert tw.memory().peak_bytes - before < 1000
    assert (x[:5, 2].tolist(), element.item()) == ([5, 5, 5, 2, 2], 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_element_does_not_keep_its_tensor_alive(backend, dtype):
    before = tw.memory().live_bytes
    element = tw.array(np.arange(10_000, dtype=dtype))[7]
    assert (tw.memory().live_bytes - before, element.item()) == (element.dtype.itemsize, 7)


def test_errors_leak_nothing(backend):
    x = tw.ones(1000)
    before = tw.memory().live_bytes
    for mistake in (lambda: (x + x) @ (x + x)[1:], lambda: tw.grad(lambda x: tw.exp(x) * x)(x)):
        try:  # `pytest.raises` would keep the traceback in a cycle
            mistake()
        except (TypeError, ValueError):
            continue
        pytest.fail("that was no mistake")
    assert tw.memory().live_bytes == before


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_training_holds_memory_flat_and_compiles_only_at_first(gpu, device):
    tw.set_backend(device)
    training, _ = digits.split(*on_host(digits.load)())
    parameters, rng = digits.initial_parameters(), np.random.default_rng(0)
    velocities = {name: tw.zeros_like(value) for name, value in parameters.items()}

    def epoch():
        return len([digits.train_step(parameters, velocities, batch) for batch in digits.batches(training, rng)])

    with tw.profile():  # under which the cpu replays kernel by kernel, with constants of its own
        done = epoch()
    live = tw.memory().live_bytes
    with tw.profile() as profile:
        while done < (2000 if EXHAUSTIVE else 300):
            done += epoch()
            assert tw.memory().live_bytes == live
    assert (profile.compiles, profile.fallbacks) == (0, [])


def test_the_buffer_of_a_tensor_in_a_cycle_can_be_used_again(fresh_gpu):
    cycle = [tw.array([1.0, 2.0])]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert (tw.ones(2) + 1).tolist() == [2, 2]


def test_models_and_files_need_no_cycle_collector(backend, tmp_path):
    def use():
        model = tw.nn.Sequential(tw.nn.Linear(32, 4), tw.nn.BatchNorm1d(4)).to(tw.float32)
        optimizer = tw.optim.Adam(model)
        optimizer.step(tw.grad(lambda model: model(tw.ones((2, 32))).sum())(model))
        tw.save(tmp_path / "run.safetensors", {"model": model, "optimizer": optimizer})
        model.load_state_dict(tw.load(tmp_path / "run.safetensors")["model"], assign=True)
        tw.nn.quantize_weights(model, 4)

    use()
    before = tw.memory().live_bytes
    use()
    assert tw.memory().live_bytes == before
