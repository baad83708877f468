"""What a profile tells of time, bytes and scopes, as numbers, as a table and as a trace."""

import io
import json
import pickle
import time

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import check, check_mistake, sample


def layer(x, w):
    with tw.name_scope("dense"):
        y = x @ w
    with tw.name_scope("head"):
        return tw.exp(-y * y)


def on_gpu(profile):
    return [each for each in profile.times if each.dispatches]


def test_names_scopes_and_bytes(backend):
    x, row = tw.array(np.ones((8, 16), np.float32)), tw.array(np.ones(16, np.float16))
    (x + x).numpy(), row.astype("float32")
    with tw.profile() as p, tw.name_scope("a"), tw.name_scope("b"):
        (x.T + x.T, row.astype("float32"))
    assert [each.scope + each.name for each in p.times] == p.kernels
    assert [each[:3] for each in p.times] == [
        *[("Transpose", "a/b/", 0)] * 2,
        ("Add", "a/b/", 3 * 512),
        ("Cast", "a/b/", 32 + 64),
    ]
    assert sum(each.dispatches for each in p.times) == p.dispatches


def test_a_broadcast_operand_counts_once(gpu):
    x, row = tw.array(np.ones((8, 16), np.float32)), tw.array(np.ones(16, np.float32))
    with tw.profile() as p:
        x * tw.broadcast_to(row, x.shape) + 2
    assert [each.nbytes for each in on_gpu(p)] == [512 + 64 + 512, 512 + 512]


def check_gpu_time_is_the_kernels_own(gpu):
    """Both are queued in the same moment, and one has 260,000 times the other's work. A real GPU hides most of that."""
    large, small = (tw.array(sample((n, n), "int8"), "float32") for n in (512, 8))
    (large @ large).numpy(), (small @ small).numpy()
    start = time.perf_counter()
    with tw.profile() as p:
        results = [x @ x for x in (small, large, small) * 3]
    seconds = np.array([each.gpu_seconds for each in p.times]).reshape(3, 3)
    assert 0 < seconds.sum() <= time.perf_counter() - start
    assert np.median(seconds[:, 1]) > (20 if gpu.driver.is_software else 1) * seconds[:, ::2].min()
    check(results[1], large.numpy() @ large.numpy())


def test_gpu_time_is_the_kernels_own(fresh_gpu):
    check_gpu_time_is_the_kernels_own(fresh_gpu)


def test_more_batches_than_can_be_in_flight(gpu):
    x = tw.array([0.0])
    with tw.profile() as p:
        for _ in range(40):
            x = x + 1
            gpu.flush()
    assert x.item() == 40
    assert [each.gpu_seconds is not None for each in p.times] == [True] * 40


def test_jit_names_a_shader_after_all_that_it_fused(gpu):
    x, w, jitted = tw.random.normal((8, 16)), tw.random.normal((16, 4)), tw.jit(lambda x, w: layer(x, w).cumsum())
    jitted(x, w)
    with tw.profile() as p, tw.name_scope("model"):
        jitted(x, w)
    fused, scan = on_gpu(p)
    assert fused[:4] == ("MatMul+Negative+Multiply+Exp", "model/dense/", 4 * (128 + 64 + 32), 1)
    assert scan[:2] == ("CumSum", "model/")
    assert fused.gpu_seconds is not None


def test_nested_profiles_and_one_that_only_lists(backend):
    x = tw.array([1.0, 2.0])
    with tw.profile() as outer:
        tw.exp(x)
        with tw.profile(timed=False) as inner:
            tw.sin(x)
    assert [each.name for each in outer.times] == ["Exp", "Sin"]
    assert (inner.kernels, inner.times, str(inner)) == (["Sin"], [], repr(inner))


def test_an_adapter_with_no_timestamps(fresh_gpu):
    fresh_gpu.driver.has_timestamps = False
    x = tw.array([1.0, 2.0])
    with tw.profile() as p:
        tw.exp(x)
    assert [(each.nbytes, each.gpu_seconds) for each in p.times] == [(16, None)]
    assert "no timestamp queries" in str(p)


def test_the_table(backend):
    x, w = tw.random.normal((30, 30)), tw.random.normal((30, 30))
    layer(x, w)
    with tw.profile() as p:
        layer(layer(x, w), w)
    heading, *rows, total, counts = (line.split() for line in str(p).splitlines())
    assert heading[:3] == ["kernel", "calls", "dispatches"]
    assert sorted(row[:2] for row in rows) == [[name, "2"] for name in sorted(set(p.kernels))]
    shares = [int(next(cell for cell in row if "%" in cell)[:-1]) for row in rows]
    assert shares == sorted(shares, reverse=True) and abs(sum(shares) - 100) <= 2
    assert total[:3] == ["total", "8", f"{p.dispatches:,}"]
    assert " ".join(counts) == "0 shaders compiled, 0 fallbacks"
    assert p.table(1).splitlines()[2].split()[:3] == ["3", "more", "6"]


def test_the_trace_nests_and_keeps_names_as_text(gpu, tmp_path):
    x, w, name = tw.random.normal((30, 32)), tw.random.normal((32, 32)), '"<script>\n'
    jitted = tw.jit(layer)
    jitted(x, w), layer(x, w)
    with tw.profile() as p, tw.name_scope(name):
        layer(jitted(x, w), w)
    p.save_trace(tmp_path / "trace.json")
    p.save_trace(file := io.StringIO())
    assert (tmp_path / "trace.json").read_text() == file.getvalue()
    events = json.loads(file.getvalue())["traceEvents"]
    tracks = {each["args"]["name"]: each["tid"] for each in events if each["name"] == "thread_name"}
    slices = {track: [e for e in events if e["ph"] == "X" and e["tid"] == tid] for track, tid in tracks.items()}
    eager = ["MatMul", "head", "Negative", "Multiply", "Exp"]
    assert [each["name"] for each in slices["Python"]] == [name, "jit", "dense", *eager]
    assert [each["name"] for each in slices["GPU"]] == [name, "dense", "MatMul+Negative+Multiply+Exp", *eager]
    assert slices["GPU"][0]["ts"] >= slices["Python"][0]["ts"] == 0
    for track in slices.values():  # Perfetto drops a slice that starts inside another and ends outside it
        spans = [(round(each["ts"] * 1e3), round((each["ts"] + each["dur"]) * 1e3)) for each in track]
        for i, (start, end) in enumerate(spans):
            assert all(start <= a and (b <= end or a >= end) for a, b in spans[i + 1 :])
    assert len(str(p).splitlines()) == len({each[:2] for each in p.times}) + 3


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda p: p.save_trace(3), TypeError, "save_trace: .* got 3"),
        (lambda p: p.table(-1), ValueError, "table: .*-1"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    with tw.profile() as p:
        tw.ones(2)
    check_mistake(lambda _: mistake(p), kind, pattern)


def test_a_profile_can_be_pickled(backend):
    x = tw.ones(300)
    with tw.profile() as p:
        tw.exp(x + x)
    again = pickle.loads(pickle.dumps(p))
    assert (again.times, again.table(), again.kernels) == (p.times, p.table(), ["Add", "Exp"])
