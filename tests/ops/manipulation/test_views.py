"""Which results are views, and what a write to one does, against NumPy."""

import gc
import weakref

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.plugin import op
from tests.support.catalogue import CALLS, UNARY, function, results
from tests.support.helpers import check, in_threads, needs_threads

LAYOUTS = {
    "row-major": lambda x: x[:4],
    "transposed": lambda x: x[:4].T,
    "with gaps": lambda x: x[::2],
    "reversed": lambda x: x[:4][::-1, ::-1],
}

RESULTS = {
    "T": lambda xp, x: x.T,
    "mT": lambda xp, x: x.mT,
    "reshape": lambda xp, x: [x.reshape(shape) for shape in (16, (2, 8), (2, 2, 4), (4, 2, 2), (1, 4, 4))],
    "reshape in F": lambda xp, x: [x.reshape(shape, order="F") for shape in (16, (2, 2, 4))],
    "ravel": lambda xp, x: [x.ravel(), x.ravel("F"), x[0].ravel(), x[:, 0].ravel()],
    "flatten": lambda xp, x: [x.flatten(), x.flatten("F"), x[0].flatten(), x.flat[:]],
    "axes": lambda xp, x: [xp.permute_dims(x, (1, 0)), xp.matrix_transpose(x), np.rollaxis(x, 1), xp.atleast_3d(x)],
    "flips": lambda xp, x: [np.fliplr(x), np.flipud(x), xp.flip(x, ()), *(xp.rot90(x, k) for k in range(4))],
    "splits": lambda xp, x: [*xp.split(x, [1, 3], 1), *np.dsplit(x[None], 2), *xp.unstack(x, axis=1), *x],
    "parts": lambda xp, x: [x.real, x.imag, x.conj(), np.real_if_close(x)],
    "view": lambda xp, x: [x.view(), x.view("int32"), x[..., None].view("int32").view("uint8")],
    "trim_zeros": lambda xp, x: np.trim_zeros(x[0]),
    "einsum": lambda xp, x: [xp.einsum(each, x) for each in ("ij", "ij->ji", "ii->i", "ij->i", "...->...")],
    "einsum of one": lambda xp, x: [xp.einsum("ijk->ij", x[..., None]), xp.einsum("ij->ji", x, dtype=x.dtype)],
    "diagonals": lambda xp, x: [x.diagonal(1), x.diagonal(-2, 1, 0), xp.linalg.diagonal(x), xp.diag(x[0])],
    "broadcasts": lambda xp, x: [xp.broadcast_to(x, (4, 4)), xp.broadcast_to(x[0], (2, 4)).reshape(-1)],
    "itself": lambda xp, x: [xp.asarray(x), x.astype(x.dtype, copy=False), xp.diff(x, 0), xp.linalg.matrix_power(x, 1)],
    "array": lambda xp, x: [xp.array(x, copy=None, ndmin=3), xp.array(x, ndmin=3)],
    "orders": lambda xp, x: [xp.asarray(x, order="C"), xp.asarray(x, order="F"), x.astype(x.dtype, "C", copy=False)],
    "meshgrid": lambda xp, x: [*xp.meshgrid(x[0], x[1]), *xp.meshgrid(x[0], x[1], sparse=True, copy=False)],
    "nothing to do": lambda xp, x: [
        *(x.sum(()), xp.roll(x, 0), xp.roll(x, 0, 0), xp.concatenate([x]), xp.stack([x]), xp.tile(x, 1)),
        *(xp.repeat(x, 1), xp.pad(x, 0), xp.linalg.matrix_power(x, 0), xp.fft.fftshift(x[:1, :1]), +x, x[[0]]),
    ],
    "through NumPy": lambda xp, x: [np.reshape(x, (2, 2, 4)), np.transpose(x), np.squeeze(x[None]), *np.split(x, 2)],
} | {
    f"tw.{name}": lambda xp, x, name=name: CALLS[name](function(xp, name), *[x] * (1 if name in UNARY else 2))
    for name in CALLS
    if function(np, name) and not name.startswith("bitwise")
}
_OF_INTEGERS = ("bincount", "gcd", "lcm", "ldexp", "shift", "unravel_index")


def base_for(name):
    if any(part in name for part in _OF_INTEGERS):
        return np.arange(32, dtype=np.int32).reshape(8, 4) % 7
    return np.arange(32, dtype=np.float32).reshape(8, 4) % 7 + (name == "tw.geomspace")


