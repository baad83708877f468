"""ONNX's operators that read between pixels, and its recurrent layers, where the standard leaves the edges open."""

import itertools

import numpy as np
import pytest

import tensorweft as tw
from tests.ops.image.test_gradients import PADDINGS, half_pixels
from tests.support.against_torch import check_like_torch
from tests.support.helpers import INF, check, on_host, sample
from tests.support.onnx_models import check_outputs, onnxruntime_outputs, parsed

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "asymmetric",
    "align_corners",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
AS_PYTORCH_EXPORTS = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
CROP = 'coordinate_transformation_mode = "tf_crop_and_resize"'
IMAGES = sample((2, 2, 5, 8))


@on_host
def hide_warnings():
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)


def setup_module():
    """onnxruntime warns of `tf_half_pixel_for_nn` for each node, whatever the session's options."""
    hide_warnings()


def graph(nodes, feeds, outputs="y", opset=20):
    """A model that takes arrays like `feeds`. `x` may have any lengths."""
    types = {name: x.dtype.name.replace("float32", "float") for name, x in feeds.items()}
    shapes = {name: ", ".join("?" if name == "x" else str(n) for n in x.shape) for name, x in feeds.items()}
    inputs = ", ".join(f"{types[name]}[{shapes[name]}] {name}" for name in feeds)
    results = ", ".join(f"{types['x']}[] {name}" for name in outputs.split())
    return parsed(f"main({inputs}) => ({results}) {{ {nodes} }}", opset)


def run(nodes, **feeds):
    return tw.onnx.load(graph(nodes, feeds))(feeds)["y"]


def check_like_onnxruntime(nodes, *cases, outputs="y", opset=20):
    model = tw.onnx.load(data := graph(nodes, cases[0], outputs, opset))
    for feeds in cases:
        check_outputs(model(feeds), onnxruntime_outputs(data, feeds))


def row(length):
    return np.arange(length, dtype=np.float32)


def test_nearest_pixels(backend):
    by_scale, by_size = (f"y = Resize<{AS_PYTORCH_EXPORTS}>(x, {inputs})" for inputs in (", s", ", , s"))
    check(run(by_scale, x=row(20), s=np.float32([0.2])), np.float32([0, 5, 10, 15]))
    check(run(by_scale, x=row(10), s=np.float32([0.8])), np.float32([0, 1, 2, 3, 5, 6, 7, 8]))
    check(run(by_size, x=row(14), s=np.int64([18])), row(18) * 14 // 18)


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_nearest_pixels_are_onnxruntimes(cpu, mapping):
    scales = [{"x": row(20), "s": np.float32([i / 10])} for i in range(1, 40)]
    sizes = [{"x": row(old), "s": np.int64([new])} for old in (2, 14, 1000) for new in (1, 6, 18, 41, 46, 300)]
    for inputs, cases in (", s", scales), (", , s", sizes):
        node = '{0} = Resize<coordinate_transformation_mode = "{1}", nearest_mode = "{0}">(x, {2})'
        nodes = " ".join(node.format(each, mapping, inputs) for each in ROUNDINGS)
        check_like_onnxruntime(nodes, *cases, outputs=" ".join(ROUNDINGS))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("operator", "opset", "least"), [("Upsample", 9, 10), ("Resize", 10, 1)])
def test_old_opsets(cpu, operator, opset, least, mode):
    cases = [{"x": row(20)[None] / 20, "s": np.float32([1, i / 10])} for i in range(least, 25)]
    check_like_onnxruntime(f'y = {operator}<mode = "{mode}">(x, s)', *cases, opset=opset)


FILTERS = [
    'mode = "linear"',
    'mode = "cubic"',
    'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1',
    'mode = "linear", antialias = 1',
    'mode = "cubic", antialias = 1, exclude_outside = 1',
]


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_filters(cpu, mapping):
    # The last scales leave one length as it is, and then both.
    cases = [{"x": IMAGES, "s": np.float32([1, 1, *each])} for each in [(0.6, 2.3), (0.2, 1), (1.1, 0.4), (1.1, 1.1)]]
    for options in FILTERS:
        check_like_onnxruntime(f'y = Resize<{options}, coordinate_transformation_mode = "{mapping}">(x, , s)', *cases)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_aspect_ratio(cpu, policy):
    cases = [{"x": IMAGES, "s": np.int64(each)} for each in [(4, 13), (12, 3), (8, 5)]]
    for mode in "nearest", "linear":
        node = f'y = Resize<mode = "{mode}", axes = [3, 2], keep_aspect_ratio_policy = "{policy}">(x, , , s)'
        check_like_onnxruntime(node, *cases)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_crop_keeps_its_filler_out_of_the_filter(backend, mode):
    feeds = {"x": IMAGES, "roi": np.float32([0, 0, -0.3, 0.2, 1, 1, 0.9, 1.3]), "s": np.int64([2, 2, 4, 11])}
    check_like_onnxruntime(f'y = Resize<mode = "{mode}", {CROP}, extrapolation_value = inf>(x, roi, , s)', feeds)


def test_a_crop_of_integers_is_exact(cpu):
    node = f"y = Resize<{CROP}, extrapolation_value = -1.0>(x, roi, , s)"
    feeds = {"roi": np.float32([0.5, 1.5]), "s": np.int64([3])}
    check(run(node, x=np.int32([0, 2**24 + 1, 2**31 - 1]), **feeds), np.int32([2**24 + 1, 2**31 - 1, -1]))
    check(run(node, x=np.uint8([1, 2, 3]), **feeds), np.uint8([2, 3, 0]))


