"""Every option that `tw.tune` can choose on this adapter, forced, against NumPy."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.kernels.webgpu.tuning import defaults
from tensorweft.kernels.webgpu.tuning.choices import ROUNDING, choices_for
from tests.conftest import new_gpu
from tests.support.helpers import INF, NAN, check, in_every_class, in_software_class, sample

TILES = ["4x4 in registers", "8x8 in registers", "16x16 in registers", "4x4 shared", "8x8 shared", "matrix units"]
REDUCTIONS = ["no teams", *(f"{size} with {way}" for size in (64, 256) for way in ("barriers", "subgroups"))]
TILES += ["8x8 in crews"]
VECTORS = ["shared K", "whole lines", "crews"]
OTHERS = ["split products", "elementwise", "attention", "sort"]

with_subgroup_tiles = pytest.mark.parametrize("gpu", ["webgpu-software"], indirect=True)


@pytest.fixture
def force(use, request):
    """Switches to a device with one option, whose tiles serve every size. Gives the shaders that it compiles."""

    def switch(choice, option):
        backend, sources = new_gpu(), []
        driver, compile_ = backend.gpu.driver, backend.gpu.driver.compile
        if option not in choices_for(driver)[choice]:
            if f"{choice}: {option}" in request.config.getoption("demand"):
                pytest.fail(f"the adapter must offer {option}")
            pytest.skip(f"{backend.device.description} does not offer {option}")
        table = defaults.DISCRETE._replace(large_from=(0, 0), **choices_for(driver)[choice][option])
        subgroup_tiles = tuple((0, tile) for _, tile in table.subgroup_tiles)
        widest_word = defaults.default_tuning(driver, defaults.own_class(driver)).widest_word
        backend.gpu.retune(table._replace(subgroup_tiles=subgroup_tiles, widest_word=widest_word))
        driver.compile = lambda source, writable: (sources.append(source), compile_(source, writable))[1]
        use(backend)
        return sources

    return switch


def test_no_option_lacks_a_test(gpu):
    offered = choices_for(gpu.driver)
    assert set(offered) == {"large matmul", "small matmul", "float16 matmul", "matrix-vector", "reductions", *OTHERS}
    assert set(offered["matrix-vector"]) <= set(VECTORS)
    assert set(offered["small matmul"]) <= set(offered["large matmul"]) <= set(TILES)
    assert set(offered["float16 matmul"]) <= {ROUNDING, "matrix units", "no matrix units"}
    assert set(offered["reductions"]) <= set(REDUCTIONS)


def products(dtype):
    """With edges in every direction, every order in memory, a split contraction, and an epilogue."""
    for rows, depth, columns in [(132, 40, 140), (131, 19, 141), (4, 1100, 4)]:
        a, b = sample((2, rows, depth), dtype), sample((2, depth, columns), dtype, seed=1)
        want, scale = a.astype(float) @ b, abs(a).astype(float) @ abs(b)
        yield tw.array(a) @ tw.array(b), want, scale
        yield tw.array(a.mT).mT @ tw.array(b.mT).mT, want, scale
    yield tw.jit(lambda a, b: -(a @ b))(a, b), -want, scale


@pytest.mark.parametrize("option", TILES)
def test_tiles(force, option):
    sources = force("large matmul", option)
    for got, want, scale in products("float32"):
        assert (abs(got.numpy() - want) <= 1e-6 * scale).all()
    assert any("subgroupShuffle(" in source for source in sources) == option.endswith("crews")


@pytest.mark.parametrize("tile", defaults.DISCRETE.filling_tiles, ids=["8x8", "8x4", "4x8"])
def test_tiles_that_fill_a_gpu(gpu, use, tile):
    """Whole numbers, so that every order of adding is exact."""
    use(new_gpu(tuning=(tuning := gpu.tuning._replace(filling_tiles=(tile,), full_occupancy=1))))
    rows, depth, columns = 32 * tile.rows - 3, 48, 32 * tile.columns - 4
    assert tuning.tile_for(rows, columns, depth, rows * columns, tw.float32, tw.float32) == tile
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 4, shape).astype(np.float32) for shape in [(rows, depth), (depth, columns)])
    fused = tw.jit(lambda a, b: (y := a @ b + b[0] - a[:, :1], y > 0))(a, b)
    check(fused[0], a @ b + b[0] - a[:, :1], 0)
    check(fused[1], a @ b + b[0] - a[:, :1] > 0)
    check(tw.array(a.T[:44], "float16").T @ tw.array(b.T[:, :44], "float16").T, (a[:, :44] @ b[:44]).astype("f2"), 0)
    levels = random.integers(0, 16, (columns, 3, 16), np.uint8)
    scales, offsets = (random.integers(-3, 4, (columns, 3)).astype(np.float32) for _ in "so")
    weight = (levels * scales[..., None] + offsets[..., None]).reshape(columns, depth)
    values = levels[..., ::2] | levels[..., 1::2] << 4 if tile.rows == 8 else levels.astype(np.int8)
    check(tw.nn.linear(a, tw.nn.QuantizedWeight(*map(tw.array, (values, scales, offsets)))), a @ weight.T, 0)


@in_every_class
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "bool"])
def test_products_that_are_large_enough_to_share_loads_in_subgroups(gpu, dtype):
    """Whole numbers, so that every order of adding is exact."""
    for rows, depth, columns in [(13, 2050, 101), (35, 4100, 260)]:
        a, b = (np.random.default_rng(0).integers(-60, 3, s).clip(0) for s in [(rows, depth), (depth, columns)])
        a, b = a.astype(dtype), b.astype(dtype)
        want = (a.astype(np.float32) @ b.astype(np.float32)).astype(dtype)
        check(tw.array(a) @ tw.array(b), want, 0)
        check(tw.array(a.T).T @ tw.array(b.T).T, want, 0)


@with_subgroup_tiles
def test_subgroup_tiles_in_a_launch_that_is_cut_into_pieces(gpu, use):
    use(
        new_gpu(
            tiny=True,
            tuning=gpu.tuning._replace(subgroup_tiles=tuple((0, tile) for _, tile in gpu.tuning.subgroup_tiles[1:])),
        )
    )
    a, b = sample((30, 44)), sample((44, 150), seed=1)
    check(tw.array(a) @ tw.array(b), (a.astype(float) @ b).astype(np.float32), atol=1e-4)


@in_every_class
@pytest.mark.parametrize(("queries", "depth", "width"), [(131, 20, 44), (24, 128, 4)])
def test_attention_that_shares_loads_in_subgroups(gpu, queries, depth, width):
    """Each query sees another number of keys, and a subgroup's last lanes have no query."""
    q, k, v = sample((22, queries, depth)), sample((22, 70, depth), seed=1), sample((22, 70, width), seed=2)
    scores = q.astype(float) @ k.mT / depth**0.5
    for options, seen in [({}, True), ({"is_causal": True}, np.tri(queries, 70, dtype=bool))]:
        weights = np.exp(scores) * seen
        want = (weights @ v / weights.sum(2, keepdims=True)).astype(np.float32)
        check(tw.nn.scaled_dot_product_attention(q, k, v, **options), want, atol=1e-5)


