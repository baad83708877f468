"""`tw.tune`, the table that it keeps, and the short benchmark."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.families.linalg import tiles
from tensorweft.kernels.webgpu.peaks.kernels import microkernels
from tensorweft.kernels.webgpu.tuning import choices
from tensorweft.kernels.webgpu.tuning.defaults import Tile, default_tuning
from tensorweft.measuring import table, timing, tuner
from tests.conftest import new_gpu
from tests.support.helpers import IN_PAGE, check, check_mistake, needs_threads, sample

OFFERED = {"large matmul": {"shared": {"large_tile": Tile(4, 4, shared=True), "large_from": (0, 0)}}}


@pytest.fixture
def driver(fresh_gpu, monkeypatch, tmp_path):
    """A driver whose tuning tables are stored and read, in a location of their own."""
    monkeypatch.setenv("TENSORWEFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSORWEFT_TUNING")
    yield fresh_gpu.driver
    if IN_PAGE:
        fresh_gpu.driver.save_tuning("")


@pytest.fixture
def rigged(monkeypatch):
    """Leaves one small choice, and fakes a stopwatch by which its option takes this share of the default's time."""

    def rig(share):
        for module in (choices, tuner):
            monkeypatch.setattr(module, "choices_for", lambda driver: OFFERED)
        monkeypatch.setitem(tuner._TRIALS, "large matmul", tuner._Trial(tw.matmul, *[[(8, 8)] * 2] * 2))
        monkeypatch.setattr(tuner, "seconds_of", lambda bench, *_: share if bench.gpu.tuning.large_from[0] == 0 else 1)

    return rig


def test_the_real_thing_on_small_trials(driver, monkeypatch, capsys):
    for name, trial in tuner._TRIALS.items():
        shapes = [tuple(min(length, 16) for length in shape) for shape in trial.in_software]
        monkeypatch.setitem(tuner._TRIALS, name, trial._replace(in_software=shapes, on_hardware=shapes))
    monkeypatch.setattr(timing, "_MOST_CALLS", 1)
    state, before = tw.random.get_state(), tw.memory().live_bytes
    chosen, offered = tw.tune(), choices.choices_for(driver)
    assert all(option in ["default", *offered[name]] for name, option in chosen.items())
    printed = capsys.readouterr().err.splitlines()
    assert [re.match(r"\[\d+/\d+\] (.*): (.*), ", line).groups() for line in printed] == list(chosen.items())
    assert list(chosen) == list(offered)
    assert tw.memory().live_bytes == before
    check(tw.random.get_state(), state.numpy())


def test_a_job_shorter_than_the_clocks_tick_is_repeated(gpu, monkeypatch):
    calls = []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: len(calls) // 12 * 3.0))
    assert timing.seconds_of(timing.gpu_of("webgpu"), lambda: calls.append(1), calls=2) == 0.25
    assert len(calls) == 12


def test_the_faster_option_is_used_at_once_and_in_later_runs(driver, fresh_gpu, rigged):
    rigged(0.5)
    a, jitted, seen = sample((8, 8)), tw.jit(lambda x: x @ x), []
    jitted(a)
    assert tw.tune(progress=lambda *counts: seen.append(counts)) == {"large matmul": "shared"}
    assert seen == [(1, 2), (2, 2)]
    with tw.profile() as p:
        check(jitted(a), a @ a, atol=1e-5)
    assert p.compiles > 0
    assert new_gpu().gpu.tuning == fresh_gpu.tuning != default_tuning(driver)


def test_a_gain_within_the_noise_changes_nothing(driver, rigged):
    rigged(0.98)
    assert tw.tune(progress=False) == {"large matmul": "default"}


@pytest.mark.parametrize("value", ["vec4f(1.0)", "no such thing"], ids=["wrong", "rejected"])
def test_a_faulty_variant_is_passed_over(driver, rigged, monkeypatch, value):
    rigged(0.5)
    earlier = tw.array([1.0]) + 1

    def faulty(tile, *arguments):
        variant = tiles.variant_of(tile, *arguments)
        faulty_parameters = {**variant.parameters, "updates": (("acc_0_0", value),)}
        return variant._replace(parameters=faulty_parameters) if tile.shared else variant

    monkeypatch.setattr("tensorweft.kernels.webgpu.families.linalg.matmul.variant_of", faulty)
    if not driver.is_software:
        monkeypatch.setattr(choices, "default_tuning", lambda _: default_tuning(driver)._replace(small_tile=Tile(4, 4)))
    assert tw.tune(progress=False) == {"large matmul": "default"}
    assert (earlier + 1).item() == 3


def test_rounding_is_offered_only_on_request(driver, rigged, monkeypatch):
    rigged(0.5)
    monkeypatch.setitem(OFFERED, "large matmul", {choices.ROUNDING: OFFERED["large matmul"]["shared"]})
    assert tw.tune(progress=False) == {"large matmul": "default"}
    assert tw.tune(progress=False, exact=False) == {"large matmul": choices.ROUNDING}


