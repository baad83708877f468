"""The functions and methods that rearrange, repeat, pad and pick elements."""

import numpy as np
import pytest
from numpy.exceptions import AxisError

import tensorweft as tw
from tests.support.against_jax import check_gradients
from tests.support.helpers import ALL_GPU_DTYPES, check, check_mistake, sample, strided_views

pytestmark = pytest.mark.usefixtures("backend")

SHAPE = (4, 5, 6)

# Each takes a namespace and a tensor of that shape, and means the same to NumPy and to JAX.
MOVES = {
    "reshape by columns": lambda xp, x: xp.reshape(x, (10, -1), order="F"),
    "ravel": lambda xp, x: [xp.ravel(x), x.ravel("F"), x.flatten(), x.flatten("F"), xp.ravel(x[0, 0, 0])],
    "expand_dims": lambda xp, x: [xp.expand_dims(x, 1), xp.expand_dims(x, (-1, 0, 2))],
    "squeeze": lambda xp, x: [xp.squeeze(x[:1, :, :1]), x[:1, :1].squeeze(-2), xp.squeeze(x[:1, :1], (0, 1))],
    "atleast": lambda xp, x: [xp.atleast_1d(x[0, 0, 0]), *xp.atleast_2d(x[0, 0], x), xp.atleast_3d(x[0])],
    "broadcast_arrays": lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0, :, :1]),
    "moveaxis": lambda xp, x: [xp.moveaxis(x, 0, -1), xp.moveaxis(x, (0, 1), (2, 0)), xp.permute_dims(x, (1, 0, 2))],
    "swapaxes": lambda xp, x: [xp.swapaxes(x, 0, -1), x.swapaxes(1, 1)],
    "flip": lambda xp, x: [xp.flip(x), xp.flip(x, 1), xp.flip(x, (0, -1)), xp.flip(x[:0]), xp.flip(x[0, 0, 0])],
    "rot90": lambda xp, x: [xp.rot90(x, k, axes) for k in range(-1, 4) for axes in [(0, 1), (-1, 0)]],
    "append": lambda xp, x: [xp.append(x, x[0]), xp.append(x, x[:, :2], 1), xp.concat([x, x[0]], axis=None)],
    "stacks": lambda xp, x: [f([y, y]) for f in (xp.vstack, xp.hstack, xp.dstack) for y in (x, x[0], x[0, 0])],
    "unstack": lambda xp, x: xp.unstack(x, axis=-2),
    "split": lambda xp, x: [*xp.split(x, 3, -1), *xp.split(x, [1, 1, 3]), *xp.array_split(x, 4, 2)],
    "hsplit and vsplit": lambda xp, x: [*xp.hsplit(x, [2]), *xp.hsplit(x[0, 0], 2), *xp.vsplit(x, 2)],
    "diagonal": lambda xp, x: [xp.diagonal(x, k, *axes) for k in (-9, -2, 0, 1, 9) for axes in [(0, 1), (2, 0)]],
    "diag": lambda xp, x: [xp.diag(x[0], 2), xp.diag(x[0, 0]), xp.diag(x[0, 0], -2), xp.diagflat(x[0, :2], 1)],
    "triangles": lambda xp, x: [f(x, k) for f in (xp.tril, xp.triu) for k in (-9, -1, 0, 2, 9)],
    "tile": lambda xp, x: [xp.tile(x, 2), xp.tile(x[0, 0], (2, 1, 3)), xp.tile(x, (0, 1)), xp.tile(x[0, 0, 0], 3)],
    "repeat": lambda xp, x: [xp.repeat(x, 2), x.repeat(np.array([0, 3, 0, 1, 0]), 1), xp.repeat(x, 0, -1)],
    "roll": lambda xp, x: [xp.roll(x, 7), xp.roll(x, (1, -8), (0, 2)), xp.roll(x, 2, (1, 1)), xp.roll(x[:0], 1, 0)],
    "pad": lambda xp, x: [xp.pad(x, 1), xp.pad(x[0], ((0, 2), (3, 1)))],
    "pad from inside": lambda xp, x: [
        xp.pad(x[0, :n, :3], ((7, 0), (2, 9)), mode)
        for mode in ("edge", "wrap", "reflect", "symmetric")
        for n in (1, 4)
    ],
    "take": lambda xp, x: [xp.take(x, np.array([-7, 2, 9]), 1, mode=mode) for mode in ("wrap", "clip")],
    "take_along_axis": lambda xp, x: [
        xp.take_along_axis(x, np.array([[[4, -1]], [[0, 0]], [[2, 1]], [[3, 5]]]), -1),
        xp.take_along_axis(x, np.array([7, 100]), None),
    ],
}