@pytest.mark.parametrize("option", VECTORS)
def test_vectors_times_large_matrices(force, option):
    force("matrix-vector", option)
    for rows, depth, first in [(264, 1056, 0), (260, 1056, 4), (259, 1056, 8), (264, 1060, 0)]:
        matrix, v = sample((2, rows, depth + 8))[..., first : first + depth], sample((2, depth, 1), seed=1)
        matrix[0, -1, -1] = INF
        want = (matrix.astype(float) @ v).astype(np.float32)
        x = tw.pad(matrix, [(0, 0), (0, 0), (first, 8 - first)], constant_values=NAN)[..., first : first + depth]
        check(x @ v, want, atol=1e-3)
        check(tw.array(v).mT @ tw.array(matrix.mT), want.mT, atol=1e-3)
        check(tw.jit(lambda x, v: x @ v - v[:, :1])(x, v), want - v[:, :1], atol=1e-3)
    mask = sample((512, 512)) > 2.5
    check(tw.array(mask) @ mask[0], mask @ mask[0])


@pytest.mark.parametrize("option", TILES[3:5])
def test_shared_tiles_of_integers_and_booleans(force, option):
    force("large matmul", option)
    a, b = (np.random.default_rng(seed).integers(-9, 9, (37, 37), np.int32) for seed in (0, 1))
    check(tw.array(a) @ tw.array(b), a @ b)
    check(tw.array(a > 6) @ tw.array(b > 6), (a > 6) @ (b > 6))