def test_a_table_serves_one_adapter_and_version(driver, monkeypatch):
    kept = json.loads(choices.as_table(driver, {"sort": "chunks of 32", "elementwise": "gone", "new": "thing"}))
    for change in ({"version": "0.0.1"}, {"adapter": "another"}, {}):
        driver.save_tuning(json.dumps(kept | change))
        assert choices.tuning_for(driver) == default_tuning(driver)._replace(**{} if change else {"sort_chunk": 32})
    monkeypatch.setenv("TENSORWEFT_TUNING", "off")
    assert choices.tuning_for(driver) == default_tuning(driver)


def test_a_damaged_table_gives_the_defaults(driver):
    whole = choices.as_table(driver, {"sort": "chunks of 32"})
    for text in (whole[:-9], "\0" * 9, "[]", "null", "{}", "[" * 5000, json.dumps(json.loads(whole) | {"choices": 7})):
        driver.save_tuning(text)
        with pytest.warns(RuntimeWarning, match=r"damaged.*tw\.tune"):
            assert choices.tuning_for(driver) == default_tuning(driver)


@needs_threads
def test_readers_see_whole_tables_while_many_write(driver, tmp_path):
    texts = [str(digit) * 50_000 for digit in range(8)]

    def write_and_read(text):
        return {(driver.save_tuning(text), driver.load_tuning())[1] for _ in range(50)}

    with ThreadPoolExecutor(len(texts)) as pool:
        assert set().union(*pool.map(write_and_read, texts)) <= set(texts)
    assert len(list((tmp_path / "cache").iterdir())) == 1


@pytest.mark.skipif(IN_PAGE, reason="a page keeps its tables in a Cache")
def test_choices_that_cannot_be_kept_hold_for_this_run(driver, fresh_gpu, rigged, tmp_path):
    rigged(0.5)
    (tmp_path / "cache").write_text("a file")
    with pytest.warns(RuntimeWarning, match="could not be kept.*TENSORWEFT_CACHE"):
        tw.tune(progress=False)
    assert fresh_gpu.tuning.large_tile.shared


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda _: tw.tune("cpu"), ValueError, "tune: .*webgpu one, but got cpu"),
        (lambda _: tw.tune(progress="yes"), TypeError, "tune: progress .* got 'yes'"),
        (tw.jit(lambda _: tw.tune()), RuntimeError, "tune: .*jit"),
    ],
)
def test_mistakes(gpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


def test_the_microkernels_do_the_work_that_they_count(gpu):
    x = np.random.default_rng(0).random(2**16, np.float32)
    on_gpu = tw.array(x)
    for kernel in microkernels(gpu.tuning, is_software=True):
        got = on_gpu.device._backend.download(kernel.run(on_gpu._value.data))
        if kernel.limit == "copied_bytes":
            assert (got == x).all() and kernel.amount(x.size) == 2 * x.nbytes
        elif kernel.limit == "read_bytes":
            assert np.isclose(got.sum(dtype=float), x.sum(dtype=float), 1e-6) and kernel.amount(x.size) == x.nbytes
        else:
            totals = np.stack([x[chain : chain + len(got), None] + np.arange(4) / 10 for chain in range(kernel.chains)])
            for _ in range(kernel.amount(x.size) // totals.size // (2 if kernel.limit == "flops" else 1)):
                totals = totals * (x[0] / 4) + x[1] if kernel.limit == "flops" else np.exp2(-totals)
            assert np.allclose(got, totals.sum((0, 2)), 1e-4)


def test_the_roofline():
    peaks = timing.Peaks(flops=100, exponentials=10, copied_bytes=20, read_bytes=40)
    assert peaks.least_seconds(flops=200, exponentials=10, read=40) == 3
    assert peaks.least_seconds(flops=200, read=100, written=20) == 2 + 2


def test_the_short_benchmark(gpu, monkeypatch):
    jobs = {
        name: job._replace(shapes=[tuple(min(length, 8) for length in shape) for shape in job.shapes])
        for name, job in table._JOBS.items()
    }
    monkeypatch.setattr(table, "_JOBS", jobs)
    monkeypatch.setattr(table, "PeakMeter", lambda *_: SimpleNamespace(peaks=timing.Peaks(1e10, 1e9, 2e9, 3e9)))
    monkeypatch.setattr(timing, "_MOST_CALLS", 1)
    lines = list(table.lines())
    assert gpu.driver.description in lines[0]
    assert ("software" in lines[1]) == gpu.driver.is_software
    assert "Peaks: 10.0 GFLOP/s, 2.0 GB/s copying, 3.0 GB/s reading" in lines
    assert [line[:22].strip() for line in lines[-len(jobs) :]] == list(jobs)

    wrong = table._Job(lambda x: x + (x.device == "cpu"), [(4,)])
    monkeypatch.setattr(table, "_JOBS", {"wrong": wrong})
    with pytest.raises(RuntimeError, match="bench: wrong is off by"):
        list(table.lines())