# These compute, or JAX lacks them.
OTHERS = {
    "split anywhere": lambda xp, x: [*xp.split(x, [3, -3, 99], 1), *xp.array_split(x, 7)],
    "triangles of a vector": lambda xp, x: [xp.tril(x[0, 0]), xp.triu(x[0, 0], 1)],
    "repeat by a tensor": lambda xp, x: [xp.repeat(x, xp.array([2, 0, 0, 130], "uint8"), 0), x.repeat(xp.array([2]))],
    "pad constants": lambda xp, x: xp.pad(x[0], ((1, 2), (2, 1)), constant_values=((1, 2), (3, 4))),
    "pad with tensors": lambda xp, x: xp.pad(x[0], 1, constant_values=(x.min(), x.max())),
    "pad an empty axis": lambda xp, x: xp.pad(x[0, :0], 2, constant_values=7),
    "pad statistics": lambda xp, x: [
        xp.pad(x[0] % 100, (1, 2), mode, stat_length=length)
        for mode in ("maximum", "minimum", "mean", "median")
        for length in (None, (2, 3))
    ],
    "pad means of large integers": lambda xp, x: [xp.pad(x[0], 1, mode) for mode in ("mean", "median")],
    "take by bools": lambda xp, x: [xp.take(x, x[0, 0] > 0), xp.take(x, [True, False], 1)],
    "casting": lambda xp, x: [
        x.astype("int64", "C", "safe"),
        x.copy("F"),
        xp.concat([x, x], dtype="uint8", casting="unsafe"),
    ],
    "pad oddly": lambda xp, x: [
        xp.pad(x[0, :n, :3], ((7, 1), (2, 9)), mode, reflect_type="odd")
        for mode in ("reflect", "symmetric")
        for n in (1, 2, 4)
    ],
    "pad a ramp": lambda xp, x: xp.pad(x[0] % 100, (4, 2), "linear_ramp", end_values=(-3, 50)),
    "trace": lambda xp, x: [xp.trace(x, dtype="int32"), x.trace(-1, 2, 1, "int32")],
    "vander": lambda xp, x: [
        xp.vander(x[0, 0] % 50, n, up).astype("int32") for n in (None, 0, 1, 3) for up in (True, False)
    ],
    "compress": lambda xp, x: [x.compress([0, 1, 1], 1), x.compress(x[0, 0] > 0)],
    "choose": lambda xp, x: [
        (x[0] % 2).choose([x[1], x[2, 0]]),
        (x[0] % 20 - 9).choose([x[1], x[2], x[3]], mode="wrap"),
    ],
    "view": lambda xp, x: [x.view(dtype) for dtype in ("uint8", "int16", "uint32", "int64")],
    "unravel_index": lambda xp, x: [
        each.astype("int32") for order in "CF" for each in xp.unravel_index(x[0] % 60, (3, 4, 5), order)
    ],
    "divmod": lambda xp, x: [*divmod(x, 7), *divmod(1000, x | 1)],
    "flat": lambda xp, x: [x.flat[::7], x.flat[[3, 1]], xp.array(x.flat)],
}


def compare(function, x, array):
    got, want = function(tw, x), function(np, array)
    pairs = zip(got, want, strict=True) if isinstance(want, list | tuple) else [(got, want)]
    for ours, theirs in pairs:
        check(ours, theirs)


@pytest.mark.parametrize("name", [*MOVES, *OTHERS])
def test_against_numpy(name):
    array = sample(SHAPE, "int32")
    for x in (tw.array(array), tw.array(array.T).T, tw.flip(np.flip(array))):
        compare((MOVES | OTHERS)[name], x, array)


@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES)
def test_dtypes(dtype):
    array = sample(SHAPE, dtype)
    for name in ("diag", "triangles", "repeat", "roll", "pad", "take_along_axis"):
        compare(MOVES[name], tw.array(array), array)


@pytest.mark.parametrize("name", MOVES)
def test_results_have_shapes_on_meta(name):
    results, on_meta = (MOVES[name](tw, each) for each in (tw.ones(SHAPE), tw.ones(SHAPE, device="meta")))
    for result, shaped in zip(*([r] if isinstance(r, tw.Tensor) else r for r in (results, on_meta)), strict=True):
        assert result.shape == shaped.shape