def check_writes(got, want, x, array):
    """Of two results: a write to each, and then one to its base, does the same."""
    if not (isinstance(want, np.ndarray) and want.ndim and want.size):
        return
    assert np.shares_memory(got, x) == np.shares_memory(want, array)
    if want.flags.writeable:
        got[...] = want[...] = 3
    else:
        with pytest.raises(ValueError, match="read-only"):
            got[...] = 3
    check(x, array)
    x += 1
    array += 1
    assert got.tolist() == want.tolist()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_a_view_where_numpys_is(cpu, name):
    for layout in LAYOUTS.values():
        x, array = tw.array(base_for(name)), base_for(name)
        gots, wants = (results(RESULTS[name](xp, layout(each))) for xp, each in ((tw, x), (np, array)))
        for got, want in zip(gots, wants, strict=True):
            check_writes(got, want, x, array)


@pytest.mark.parametrize("name", [name for name in RESULTS if name[:3] != "tw." and name != "trim_zeros"])
def test_jit_returns_the_same_views(cpu, name):
    jitted = tw.jit(lambda x: RESULTS[name](tw, x))
    for layout in LAYOUTS.values():
        x, array = tw.array(base_for(name)), base_for(name)
        for got, want in zip(results(jitted(layout(x))), results(RESULTS[name](np, layout(array))), strict=True):
            check_writes(got, want, x, array)


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x: x.narrow(1, 1, 2), lambda a: a[:, 1:3]),
        (lambda x: x.chunk(4, 0)[1], lambda a: a[2:4]),
        (lambda x: x.slice([(1, 3)]), lambda a: a[1:3]),
        (lambda x: next(reversed(x.iter_dim(1))), lambda a: a[:, 3:]),
        (lambda x: x.swap_dims(0, 1).permute(1, 0).flip(0), lambda a: a[::-1]),
        (lambda x: x.unsqueeze_dim(0).unsqueeze_dims([0]).unsqueeze_to(5), lambda a: a[None, None, None]),
        (lambda x: x.reshape(0, 2, 2, zero_keeps_dim=True), lambda a: a.reshape(8, 2, 2)),
        (lambda x: x.expand(2, -1, -1), lambda a: np.broadcast_to(a, (2, 8, 4))),
        (lambda x: x[:1].repeat_dim(0, 2), lambda a: a[:1].repeat(2, 0)),
        (lambda x: tw.split_sizes(x, [3, -1])[1], lambda a: a[3:]),
        (lambda x: tw.slice(x, [1, 0], [2, -1]), lambda a: a[1:3].copy()),
        (lambda x: tw.broadcast_arrays(x, x[0])[0], lambda a: a),
        (lambda x: tw.broadcast_arrays(x, x[0])[1], lambda a: np.broadcast_to(a[0], a.shape)),
        (op(lambda x: x.T), lambda a: a.T.copy()),
    ],
)
def test_functions_that_numpy_lacks(backend, ours, numpys):
    x, array = tw.array(base_for("")), base_for("")
    check_writes(ours(x), numpys(array), x, array)


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, a: xp.array(a.T),
        lambda xp, a: xp.array(a, order="F"),
        lambda xp, a: xp.array(a.T, order="C"),
        lambda xp, a: xp.array(a.transpose(1, 0, 2), order="A"),
        lambda xp, a: xp.copy(xp.array(a).transpose(1, 0, 2)),
        lambda xp, a: xp.array(a).T.copy(),
        lambda xp, a: xp.array(a).T.astype("int32"),
        lambda xp, a: xp.zeros_like(xp.array(a).T),
        lambda xp, a: xp.ones(a.shape, "float32", "F"),
        lambda xp, a: xp.eye(4, dtype="float32", order="F"),
    ],
)
def test_the_order_of_a_new_tensor_decides_its_reshapes(cpu, make):
    for order in "CF":
        x, array = (make(xp, np.arange(24, dtype=np.float32).reshape(2, 3, 4)) for xp in (tw, np))
        check_writes(x.ravel(order)[1::5], array.ravel(order)[1::5], x, array)


