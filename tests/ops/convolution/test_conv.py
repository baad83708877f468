import re

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.gradients import convolution as gradients
from tensorweft.ops.convolution.conv import convolved
from tests.support.against_torch import as_one_of_two, check_like_torch
from tests.support.helpers import check, check_mistake, in_every_class, on_host, sample, with_tiny_limits


def case(name, x, weight, filters=None, **options):
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate([x, weight, *[(filters,)] * bool(filters)])]
    return lambda nn, *xs: getattr(nn, name)(*xs, **options), *arrays


LIKE_TORCH = {
    "plain": case("conv2d", (2, 3, 7, 6), (4, 3, 3, 2), 4),
    "no batch": case("conv2d", (3, 7, 6), (4, 3, 3, 2), 4, padding=1),
    "strides that leave a rest": case("conv2d", (2, 3, 9, 8), (4, 3, 2, 3), stride=(3, 2)),
    "more padding than window": case("conv2d", (1, 2, 3, 3), (2, 2, 2, 1), stride=2, padding=(3, 2)),
    "same": case("conv2d", (2, 2, 6, 5), (3, 2, 3, 5), padding="same", dilation=(2, 1)),
    "groups": case("conv2d", (2, 6, 7, 7), (4, 3, 3, 3), 4, stride=2, padding=1, dilation=2, groups=2),
    "depthwise": case("conv2d", (2, 3, 6, 6), (6, 1, 3, 3), 6, padding=1, groups=3),
    "pointwise": case("conv2d", (3, 8, 4, 4), (5, 8, 1, 1), stride=2),
    "large tiles": case("conv2d", (5, 5, 8, 7), (35, 5, 3, 3), 35, padding=1),
    "channels in vec4s": case("conv2d", (22, 8, 6, 7), (60, 4, 3, 3), 60, stride=2, padding=1, groups=2),
    "channels in vec4s, 1-d": case("conv1d", (1, 4, 270), (33, 4, 8), dilation=2),
    "1-d": case("conv1d", (2, 4, 19), (6, 2, 4), 6, stride=3, padding=2, dilation=2, groups=2),
    "3-d": case("conv3d", (2, 2, 5, 4, 6), (3, 2, 2, 3, 2), 3, stride=(1, 2, 2), padding=(0, 1, 1)),
    "transposed 1-d": case("conv_transpose1d", (4, 7), (4, 3, 2), 3, stride=3),
    "transposed": case(
        "conv_transpose2d",
        (2, 4, 4, 5),
        (4, 3, 3, 2),
        6,
        stride=2,
        padding=(3, 0),
        output_padding=1,
        groups=2,
        dilation=2,
    ),
    "large tiles, transposed": case("conv_transpose2d", (3, 4, 3, 4), (4, 33, 3, 3), 33, stride=2, padding=1),
    "large tiles, phases with no taps": case("conv_transpose1d", (2, 5, 21), (5, 34, 2), 34, stride=3),
    "large windows, depthwise": case("conv2d", (3, 2, 23, 19), (2, 1, 3, 3), stride=(2, 1), padding=1, groups=2),
    "large windows, 1-d": case("conv1d", (1, 2, 700), (4, 1, 11), padding=5, groups=2),
    "channels by the hundred": case("conv2d", (2, 260, 1, 1), (3, 260, 1, 1), 3),
    "depthwise 3-d": case("conv3d", (1, 2, 4, 9, 5), (2, 1, 2, 3, 2), stride=(1, 2, 1), dilation=(2, 1, 3), groups=2),
    "transposed 3-d": case("conv_transpose3d", (1, 2, 3, 2, 3), (2, 2, 2, 3, 2), stride=(2, 1, 2), padding=(0, 1, 1)),
}


@with_tiny_limits
@in_every_class
@pytest.mark.parametrize("name", LIKE_TORCH)
def test_like_torch(backend, name):
    check_like_torch(__name__, name, atol=1e-4 if name.startswith(("large", "channels")) else 1e-5)


