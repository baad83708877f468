"""cond, case, while_loop and scan. Their derivatives and batches are compared with JAX's in test_composition.py."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.backends import host
from tensorweft.engine.dispatch import run_kernel
from tests.support.helpers import check, check_mistake

modes = pytest.mark.parametrize("mode", [lambda f: f, tw.jit], ids=["eager", "jit"])


@modes
def test_only_the_taken_branch_runs(cpu, mode):
    f = mode(lambda x: tw.cond(x.sum() > 0, tw.exp, tw.tanh, x))
    f(tw.zeros(2))
    for x, taken, other in [(1.0, "Exp", "Tanh"), (-1.0, "Tanh", "Exp")]:
        with tw.profile() as profile:
            check(f(tw.full(2, x)), getattr(np, taken.lower())(np.full(2, x, "float32")), 1e-6)
        assert taken in profile.kernels
        assert other not in profile.kernels


@modes
def test_a_branch_writes_to_operands_views_and_captured_tensors(cpu, mode):
    count = tw.zeros((), "int32")

    def bump(row):
        row += 1
        count[...] += 1

    def clear(row):
        row[0] = 0

    f, x = mode(lambda pred, x: tw.cond(pred, bump, clear, x[1])), tw.ones((2, 2))
    assert [f(tw.array(pred), x) for pred in (True, True, False)] == [None] * 3
    assert (x.tolist(), count.item()) == ([[1, 1], [0, 3]], 2)


@modes
def test_a_result_is_a_cell_of_its_own(cpu, mode):
    def f(x):
        y = tw.cond(x[0] > 0, lambda: x, lambda: -x)
        y += 1
        return x, y

    assert [each.tolist() for each in mode(f)(tw.ones(1))] == [[1], [2]]


def test_random_draws_are_those_of_eager(cpu):
    def f(x):
        def step(carry, pred):
            return carry + tw.cond(pred, lambda: tw.random.normal(2), lambda: carry), tw.random.uniform(())

        x, ys = tw.scan(step, x, tw.array([True, False, True]))
        x = tw.while_loop(lambda _: tw.random.uniform(()) < 0.8, lambda x: x + tw.random.normal(2), x)
        return tw.concatenate([x, ys, tw.random.uniform(1)])

    runs = []
    for function in (f, tw.jit(f)):
        tw.random.seed(1)
        runs.append(tw.stack([function(tw.zeros(2)) for _ in range(2)]))
    check(runs[1], runs[0].numpy(), 1e-6)
    assert len(set(runs[1].ravel().tolist())) == 12


@pytest.mark.parametrize("mode", [lambda f: f, tw.jit, lambda f: lambda x: tw.vmap(f)(x[None])[0]])
def test_case(cpu, mode):
    def sign(**options):
        return mode(lambda x: tw.case([(x > 5, lambda: x * 10), (x > 0, lambda: x * 2)], **options))

    assert [sign(default=lambda: 0)(tw.array(x)).item() for x in (7, 3, -1)] == [70, 6, 0]
    assert sign(exclusive=True)(tw.array(3)).item() == 6
    with pytest.raises(ValueError, match=r"^case: .*at most one predicate.*but 2 are"):
        sign(exclusive=True)(tw.array(7))
    with pytest.raises(ValueError, match=r"^case: no predicate is true"):
        sign()(tw.array(-1))


@modes
def test_python_predicates(cpu, mode):
    def f(x):
        return tw.cond(2, lambda: x, lambda: -x) + tw.case({False: lambda: x, True: lambda: x * 10})

    assert mode(f)(tw.array(1)).item() == 11
    assert mode(lambda: tw.while_loop(lambda _: False, lambda x: x + 1, 5))().item() == 5


@modes
def test_loops_write_to_their_own_carries_and_to_captured_tensors(backend, mode):
    steps, start = tw.zeros((), "int32"), tw.zeros(4)

    def body(state):
        i, old, new = state
        new[i] = old[i - 1] + 1
        i += 1
        steps[...] += 1
        return i, new, old

    def running_total(total, x):
        total += x
        steps[...] += 10
        return total, total

    def f(start):
        _, a, b = tw.while_loop(lambda state: state[0] < 4, body, (0, start, start))
        return tw.scan(running_total, start[0], a + b)[1]

    assert (mode(f)(start).tolist(), steps.item(), start.tolist()) == ([1, 3, 6, 10], 44, [0, 0, 0, 0])


@modes
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
@pytest.mark.parametrize("init", [0, 0.1])
def test_numbers_take_the_dtype_that_they_meet(cpu, mode, dtype, init):
    xs = np.arange(1, 4).astype(dtype if dtype != "int8" or init == 0 else "float32")
    want = [init]
    for i, x in enumerate(xs):
        want.append(want[-1] * 2 + x * i)

    def step(carry, x):
        total = carry[0] * 2 + x * carry[1]
        return (total, carry[1] + 1), total

    (total, count), totals = mode(lambda xs: tw.scan(step, (init, 0), xs))(tw.array(xs))
    check(totals, np.array(want[1:]), 1e-3 if dtype == "float16" else 1e-7)
    assert (type(total), total.dtype, count.dtype) == (tw.Tensor, xs.dtype, tw.int32)


@modes
def test_numbers_in_branches_and_bodies(cpu, mode):
    x = tw.ones((), "float16")
    for pred in (True, False):
        assert mode(lambda pred: tw.cond(pred, lambda: 0, lambda: x) * x)(tw.array(pred)).dtype == tw.float16
    check(mode(lambda: tw.scan(lambda c, _: (2, c), x, length=2)[1])(), np.float16([1, 2]))
    check(mode(lambda xs: tw.scan(lambda c, x: (c + x, None), 0.1, xs)[0])(tw.zeros(2, "float64")), np.float64(0.1))
    check(mode(lambda: tw.scan(lambda c, _: (c + x, tw.square(c)), 0.0, length=3)[1])(), np.float16([0, 1, 4]))
    assert mode(lambda n: tw.while_loop(lambda c: c.astype("int32") < n, lambda c: c + 0.5, 0))(2).item() == 2


@modes
def test_scan_of_no_steps(cpu, mode):
    carry, ys = mode(lambda xs: tw.scan(lambda c, x: (c + x, {"y": x > 0}), tw.ones(2), xs))(tw.ones((0, 2)))
    assert (carry.tolist(), ys["y"].shape, ys["y"].dtype) == ([1, 1], (0, 2), tw.bool)


def test_python_branches_work_in_eager_bodies(cpu):
    def f(x):
        x = tw.while_loop(lambda y: y < 9, lambda y: y * y if y > 2 else y * 2, x)
        return tw.scan(lambda c, row: (c * row if row > 0 else c, None), x, tw.array([2.0, -1.0]))[0]

    assert tw.grad(f)(1.5).item() == 24


def test_a_body_is_traced_once_and_not_unrolled(cpu):
    calls = []

    def step(carry, x):
        calls.append(None)
        return tw.sin(carry + x), carry

    def lines(length):
        return len(
            str(tw.jit(tw.grad(lambda xs: tw.scan(step, 0.0, xs)[1].sum())).lower(tw.ones(length)).graph).split()
        )

    assert lines(3) == lines(300)
    assert len(calls) == 2


def peak_of(function, *args):
    """The most bytes that were live when a kernel of the function began, beyond those that were before."""
    before, seen = tw.memory().live_bytes, []

    class Watching(list):
        def append(self, name):
            seen.append(tw.memory().live_bytes)

    with tw.profile() as profile:
        profile.kernels = Watching()
        function(*args)
    return max(seen) - before


@pytest.fixture
def allocated(cpu, monkeypatch):
    """Gives how many elements the kernels of a call allocate."""
    sizes, run = [], host.call_kernel

    def counting(backend, kernel, arguments, values):
        made = run(backend, kernel, arguments, values)
        if all(made.storage is not value.storage for value in values):
            sizes.append(made.data.size)
        return made

    def measure(function, *args):
        sizes.clear()
        function(*args)
        return sum(sizes)

    monkeypatch.setattr(host, "call_kernel", counting)
    monkeypatch.setattr(run_kernel, "call_kernel", counting)
    return measure


@modes
def test_a_loop_updates_its_carry_in_place(allocated, mode):
    def body(state):
        state[1][state[0]] = 1
        return state[0] + 1, state[1]

    f = mode(lambda n: tw.while_loop(lambda state: state[0] < n, body, (0, tw.zeros(10_000))))
    assert allocated(f, tw.array(20)) < 21_000
    assert peak_of(f, tw.array(20)) < 81_000


@modes
def test_the_gradient_of_scan_is_linear_in_its_length(allocated, mode):
    f = mode(tw.grad(lambda xs: tw.scan(lambda c, x: (tw.sin(c * x), c), tw.ones(8), xs)[1].sum()))
    short, long = (allocated(f, tw.ones((length, 8))) for length in (20, 80))
    assert 3 * short < long < 4.5 * short


@modes
def test_scan_reads_nothing_back(gpu, mode, monkeypatch):
    def step(c, x):
        return c + tw.vmap(lambda a: tw.cond(a > 0, lambda: a * a, lambda: -a))(x), c

    xs = tw.array([[1.0, -2.0], [-3.0, 4.0]])
    with monkeypatch.context() as patch:
        patch.setattr(type(xs._value.backend), "download", None)
        slopes = mode(tw.grad(lambda xs: tw.scan(step, tw.zeros(2), xs)[0].sum()))(xs)
    assert slopes.tolist() == [[2, -1], [-1, 8]]


def test_a_check_in_a_branch_sees_only_the_examples_that_take_it(cpu):
    f = tw.vmap(lambda x: tw.cond(x > 0, lambda: tw.debug.check_numerics(tw.log(x)), lambda: x))
    assert [f(tw.array(xs)).tolist() for xs in ([1.0, -1.0], [-2.0, -1.0], [])] == [[0, -1], [-2, -1], []]


@modes
def test_only_the_examples_that_get_there_print(cpu, mode, capsys):
    def count_down(i):
        tw.debug.print(i, data=[i, "left"])
        return i - 1

    def f(n):
        return tw.cond(n < 3, lambda: tw.while_loop(lambda i: i > 0, count_down, n), lambda: n)

    assert mode(tw.vmap(f))(tw.array([2, 7, 0, 1])).tolist() == [0, 7, 0, 0]
    assert capsys.readouterr().out.splitlines() == ["2 left", "1 left", "1 left"]


@modes
def test_a_counter_moves_a_window(cpu, mode):
    def f(x):
        return tw.scan(lambda i, _: (i + 2, x[i : i + 2]), 0, length=2)[1]

    assert mode(f)(tw.arange(5)).tolist() == [[0, 1], [2, 3]]


def test_no_nan_from_a_branch_that_no_example_takes(cpu):
    def f(w, xs):
        return tw.vmap(lambda x: tw.cond(x > 0, lambda: tw.sqrt(x * w), lambda: x * w * w))(xs).sum()

    assert [each.tolist() for each in tw.grad(f, (0, 1))(2.0, tw.array([-1.0, -2.0]))] == [-12, [4, 4]]
    assert tw.grad(tw.grad(f))(2.0, tw.array([-1.0, -2.0])).item() == -6


def test_examples_draw_their_own_numbers_in_a_loop(cpu):
    draws = tw.vmap(lambda n: tw.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, tw.random.uniform(())), (0, 0.0)))
    counts, numbers = draws(tw.array([2, 2, 0, 1]))
    assert (counts.tolist(), len(set(numbers.tolist())), numbers[2].item()) == ([2, 2, 0, 1], 4, 0)


def test_a_traced_loop_is_no_error_unless_a_gradient_passes_through_it(cpu):
    def f(x):
        grown = tw.while_loop(lambda y: y < 10, lambda y: y * 2, x)
        return x * tw.stop_gradient(grown), grown

    for transformed in (tw.grad(tw.jit(f), has_aux=True), tw.jit(tw.grad(f, has_aux=True))):
        assert [each.item() for each in transformed(tw.array(3.0))] == [12, 12]


def test_third_derivatives(cpu):
    def f(x):
        return tw.scan(lambda c, _: (tw.cond(c > 0, lambda: c * x, lambda: c), None), x, length=3)[0]

    assert tw.grad(tw.grad(tw.grad(tw.jit(f))))(2.0).item() == 48


def test_shapes_on_meta(cpu):
    x = tw.ones(3, device="meta")
    y = tw.while_loop(lambda y: y[0] < 5, lambda y: tw.cond(y[1] > 0, tw.exp, tw.sin, y), x)
    assert tw.scan(lambda c, a: (c, c * a), y, x)[1].shape == (3, 3)


def traced(function):
    return lambda x: tw.jit(function)(x)


def doubling(x):
    return tw.while_loop(lambda y: y.sum() < 10, lambda y: y * 2, x).sum()


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.cond(x > 0, tw.sin, tw.cos, x), TypeError, r"cond: pred must be a scalar.*\(2, 3\)"),
        (lambda x: tw.cond(True, x, tw.cos), TypeError, "cond: true_fun must be a function"),
        (lambda x: tw.cond(True, lambda: x @ x, tw.cos), ValueError, "matmul: "),
        (traced(lambda x: tw.cond(True, lambda: x, lambda: x[0])), TypeError, r"cond: .*\(2, 3\).*\(3,\)"),
        (traced(lambda x: tw.cond(x.any(), lambda: x, lambda: x > 0)), TypeError, "cond: .*float32.*bool"),
        (traced(lambda x: tw.cond(x.any(), lambda: x, lambda: (x, x))), TypeError, r"cond: .*another \(float32"),
        (lambda x: tw.case([x, x]), TypeError, "case: pred_fn_pairs must be a list of pairs"),
        (lambda x: tw.case([(True, x)]), TypeError, "case: the function of pair 0 must be"),
        (lambda x: tw.while_loop(lambda y: y > 0, tw.sin, x), TypeError, "while_loop: the result of cond_fun"),
        (lambda x: tw.while_loop(tw.any, lambda y: y[0], x), TypeError, r"while_loop: .*\(2, 3\).*\(3,\)"),
        (traced(lambda x: tw.while_loop(tw.any, lambda y: [y], x)), TypeError, r"while_loop: .*as \[float32"),
        (tw.grad(traced(doubling)), ValueError, r"while_loop: .*no gradient.*tw\.scan"),
        (traced(tw.grad(doubling)), ValueError, r"while_loop: .*no gradient.*tw\.scan"),
        (lambda x: tw.scan(lambda c, y: (c > 0, y), x, x), TypeError, "scan: the carry.*float32.*bool"),
        (lambda x: tw.scan(lambda c, y: c, x, x), TypeError, "scan: f must return a pair"),
        (lambda x: tw.scan(lambda c, y: (c, y), x), ValueError, "scan: there is nothing to scan over"),
        (lambda x: tw.scan(lambda c, y: (c, y), x, (x, x.T)), ValueError, r"scan: .*\(2, 3\), \(3, 2\)"),
        (lambda x: tw.scan(lambda c, y: (c, y), x, x, 5), ValueError, "scan: .*length is 5"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


@pytest.mark.parametrize("wrap", [tw.jit, tw.vmap, lambda f: f])
def test_a_branch_changes_its_own_containers(cpu, wrap):
    def counted(state):
        state["n"] = state["n"] + 1
        return state

    f = wrap(lambda x: tw.cond(x.sum() < 0, counted, lambda state: state, {"n": x})["n"])
    assert (f(tw.ones(1)).item(), f(-tw.ones(1)).item()) == (1, 0)


def test_only_some_examples_draw_from_a_generator(cpu):
    generator = tw.random.default_rng(0)
    got = tw.vmap(lambda x: tw.cond(x > 0, lambda: generator.normal(size=()), lambda: x))(tw.array([1.0, -1.0, 1.0]))
    other = tw.random.default_rng(0)
    first, _, last = tw.vmap(other.normal, axis_size=3)().tolist()
    assert got.tolist() == [first, -1, last]
    assert generator.random(2).tolist() == other.random(2).tolist()