@pytest.mark.parametrize("dtype", ALL_GPU_DTYPES[1:])
def test_a_view_keeps_every_byte(dtype):
    for x, array in strided_views(sample((3, 18), "uint64")):
        viewed = tw.view(x, dtype)
        assert (viewed.dtype, viewed.tobytes()) == (dtype, array.tobytes())
        check(viewed[1:].view("uint64"), array[1:])


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_long_axes(backend):
    array, counts = sample(100_003, "int32"), np.arange(100_003) % 3
    check(tw.repeat(array, tw.array(counts)), np.repeat(array, counts))
    check(tw.pad(array, 150_000, "reflect"), np.pad(array, 150_000, "reflect"))


GRADIENTS = {
    **{name: (function, sample(SHAPE)) for name, function in MOVES.items()},
    "trace": (lambda xp, x: xp.trace(x, 1), sample((3, 4))),
    "vander": (lambda xp, x: xp.vander(x, 4), np.float32([0.5, -2, 3])),
    "view": (lambda xp, x: (x.view("complex64") ** 2).view("float32"), sample((2, 4))),
    "linspace": (lambda xp, a, b: xp.linspace(a, b, 5, axis=1), sample(3), sample(())),
    "logspace": (lambda xp, a, b: xp.logspace(a, b, 4, base=2.0), sample(3), sample(())),
    "geomspace": (lambda xp, a, b: xp.geomspace(a, b, 4), np.float32([1, 3]), np.float32(20)),
    "meshgrid": (lambda xp, a, b: xp.meshgrid(a, b), sample(3), sample(2)),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    check_gradients(__name__, name, atol=1e-5)


def test_methods_that_write():
    def program(x):
        x[0].fill(x.item((1, 2, 3)))
        x[3].flat = [4, 5]
        x.flat[::7] = 1
        x[1].put([0, -1, 4], [8, 9])
        x[2:].sort(1)
        x[3].flat[2:9] = [4, 5, 6]
        x[3, 4].real = 2
        return x

    check(program(tw.array(sample(SHAPE, "int16"))), program(sample(SHAPE, "int16")))


def test_setting_a_part_of_complex_numbers():
    x = tw.zeros(3, "complex64")
    x.real = [1, 2, 3]
    x[1:].imag = np.inf
    check(x, np.complex64([1, complex(2, np.inf), complex(3, np.inf)]))


def test_numpys_functions_reach_the_methods():
    array = sample(SHAPE)
    x = tw.array(array)
    for call in [np.std, np.squeeze, np.round, np.argsort, lambda x: np.clip(x, 0, 1), lambda x: np.take(x, [1])]:
        np.testing.assert_allclose(call(x), call(array), rtol=1e-6)
    assert (x.item(7), x.item(1, 2, 3), x.nbytes, x.itemsize) == (array.item(7), array.item(1, 2, 3), 480, 4)
    assert (tw.ndim(array), tw.size(x), tw.size(x, (0, -1)), tw.size(2**40)) == (3, 120, 24, 1)


# TensorStream's and Burn's, each beside the same in NumPy.
REFERENCES = [
    (lambda x: tw.slice(x, [1, 0, 2], [2, -1, 3]), lambda a: a[1:3, :, 2:5]),
    (lambda x: tw.strided_slice(x, [3, 1], [0, 99], [-2, 3]), lambda a: a[3:0:-2, 1::3]),
    (lambda x: tw.strided_slice(x, [1] * 4, [3] * 4, None, 8, 0, 4, 2, 1), lambda a: a[1, None, ..., :3]),
    (lambda x: tw.gather(x, [[3], [0]]), lambda a: a[[[3], [0]]]),
    (lambda x: tw.split_sizes(x, [1, -1, 2], 2), lambda a: np.split(a, [1, 4], 2)),
    (lambda x: tw.unstack(x, num=4), list),
    (lambda x: tw.cast(x, "int8"), lambda a: a.astype("int8")),
    (lambda x: tw.pad(x, {-1: (1, 0)}, "CONSTANT"), lambda a: np.pad(a, ((0, 0), (0, 0), (1, 0)))),
    (lambda x: tw.invert_permutation(x.argsort(None)), lambda a: a.argsort(None).argsort().astype("int32")),
    (lambda x: tw.shape_n([x, x[0]], "int64"), lambda a: [np.int64(a.shape), np.int64(a.shape[1:])]),
    (lambda x: tw.broadcast_gradient_args((1, 5, 1), (4, 1, 1, 6)), lambda a: [np.int32([0, 3]), np.int32([2])]),
    (lambda x: x.swap_dims(0, 2), lambda a: a.T),
    (lambda x: x.permute([-1, 0, 1]), lambda a: a.transpose(2, 0, 1)),
    (lambda x: x.flip([0, -1]), lambda a: a[::-1, :, ::-1]),
    (lambda x: x.flatten(1, 2), lambda a: a.reshape(4, 30)),
    (lambda x: x.flatten(end=1), lambda a: a.reshape(20, 6)),
    (lambda x: x.reshape((0, -1), zero_keeps_dim=True), lambda a: a.reshape(4, 30)),
    (lambda x: x.unsqueeze_dim(3), lambda a: a[..., None]),
    (lambda x: x.unsqueeze_dims([0, -1, -1]), lambda a: a[None, ..., None, None]),
    (lambda x: x.unsqueeze_dims([1, 1]), lambda a: a[:, None, None]),
    (lambda x: x.unsqueeze_to(5), lambda a: a[None, None]),
    (lambda x: x[:, :1].expand((2, -1, 3, -1)), lambda a: np.broadcast_to(a[:, :1], (2, 4, 3, 6))),
    (lambda x: x[:1].repeat_dim(0, 3), lambda a: a[[0, 0, 0]]),
    (lambda x: x.narrow(1, 2, 3), lambda a: a[:, 2:]),
    (lambda x: x.chunk(4, 2), lambda a: np.split(a, 3, 2)),
    (lambda x: x.chunk(2, 1), lambda a: np.split(a, [3], 1)),
    (lambda x: x.chunk(9, 0), lambda a: np.split(a, 4)),
    (lambda x: list(x.iter_dim(1)), lambda a: np.split(a, 5, 1)),
    (lambda x: list(reversed(x.iter_dim(0))), lambda a: np.split(a, 4)[::-1]),
    (lambda x: x.slice([(1, 3), range(0, 5, 2), slice(-2, None)]), lambda a: a[1:3, ::2, -2:]),
    (lambda x: x.slice_assign([(1, 4)], x[:3]), lambda a: a[[0, 0, 1, 2]]),
    (lambda x: (x > 0).any_dim(0), lambda a: (a > 0).any(0, keepdims=True)),
    (lambda x: (x > 0).all_dim(0), lambda a: (a > 0).all(0, keepdims=True)),
    (lambda x: x.equal(x.flip(1)), lambda a: a == a[:, ::-1]),
    (lambda x: (x % 2).not_equal(0), lambda a: a % 2 != 0),
]


@pytest.mark.parametrize(("ours", "numpys"), REFERENCES)
def test_the_references(ours, numpys):
    array = sample(SHAPE, "int32")
    x = tw.array(array)
    compare(lambda xp, each: ours(each) if xp is tw else numpys(each), x, array)
    check(x, array)


MISTAKES = [
    (lambda x: x.T.reshape(6, copy=False), ValueError, "reshape: .*without a copy"),
    (lambda x: x.ravel("K"), ValueError, "ravel: order cannot be 'K'"),
    (lambda x: x.copy("X"), ValueError, "copy: order cannot be 'X'"),
    (lambda x: x.astype("int32", casting="safe"), TypeError, "astype: casting='safe' does not allow float32"),
    (lambda x: tw.hstack([x, x], dtype="int32"), TypeError, "hstack: casting='same_kind' does not allow float32"),
    (lambda x: setattr(x, "imag", 1), TypeError, "set_part: .*no imaginary part"),
    (lambda x: x.partition(0, kind="quick"), ValueError, "partition: kind cannot be 'quick'"),
    (lambda x: tw.expand_dims(x, 3), AxisError, "expand_dims: axis 3"),
    (lambda x: x.squeeze(0), ValueError, "squeeze: only an axis of length 1"),
    (lambda x: tw.moveaxis(x, (0, 1), 0), ValueError, "moveaxis: source"),
    (lambda x: tw.flip(x, (0, 0)), ValueError, "flip: axes must differ"),
    (lambda x: tw.rot90(x, 1, (0, 2)), ValueError, "rot90: axes must be two"),
    (lambda x: tw.broadcast_arrays(x, x.T), ValueError, "broadcast_arrays: .*cannot be broadcast"),
    (lambda x: tw.broadcast_shapes(2, 3), ValueError, r"broadcast_shapes: .*\(2,\) and \(3,\)"),
    (lambda x: tw.vstack([x, x.T]), ValueError, "vstack: shapes must match"),
    (lambda x: tw.split(x, 2, 1), ValueError, "split: 2 equal sections"),
    (lambda x: tw.array_split(x, 0), ValueError, "array_split: .*at least one section"),
    (lambda x: tw.vsplit(x[0], 3), ValueError, "vsplit: x must have 2 or more"),
    (lambda x: tw.split_sizes(x, [1, 2]), ValueError, r"split_sizes: sizes \(1, 2\)"),
    (lambda x: tw.unstack(x, num=3), ValueError, r"unstack: num \(3\)"),
    (lambda x: tw.diag(x[None]), ValueError, "diag: x must have at most 2"),
    (lambda x: tw.diagonal(x, 0, 1, -1), ValueError, "diagonal: axes must differ"),
    (lambda x: tw.tile(x, -1), ValueError, "tile: .*negative"),
    (lambda x: tw.repeat(x, [1, 2]), ValueError, r"repeat: repeats \(shape \(2,\)\)"),
    (lambda x: tw.repeat(x, tw.array([1, -2]), 0), ValueError, "repeat: .*negative, but got -2"),
    (lambda x: tw.repeat(x, 1.5), TypeError, "repeat: repeats must be of an integer"),
    (lambda x: tw.roll(x, (1, 2, 3), (0, 1)), ValueError, "roll: shift"),
    (lambda x: tw.pad(x, -1), ValueError, "pad: each width must not be negative"),
    (lambda x: tw.pad(x, 1.5), TypeError, "pad: each width must be an integer"),
    (lambda x: tw.pad(x, (1, 2, 3)), ValueError, "pad: pad_width must be"),
    (lambda x: tw.pad(x, 1, "edge", 0), ValueError, "pad: mode 'edge' takes no constant_values"),
    (lambda x: tw.pad(x[:0], 1, "wrap"), ValueError, "pad: .*is empty"),
    (lambda x: tw.take_along_axis(x, [0], 1), ValueError, "take_along_axis: indices"),
    (lambda x: tw.take_along_axis(x, [[3]], 1), IndexError, "take_along_axis: index 3"),
    (lambda x: tw.unravel_index(6, (2, 3)), ValueError, "unravel_index: position 6"),
    (lambda x: tw.invert_permutation([0, 0]), ValueError, "invert_permutation: x must hold each"),
    (lambda x: x.view("int64"), ValueError, "view: the last axis"),
    (lambda x: tw.slice(x, [0, 2], [1, 2]), IndexError, "slice: the range from 2 to 4"),
    (lambda x: x.slice([(0, 3)]), IndexError, "slice: the range from 0 to 3"),
    (lambda x: x.slice([(0, 1)] * 3), IndexError, "slice: 3 ranges"),
    (lambda x: x.slice((0, 1)), TypeError, "slice: a range is"),
    (lambda x: x.slice_assign([(0, 1)], x[0]), ValueError, r"slice_assign: values \(shape \(3,\)\)"),
    (lambda x: x.narrow(1, 2, 2), IndexError, "narrow: the range from 2 to 4"),
    (lambda x: x.flatten(1, 0), ValueError, "flatten: start"),
    (lambda x: x.reshape(0, 0, 0, zero_keeps_dim=True), ValueError, "reshape: a 0"),
    (lambda x: x.unsqueeze_to(1), ValueError, "unsqueeze_to: rank"),
    (lambda x: x.unsqueeze_dims([3]), AxisError, "unsqueeze_dims: axis 3"),
    (lambda x: x.expand((-1, 2, 3)), ValueError, "expand: shape"),
    (lambda x: x.expand((4, 3)), ValueError, "expand: .*cannot be broadcast"),
    (lambda x: x.repeat_dim(0, 2), ValueError, "repeat_dim: axis 0 .* must have length 1"),
    (lambda x: x.chunk(0), ValueError, "chunk: .*at least one"),
    (lambda x: x.iter_dim(2), AxisError, "iter_dim: axis 2"),
    (lambda x: x.equal(x[0]), ValueError, r"equal: other \(shape \(3,\)\)"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(mistake, kind, pattern):
    check_mistake(mistake, kind, pattern)