@in_every_class
@pytest.mark.parametrize("transform", [tw.jit, as_one_of_two])
@pytest.mark.parametrize("name", ["groups", "transposed", "no batch"])
def test_under_transforms(backend, name, transform):
    check_like_torch(__name__, name, atol=1e-5, transform=transform)


@on_host
def jaxs(name, *args):
    import jax

    return np.asarray(getattr(jax.lax, name)(*args))


@pytest.mark.parametrize(("padding", "theirs"), [("same", "SAME"), ([(0, 3), (2, 1)], [(0, 3), (2, 1)])])
def test_uneven_padding(backend, padding, theirs):
    x, weight = sample((2, 3, 8, 7)), sample((4, 3, 3, 4), seed=1)
    check(tw.nn.conv2d(x, weight, stride=2, padding=padding), jaxs("conv", x, weight, (2, 2), theirs), 1e-5, 1e-5)


@pytest.mark.parametrize("window", [1, 3, 4])
def test_transposed_same_is_the_gradient_of_same(backend, window):
    y, weight = tw.array(sample((2, 4, 5))), tw.array(sample((4, 3, window), seed=1))
    _, back = tw.vjp(lambda x: tw.nn.conv1d(x, weight, stride=2, padding="same"), tw.zeros((2, 3, 10)))
    check(tw.nn.conv_transpose1d(y, weight, stride=2, padding="same"), back(y)[0].numpy())


def test_small_integers_sum_exactly(backend):
    x, weight = sample((1, 2, 300), "int8"), sample((1, 2, 200), "int8", 1)
    want = sum(np.correlate(x[0, i].astype(np.int32), weight[0, i].astype(np.int32)) for i in range(2))
    check(tw.nn.conv1d(x, weight)[0, 0], want)


@in_every_class
@pytest.mark.parametrize("filters", [1, 33])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_padding_is_zeros_whatever_lies_beside_it(backend, filters, dtype):
    x, weight = sample((2, 4, 11, 12), dtype), sample((filters, 4, 3, 3), dtype, 1)
    x[0, 1, 4, 11], x[1, 0, 0, 0], weight[-1, 2, 0, 1] = np.nan, np.inf, np.inf
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        want = np.einsum("nchwij,fcij->nfhw", windows.astype(float), weight.astype(float))
    check(tw.nn.conv2d(x, weight, padding=1), want.astype(dtype), 1e-3, 1e-5)


@in_every_class
@pytest.mark.parametrize("filters", [1, 33])
def test_a_transposed_convolution_multiplies_no_zeros_between_the_elements(backend, filters):
    x, weight = np.ones((1, 1, 40), np.float32), np.ones((1, filters, 2), np.float32)
    weight[:, :, 1] = np.inf
    want = np.tile(np.float32([1, np.inf, 0]), (1, filters, 40))[..., :-1]
    check(tw.nn.conv_transpose1d(x, weight, stride=3), want)


@pytest.mark.parametrize(("name", "dispatches"), [("conv2d", 1), ("conv_transpose2d", 2)])
def test_the_input_is_not_copied(gpu, name, dispatches):
    """The other dispatch sorts the filters by phase."""
    x, weight = tw.array(sample((1, 36, 9, 9))), tw.array(sample((36, 36, 3, 3)))
    with tw.profile() as profile:
        tw.jit(lambda x, weight: getattr(tw.nn, name)(x, weight, stride=2, padding=1))(x, weight)
    assert profile.dispatches == dispatches


@pytest.mark.parametrize("groups", [1, 8])
def test_a_layer_is_one_dispatch_under_jit(gpu, groups):
    shapes = (3, 8, 7, 7), (40, 8 // groups, 3, 3), (40,), (3, 40, 7, 7)
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]

    def layer(x, weight, bias, shortcut):
        return tw.nn.relu(tw.nn.conv2d(x, weight, bias, padding=1, groups=groups) + shortcut)

    xs = list(map(tw.array, arrays))
    with tw.profile() as profile:
        y = tw.jit(layer)(*xs)
    assert profile.dispatches == 1
    check(y, layer(*xs).numpy(), 1e-5, 1e-5)