@pytest.mark.parametrize(("option", "mark"), [(ROUNDING, "vec4<f16>"), ("matrix units", "subgroupMatrixLoad")])
def test_float16_tiles(force, option, mark):
    sources = force("float16 matmul", option)
    for got, want, scale in products("float16"):
        # A K step's 16 additions in float16 each round by up to 2**-11. Matrix units round only the result.
        allowed = 2**-11 * abs(want) + (2**-7 if option == ROUNDING else 1e-6) * scale
        assert got.dtype == tw.float16 and (abs(got.numpy() - want) <= allowed).all()
    x, weight = sample((2, 3, 9, 9), "float16"), sample((5, 3, 3, 3), "float16", seed=1)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
    want, scale = (np.einsum("nchwij,fcij->nfhw", f(windows), f(weight)) for f in (np.asarray, abs))
    assert (abs(tw.nn.conv2d(x, weight).numpy() - want) <= (2**-7 if option == ROUNDING else 2**-10) * scale).all()
    assert any(mark in source for source in sources)
    sources.clear()
    check(tw.array(np.full((40, 40), 1e10, np.float32)) @ tw.eye(40), np.full((40, 40), 1e10, np.float32))
    assert not any(mark in source for source in sources)


def test_float16_is_multiplied_on_matrix_units_by_default(gpu, request):
    if "float16 matmul: matrix units" in request.config.getoption("demand"):
        assert gpu.tuning.tile_for(64, 64, 64, 64**2, tw.float16, tw.float16).unit
    subnormal, large = np.full((40, 40), 2**-24, np.float16), np.full((40, 40), 2**15, np.float16)
    check(tw.array(subnormal) @ tw.array(large), np.full((40, 40), 40 * 2**-9, np.float16), 0)
    large[:, 20:] *= -1
    check(tw.array(large) @ tw.array(abs(large)), np.zeros((40, 40), np.float16), 0)


def test_float16_convolutions_and_epilogues_on_matrix_units(force):
    """Whole numbers, so that the sums are exact."""
    sources = force("float16 matmul", "matrix units")
    random = np.random.default_rng(0)

    def whole(*shape):
        return random.integers(-2, 3, shape).astype(np.float16)

    def residual(x, weight):
        return (y := tw.nn.conv2d(x, weight, weight[:, 0, 0, 0], padding=1) + x), tw.nn.relu(y)

    def projections(x, weight):
        return x @ weight[0], x @ weight[1]

    for function, x, weight in [
        (lambda x, w: [tw.nn.conv2d(x, w, stride=2, padding=((2, 0), (1, 3)))], whole(3, 3, 11, 9), whole(35, 3, 3, 3)),
        (lambda x, w: [tw.nn.conv2d(x, w, padding=1, groups=2)], whole(2, 8, 12, 11), whole(66, 4, 3, 3)),
        (lambda x, w: [tw.nn.conv_transpose2d(x, w, None, 3, 1, 1)], whole(2, 5, 5, 6), whole(5, 33, 2, 4)),
        (tw.jit(residual), whole(3, 32, 4, 6), whole(32, 32, 3, 3)),
        (tw.jit(projections), whole(70, 36), whole(2, 36, 40)),
    ]:
        sources.clear()
        wanted = function(tw.array(x, device="cpu"), tw.array(weight, device="cpu"))
        for got, want in zip(function(tw.array(x), tw.array(weight)), wanted, strict=True):
            check(got, want.numpy(), 0)
        assert any("subgroupMatrixLoad" in source for source in sources)