def test_copy_decides_a_reshape(cpu):
    x = tw.zeros((2, 3))
    x.reshape(6, copy=True)[0] = 1
    x.reshape(6, copy=False)[1] = 2
    assert x.tolist() == [[0, 2, 0], [0, 0, 0]]
    for reshape in (lambda x: x.reshape(6, copy=False), tw.jit(lambda x: x.reshape(6, copy=False))):
        with pytest.raises(ValueError, match="without a copy"):
            reshape(x.T)


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.fill(1),
        lambda y: y.__iadd__(1),
        lambda y: y.__setitem__([0], 1),
        lambda y: y.__setitem__(y > 0, 1),
        lambda y: y.flat.__setitem__(0, 1),
        lambda y: tw.negative(y, out=y),
        lambda y: y[::-1].T.sort(),
    ],
)
@pytest.mark.parametrize("transform", [lambda f: f, tw.jit, tw.vmap])
def test_every_write_to_a_read_only_view_raises(cpu, write, transform):
    with pytest.raises(ValueError, match="read-only"):
        transform(lambda y: write(y))(tw.broadcast_to(tw.zeros(3), (2, 2, 3)))


def test_a_view_of_a_view_of_a_view_has_few_steps(cpu):
    x = base = tw.zeros(4100)
    for _ in range(1000):
        x = x.reshape(2, -1).T.T.reshape(-1)[::-1][2:-2]
    with tw.profile() as seen:
        x[0] = 1
    assert len(seen.kernels) == 1 and base.nonzero()[0].tolist() == [2000]


SMALL_WRITES = {
    "an element of a ravel": lambda x, i: x.ravel().__setitem__(700, 1),
    "a column": lambda x, i: x.T.__setitem__(0, x.T[0].__iadd__(1)),
    "a head of a cache": lambda x, i: x.reshape(512, 8, 64).__setitem__((slice(None), 3, 2), 1),
    "a step of a cache": lambda x, i: x.reshape(8, 512, 64).__setitem__((slice(None), i), 1),
    "a step of its heads": lambda x, i: x.reshape(512, 8, 64).swapaxes(0, 1).__setitem__((slice(None), i), 1),
    "picks of a ravel": lambda x, i: x.ravel().__setitem__([5, 700], 1),
    "through flat": lambda x, i: x.flat.__setitem__(slice(None, None, 513), 1),
    "bytes": lambda x, i: x.view("uint8").__setitem__((1, 3), 1),
    "all of a reshape": lambda x, i: x.reshape(-1).__iadd__(1),
}


@pytest.mark.parametrize("name", SMALL_WRITES)
@pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])
def test_a_write_through_a_view_runs_in_place(backend, name, transform):
    x, array = tw.zeros((512, 512), "int32"), np.zeros((512, 512), np.int32)
    write, others = transform(lambda x, i: [SMALL_WRITES[name](x, i)][1:]), (x.T, x.reshape(-1))
    storage = x._value.storage
    for i in range(2):
        write(x, tw.array(i))
        SMALL_WRITES[name](array, i)
        assert x._value.storage is storage
    check(x, array)
    check(others[0], array.T)


def test_views_keep_nothing_alive_and_make_no_cycle(cpu):
    gc.disable()
    try:
        x = tw.zeros((4, 4))
        views = [x.T, x.reshape(-1)[1:], x.diagonal()]
        for _ in range(100):
            assert x.T.shape == (4, 4)
        x += 1
        views[0] += 1
        assert len(x._view_group.views) < 40
        references = list(map(weakref.ref, [x, *views]))
        del x, views
        assert all(each() is None for each in references)
    finally:
        gc.enable()


@needs_threads
def test_threads_write_through_their_own_views(backend):
    x = tw.zeros((4, 4), "int32")
    flat = x.ravel()

    def work(i):
        for _ in range(50):
            x.T[i] += 1
            x.reshape(-1)[i::4] += 1
            tw.add(flat, 1, out=flat)

    in_threads(work, 4)
    assert x.tolist() == [[300] * 4] * 4


def test_jit_follows_a_captured_view_that_is_replaced(cpu):
    x = tw.arange(4).reshape(2, 2)
    view = x.T
    read, write = tw.jit(lambda: view[0] + 0), tw.jit(lambda: view.__setitem__((0, 1), 9))
    assert read().tolist() == [0, 2]
    write()
    kept, view = view, x[::-1]
    write()
    assert (read().tolist(), kept.tolist()) == ([9, 9], [[0, 9], [1, 9]])


def test_jit_traces_once_for_crops_of_any_image(cpu):
    traces = []
    total = tw.jit(lambda crop: traces.append(crop.shape) or crop.reshape(-1).sum())
    assert [total(tw.ones((4, width))[1:3, :2]).item() for width in range(3, 9)] == [4] * 6
    assert len(traces) == 1


