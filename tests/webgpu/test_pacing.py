"""Submissions are sized by the device's speed and the work's cost, and the queue is bounded."""

import asyncio
import contextlib
import itertools
import sys
import types

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.codegen.costs import work_of
from tensorweft.kernels.webgpu.runtime import context, pacing
from tensorweft.plugin import ENGINE, register_kernel, register_shape, wgsl_kernel
from tests.support.helpers import check, sample

SIDE = 4096


class Simulation:
    """A fake GPU and clock. It runs nothing, and takes the time of `speed` for a matmul of SIDE³."""

    def __init__(self, gpu, monkeypatch, speed):
        self.speed, self.now, self.busy_until, self.deepest, self.submissions = speed, 0.0, 0.0, 0.0, []
        tile = gpu.tuning.large_tile
        self.work_of_group = tile.rows * tile.columns * (256 if tile.shared else 64) * SIDE
        gpu.retune(gpu.tuning._replace(subgroup_tiles=()))
        self.a = tw.broadcast_to(tw.array(np.ones(SIDE, np.float32)), (SIDE, SIDE))
        tw.synchronize()
        gpu.pacer = pacing.Pacer()
        for module in (pacing, context):
            monkeypatch.setattr(module, "time", types.SimpleNamespace(perf_counter=lambda: self.now))
        monkeypatch.setattr(gpu.driver, "submit", self.submit)
        monkeypatch.setattr(gpu.driver, "drain", self.drain)
        self.gpu = gpu

    def submit(self, batch, uniforms):
        groups = [each[3] for each in batch]
        seconds = 1e-4 + sum(groups) * self.work_of_group / self.speed
        self.busy_until = max(self.busy_until, self.now) + seconds
        self.deepest = max(self.deepest, self.busy_until - self.now)
        self.submissions.append((groups, seconds))
        batch.clear()

    def drain(self):
        self.now = max(self.now, self.busy_until)
        return True

    def multiply(self, function=tw.matmul):
        """The submissions of one product."""
        self.submissions = []
        function(self.a, self.a)
        self.gpu.flush()
        return self.submissions


eagerly_and_jitted = pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])


@eagerly_and_jitted
@pytest.mark.parametrize("speed", [2e10, 3e11, 1e12])
def test_submissions_stay_short_and_the_queue_shallow(fresh_gpu, monkeypatch, transform, speed):
    simulation, function = Simulation(fresh_gpu, monkeypatch, speed), transform(tw.matmul)
    seconds = [each for _ in range(3) for _, each in simulation.multiply(function)]
    assert 0.015 < max(seconds) < 0.05
    assert simulation.deepest < 0.5
    assert sum(seconds) == pytest.approx(3 * SIDE**3 / speed, rel=0.05)