def test_windows_are_not_copied(fresh_gpu):
    fresh_gpu.retune(fresh_gpu.tuning._replace(full_occupancy=1))  # or the partial sums of split-K would count
    x, weight = tw.ones((1, 16, 64, 64)), tw.ones((16, 16, 5, 5))
    assert tw.nn.conv2d(x, weight, padding=2)[0, 0, 9, 9].item() == 400
    assert tw.memory().peak_bytes < 4 * x.nbytes


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda x: tw.nn.conv2d(x, x), ValueError, r"conv2d: x must have 3 or more axes"),
        (lambda x: tw.nn.conv1d(x, tw.ones((4, 3, 1))), ValueError, r"conv1d: .*\(2, 3\).*3 channels"),
        (lambda x: tw.nn.conv1d(x, tw.ones((3, 1, 1)), groups=2), ValueError, r"conv1d: groups \(2\)"),
        (lambda x: tw.nn.conv1d(x, tw.ones((1, 2, 4))), ValueError, r"conv1d: the window spans \(4,\)"),
        (lambda x: tw.nn.conv1d(x, x[None], x[0]), ValueError, r"conv1d: bias must have shape \(1,\)"),
        (lambda x: tw.nn.conv1d(x, x[None], stride=0), ValueError, "conv1d: stride .*got 0"),
        (lambda x: tw.nn.conv1d(x, x[None], padding=-1), ValueError, "conv1d: padding .*got -1"),
        (lambda x: tw.nn.conv1d(x, x[None], padding="full"), ValueError, "conv1d: padding cannot be 'full'"),
        (lambda x: tw.nn.conv1d(x * 1j, x[None]), TypeError, "conv1d: .*complex64"),
        (lambda x: tw.nn.conv_transpose1d(x, x[:, None], padding=3), ValueError, "conv_transpose1d: padding"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)


@pytest.mark.parametrize("filters", [1, 33])
def test_padding_beyond_32_bits_does_not_wrap_around(gpu, filters):
    with pytest.raises((MemoryError, ValueError), match="conv1d: "):
        tw.nn.conv1d(tw.array([[1.0, 2, 3]]), tw.ones((filters, 1, 1)), stride=2**32, padding=2**33)


def test_64_bit_sums_fit_in_the_least_workgroup_memory(fresh_gpu, monkeypatch):
    fresh_gpu.retune(fresh_gpu.tuning._replace(reduction_invocations=256))
    sources, compile_ = [], fresh_gpu.driver.compile
    monkeypatch.setattr(fresh_gpu.driver, "compile", lambda *args: (sources.append(args[0]), compile_(*args))[1])
    x, weight = (np.random.default_rng(0).integers(2**20, size=shape) for shape in [(1, 303), (4, 1, 300)])
    check(tw.nn.conv1d(x, weight), np.array([np.correlate(x[0], each) for each in weight[:, 0]]))
    (lanes,) = re.findall(r"partials: array<Accumulator, (\d+)>", "".join(sources))
    assert int(lanes) * 4 * 4 * 8 <= 16384


def test_a_gradient_asks_the_kernel_for_at_most_three_spatial_axes(cpu, monkeypatch):
    ranks = []
    monkeypatch.setattr(gradients, "convolved", lambda x, *rest: (ranks.append(x.ndim), convolved(x, *rest))[1])
    gradient = tw.grad(lambda weight: tw.nn.conv3d(tw.ones((2, 2, 3, 3, 3)), weight, groups=2).sum())
    check(gradient(tw.ones((2, 1, 2, 2, 2))), np.full((2, 1, 2, 2, 2), 16, np.float32))
    assert ranks == [5]
