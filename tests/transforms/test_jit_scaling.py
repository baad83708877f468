"""A jitted step over ten times as many tensors does ten times the work."""

import sys

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import find_backend
from tensorweft.kernels.webgpu.runtime import pool
from tests.support.helpers import check


def returning(xs):
    return [x * 0.5 for x in xs]


def writing(xs):
    for x in xs:
        x *= 0.5


def through_one_vector(xs):
    flat = tw.concatenate(xs) * 0.5
    for i, x in enumerate(xs):
        x[...] = flat[4 * i : 4 * i + 4]


def lines_run(function):
    """Which, unlike time, a busy machine does not change."""
    count, before = 0, sys.gettrace()

    def note(*_):
        nonlocal count
        count += 1
        return note

    try:
        sys.settrace(note)
        function()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("function", [returning, writing, through_one_vector])
def test_a_replay_is_linear(backend, function):
    def cost(count):
        step, xs = tw.jit(function), [tw.ones(4) for _ in range(count)]
        for _ in range(3):
            step(xs)
        tw.synchronize()
        return lines_run(lambda: step(xs))

    assert cost(200) < 11 * cost(20)


@pytest.mark.parametrize("seed", range(5))
def test_many_results_share_storage_as_a_few_do(seed):
    rng, cpu = np.random.default_rng(seed), find_backend("cpu")
    given = [np.ones(12), np.ones(24)[::2], np.frombuffer(bytes(96))]
    sources, blocks = [host.wrap_host_array(cpu, each) for each in given], [*given, np.ones(12), np.ones(12)]
    arrays = [np.ones(3), *given]
    for _ in range(30):
        block, start = blocks[rng.integers(len(blocks))], 3 * rng.integers(4)
        arrays.append(block[start : start + 3][:: rng.choice([1, -1])])
    values = [*sources, *host.wrap_host_arrays(cpu, arrays, sources)]
    for i, value in enumerate(values[len(sources) :], len(sources)):
        overlapping = {id(each.storage) for each in values[:i] if np.may_share_memory(each.data, value.data)}
        assert {id(value.storage)} & {id(each.storage) for each in values[:i]} == overlapping


def test_a_step_that_replaces_more_tensors_than_the_pool_keeps_makes_no_buffers(fresh_gpu, monkeypatch):
    monkeypatch.setattr(pool, "MOST_IDLE", 16)
    step, xs = tw.jit(returning), [tw.ones(4) for _ in range(40)]
    for _ in range(2):
        xs = step(xs)
    monkeypatch.setattr(fresh_gpu.driver, "create_buffer", lambda size: pytest.fail("the pool had none"))
    for _ in range(3):
        xs = step(xs)
    check(xs[-1], np.full(4, 1 / 32, np.float32))
