"""Replacing kernels, the checks on what plugins return, backends, and their own arrays."""

import ast
import asyncio
import weakref
from pathlib import Path

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import plugin
from tensorweft.engine import registry
from tensorweft.engine.backends import devices
from tensorweft.plugin import (
    ENGINE,
    Backend,
    convert_to_tensor,
    from_primitive,
    op,
    register_backend,
    register_batching,
    register_decomposition,
    register_gradient,
    register_kernel,
    register_shape,
    to_primitive,
    unregister,
    wgsl_kernel,
)
from tests.support.helpers import IN_PAGE, check, sample, strided_views


@op
def cube(x, **attrs):
    return ENGINE.run_kernel("Cube", {"x": convert_to_tensor(x, "x", "cube")}, attrs)


def same_shape(x, **attrs):
    return x.shape, x.dtype


def register_from(module, name, backend, function):
    exec("register_kernel(name, backend)(function)", {**globals(), **locals(), "__name__": module})


# Replacing


def test_a_duplicate_names_both_owners(cpu):
    register_from("first.kernels", "Cube", "cpu", lambda x: x**3)
    with pytest.raises(ValueError, match=r"^register_kernel: module second .*'Cube'.* module first\.kernels.*override"):
        register_from("second", "Cube", "cpu", lambda x: x)
    assert cube(2.0).item() == 8


REGISTRARS = [
    (lambda: register_kernel("Exp", "webgpu"), "kernels.webgpu"),
    (lambda: register_shape("Exp"), "kernels.meta"),
    (lambda: register_gradient("Exp"), "gradients"),
    (lambda: register_decomposition("Partition"), "ops.sorting.basic"),
]


@pytest.mark.parametrize(("registrar", "home"), REGISTRARS)
def test_a_built_in_is_not_replaced_by_accident(registrar, home):
    with pytest.raises(ValueError, match=rf"module {__name__} .* tensorweft \(module tensorweft\.{home}"):
        registrar()(lambda x: x)


def test_overrides_decline_and_are_undone_in_any_order(cpu):
    def vectors(x):
        return np.full_like(x, 1) if x.ndim == 1 else NotImplemented

    def pairs(x):
        return np.full_like(x, 2) if x.size == 2 else NotImplemented

    def results():
        return [tw.negative(tw.ones(shape)).ravel()[0].item() for shape in (2, 3, (2, 2))]

    for kernel in (vectors, pairs):
        register_kernel("Negative", "cpu", override=True)(kernel)
    with tw.profile() as profile:
        assert results() == [2, 1, -1]
    assert profile.kernels.count("Negative") == 3
    assert registry.KERNELS["cpu"].owners("Negative") == [__name__, __name__, "tensorweft"]
    unregister(vectors)
    assert results() == [2, -1, -1]
    unregister(pairs)
    assert results() == [-1, -1, -1]
    with pytest.raises(ValueError, match=r"^unregister: .* is not registered"):
        unregister(pairs)


def test_an_override_on_the_gpu_defers_for_other_dtypes(gpu):
    register_kernel("Add", "webgpu", override=True)(wgsl_kernel({"f32": "a + b + 100.0"}))
    floats, integers = tw.ones(2), tw.ones(2, "int32")
    floats += 1
    storage = integers._value.storage
    integers += 1
    assert (floats.tolist(), integers.tolist()) == ([102, 102], [2, 2])
    assert integers._value.storage is storage, "the built-in kernel still works in place"


def test_a_declined_call_goes_to_the_decomposition_and_then_to_the_cpu(gpu):
    register_kernel("Cube", "cpu")(lambda x: x**3)
    register_kernel("Cube", "webgpu")(lambda x: NotImplemented)
    register_decomposition("Cube")(lambda x: x * x * x if x.ndim else NotImplemented)
    tw.set_fallback("allow")
    with tw.profile() as profile:
        assert (cube([2.0]).tolist(), cube(2.0).tolist()) == ([8], 8)
    assert (profile.kernels, profile.fallbacks) == (["Cube", "Multiply", "Multiply", "Cube"], ["Cube"])


def test_rules_can_be_overridden_too(cpu):
    rule = register_gradient("Rint", override=True)(lambda dy, y, /, x: {"x": lambda: dy})
    assert tw.grad(tw.rint)(0.25).item() == 1
    unregister(rule)
    assert tw.grad(tw.rint)(0.25).item() == 0


def test_a_decomposition_that_returns_its_input_gives_a_new_cell(backend):
    register_decomposition("Cube")(lambda x: x if x.ndim == 1 else x[0])
    for x in (tw.ones(2), tw.ones((2, 2))):
        y = cube(x)
        y += 1
        assert x.max().item() == 1


