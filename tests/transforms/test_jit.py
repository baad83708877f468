"""A jitted function means what it means in eager code. Expected values are NumPy's, or the same function's unjitted."""

import collections
import copy
import dataclasses
import functools
import gc
import queue
import sys
import types
import weakref

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.backends import devices
from tensorweft.plugin import ENGINE, register_kernel, register_shape, unregister
from tests.support.helpers import IN_PAGE, check, in_threads, sample

Point = collections.namedtuple("Point", "x y")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    request.getfixturevalue(request.param)


def counted(function, **options):
    """The jitted function, and a list with an entry for each trace."""
    traces = []

    @functools.wraps(function)
    def noting(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return tw.jit(noting, **options), traces


def floats(*numbers):
    return np.array(numbers, np.float32)


# Signatures


def test_traces_once_for_each_signature(cpu):
    f, traces = counted(lambda tree, scale: {"sum": Point(tree["a"] * scale, None), "name": "kept"})
    for scale in (2.0, 3.0):
        result = f({"a": tw.ones(2)}, scale)
        check(result["sum"].x, floats(scale, scale))
    assert (result["sum"].y, result["name"], len(traces)) == (None, "kept", 1)
    for tree in ({"a": tw.ones(3)}, {"a": tw.ones(2, "int8")}, {"a": tw.ones(2), "b": tw.ones(2)}):
        f(tree, 2.0)
    assert len(traces) == 4


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnums": [-1]}, {"static_argnames": "times"}])
def test_static_arguments_count_by_value_and_type(cpu, options):
    f, traces = counted(lambda x, times: tw.stack([x * times] * int(times)), **options)
    x = tw.array([1, 2])
    check(f(x, 2), np.array([[2, 4], [2, 4]], np.int32))
    check(f(x, 2.0), np.array([[2, 4], [2, 4]], np.float32))
    assert (f(x, times=3).shape, f(x, 2).shape, len(traces)) == ((3, 2), (2, 2), 3)


def test_as_a_decorator_and_a_method(cpu):
    @dataclasses.dataclass(eq=False)
    class Counter:
        total: tw.Tensor

        @tw.jit(static_argnames="axis")
        def add(self, x, axis=0):
            self.total += x.sum(axis)

    first, second = Counter(tw.zeros(2)), Counter(tw.ones(2))
    for counter in (first, second, first):
        counter.add(tw.ones((3, 2)))
    assert (first.total.tolist(), second.total.tolist()) == ([6, 6], [4, 4])
    assert "Sum" in str(first.add.lower(tw.ones((3, 2))))
    weights = weakref.ref(second.total)
    del second
    assert weights() is None


def test_a_window_at_a_tensor_offset_does_not_wrap_around(cpu):
    window = tw.jit(lambda x, i: x[i : i + 3])
    assert window(tw.arange(1, 7), tw.array(-5)).tolist() == [2, 3, 4]
    with pytest.raises(IndexError, match="a slice of 3 from index -1 must lie within axis 0 of length 6"):
        window(tw.arange(1, 7), tw.array(-1))
    window = tw.jit(lambda x, i: x.at[i : i + 3].get(mode="fill", fill_value=0))
    got = [window(tw.arange(1, 7), tw.array(i)).tolist() for i in (-5, -1, 4)]
    assert got == [[2, 3, 4], [0, 1, 2], [5, 6, 0]]


def test_the_cache_is_bounded_and_retracing_names_the_argument(cpu):
    f, traces = counted(lambda weights, batch: weights * batch.sum())
    with pytest.warns(RuntimeWarning, match="because argument batch changes") as caught:
        for length in range(1, 100):
            f(tw.ones(2), tw.ones(length))
    assert [each.filename for each in caught] == [__file__]
    f(tw.ones(2), tw.ones(99))
    assert len(traces) == 99
    f(tw.ones(2), tw.ones(1))
    assert len(traces) == 100


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda: tw.jit(3), TypeError, "jit: fun must be a function"),
        (lambda: tw.jit(lambda x: x, static_argnums=1), ValueError, r"jit: static_argnums \(1\)"),
        (lambda: tw.jit(lambda x: x, static_argnames="y"), ValueError, r"jit: static_argnames \(y\)"),
        (lambda: tw.jit(lambda x, n: x, static_argnums=1)(1, [2]), TypeError, r"argument n .* got \[2\]"),
        (lambda: tw.jit(lambda x: x.__iadd__(1))(np.ones(2)), TypeError, "writes to a NumPy array"),
        (lambda: tw.jit(lambda x, i: x[i : i + 4])(tw.ones(6), 4), IndexError, "4:8 must lie within"),
        (lambda: tw.jit(lambda x, i: x[i])(tw.ones(6), -7), IndexError, "-7 is out of range"),
        (lambda: tw.jit(lambda x, n: x + n)(tw.ones(2, "int8"), 300), OverflowError, "must fit in int8"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    with pytest.raises(kind, match=pattern):
        mistake()


@pytest.mark.parametrize(
    "needs_values",
    [
        lambda x, n: x if x.sum() > 0 else -x,
        lambda x, n: x[x > 0],
        lambda x, n: float(x[0]),
        lambda x, n: np.polyfit(x, x, 1),
        lambda x, n: x.reshape(n, -1),
        lambda x, n: [x for _ in range(n)],
    ],
)
def test_needing_values_points_to_the_line_and_the_remedy(cpu, needs_values):
    with pytest.raises(TypeError, match=r"tw\.cond.*static_argnums") as caught:
        tw.jit(needs_values)(tw.ones(4), 2)
    assert f"test_jit.py:{needs_values.__code__.co_firstlineno} " in str(caught.value)
    assert (tw.ones(2) + 1).tolist() == [2, 2]


def test_constants_can_be_read(device):
    def f(x):
        return x[tw.arange(4) % 2 == 0] * float(tw.array([1.0, 2.0]).sum())

    check(tw.jit(f)(tw.arange(4.0)), floats(0, 6))


def test_a_tensor_that_escapes_raises(cpu):
    outbox = queue.SimpleQueue()
    tw.jit(lambda x: outbox.put(x * 2))(tw.ones(2))
    kept = outbox.get()
    for use in (lambda x: x + 1, tw.Tensor.numpy, tw.jit(tw.exp)):
        with pytest.raises(RuntimeError, match="escaped from a jit call"):
            use(kept)


# Numbers and NumPy arrays


@pytest.mark.parametrize("dtype", ["float16", "int8", "float64"])
def test_python_numbers_stay_weak_and_exact(cpu, dtype):
    def f(x, rate, step):
        rate *= 1 - step / 7
        return x * rate * np.sqrt(step) + 2 * step

    jitted, traces = counted(f)
    for step in range(3):
        check(jitted(tw.ones(2, dtype), 0.1, step), f(tw.ones(2, dtype), 0.1, step).numpy())
    assert len(traces) == 1


def test_numpy_operands_follow_the_tensor(gpu):
    f, traces = counted(lambda x, pixels: x * (pixels / 2))
    for value in (2.0, 4.0):
        check(f(tw.ones(2), floats(value, value)), floats(value / 2, value / 2))
        assert f(tw.ones(2, device="cpu"), floats(value, value)).device == "cpu"
    assert len(traces) == 2


# Captured tensors, and writes


def test_captured_tensors_are_read_afresh(device):
    w = tw.arange(4.0)
    tail = w[2:]
    f, traces = counted(lambda x: x + w.sum() * 2 + tail)
    check(f(tw.zeros(2)), floats(14, 15))
    w += 1
    w[3] = 0
    check(f(tw.zeros(2)), floats(15, 12))
    assert len(traces) == 1


def test_a_rebound_name_is_followed_even_if_the_old_tensor_lives(cpu):
    model = {"layers": [Point(tw.ones(1), None)]}
    (f, traces), old = counted(lambda: model["layers"][0].x * 2), []
    for value in range(10):
        old.append(model["layers"])
        model["layers"] = [Point(tw.full(1, value, "float32"), None)]
        assert f().item() == 2 * value
    assert len(traces) == 1


def test_names_behind_classes_modules_slots_and_growing_lists(cpu):
    settings, history = types.ModuleType("settings"), [tw.ones(())]

    @dataclasses.dataclass(slots=True)
    class Model:
        own: tw.Tensor
        shared = tw.ones(())

        def __call__(self):
            return self.own + self.shared + settings.w + history[-1]

    settings.w, model = tw.ones(()), Model(tw.ones(()))
    f, kept = tw.jit(lambda: model()), [model.own, Model.shared, settings.w]
    totals = [f().item()]
    for owner, name in [(model, "own"), (Model, "shared"), (settings, "w")]:
        setattr(owner, name, tw.zeros(()))
        totals.append(f().item())
    history.append(tw.zeros(()))
    assert [*totals, f().item()] == [4, 3, 2, 1, 0] and kept


def test_captured_tensors_are_held_weakly(cpu):
    box = {0: tw.ones(2)}
    fetch = box.get  # a way to the tensor that has no name
    f, reference = tw.jit(lambda: fetch(0) + 1), weakref.ref(box[0])
    f()
    box[0] = tw.zeros(2)
    assert reference() is None
    assert f().tolist() == [1, 1]


def test_rebinding_inside_loses_nothing(cpu):
    state = {"w": tw.zeros(2)}

    @tw.jit
    def step(x):
        state["w"] = state["w"] + x

    for _ in range(3):
        step(tw.ones(2))
    assert state["w"].tolist() == [3, 3]


def test_state_that_is_made_inside_is_not_reset_on_each_call(cpu):
    state = {}

    @tw.jit
    def step(x):
        state.setdefault("total", tw.zeros(2)).__iadd__(x)

    for _ in range(3):
        step(tw.ones(2))
    assert state["total"].tolist() == [3, 3]


def test_a_constant_may_be_cached_on_first_use(device):
    mask = functools.cache(lambda: tw.tril(tw.ones((2, 2))))
    f = tw.jit(lambda x: mask() @ x)
    assert f(tw.ones(2)).tolist() == f(tw.ones(2)).tolist() == (mask() @ tw.ones(2)).tolist() == [1, 2]


class Scaler:
    def __init__(self):
        self.w, self.jitted = tw.ones(1), tw.jit(self.scale)

    def scale(self, x):
        return x * self.w


def test_a_copy_of_a_model_uses_its_own_weights(cpu):
    model = Scaler()
    model.jitted(2.0)
    twin = copy.deepcopy(model)
    twin.w += 1
    assert (model.jitted(2.0).item(), twin.jitted(2.0).item()) == (2, 4)


def test_a_seed_may_be_an_argument(cpu):
    def restarted(seed):
        tw.random.seed(seed)
        return tw.random.uniform(2) + tw.random.normal(2, seed=seed + 1)

    f, traces = counted(restarted)
    for seed in (1, 2**31 + 5, 3):
        check(f(seed), restarted(seed).numpy())
    check(f(tw.array(7)), restarted(7).numpy())
    check(tw.vmap(lambda seed: tw.random.uniform(2, seed=seed))(tw.arange(3))[2], tw.random.uniform(2, seed=2).numpy())
    assert len(traces) == 2


def test_writes_reach_the_caller_and_spare_other_holders(device):
    captured, x = tw.zeros((2, 2)), tw.ones((2, 3))
    row, before, lent = x[1], x.flatten(), captured.numpy()

    @tw.jit
    def f(x, column):
        captured[0] += x[0, :2]
        x *= 2
        column += 1
        return x.copy()

    other = tw.zeros((2, 2))
    results = [f(x, other[:, 1]) for _ in range(2)]
    assert (captured.tolist(), row.tolist(), other.tolist()) == ([[3, 3], [0, 0]], [4, 4, 4], [[0, 2], [0, 2]])
    assert (before.sum().item(), lent.sum(), [each.sum().item() for each in results]) == (6, 0, [12, 24])


@pytest.mark.parametrize("pick", [lambda u: (u, u), lambda u: (u[1:], u[:-1]), lambda u: (u[::-1], u)])
def test_arguments_that_overlap(cpu, pick):
    def results(wrap):
        u = tw.arange(4.0)

        def f(a, b):
            a += 1
            u[0] *= 3
            return a * b

        f = wrap(f)
        return [f(*pick(u)).tolist(), f(*pick(u)).tolist(), f(tw.ones(4), tw.ones(4)).tolist(), u.tolist()]

    assert results(tw.jit) == results(lambda f: f)


def test_changes_to_containers_reach_the_caller(cpu):
    def step(state, history):
        state["w"] = state["w"] * 2
        history.append(state["w"].sum())

    f, state, bias = tw.jit(step), {"w": tw.ones(2), "b": [tw.ones(1)]}, None
    for total in (4, 8):
        history, bias = [], state["b"]
        f(state, history)
        assert ([each.item() for each in history], state["b"] is bias) == ([total], True)


def test_results_are_never_overwritten(device):
    f = tw.jit(lambda x: (x + 1, tw.zeros(2), x.copy(), tw.array([1.0, 2.0])))
    x = tw.zeros(2)
    first = f(x)
    for each in f(x):
        each += 10
    assert [each.tolist() for each in first] == [each.tolist() for each in f(x)] == [[1, 1], [0, 0], [0, 0], [1, 2]]


def test_peak_memory_is_no_higher_than_eagers(device):
    def f(u, ws):
        u += 1
        u[0] = u[1]
        peak = sum((u @ w).max() for w in ws)
        return sum(tw.exp(u @ w - peak).sum() for w in ws)

    peaks, ledger = [], tw.engine.backends.devices.find_backend(None).ledger
    for function in (f, tw.jit(f)):
        arguments = tw.zeros((8192, 4)), [tw.full((4, 4), i / 9) for i in range(8)]
        ledger.peak = before = tw.memory().live_bytes
        function(*arguments)
        peaks.append(tw.memory().peak_bytes - before)
    assert peaks[1] <= peaks[0] + 64  # its constants


def test_a_failed_trace_changes_nothing(cpu):
    w = tw.ones(2)

    def f():
        w[0] = 5
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tw.jit(f)()
    assert (w + 1).tolist() == [2, 2]


def test_random_numbers_differ_and_repeat_as_in_eager(device):
    def draws(wrap):
        tw.random.seed(3)
        generator = tw.random.default_rng(4)
        f = wrap(lambda: tw.stack([tw.random.uniform(2), tw.random.normal(2), generator.random(2)]))
        first = [f().tolist(), f().tolist(), tw.random.uniform(1).tolist()]
        tw.random.seed(3)
        return [*first, f().tolist()]

    first, second, _, again = got = draws(tw.jit)
    assert got == draws(lambda f: f)
    assert first[0] == again[0] != second[0] and first[2] != second[2]


@pytest.mark.skipif(IN_PAGE, reason="Pyodide has no threads")
def test_threads_lose_no_update(device):
    total = tw.zeros(3, "int32")
    f = tw.jit(lambda x: total.__iadd__(x))
    in_threads(lambda _: [f(tw.ones(3, "int32")) for _ in range(100)], 4)
    assert total.tolist() == [400] * 3


def test_leaves_no_memory_and_no_cycles(device):
    gc.collect()
    gc.disable()
    try:
        before, w = tw.memory().live_bytes, tw.ones(100)
        f = tw.jit(lambda x, s: tw.grad(lambda x: tw.sum(x * w * s) ** 2)(x) + tw.array(sample(100)))
        f(tw.ones(100), 2.0)
        f = w = None
        assert tw.memory().live_bytes == before
    finally:
        gc.enable()


# The graph


def test_dead_repeated_and_constant_work_goes(device):
    def f(x):
        tw.sort(x)
        with tw.name_scope("head"):
            return tw.exp(x) + tw.exp(tw.stop_gradient(x)) * (tw.eye(2) @ tw.array([1.0, 2.0]))

    jitted = tw.jit(f)
    with tw.profile() as profile, tw.name_scope("model"):
        check(jitted(tw.zeros(2, "float32")), floats(2, 3))
    assert profile.kernels[1:] == ["model/head/Exp", "model/head/Multiply", "model/head/Add"]
    assert "= head/Exp(x=%0)" in str(jitted.lower(tw.zeros(2)))


def test_large_repeated_work_goes_where_that_costs_no_memory(cpu):
    def g(a):
        return functools.reduce(lambda a, _: tw.tanh(a) * 2 + 1, range(6), a)

    def f(a, i):
        a[i : i + 2] += 1
        return g(a) + g(a)

    kernels = [node.kernel for node in tw.jit(f).lower(tw.ones((256, 256)), 3).graph.nodes]
    assert (kernels.count("Tanh"), kernels.count("Scatter")) == (6, 1)


def test_long_programs_need_no_recursion(cpu):
    f = tw.jit(lambda x: functools.reduce(lambda y, _: y + x, range(3 * sys.getrecursionlimit()), x))
    assert f(tw.ones(())).item() == 3 * sys.getrecursionlimit() + 1


def test_fallbacks_and_transfers_run_between_segments(gpu):
    tw.set_fallback("allow")
    f = tw.jit(lambda x: (tw.linalg.svdvals(x * 2) + 1, (x.astype("float64") / 3).to_device("cpu")))
    x = sample((3, 3))
    for _ in range(2):
        with tw.profile() as profile:
            values, thirds = f(tw.array(x))
        assert "SVD" in profile.fallbacks
    check(values, np.linalg.svd(x * 2, compute_uv=False) + 1, rtol=1e-5)
    check(thirds, x.astype(np.float64) / 3)


def test_kernels_of_plugins(cpu):
    register_kernel("Cube", "cpu")(lambda x: x**3)
    f = tw.jit(lambda x: ENGINE.run_kernel("Cube", {"x": x}, {}) + 1)
    with pytest.raises(NotImplementedError, match=r"'Cube'.*register_shape"):
        f(tw.ones(2))
    register_shape("Cube")(lambda x: (x.shape, x.dtype))
    assert f(tw.full(1, 2.0)).item() == 9
    wrong = register_kernel("Add", "cpu", override=True)(lambda a, b: a - b)
    assert f(tw.full(1, 2.0)).item() == 7
    unregister(wrong)
    assert f(tw.full(1, 2.0)).item() == 9


def test_the_order_of_a_kernels_inputs_means_nothing(backend):
    def backwards(kernel, a, b):
        return ENGINE.run_kernel(kernel, {"b": b, "a": a}, {"dtype": a.dtype} if kernel == "MatMul" else {})

    a, b = sample((3, 3)), sample((3, 3), seed=1)
    for kernel, want in {"Subtract": a - b, "Divide": a / b, "MatMul": a @ b}.items():
        check(tw.jit(functools.partial(backwards, kernel))(tw.array(a), tw.array(b)), want, rtol=1e-5)


def test_a_dead_operand_of_any_elementwise_kernel(backend):
    a = sample(5)
    for name in ("add", "maximum", "minimum", "multiply", "subtract"):
        check(tw.jit(lambda x, name=name: getattr(tw, name)(x + 1, 0.5))(a), getattr(np, name)(a + 1, 0.5))


def test_the_peak_counts_intermediates(cpu):
    x = tw.ones((100, 100))
    before = devices.find_backend("cpu").ledger.peak = tw.memory().live_bytes
    tw.jit(lambda x: ((tw.exp(x).T @ x) @ x).sum())(x)
    assert tw.memory().peak_bytes - before == 2 * x.nbytes