@eagerly_and_jitted
def test_a_fast_gpu_gets_a_large_product_whole(fresh_gpu, monkeypatch, transform):
    simulation, function = Simulation(fresh_gpu, monkeypatch, 1e13), transform(tw.matmul)
    assert len(simulation.multiply(function)) < 30
    for _ in range(8):
        simulation.multiply(function)
    assert [groups for groups, _ in simulation.multiply(function)] == [[SIDE**3 // simulation.work_of_group]]


def test_a_gpu_that_slows_down_gets_less_and_an_idle_host_changes_nothing(fresh_gpu, monkeypatch):
    simulation = Simulation(fresh_gpu, monkeypatch, 1e12)
    for _ in range(10):
        simulation.multiply()
    before = fresh_gpu.pacer.speed
    for _ in range(10):
        simulation.multiply()
        simulation.now += 60
    assert fresh_gpu.pacer.speed == pytest.approx(before, rel=0.1)
    simulation.speed /= 10
    for _ in range(5):
        simulation.multiply()
    assert max(seconds for _, seconds in simulation.multiply()) < 0.05


def test_a_fast_gpu_gets_a_fused_expression_whole_though_its_cost_is_a_guess(fresh_gpu, monkeypatch):
    x, pairs = tw.ones(2**14), tw.jit(lambda x: (1 / tw.sqrt((x[:, None] - x) ** 2 + 0.1)).sum(1))
    simulation = Simulation(fresh_gpu, monkeypatch, 1e30)
    calls = [simulation.multiply(lambda *_: pairs(x)) for _ in range(20)]
    assert len(calls[0]) < 30
    assert len(calls[-1]) == 1
    assert fresh_gpu.pacer.speed < 1e12


def test_a_read_that_is_held_up_does_not_make_the_gpu_look_slow(fresh_gpu, monkeypatch):
    small, large = tw.ones(4), tw.ones(2**19)
    tw.synchronize()
    fresh_gpu.pacer.speed, clock = 1e13, types.SimpleNamespace(perf_counter=itertools.count().__next__)
    for module in (pacing, context):
        monkeypatch.setattr(module, "time", clock)
    asyncio.run((small + 1).read()), (large + 1).numpy()
    assert fresh_gpu.pacer.speed == 1e13
    (small + 1).numpy()
    assert fresh_gpu.pacer.speed == 1e13 / 4


def pin_speed(gpu, monkeypatch, speed):
    tw.synchronize()
    monkeypatch.setattr(gpu, "pacer", pacer := pacing.Pacer())
    pacer.speed, pacer.measure = speed, lambda *_: None


def counted(function, *operands):
    with tw.profile(timed=False) as profile:
        result = function(*operands)
    return result, profile.dispatches


def plugin(kernel):
    register_kernel("Mine", "webgpu", override=True)(kernel)
    register_shape("Mine", override=True)(lambda x: (x.shape, x.dtype))
    return lambda x: ENGINE.run_kernel("Mine", {"x": x}, {})


def test_a_costly_expression_is_cut_finer_than_a_cheap_one(gpu, monkeypatch):
    x = tw.array(sample((1024, 16)))
    looping = "fn climb(x: f32) -> f32 { var y = x; for (var i = 0; i < 32; i++) { y = %s; } return y; }"
    looping %= " + ".join(["y * 0.01"] * 10)
    costly = [lambda x: x**x, tw.jit(lambda x: x**x + 1), plugin(wgsl_kernel("climb(x)", functions=looping))]
    pin_speed(gpu, monkeypatch, 2**14 * 80 / pacing.SUBMISSION_SECONDS)
    assert counted(tw.negative, x)[1] == counted(tw.jit(lambda x: x * 2 + 1), x)[1] == 1
    assert all(counted(function, x)[1] > 3 for function in costly)
    assert counted(tw.jit(lambda x: (x**x).sum(1)), x)[1] > counted(tw.jit(lambda x: (x * x).sum(1)), x)[1] + 3


def test_a_product_costs_more_in_a_wide_dtype_and_with_a_vector(gpu, monkeypatch):
    x, large = tw.ones((128, 128)), tw.ones((1024, 1024))
    wide = [x.astype(dtype) for dtype in ("complex64", "int64")]
    pin_speed(gpu, monkeypatch, 2 * 128**3 / pacing.SUBMISSION_SECONDS)
    assert counted(tw.matmul, x, x)[1] == 1
    assert all(counted(tw.matmul, each, each)[1] > 1 for each in wide)
    assert counted(tw.matmul, large, large[0])[1] > 4


def test_a_lookup_and_a_short_cache_do_not_make_the_gpu_look_fast(fresh_gpu):
    table, cache = tw.zeros((2**12, 256)), tw.zeros((1, 2**12, 64))
    lookup = lambda: tw.take(table, tw.array([3]), axis=0)  # noqa: E731
    attend = lambda: tw.nn.scaled_dot_product_attention(cache[:, :1], cache, cache, key_lengths=2)  # noqa: E731
    for job in (lookup, attend):
        tw.synchronize()
        job()
        fresh_gpu.flush()
        assert 0 < fresh_gpu._backlog.certain_work < cache.nbytes // 4


def test_work_is_counted_through_calls_and_loops():
    source = """
        fn twice(x: f32) -> f32 { return x + x - 1.0 * x; }  // + + +
        fn looping(x: f32) -> f32 { var y = x; loop { if (y > 9.0) { break; } y = twice(abs(-y)); } return y; }
        fn both(x: f32) -> f32 { return twice(twice(twice(x))); }
        fn short() { for (var i = 0u; i < 3u; i++) { for (var j = 0; j < 2; j++) { twice(1.0); } } }
        fn deep() { loop { loop { loop { loop { twice(1.0); } } } } }
    """
    assert [work_of(source, name) for name in ("twice", "both")] == [1, 3]
    assert work_of(source, "looping") == 32 * (2 + 3 + 2) // 3
    assert [work_of(source, name) for name in ("short", "deep")] == [(2 + 3 * 2 + 6 * 3) // 3, 1024]


def overwritten(x):
    y = x.copy()
    y += 1
    y *= x
    return y


def whole_shader():
    source = """
        @compute @workgroup_size(8, 8)
        fn main(@builtin(global_invocation_id) at: vec3u, @builtin(num_workgroups) groups: vec3u) {
          let i = at.y * 8u * groups.x + at.x;
          out[i] = x[i] * f32(at.y);
        }
    """
    outputs, grid = {"out": ("f32", lambda x: (x.shape, x.dtype))}, lambda x: (x.shape[1] // 8, x.shape[0] // 8)
    return plugin(wgsl_kernel(source, inputs={"x": "f32"}, outputs=outputs, grid=grid))


JOBS = {
    "matmul": lambda x: x @ x.T,
    "in place": overwritten,
    "float16": lambda x: x.astype("float16").T[::3] * 3,
    "sums": lambda x: tw.concatenate([x.sum(0), x.sum(1), x.sum()[None]]),
    "softmax": tw.nn.softmax,
    "cumsum": lambda x: x.cumsum(0),
    "sort": lambda x: tw.sort(x.ravel()),
    "scatter-add": lambda x: tw.zeros(7).at[tw.arange(x.size) % 7].add(x.ravel()),
    "attention": lambda x: tw.nn.scaled_dot_product_attention(*[x.reshape(4, -1, 16)[:, :100]] * 3),
    "random": lambda x: tw.random.normal(x.shape, seed=0),
    "whole shader": None,
}


@eagerly_and_jitted
@pytest.mark.parametrize("name", JOBS)
def test_results_do_not_depend_on_where_work_is_cut(gpu, monkeypatch, transform, name):
    x, function = tw.array(sample((96, 72))), transform(JOBS[name] or whole_shader())
    pin_speed(gpu, monkeypatch, 1e15)
    whole, few = counted(function, x)
    pin_speed(gpu, monkeypatch, 1e6)
    cut, many = counted(function, x)
    assert many > few
    check(cut, whole.numpy())


@pytest.mark.parametrize("update", [lambda y, x: y.__iadd__(x), tw.jit(lambda y, x: y.__iadd__(x @ tw.eye(16)))])
@pytest.mark.parametrize(("workgroups", "speed"), [(1, 1e15), (65535, 1e5)])
def test_ctrl_c_anywhere_in_a_launch_leaves_no_tensor_half_written(fresh_gpu, monkeypatch, update, workgroups, speed):
    fresh_gpu.limits = fresh_gpu.limits._replace(workgroups=workgroups)
    x, y, struck = tw.ones((192, 16)), tw.zeros((192, 16)), set()
    update(y, x)
    pin_speed(fresh_gpu, monkeypatch, speed)
    before = fresh_gpu._groups_queued

    def strike(frame, event, _):
        place = frame.f_code, frame.f_lasti
        is_ours = frame.f_code.co_filename in (context.__file__, pacing.__file__)
        if event in ("call", "c_return") and is_ours and fresh_gpu._groups_queued > before and place not in struck:
            struck.add(place)
            raise KeyboardInterrupt

    count = None
    while count != len(struck):
        count, before, old = len(struck), fresh_gpu._groups_queued, y[0, 0].item()
        with contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(strike)
            update(y, x)
        sys.setprofile(None)
        assert np.unique(y.numpy()).tolist() in ([old], [old + 1])
    assert count > 5


def test_the_queue_is_bounded_within_one_launch(fresh_gpu, monkeypatch):
    x, depths, submit = tw.ones(2**18), [], fresh_gpu.driver.submit
    pin_speed(fresh_gpu, monkeypatch, 5e5)
    monkeypatch.setattr(
        fresh_gpu.driver, "submit", lambda *args: depths.append(fresh_gpu._backlog.submissions) or submit(*args)
    )
    x += 1
    assert (len(depths) > 100, max(depths) < 20) == (True, True)
    assert x.sum().item() == 2**19


def test_a_loop_that_only_uploads_waits_too(fresh_gpu, monkeypatch):
    waits, drain = [], fresh_gpu.driver.drain
    monkeypatch.setattr(fresh_gpu.driver, "drain", lambda: waits.append(1) or drain())
    monkeypatch.setattr(context, "_BATCH_UPLOAD_BYTES", 256)
    for _ in range(2 * pacing.QUEUE_SUBMISSIONS + 2):
        tw.array(np.ones(64, np.float32))
    assert len(waits) == 2