@pytest.mark.parametrize(
    ("mistake", "kind", "pattern"),
    [
        (lambda: register_kernel(cube, "cpu"), TypeError, "register_kernel: the kernel's name must be some text"),
        (lambda: register_kernel("Cube", ""), ValueError, "register_kernel: the backend's name"),
        (lambda: register_batching("Cube")("x"), TypeError, "register_batching: a batching rule must be a function"),
        (lambda: register_backend("cpu", Backend), ValueError, "register_backend: .* belongs to tensorweft"),
        (lambda: register_backend("mine", None), TypeError, "register_backend: create must be a function"),
        (lambda: ENGINE.run_kernel("Exp", {"x": np.ones(2)}, {}), TypeError, "an input of Exp must be a tensor"),
        (lambda: plugin.require_api_version(2), ImportError, f"require_api_version: {__name__} needs plugin API 2"),
        (lambda: plugin.require_api_version("1"), ValueError, "require_api_version: .* a whole number"),
    ],
)
def test_mistakes(cpu, mistake, kind, pattern):
    with pytest.raises(kind, match=f"^{pattern}"):
        mistake()


# What plugins return

WRONG = {
    "shape": (lambda x: x[:1], r"shape \(1,\) of \w+ for \(3,\) \w+, where shape \(3,\) of \w+ is due"),
    "dtype": (lambda x: x.astype("int8"), r"shape \(3,\) of int8 for"),
    "number": (lambda x: (x, x), "a tuple of 2"),
    "nothing": (lambda x: None, "None, which is not an array of cpu"),
    "list": (lambda x: [1, 2, 3], r"\[1, 2, 3\], which is not an array"),
    "strings": (lambda x: x.astype(str), "a ndarray of <U"),
    "tensor": (lambda x: tw.array(x), "a Tensor of"),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_result_names_the_kernel_and_its_plugin(backend, fault, dtype):
    kernel, pattern = WRONG[fault]
    register_from("careless.kernels", "Cube", "cpu", kernel)
    register_shape("Cube")(same_shape)
    tw.set_fallback("allow")
    for _ in range(2):
        with pytest.raises(
            RuntimeError, match=rf"^cube: the cpu kernel 'Cube' of module careless\.kernels .*{pattern}"
        ):
            cube(tw.ones(3, dtype))


def test_each_call_is_checked_not_just_the_first(cpu):
    lengths = iter([3, 3, 2])
    register_kernel("Cube", "cpu")(lambda x: x[: next(lengths)])
    register_shape("Cube")(same_shape)
    cube(tw.ones(3)), cube(tw.ones(3))
    with pytest.raises(RuntimeError, match=r"returned shape \(2,\)"):
        cube(tw.ones(3))


def test_a_rule_is_asked_once_and_unseen(cpu):
    asked = []
    register_kernel("Cube", "cpu")(lambda x, **attrs: x**3)
    cube([1.0])
    register_shape("Cube")(lambda x, **attrs: asked.append(x) or (x.shape, x.dtype))
    x = tw.ones(1)
    with tw.profile() as profile:
        cube(x), cube(x), cube(x, table=[1, 2])
    assert (len(asked), profile.kernels) == (2, ["Cube"] * 3)


def test_a_decomposition_serves_as_the_shape_rule(cpu):
    register_kernel("Cube", "cpu")(lambda x: np.float64(x) ** 3)
    register_decomposition("Cube")(lambda x: x * x * x)
    with pytest.raises(RuntimeError, match=r"float64 for \(1,\) float32"):
        cube([2.0])


def test_a_size_that_depends_on_the_data_is_no_fault(cpu):
    register_kernel("Cube", "cpu")(lambda x: x[x > 0])
    register_decomposition("Cube")(lambda x: x[x > 0])
    assert [cube(values).size for values in ([1.0, 0.0], [1.0, 2.0])] == [1, 2]


def test_an_override_is_held_to_the_built_in_rule(gpu):
    register_kernel("Exp", "webgpu", override=True)(wgsl_kernel("x > 0.0", dtype="bool"))
    with pytest.raises(RuntimeError, match=rf"^exp: the webgpu kernel 'Exp' of module {__name__} .* of bool"):
        tw.exp([1.0])
    register_kernel("Exp", "webgpu", override=True)(lambda x: np.ones(1))
    with pytest.raises(RuntimeError, match="a ndarray of float64, which is not an array of webgpu"):
        tw.exp([1.0])


@pytest.mark.parametrize("rule", [lambda x: x.shape, lambda x: (x.shape, "wide"), lambda x: None, lambda x: ()])
def test_a_wrong_shape_rule_is_named(cpu, rule):
    register_kernel("Cube", "cpu")(lambda x: x**3)
    register_shape("Cube")(rule)
    with pytest.raises(RuntimeError, match=rf"^cube: the shape rule 'Cube' of module {__name__} returned"):
        cube(tw.ones((2, 3)))


@pytest.mark.parametrize(
    ("rule", "pattern"),
    [
        (lambda dy, y, /, x: x, "a Tensor, where a dict"),
        (lambda dy, y, /, x: {"y": lambda: dy}, r"the keys \['y'\]"),
        (lambda dy, y, /, x: {"x": 3 * dy}, "a Tensor for x, where a function"),
        (lambda dy, y, /, x: {"x": lambda: dy[:2]}, r"shape \(2,\) for x"),
        (lambda dy, y, /, x: {"x": lambda: 1.0}, "1.0 for x"),
    ],
)
def test_a_wrong_gradient_rule_is_named(cpu, rule, pattern):
    register_kernel("Cube", "cpu")(lambda x: x**3)
    register_gradient("Cube")(rule)
    with pytest.raises(RuntimeError, match=rf"the gradient rule 'Cube' of module {__name__} returned {pattern}"):
        tw.grad(lambda x: cube(x).sum())(tw.ones(3))


def test_a_kernels_own_error_says_where_it_happened(cpu):
    register_kernel("Cube", "cpu")(lambda y: y)
    with pytest.raises(TypeError, match=rf"in the cpu kernel 'Cube' of module {__name__}"):
        cube(1.0)


def test_lists_none_and_attrs_reach_a_kernel(backend):
    register_kernel("Mix", "cpu")(lambda xs, bias, dtype: sum(xs).astype(dtype) if bias is None else NotImplemented)
    register_shape("Mix")(lambda xs, bias, dtype: (xs[0].shape, dtype))
    register_gradient("Mix")(lambda dy, y, /, xs, bias, dtype: {"xs": [lambda: dy] * 2, "bias": lambda: dy})
    tw.set_fallback("allow")

    def mix(x):
        return ENGINE.run_kernel("Mix", {"xs": [x, x], "bias": None}, {"dtype": "float32"})

    assert [each.item() for each in tw.value_and_grad(mix)(3.0)] == [6, 2]


def test_the_shape_rule_tells_which_results_are_bfloat16(backend):
    register_kernel("Mix", "cpu")(lambda x, w: (x * w, x.sum()))
    register_shape("Mix")(lambda x, w: [(x.shape, x.dtype), ((), "float32")])
    tw.set_fallback("allow")
    for dtype in ("bfloat16", "float32"):
        scaled, total = ENGINE.run_kernel("Mix", {"x": tw.ones(257, "bfloat16"), "w": tw.ones((), dtype)}, {})
        assert (scaled.dtype, total.dtype, total.item()) == ("bfloat16", "float32", 257)


def test_a_named_tuple_is_several_results(cpu):
    register_kernel("Cube", "cpu")(lambda x: np.linalg.qr(x))
    assert [each.shape for each in cube(tw.ones((3, 2)))] == [(3, 2), (2, 2)]


def test_a_decomposition_that_makes_tensors_still_checks_and_draws_nothing(cpu):
    register_kernel("Cube", "cpu")(lambda x: x[:2])
    register_decomposition("Cube")(lambda x: x * tw.random.normal(x.shape))
    before = tw.random.get_state().tolist()
    with pytest.raises(RuntimeError, match=r"where shape \(3,\)"):
        cube(tw.ones(3))
    assert tw.random.get_state().tolist() == before


def test_checking_keeps_no_attr_alive_and_tells_types_apart(cpu):
    register_kernel("Cube", "cpu")(lambda x, by: x)
    register_shape("Cube")(lambda x, by: (x.shape, "int8" if type(by) is int else x.dtype))

    def attr(): ...

    seen = weakref.ref(attr)
    cube(1.0, by=(attr,)), cube(1.0, by=1.0)
    del attr
    assert seen() is None
    with pytest.raises(RuntimeError, match="int8 is due"):
        cube(1.0, by=1)


def test_results_stay_on_the_device_of_the_call(gpu):
    register_decomposition("Cube")(lambda x: x + tw.ones(x.shape))
    register_decomposition("Ones")(lambda: tw.ones(2))
    x = tw.ones(2, device="cpu")
    assert [cube(x).device, *(ENGINE.run_kernel("Ones", {}, {}, backend=to).device for to in ("cpu", x.device))] == [
        "cpu"
    ] * 3
    register_gradient("Cube")(lambda dy, y, /, x: {"x": lambda: tw.ones(2)})
    with pytest.raises(RuntimeError, match="a tensor on webgpu for x, which is on cpu"):
        tw.grad(lambda x: cube(x).sum())(x)


def test_check_kernel_tries_the_way_in_place(cpu):
    register_kernel("Cube", "cpu", in_place=True)(lambda x, out=None: x**3 if out is None else np.square(x, out=out))
    register_shape("Cube")(same_shape)
    with pytest.raises(AssertionError, match="in place"):
        tw.testing.check_kernel("Cube", {"x": [2.0]})


# Backends


class Box:
    def __init__(self, array):
        self.array = array


class Boxes(Backend):
    dtypes = frozenset({"bool", "int32", "uint32", "float32"})

    def __init__(self):
        super().__init__("boxes", "NumPy, in boxes")

    def upload(self, array):
        return Box(array)

    def download(self, data):
        return data.array

    def describe(self, data):
        return list(data.array.shape), data.array.dtype


@pytest.fixture
def boxes(cpu):
    register_backend("boxes", Boxes)
    register_kernel("Add", "boxes")(lambda a, b: Box(np.asarray(a.array + b.array)))
    tw.set_backend("boxes")


def test_a_backend_counts_its_memory_and_falls_back_visibly(boxes):
    x = tw.array([1.0, 2.0]) + 1
    assert (tw.get_backend(), x.device, x.tolist(), tw.memory().live_bytes) == ("boxes", "boxes", [2, 3], 8)
    with pytest.raises(RuntimeError, match="boxes has no Exp kernel for float32"):
        tw.exp(x)
    with pytest.raises(RuntimeError, match="boxes has no Add kernel for int8"):
        tw.array([1], "int8") + 1
    del x
    assert tw.memory().live_bytes == 0


def test_writes_to_what_was_read_do_not_reach_the_backend(boxes):
    x = tw.array([1.0])
    x.numpy()[0] = 5
    moved = x.to_device("cpu")
    moved += 1
    assert x.tolist() == [1]


def test_an_upload_shares_nothing_with_a_view_that_stays_on_the_host(boxes):
    tw.set_fallback("allow")
    a = tw.array([1.0, 2.0]) * 2
    b = a.flatten()
    a + 1
    b *= 10
    assert a.tolist() == [2, 4]


def test_a_lost_backend_starts_again(cpu, monkeypatch):
    def create():
        register_kernel("Negative", "boxes")(lambda x: Box(-x.array))
        return Boxes()

    register_backend("boxes", create)
    first = tw.array([1], device="boxes").device
    with monkeypatch.context() as patch:
        patch.setattr(Boxes, "lost", True)
        tw.set_backend("boxes")
    x = -tw.array([1])
    assert (x.tolist(), x.device is first) == ([-1], False)


def test_a_backend_must_give_its_own_arrays(boxes, monkeypatch):
    register_kernel("Exp", "boxes")(lambda x: np.exp(x.array))
    register_kernel("Log", "boxes")(lambda x: Box(np.log(x.array, dtype="float64")))
    x = tw.array([1.0])
    for function in (tw.exp, tw.log):
        with pytest.raises(RuntimeError, match=r"boxes kernel .* which is not an array of boxes"):
            function(x)
    monkeypatch.setattr(Boxes, "download", lambda self, data: np.float64(data.array))
    with pytest.raises(RuntimeError, match=r"^read: boxes gave shape \(1,\) of float64.* download method of Boxes"):
        x.numpy()


def test_a_backend_that_fails_to_start_leaves_no_kernels(cpu):
    def create():
        register_kernel("Add", "boxes")(lambda a, b: a)
        raise ImportError("no driver")

    register_backend("boxes", create)
    register_backend("misnamed", Boxes)
    for _ in range(2):
        with pytest.raises(ImportError, match="no driver"):
            tw.set_backend("boxes")
    with pytest.raises(TypeError, match=rf"'misnamed' of module {__name__} must be a Backend of that name"):
        tw.set_backend("misnamed")
    assert (tw.get_backend(), len(registry.KERNELS["boxes"])) == ("cpu", 0)


def test_a_backend_may_be_preferred_and_prepared(cpu, monkeypatch):
    prepared = []

    async def prepare():
        prepared.append(True)

    register_backend("boxes", Boxes, preferred=lambda: bool(prepared), prepare=prepare)
    monkeypatch.setattr(devices, "_current", None)
    monkeypatch.delenv("TENSORWEFT_BACKEND", raising=False)
    asyncio.run(tw.ready())
    assert tw.get_backend() == "boxes"


# Primitives


def test_numpy_arrays_are_the_primitives_of_cpu(cpu):
    array = np.arange(3, dtype=np.float32)
    x = from_primitive(array)
    seen = to_primitive(x)
    assert np.shares_memory(seen, array)
    x += 1
    assert (array.tolist(), seen.tolist(), x.tolist()) == ([0, 1, 2], [0, 1, 2], [1, 2, 3])


def test_primitives_of_a_plugins_backend(boxes):
    box = Box(np.float32([1, 2]))
    assert to_primitive(from_primitive(box)) is box
    with pytest.raises(
        TypeError, match=r"^from_primitive: got a ndarray of float32, .* not an array of boxes.*device="
    ):
        from_primitive(box.array)
    with pytest.raises(ValueError, match=r"has shape \(2,\) of float32, not \(3,\)"):
        from_primitive(box, shape=3, dtype="float32")
    with pytest.raises(TypeError, match=r"^to_primitive: boxes has no arrays of int8"):
        to_primitive(tw.array([1], "int8"))
    with pytest.raises(TypeError, match="would hide this tensor"):
        tw.grad(to_primitive)(1.0)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_gpu_buffer_holds_the_elements_in_order(gpu, dtype):
    for x, array in [*strided_views(sample((3, 5), dtype)), (tw.zeros(0, dtype), np.zeros(0, dtype))]:
        primitive = to_primitive(x)
        check(from_primitive(primitive.buffer, shape=primitive.shape, dtype=primitive.dtype), array)
        check(from_primitive(primitive), array)


def test_writes_leave_a_lent_gpu_buffer_alone(gpu):
    x = tw.arange(4.0)
    primitive = to_primitive(x)
    x += 1
    y = from_primitive(primitive)
    y += 5
    tw.ones(4)
    assert from_primitive(primitive).tolist() == [0, 1, 2, 3]


def own_buffer(device, data, usage):
    if not IN_PAGE:
        return device.create_buffer_with_data(data=data, usage=usage)
    import js

    buffer = device.createBuffer(size=data.nbytes, usage=usage, mappedAtCreation=True)
    js.Uint8Array.new(buffer.getMappedRange()).assign(data.view(np.uint8))
    buffer.unmap()
    return buffer


def test_a_users_own_gpu_buffer(fresh_gpu):
    device, data, copy_source, storage = to_primitive(tw.ones(1)).device, np.float32([1, 2, 3, 4]), 0x4, 0x80
    buffer = own_buffer(device, data, storage | copy_source)
    check(from_primitive(buffer, shape=(2, 2), dtype="float32"), data.reshape(2, 2))
    for given, length in [(buffer, 5), (own_buffer(device, data, storage), 4)]:
        with pytest.raises(ValueError, match=r"with usage STORAGE \| COPY_SRC and at least"):
            from_primitive(given, shape=length, dtype="float32")
    with pytest.raises(TypeError, match="no GPUBuffer of this GPU device"):
        from_primitive(data, shape=4, dtype="float32")
    with pytest.raises(TypeError, match="a buffer with a shape and a dtype"):
        from_primitive(buffer)
    buffer.destroy()
    with pytest.raises(RuntimeError if IN_PAGE else ValueError, match="destroyed"):  # a browser tells at the read
        from_primitive(buffer, shape=4, dtype="float32").numpy()
    assert (tw.ones(1) + 1).item() == 2


# There is no private way in


def test_the_built_in_backends_use_what_plugins_can():
    """Of the engine they take nothing else but helpers for shapes, attrs, dtypes, NumPy arrays and messages."""
    helpers = {"arguments", "cache", "deferred_errors", "dtypes", "errors", "host", "promotion", "shapes"}
    for path in (Path(tw.__file__).parent / "kernels").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tensorweft.engine"):
                for name in node.names:
                    module = f"{node.module}.{name.name}".replace(".backends.", ".").split(".")[2]
                    assert module in helpers or name.name in plugin.__all__, f"{path.name} imports {name.name}"


@pytest.mark.parametrize("kernel", ["Softmax", "LogSoftmax"])
def test_no_built_in_gives_way_without_override(backend, kernel):
    with pytest.raises(ValueError, match="override=True"):
        register_kernel(kernel, backend)(lambda x, axes: x)
    register_kernel(kernel, backend, override=True)(lambda x, axes: x)
    assert {"Softmax": tw.nn.softmax, "LogSoftmax": tw.nn.log_softmax}[kernel](tw.full(2, 3.0)).tolist() == [3, 3]