def test_jit_traces_once_for_parts_that_do_not_overlap(backend):
    traces = []

    def step(before, after):
        traces.append(type(before))
        after += before
        before *= 2

    jitted = tw.jit(step)
    for _ in range(2):
        x, array = tw.arange(16).reshape(4, 4), np.arange(16, dtype=np.int32).reshape(4, 4)
        for i in range(3):
            for part in (lambda y, i: y[i], lambda y, i: y.T[i]):
                jitted(part(x, i), part(x, i + 1))
                step(part(array, i), part(array, i + 1))
        check(x, array)
    assert traces.count(tw.Tensor) == 2  # for rows, and for columns
    jitted(x[1], x.T[1])
    step(array[1], array.T[1])
    check(x, array)


def test_results_of_jit_that_overlap_stay_one(backend):
    a, b, c = tw.jit(lambda x: (y := x + 1, y.T, y))(tw.zeros((2, 2)))
    b[0] = 5
    assert a is c and a.tolist() == [[5, 1], [5, 1]]


def test_a_slice_at_a_traced_offset_has_views(backend):
    def write(x, i):
        column = x[i : i + 2].T[0]
        x += 1
        column *= 10
        x[:, i : i + 2].ravel().fill(0)  # a copy, as in NumPy
        return column + 0

    x, array = tw.zeros((4, 3)), np.zeros((4, 3), np.float32)
    check(tw.jit(write)(x, tw.array(1)), write(array, 1))
    check(x, array)
    with pytest.raises(ValueError, match="read-only"):
        tw.jit(lambda x, i: x[i])(x, tw.array(1)).fill(0)


def test_a_write_to_a_view_of_a_numpy_argument_raises_under_jit(cpu):
    for view in (lambda a: a.T, lambda a: a.reshape(-1), np.transpose):
        with pytest.raises(TypeError, match="writes to a NumPy array"):
            tw.jit(lambda a, view=view: view(a).fill(1))(np.zeros((2, 2), np.float32))


def edited(xp, x):
    x.T[0] *= 2
    x.reshape(-1)[::3] += x[1, 1]
    for part in xp.split(xp.flip(x), 2):
        part -= part[:, :1] * 1
    return x


@pytest.mark.parametrize("transposed", [False, True])
def test_writes_through_views_under_vmap_and_control_flow(backend, transposed):
    def operands():
        array = np.arange(24, dtype=np.float32).reshape(3, 4, 2)
        return [each.mT if transposed else each for each in (tw.array(array), array)]

    for transform in (tw.vmap, lambda f: tw.jit(tw.vmap(f))):
        x, array = operands()
        check(transform(lambda x: edited(tw, x))(x), np.stack([edited(np, each) for each in array]))
        check(x, array)
    x, array = operands()
    tw.jit(lambda flag: tw.cond(flag, lambda y: edited(tw, y), lambda y: y, x[1]))(tw.array(True))
    tw.jit(lambda: tw.scan(lambda carry, _: (carry, edited(tw, x[2])), 0, length=2))()
    edited(np, array[1]), edited(np, edited(np, array[2]))
    check(x, array)


def test_vmap_under_jit_maps_a_captured_view_whose_base_has_no_name(cpu):
    x = tw.arange(4).reshape(2, 2).T
    step = tw.jit(lambda: tw.vmap(lambda a, b: a.__iadd__(1) + b)(x, x))
    assert [step().tolist(), step().tolist(), x.tolist()] == [[[2, 6], [4, 8]], [[4, 8], [6, 10]], [[2, 4], [3, 5]]]


def test_vmap_refuses_a_write_that_another_argument_would_miss(cpu):
    x = tw.zeros((2, 3))
    with pytest.raises(ValueError, match="overlap"):
        tw.vmap(lambda a, b: a.__iadd__(1) + b)(x, tw.flip(x, 1))


@pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])
def test_vmap_loses_no_write_to_what_is_mapped_and_shared(cpu, transform):
    def write(row, shared):
        row += 1
        shared += 5

    x = tw.zeros((2, 3))
    transform(lambda x: tw.vmap(write, (0, None))(x[:, :2], x[:, 2]))(x)
    transform(lambda x: tw.vmap(lambda row: row.__iadd__(x[0]))(x))(x)
    assert x.tolist() == [[2, 2, 10]] * 2
    for clash in (
        lambda x: tw.vmap(write, (0, None))(x[:, 1:], x.T),
        lambda x: tw.vmap(lambda row: write(row, x[0]))(x),
    ):
        with pytest.raises(ValueError, match="not mapped"):
            transform(clash)(x)


def test_gradients_keep_what_a_view_held(backend):
    x = tw.array([[1.0, 2.0], [3.0, 4.0]])
    weight = x.T
    _, back = tw.vjp(lambda v: weight @ v, tw.ones(2))
    x += 10
    assert back(tw.ones(2))[0].tolist() == [3, 7]


