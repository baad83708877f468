"""What jit makes of a graph on webgpu: the same results as eager, in few dispatches and little memory."""

import sys

import digits
import nbody
import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.backends.devices import find_backend
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.device.driver import Limits
from tensorweft.plugin import register_kernel, wgsl_kernel
from tests.conftest import new_driver
from tests.support.helpers import EXHAUSTIVE, GPU_DTYPES, check, edge_values, in_every_class, rounded, sample


def tensors(*shapes):
    return [tw.array(sample(shape, seed=i)) for i, shape in enumerate(shapes)]


def measured(function, *arguments):
    """The result of a call, its dispatches, and the most memory that it took."""
    ledger, before = find_backend(None).ledger, tw.memory().live_bytes
    ledger.peak = before
    with tw.profile() as profile:
        result = function(*arguments)
    return result, profile.dispatches, tw.memory().peak_bytes - before


def gelu(x):
    return 0.5 * x * (1 + tw.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def dense(x, w, b):
    return tw.nn.relu(x @ w + b)


def masked_softmax(x, keep):
    scores = tw.where(keep > -1, x * 0.125, -tw.inf)
    weights = tw.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / tw.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def running_sum(x):
    total = x
    for scale in range(2, 8):
        total = total + tw.cumsum(x * scale, 0)
    return total


def heat(u):
    u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


CASES = {
    "gelu": (gelu, [(33, 31)], 1),
    "dense": (dense, [(9, 14), (14, 5), (5,)], 1),
    "deep and unaligned dense": (dense, [(33, 785), (785, 34), (34,)], 1),
    "masked softmax": (masked_softmax, [(3, 1000), (3, 1000)], 1),
    "layer norm": (layer_norm, [(2, 5, 768), (768,), (768,)], 1),
    "two norms of an odd row": (lambda x, w: layer_norm(layer_norm(x, w, w) * x, w, w), [(3, 37), (37,)], 1),
    "batch norm": (lambda x: (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True), [(5, 3, 12)], 1),
    "two long sums": (lambda x: (x * x).sum(1) / abs(x).max(1), [(2, 17_001)], 2),
    "views": (lambda x, y: (x.T[::-1] * 2 + y)[1:, None].reshape(2, 2, 3) - x[0, 0], [(3, 5), (3,)], 1),
    "around a reduction": (lambda x, y: tw.sqrt(((x - y) ** 2).sum(0)), [(300, 7), (7,)], 1),
    "long sum": (lambda x: abs(x).sum(), [(17_000,)], 2),
    "sum of a long expression": (lambda x, y: (abs(x) ** abs(y)).sum(1), [(3, 1001), (1001,)], 1),
    "long expression": (lambda x: tw.arcsinh(tw.arcsinh(tw.arcsinh(tw.arcsinh(x)))), [(33, 31)], 2),
    "split product": (lambda a, b: tw.tanh(a @ b / 50), [(2, 2500), (2500, 3)], 2),
    "joined": (lambda x: tw.concatenate([x + 1, -x], 1), [(3, 5)], 2),
    "mask": (lambda x: tw.triu(x) * (tw.random.uniform(x.shape, seed=1, device=x.device) < 0.5), [(40, 40)], 1),
    "between kernels": (running_sum, [(50, 4)], 18),
}


@in_every_class
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_cpu_in_few_dispatches(gpu, name):
    function, shapes, most = CASES[name]
    xs, jitted = tensors(*shapes), tw.jit(function)
    want = function(*(x.to_device("cpu") for x in xs)).numpy()
    jitted(*xs)
    got, dispatches, peak = measured(jitted, *xs)
    check(got, want, rtol=1e-5, atol=1e-6 * abs(want).max())
    assert 0 < dispatches <= most
    assert peak <= measured(function, *xs)[2]


@pytest.mark.parametrize("name", ["dense", "layer norm", "views", "around a reduction", "long sum", "split product"])
@pytest.mark.parametrize("backend", ["webgpu-tiny"], indirect=True)
def test_with_tiny_limits(backend, name):
    function, shapes, _ = CASES[name]
    xs = tensors(*shapes)
    want = function(*(x.to_device("cpu") for x in xs)).numpy()
    check(tw.jit(function)(*xs), want, rtol=1e-5, atol=1e-6 * abs(want).max())


@pytest.mark.parametrize("dtype", GPU_DTYPES if EXHAUSTIVE else ["float32", "float16", "int8"])
def test_every_step_rounds_and_overflows_as_eager_does(gpu, dtype):
    def f(a, b):
        if a.dtype == tw.bool:
            return a & ~b | (a == b)
        return tw.stack([((a + b) - a) * b + a * b, (a - a) + (a * b - a * b) + (a + b > a)])

    values = tw.array(edge_values(dtype))
    a, b = values[:, None], values[None]
    check(tw.jit(f)(a, b), f(a, b).numpy())


AROUND_CASTS = {
    "matmul": lambda x: x[0] @ x[1].mT,
    "convolution": lambda x: tw.nn.conv2d(x, x),
    "attention": lambda x: tw.nn.scaled_dot_product_attention(x, x[::-1], x).mT,
    "layer norm": lambda x: tw.nn.layer_norm(x, (8,), x[0, 0, 0]),
    "softmax": lambda x: tw.nn.softmax(x[1:])[None],
    "pooling": lambda x: tw.nn.avg_pool2d(x, 2),
}


@in_every_class
@pytest.mark.parametrize("name", AROUND_CASTS)
def test_a_kernel_absorbs_the_casts_around_it(gpu, name):
    def f(x):
        return AROUND_CASTS[name](x.astype("float32")).astype(x.dtype)

    x = sample((2, 3, 4, 8), "bfloat16" if name in ("matmul", "softmax") else "float16")
    jitted, want = tw.jit(f), f(tw.array(x, device="cpu")).numpy()
    jitted(x := tw.array(x))
    got, dispatches, _ = measured(jitted, x)
    check(got, rounded(want, x.dtype.name), rtol=tw.finfo(x.dtype).eps, atol=1e-6)  # a page reads bfloat16 as float32
    assert dispatches == 1


def test_a_wide_result_that_is_also_read_stays_wide(gpu):
    def f(x):
        y = tw.nn.softmax(wide := x.astype("float32"))
        return y.astype("float16"), y, wide

    x = tw.array(sample((3, 8), "float16"))
    y = tw.jit(tw.nn.softmax)(wide := x.astype("float32"))
    for got, want in zip(tw.jit(f)(x), (y.astype("float16"), y, wide), strict=True):
        check(got, want.numpy())


@pytest.mark.parametrize("name", ["erf", "sinh"])
def test_an_odd_function_after_a_large_product(gpu, name):
    """Here lavapipe for AVX-512 miscompiles a copy of the sign that has a constant mask."""
    x, w = sample((64, 384)) / 20, sample((384, 1536), seed=1)
    want = getattr(tw, name)(tw.array(x @ w / 1.41, device="cpu")).numpy()
    check(tw.jit(lambda x, w: getattr(tw, name)(x @ w / 1.41))(tw.array(x), tw.array(w)), want, 1e-4, 1e-5)


def dispatches_of(function, *shapes, atol=1e-5):
    """Check each result of a jitted function against cpu, and return the dispatches of a call."""
    xs, jitted = tensors(*shapes), tw.jit(function)
    on_cpu = [x.to_device("cpu") for x in xs]
    for _ in range(2):
        got, dispatches, _ = measured(jitted, *xs)
        for each, want in zip([*got, *xs], [*function(*on_cpu), *on_cpu], strict=True):
            check(each, want.numpy(), rtol=1e-5, atol=atol)
    return dispatches


def residual_and_norm(x, y, w):
    x += y
    return x * 2, tw.nn.layer_norm(x, w.shape, w, w), x.max(-1)


def norm_and_gradient(x, dy, w):
    y, pull_back = tw.vjp(lambda x: tw.nn.layer_norm(x, w.shape, w), x)
    return y, *pull_back(dy)


def gated(x, w, gate, up):
    normed = tw.nn.rms_norm(x, w.shape, w) / 12
    return [tw.nn.silu(tw.nn.linear(normed, gate)) * tw.nn.linear(normed, up)]


def projections(x, w, *matrices):
    return [tw.nn.linear(tw.nn.rms_norm(x, w.shape, w), each) for each in matrices]


FOR_GPUS = {
    "several outputs": (lambda x, y: (x + y, tw.exp(x) * y, x > y), [(9, 7), (7,)], 1),
    "a product with several outputs": (lambda x, w, b: (y := x @ w + b, gelu(y)), [(9, 14), (14, 5), (5,)], 1),
    "a residual and its norm": (residual_and_norm, [(3, 300), (3, 300), (300,)], 1),
    "a masked softmax": (lambda x, m: [tw.nn.softmax(tw.where(m > -1, x / 8, -tw.inf)) * x], [(5, 300), (300,)], 1),
    "a log-softmax of columns": (lambda x: [tw.nn.log_softmax(x * 2, 0) + 1], [(70, 19)], 1),
    "a group norm": (lambda x, w: [tw.nn.relu(tw.nn.group_norm(x, 2, w, w))], [(2, 6, 5, 7), (6,)], 1),
    "a norm and its gradient": (norm_and_gradient, [(4, 40), (4, 40), (40,)], 1),
    "a norm and a gated layer": (gated, [(1, 136), (136,), (20, 136), (20, 136)], 1),
    "a norm and three projections": (projections, [(1, 136), (136,), (24, 136), (8, 136), (8, 136)], 1),
    "a cast before a product": (lambda x, w: [x.astype("float16").astype("float32") @ w], [(132,), (132, 9)], 1),
    "a transposed product": (lambda a, b, c: [(a @ b / 8).mT * c, (a @ b[0]).mT], [(33, 9), (2, 9, 40), (33,)], 3),
    "turned halves": (lambda x, c: [x * c + tw.concatenate([-x[..., 6:], x[..., :6]], -1)], [(2, 3, 12), (12,)], 1),
    "a stack": (lambda x, y: [tw.stack([x, y * 2, x], 1)], [(5, 3), (5, 3)], 1),
    "independent work": (lambda x, y, z: (x + 1, tw.exp(y), z[::-1] * z), [(5,), (3000,), (2, 2)], 1),
}


@pytest.mark.parametrize("name", FOR_GPUS)
def test_groups_of_statements_and_dispatches(gpu, name):
    function, shapes, most = FOR_GPUS[name]
    assert dispatches_of(function, *shapes) <= most


@pytest.mark.parametrize("name", FOR_GPUS)
@pytest.mark.parametrize("backend", ["webgpu-tiny"], indirect=True)
def test_groups_with_tiny_limits(backend, name):
    function, shapes, _ = FOR_GPUS[name]
    dispatches_of(function, *shapes)


def test_copies_of_a_shader_in_which_a_field_and_a_function_have_one_name(gpu):
    """This FFT has the uniform `scale`, and calls the library's `scale`."""
    a, b = (sample(7, "complex64", seed) for seed in range(2))
    got, dispatches, _ = measured(tw.jit(lambda *xs: list(map(tw.fft.fft, xs))), tw.array(a), tw.array(b))
    check(tw.stack(got), np.fft.fft([a, b]).astype(np.complex64), atol=1e-5)
    assert dispatches == 1


def test_gated_products_of_one_number_repeated_to_different_lengths(gpu):
    def product(number, matrix):
        return tw.broadcast_to(number, (1, len(matrix))) @ matrix

    dispatches_of(lambda x, a, b: [product(x, a) * product(x, b)], (1,), (128, 8), (256, 8))


@pytest.mark.parametrize("count", [1, 3])
def test_a_scatter_computes_a_rotary_embedding(gpu, count):
    def step(k, v, angles, keys, values, at):
        keys[at], values[at] = tw.nn.rotary_embedding(k.swapaxes(0, 1), angles).swapaxes(0, 1), v

    xs, at = tensors((count, 2, 8), (count, 2, 8), (count,), (9, 2, 8), (9, 2, 8)), tw.array([7, 2, 7][:count])
    on_cpu = [x.to_device("cpu") for x in (*xs, at)]
    step(*on_cpu)
    with tw.profile() as profile:
        tw.jit(step)(*xs, at)
    for got, want in zip(xs[3:], on_cpu[3:], strict=False):
        check(got, want.numpy(), atol=1e-6)
    *early, last = (each.name for each in profile.times)
    assert "Add" in last and "Scatter" in last and not any("Add" in name for name in early)


@pytest.mark.parametrize(("bindings", "most"), [(10, 6), (28, 4)])
def test_an_optimizer_updates_several_parameters_in_a_dispatch(gpu, use, bindings, most):
    """Each parameter takes four bindings. An adapter that offers fewer than 28 runs the first case twice."""
    bindings, most = (bindings, most) if bindings <= gpu.limits.bindings else (10, 6)
    use(WebGpuBackend(new_driver(Limits(2**28, 2**27, bindings, 65535))))

    def run(device):
        parameters = [tw.array(sample((i + 1, 5), seed=i), device=device) for i in range(8)]
        optimizer = tw.optim.AdamW(parameters, lr=0.1)
        step, gradients = tw.jit(optimizer.step), [x * x for x in parameters]
        return parameters, [measured(step, gradients)[1] for _ in range(3)][-1]

    (got, dispatches), (want, _) = run("webgpu"), run("cpu")
    for each, expected in zip(got, want, strict=True):
        check(each, expected.numpy(), atol=1e-6)
    assert dispatches <= most


def test_twenty_inputs_on_eight_bindings(use):
    use(WebGpuBackend(new_driver(Limits(2**28, 2**27, 8, 65535))))
    xs = [tw.full(5, i, "float32") for i in range(20)]
    got, dispatches, _ = measured(tw.jit(sum), xs)
    check(got, np.full(5, 190, np.float32))
    assert dispatches <= 4


def test_views_of_one_buffer_share_a_binding(use):
    use(WebGpuBackend(new_driver(Limits(2**28, 2**27, 8, 65535))))
    x = sample(30)
    got, dispatches, _ = measured(tw.jit(lambda x: sum(x[i : i + 18] for i in range(12))), tw.array(x))
    check(got, sum(x[i : i + 18] for i in range(12)))
    assert dispatches == 1


def test_loops_inside_fused_expressions_stay_within_the_drivers_limit(gpu):
    def f(x):
        for divisor in (1e-20, 3e-25, 7e-30):
            x = x % divisor * 1e30
        return x

    (x,) = tensors(2**18)
    check(tw.jit(f)(x)[::97], f(x[::97]).numpy())


def test_the_n_body_example_needs_memory_linear_in_n(gpu, monkeypatch):
    for count in (128, 512):
        monkeypatch.setattr(nbody, "COUNT", count)
        positions, masses = tensors((count, 3), (count,))
        got, _, peak = measured(tw.jit(nbody.pull), positions, masses)
        assert peak <= 64 * count
        for each, want in zip(got, nbody.pull(positions, masses), strict=True):
            check(each, want.numpy(), atol=2e-5 * abs(want).max().item())


def test_large_temporaries_of_different_sizes_share_buffers(fresh_gpu):
    def shrink(x):
        for _ in range(6):
            x = tw.nn.max_pool1d(x, 2, 1)[:, 40_000:]
        return x[:, ::1000].sum(0)

    (x,) = tensors((1, 2**19 + 2**14))
    want, jitted = shrink(x.to_device("cpu")).numpy(), tw.jit(shrink)
    for _ in range(2):
        check(jitted(x), want)
    assert tw.memory().pooled_bytes < 2.5 * x.nbytes


def test_a_stencil_updates_in_place(gpu):
    want = sample((40, 40))
    u, step = tw.array(want), tw.jit(heat)
    buffer = u._value.storage.buffer
    for _ in range(3):
        heat(want)
        _, dispatches, peak = measured(step, u)
        assert (u._value.storage.buffer, dispatches, peak) == (buffer, 2, 38 * 38 * 4)
    check(u, want, atol=1e-6)


def test_an_update_does_not_overtake_those_who_read_the_old_value(gpu):
    def f(w, x):
        old, product = w * 2, x @ w
        w += x
        w[1:] -= w[:-1]
        return old + w, product

    arrays = sample((4, 4)), sample((4, 4), seed=1)
    w, x = map(tw.array, arrays)
    for got, want in zip([*tw.jit(f)(w, x), w], [*f(*arrays), arrays[0]], strict=True):
        check(got, want, atol=1e-6)


def test_the_training_step_takes_half_the_dispatches(gpu):
    batch, figures, losses = (tw.array(sample((64, 64))), tw.arange(64) % 10), [], []
    for step in (digits.train_step.__wrapped__, digits.train_step):
        parameters = digits.initial_parameters()
        velocities = {name: tw.zeros_like(value) for name, value in parameters.items()}
        calls = [measured(step, parameters, velocities, batch) for _ in range(3)]
        losses.append(calls[-1][0])
        figures.append(calls[-1][1:])
    check(losses[1], losses[0].numpy(), rtol=1e-5)
    assert 2 * figures[1][0] <= figures[0][0] and figures[1][1] <= figures[0][1]


def test_a_replay_runs_no_python_for_each_op_and_is_one_submission(gpu, monkeypatch):
    def calls(steps):
        f, (x, w), seen = tw.jit(lambda x, w: chain(x, w, steps)), tensors((2, 2), (2, 2)), []
        f(x, w), f(x, w), gpu.flush()
        sys.setprofile(lambda frame, event, _: seen.append(event == "call"))
        f(x, w)
        sys.setprofile(None)
        return sum(seen)

    def chain(x, w, steps):
        for _ in range(steps):
            x = x @ w
        return x

    assert calls(100) == calls(10)
    sizes, submit = [], gpu.driver.submit
    f, (x, w) = tw.jit(lambda x, w: chain(x, w, 300)), tensors((2, 2), (2, 2))
    gpu.flush()
    monkeypatch.setattr(
        gpu.driver, "submit", lambda batch, uniforms: (sizes.append(len(batch)), submit(batch, uniforms))
    )
    f(x, w).numpy()
    assert sizes == [300]


def test_moving_slices_and_new_numbers_compile_nothing(gpu):
    data, f = sample((40, 4)), tw.jit(lambda x, scale: x * scale + 1)
    x = tw.array(data)
    for start in range(30):
        with tw.profile() as profile:
            got = f(x[start : start + 3], float(start))
        check(got, data[start : start + 3] * start + 1)
        assert start < 12 or not profile.compiles


def test_lower_shows_the_shader(gpu):
    lowered = tw.jit(gelu).lower(tw.ones(4))
    assert lowered.wgsl.count("@compute") == 1 and "Tanh_float32(" in lowered.wgsl
    assert str(lowered).startswith("graph(%0: float32[4]):") and lowered.wgsl.rstrip() in str(lowered)


def test_overrides_are_recorded_and_not_fused_away(gpu):
    f, x = tw.jit(lambda x: tw.exp(x + 1) * 2), tw.zeros(2)
    check(f(x), np.full(2, 2 * np.e, np.float32), rtol=1e-6)
    register_kernel("Exp", "webgpu", override=True)(wgsl_kernel("x + 10.0"))
    register_kernel("Add", "webgpu", override=True)(lambda a, b: NotImplemented)
    assert measured(f, x)[1] == 3 and f(x).tolist() == [22, 22]