def test_resizing_to_nothing(cpu):
    check_like_onnxruntime("y = Resize(x, , s)", *({"x": x, "s": np.float32([1, 0.1])} for x in IMAGES[0, :, :2]))
    check_like_onnxruntime('y = Resize<mode = "linear">(x, , s)', {"x": IMAGES[:0], "s": np.float32([1, 1, 2, 2])})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample_on_pixels_and_between_them(cpu, mode):
    for padding, (shape, corners) in itertools.product(PADDINGS.values(), [((2, 4), 0), ((3, 5), 1)]):
        node = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(x, at)'
        check_like_onnxruntime(node, {"x": sample((1, 2, *shape)), "at": half_pixels(shape, corners)})


def sampling(mode, padding, corners):
    shape = (3, 5) if corners else (2, 4)
    feeds = {"x": sample((1, 2, *shape)), "at": half_pixels(shape, corners)}

    def function(nn, x, at):
        if nn is not tw.nn:
            return nn.grid_sample(x, at, mode, padding, bool(corners))
        node = f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {corners}>(x, at)'
        return tw.onnx.load(graph(node, feeds))({"x": x, "at": at})["y"]

    return function, *feeds.values()


LIKE_TORCH = {
    f"{mode}, {padding}, {corners}": sampling(mode, padding, corners)
    for mode, padding, corners in itertools.product(["bilinear", "bicubic"], PADDINGS.values(), [0, 1])
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_grid_sample_has_torchs_gradients(cpu, name):
    check_like_torch(__name__, name, atol=1e-4)


def test_grid_sample_has_torchs_gradients_on_the_gpu(gpu):
    check_like_torch(__name__, "bilinear, border, 1", atol=1e-4)


def test_an_affine_grid_of_one_row_lies_in_the_middle(cpu):
    grid = run("y = AffineGrid<align_corners = 1>(x, s)", x=np.float32([np.eye(2, 3)]), s=np.int64([1, 1, 1, 2]))
    check(grid, np.float32([[[[-1, 0], [1, 0]]]]))


REGIONS = np.float32([[0, 0, 7, 4], [1, 1, 1, 1], [-3, -2, 11, 9], [4, 3, 1, 1], [2, 1, 2, 3], [9, 9, 12, 12]])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_that_are_empty_flipped_or_outside(cpu, mode, ratio):
    node = f'y = RoiAlign<mode = "{mode}", sampling_ratio = {ratio}, output_height = 2, output_width = 3>(x, rois, i)'
    check_like_onnxruntime(node, {"x": IMAGES, "rois": REGIONS, "i": np.arange(6, dtype=np.int64) % 2})


def recurrent(operator, steps, lengths):
    gates, states = {"RNN": (1, "h"), "GRU": (3, "h"), "LSTM": (4, "h c")}[operator]
    feeds = {"x": sample((steps, 3, 4)), "w": sample((2, 2 * gates, 4)), "r": sample((2, 2 * gates, 2))}
    feeds |= {"start": sample((2, 3, 2))} | ({} if lengths is None else {"lengths": np.int32(lengths)})
    inputs = ["x", "w", "r", "", "" if lengths is None else "lengths", *["start"] * len(states.split())]
    node = f'y, {states.replace(" ", ", ")} = {operator}<hidden_size = 2, direction = "bidirectional">'
    return f"{node}({', '.join(inputs)})", feeds, f"y {states}"


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
def test_an_empty_sequence_ends_in_zeros(backend, operator):
    node, feeds, outputs = recurrent(operator, 2, [2, 0, 1])
    check_like_onnxruntime(node, feeds, feeds | {"lengths": np.int32([0, 0, 0])}, outputs=outputs)


@pytest.mark.parametrize("operator", ["RNN", "GRU", "LSTM"])
def test_no_steps_end_as_lengths_of_zero_do(cpu, operator):
    """With no steps, onnxruntime aborts or leaves its results uninitialized."""
    node, feeds, outputs = recurrent(operator, 1, [0, 0, 0])
    y, *states = onnxruntime_outputs(graph(node, feeds, outputs), feeds)
    node, feeds, outputs = recurrent(operator, 0, None)
    check_outputs(tw.onnx.load(graph(node, feeds, outputs))(feeds), [y[:0], *states])


@pytest.mark.parametrize(
    ("node", "feeds", "kind", "pattern"),
    [
        ("y = Resize(x, , s)", {"s": np.float32([1, 1, 0, 2])}, ValueError, "scales must have a positive number"),
        ("y = Resize(x, , s)", {"s": np.float32([1, 1, INF, 2])}, ValueError, "scales must have a positive number"),
        ("y = Resize(x, , , s)", {"s": np.int64([3, 3])}, ValueError, r"each of 4 axes, but is \[3, 3\]"),
        ("y = Resize(x, , , s)", {"x": row(0), "s": np.int64([3])}, ValueError, "an empty axis must stay empty"),
        (f"y = Resize<{CROP}>(x, r, , s)", {"r": row(2), "s": np.int64([2, 2, 3, 3])}, ValueError, "roi must have"),
        ("y = RoiAlign(x, rois, i)", {"rois": REGIONS[:1], "i": np.int64([2])}, IndexError, "batch index 2 is out"),
        (*recurrent("GRU", 2, [2, 3, 1])[:2], ValueError, "sequence_lens must be from 0 to 2.* but has 3"),
    ],
)
def test_mistakes(cpu, node, feeds, kind, pattern):
    with pytest.raises(kind, match=pattern):
        run(node, **{"x": IMAGES} | feeds)