def test_gradients_pass_writes_to_parts_of_numbers(backend):
    def through_parts(x):
        z = x * (1 + 1j)
        z.real[0] *= 3
        z.imag[1] = 0
        return (z.real + 10 * z.imag).sum()

    def through_bytes(x):
        y = x * 2
        y.view("uint8")[3] = 0
        y.view("int32")[1] = 0
        return y.sum()

    for transform in (tw.grad, lambda f: tw.grad(tw.jit(f))):
        assert transform(through_parts)(tw.ones(3)).tolist() == [13, 1, 11]
        assert transform(through_bytes)(tw.ones(3)).tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    "result",
    [
        lambda x: tw.grad(tw.sum)(x),
        lambda x: tw.grad(lambda v: (v.T * 1).sum())(x),
        lambda x: tw.jacfwd(lambda v: v[0] * 1)(x),
        lambda x: tw.jacrev(lambda v: tw.ones(2))(x),
        lambda x: tw.jvp(tw.transpose, (x,), (x,))[1],
        lambda x: tw.vmap(lambda row: row, 1, 1)(x),
        lambda x: tw.scan(lambda carry, row: (carry, row.__iadd__(1)), 0, x)[1],
        lambda x: tw.graph.Session().run((fed := tw.graph.placeholder("float32", (2, 2))).T, {fed: x}),
    ],
)
def test_the_results_of_transforms_are_new_tensors(cpu, result):
    x = tw.ones((2, 2))
    y = result(x)
    y.ravel()[...] = 7
    assert (y == 7).all() and x.tolist() == [[1, 1], [1, 1]]


@pytest.mark.parametrize(
    "part",
    [
        lambda ragged, sparse: ragged[0],
        lambda ragged, sparse: next(iter(ragged)),
        lambda ragged, sparse: ragged[0, 1:],
        lambda ragged, sparse: ragged[1:].values,
        lambda ragged, sparse: ragged[:, :1].values,
        lambda ragged, sparse: ragged.row_splits,
        lambda ragged, sparse: tw.sparse.RaggedTensor(ragged, [0, 2])[0][1],
        lambda ragged, sparse: tw.sparse.RaggedTensor(ragged, [0, 2])[0].flat_values,
        lambda ragged, sparse: sparse[0].values,
        lambda ragged, sparse: sparse.indices,
        lambda ragged, sparse: sparse.coords[0],
        lambda ragged, sparse: tw.sparse.IndexedSlices([[1]], [0], (2, 1)).indices,
    ],
)
def test_a_write_to_a_part_of_a_sparse_or_ragged_tensor_raises(cpu, part):
    ragged, sparse = tw.sparse.RaggedTensor.from_list([[1, 2], [3]]), tw.sparse.SparseTensor.from_dense([[1, 0]])
    with pytest.raises(ValueError, match="read-only"):
        part(ragged, sparse)[0] = 9


@pytest.mark.parametrize("transform", [lambda f: f, tw.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: tw.sparse.SparseTensor.from_dense([[1.0, 0], [2, 3]]),
        lambda: tw.sparse.RaggedTensor.from_list([[1.0], [2, 3]]),
        lambda: tw.sparse.RaggedTensor.from_list([[[1.0], [2, 3]], [[4]]]),
    ],
    ids=["sparse", "ragged", "nested"],
)
def test_an_operator_writes_to_a_sparse_tensor_and_refuses_a_part(cpu, make, transform):
    x, scale = make(), transform(lambda x: [x.__imul__(2)][1:])
    before, scaled = x.to_dense().numpy(), x * 1
    for part in (x[1], x[1:], next(iter(x))):
        with pytest.raises(ValueError, match="read-only"):
            scale(part)
        scale(part.copy())
    scale(x)
    check(x.to_dense(), before * 2)
    check(scaled.to_dense(), before)


def test_a_sum_of_sparse_tensors_leaves_its_terms_alone(cpu):
    total = first = tw.sparse.SparseTensor.from_dense([[1, 0]])
    total += first.with_values([5])
    half = first
    half /= 2
    assert (first.tolist(), total.tolist(), half.tolist()) == ([[1, 0]], [[6, 0]], [[0.5, 0]])


def test_a_ragged_row_sees_writes_to_the_values(backend):
    ragged = tw.sparse.RaggedTensor.from_list([[1, 2], [3]])
    row = ragged[-1]
    ragged.values *= 2
    assert row.tolist() == [6]