@in_every_class
def test_int8_products(gpu):
    random = np.random.default_rng(0)
    for rows, depth, columns in [(36, 48, 68), (33, 1101, 35)]:
        a, b = (random.integers(-128, 128, shape, np.int8) for shape in [(2, rows, depth), (2, depth, columns)])
        a[0, 0], b[0, :, 0] = -128, -128
        want = a.astype(np.int32) @ b
        check(tw.array(a) @ tw.array(b), want)
        check(tw.jit(lambda a, b: a @ b.mT * 3)(a, b.mT.copy()), want * 3)
    check(
        tw.broadcast_to(tw.array(a[0]), a.shape)[..., 1:] @ tw.array(b)[:, 1:], a[0, :, 1:].astype(np.int32) @ b[:, 1:]
    )


@pytest.mark.parametrize("option", REDUCTIONS)
def test_workgroup_reductions(force, option):
    sources = force("reductions", option)
    x, whole = sample((3, 9001)), np.random.default_rng(0).integers(-(2**40), 2**40, (2, 700))
    check(tw.sum(x, 1), x.sum(1, float).astype(np.float32), 1e-6)
    check(tw.jit(lambda x: (x * x).sum(1))(x), (x * x).sum(1, float).astype(np.float32), 1e-6)
    check(tw.sum(x + 2j * x, 1), (x.sum(1, float) * (1 + 2j)).astype(np.complex64), 1e-6)
    check(tw.sum(tw.array(whole), 1), whole.sum(1))
    check(tw.max(x > x[1].max() - 1e-3, 1), (x > x[1].max() - 1e-3).any(1))
    normal = (x - x.mean(1, float, keepdims=True)) / np.sqrt(x.var(1, float, keepdims=True) + 1e-5)
    check(tw.nn.layer_norm(x, 9001), normal.astype(np.float32), 1e-5, 1e-6)
    check(tw.nn.softmax(x), (np.exp(x, dtype=float) / np.exp(x, dtype=float).sum(1)[:, None]).astype(np.float32), 2e-6)
    x[0, [77, 4000]], x[1, [8999, 9000]] = INF, NAN
    check(tw.max(x, 1), x.max(1))
    assert np.isnan(tw.nn.softmax(x).numpy()).mean(1).tolist() == [1, 1, 0]
    check(tw.argmax(x, 1), x.argmax(1).astype(np.int32))
    assert any("subgroupShuffleXor" in source for source in sources) == option.endswith("subgroups")


@in_software_class
@pytest.mark.parametrize(("shape", "first"), [((2, 1025, 528), 0), ((4100, 272), 4), ((130, 8192), 8)])
def test_reductions_of_neighbouring_columns(gpu, shape, first):
    whole = sample((*shape[:-1], shape[-1] + 8))
    whole[..., 7, 20], whole[..., -1, 21], whole[..., :3, 22] = NAN, INF, [1e8, 1, -1e8]
    x, columns = whole[..., first : first + shape[-1]], tw.array(whole)[..., first : first + shape[-1]]
    want = x.sum(-2, float).astype(np.float32)
    check(columns.sum(-2), want, 1e-6, 1e-5)
    check(tw.jit(lambda x: -x.sum(-2))(columns), -want, 1e-6, 1e-5)
    check(columns.max(-2), x.max(-2))
    check((columns > 1).sum(-2), (x > 1).sum(-2).astype(np.int32))


@pytest.mark.parametrize("choice", OTHERS)
def test_the_other_choices(gpu, force, choice):
    x, q = sample((300, 1100)), sample((4, 130, 16))
    weights = np.exp(q.astype(float) @ q.mT / 4)
    job, want, atol = {
        "split products": (lambda: tw.array(x) @ x[0], x.astype(float) @ x[0], 1e-3),
        "elementwise": (lambda: tw.array(x) * x[0], x * x[0], 0),
        "attention": (
            lambda: tw.nn.scaled_dot_product_attention(q, q, q),
            weights @ q / weights.sum(2)[..., None],
            1e-5,
        ),
        "sort": (lambda: tw.sort(x[:5], None), np.sort(x[:5], None), 0),
    }[choice]
    for option in choices_for(gpu.driver)[choice]:
        force(choice, option)
        check(job(), want.astype(np.float32), atol=atol)
