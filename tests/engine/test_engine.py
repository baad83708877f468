import inspect
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine import registry
from tensorweft.engine.backends import devices
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.op import OVERRIDES, op
from tensorweft.engine.registry import register_decomposition, register_gradient, register_kernel, register_shape
from tensorweft.kernel_names import SIGNATURES
from tensorweft.kernels.webgpu.fusion.casts import STORE_ANY
from tensorweft.ops._shared.convert import convert_to_tensor
from tests.ops.every_op.test_gradients import CASES
from tests.support.helpers import check, in_threads, needs_threads, run_python, sample


@op
def cube(x):
    return ENGINE.run_kernel("Cube", {"x": convert_to_tensor(x, "x", "cube")}, {})


@pytest.mark.parametrize("name", ["cpu", "webgpu", "meta"])
@pytest.mark.completeness
def test_every_kernel_is_served_with_its_declared_signature(name):
    registry.load_built_ins()
    kernels = registry.KERNELS[name]
    may_fall_back = {"Eig", "Eigh", "PseudoInverse", "SVD"} if name == "webgpu" else set()
    assert kernels.keys() | registry.DECOMPOSITIONS.keys() == SIGNATURES.keys() - may_fall_back
    for kernel, entry in [*kernels.items(), *registry.DECOMPOSITIONS.items()]:
        inputs, attrs = SIGNATURES[kernel]
        parameters = inspect.signature(entry.function).parameters
        for_fusion = {"out", "device", "assertion"} | ({"dtype"} if name == "webgpu" and kernel in STORE_ANY else set())
        assert [p for p in parameters if p not in for_fusion] == [*inputs, *attrs]


def test_a_kernel_comes_before_its_decomposition_and_that_before_the_cpu(gpu):
    register_kernel("Cube", "cpu")(lambda x: x**3)
    register_decomposition("Cube")(lambda x: x * x * x)
    for device, kernels in [("cpu", ["Cube"]), ("webgpu", ["Cube", "Multiply", "Multiply"])]:
        x = tw.array([2.0], device=device)
        with tw.profile() as profile:
            assert cube(x).tolist() == [8]
        assert (profile.kernels, profile.fallbacks) == (kernels, [])
        assert tw.grad(lambda x: cube(x).sum())(x).tolist() == [12]


def test_a_fallback_warns_once_at_the_users_line(gpu):
    register_kernel("Cube", "cpu")(lambda x: x**3)
    tw.set_fallback("warn")
    x = tw.array([2.0])
    with warnings.catch_warnings(record=True) as caught, tw.profile() as profile:
        warnings.simplefilter("always")
        y = cube(cube(x))
        cube(x.astype("int32"))
    assert [(warning.category, warning.filename) for warning in caught] == [(tw.FallbackWarning, __file__)] * 2
    assert profile.fallbacks == ["Cube"] * 3
    assert (y.device, (y + x).tolist()) == ("webgpu", [514])


def test_a_run_of_fallbacks_stays_on_the_host(gpu, monkeypatch):
    register_kernel("Cube", "cpu")(lambda x: x**3)
    tw.set_fallback("allow")
    y = cube(tw.array([1.0, 2.0]))
    for transfer in ("upload", "start_read"):
        monkeypatch.setattr(gpu, transfer, None)
    assert cube(cube(y)[::-1]).tolist() == [2**27, 1]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_64_bit_floats_compute_on_the_cpu_visibly(gpu, dtype):
    array = sample(3, dtype)
    x = tw.asarray(array)
    with pytest.raises(RuntimeError, match=rf"^exp: webgpu has no Exp kernel for {dtype}.*dtype=.*set_narrowing"):
        tw.exp(x)
    tw.set_fallback("warn")
    with pytest.warns(tw.FallbackWarning, match="set_narrowing"):
        y = x * tw.full(3, 2.0)
    check(y, array * 2)
    assert y.device == "webgpu"


def test_narrowing_a_host_resident_tensor_is_no_fallback(gpu):
    check(tw.asarray(np.ones((2, 3))).T[0].astype("float32") + 1, np.float32([2, 2]))


def test_a_rule_may_compute_outside_its_thunks(backend):
    register_decomposition("Cube")(lambda x: x * x * x)

    @register_gradient("Cube")
    def rule(dy, y, /, x):
        slope = 3 * dy * x * x
        return {"x": lambda: slope}

    tw.testing.check_grads(cube, [sample(3)])


def test_several_results(cpu):
    register_kernel("Cube", "cpu")(lambda x: (x**3, x**2, np.int64(x.argmax())))
    register_gradient("Cube")(lambda dy, y, /, x: {"x": lambda: dy[0] * 3 * y[1] + dy[1] * 2 * x})
    register_shape("Cube")(lambda x: ((x.shape, x.dtype), (x.shape, x.dtype), ((), "int64")))
    tw.testing.check_grads(lambda x: cube(x)[0], [sample(3)])
    assert [y.shape for y in cube(tw.zeros(3, device="meta"))] == [(3,), (3,), ()]


def test_missing_pieces_are_named(cpu):
    with pytest.raises(NotImplementedError, match=r"^cube: cpu has no kernel named 'Cube'"):
        cube(1.0)
    register_kernel("Cube", "cpu")(lambda x: x**3)
    with pytest.raises(NotImplementedError, match=r"^grad: kernel Cube has no gradient"):
        tw.grad(cube)(1.0)


def test_another_type_can_override_ops(monkeypatch):
    class Sparse: ...

    monkeypatch.setitem(OVERRIDES, Sparse, lambda function, *args, **kwargs: function)
    assert tw.add(1, Sparse()) is tw.add
    assert tw.concatenate([Sparse()]) is tw.concatenate


@pytest.mark.parametrize("name", [name for name in CASES if name != "to_device"])
def test_meta_predicts_shapes_and_dtypes(cpu, name):
    function, *shapes = CASES[name]

    def run(device):
        y, pull_back = tw.vjp(function, *(tw.ones(shape, "float16", device=device) for shape in shapes))
        return [(each.shape, each.dtype) for each in (y, y.argmax(), y > 0, *pull_back(y))]

    assert run("meta") == run("cpu")


def test_ops_run_where_their_tensors_are(gpu):
    x = tw.ones(2, device="cpu")
    results = [x + 1, np.ones(2) * x, tw.where([True, False], x, 0), tw.take([5, 6], x.astype(int)), tw.grad(tw.sum)(x)]
    assert {str(result.device) for result in results} == {"cpu"}
    assert (tw.get_backend(), x.to_device(tw.ones(1).device).device) == ("webgpu", "webgpu")


@needs_threads
def test_profiles_nest_and_stay_in_their_thread(backend):
    x = tw.ones(3)
    with tw.profile() as outer:
        x + x
        with tw.profile() as inner, ThreadPoolExecutor() as pool:
            pool.submit(tw.exp, x).result()
            x * x
    x - x
    assert (outer.kernels, inner.kernels) == (["Add", "Multiply"], ["Multiply"])
    assert (outer.dispatches, inner.dispatches) == ((0, 0) if backend == "cpu" else (2, 1))


@needs_threads
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_threads_write_to_their_own_rows_of_one_tensor(backend, dtype):
    table = tw.zeros((4, 2, 200), dtype)

    def work(i):
        row = table[i, 0]
        for step in range(100):
            row += 1
            table[i, 1, step] = row[0]

    in_threads(work, 4)
    assert table[..., :100].tolist() == [[[100] * 100, list(range(1, 101))]] * 4


def test_import_loads_no_backend():
    code = "import sys, tensorweft; print([m for m in sys.modules if 'wgpu' in m or 'tensorweft.kernels' in m])"
    assert run_python(code) == "[]"


def test_ready_on_cpu_does_not_load_the_gpu_backend():
    code = """
        import asyncio, sys, tensorweft as tw
        asyncio.run(tw.ready())
        print([name for name in sys.modules if "webgpu" in name])
    """
    assert run_python(code, TENSORWEFT_BACKEND="cpu") == "[]"


def test_default_backend_is_webgpu_only_on_hardware(gpu):
    code = "import tensorweft as tw; print(tw.get_backend())"
    assert run_python(code) == ("cpu" if gpu.driver.is_software else "webgpu")
    assert run_python(code, TENSORWEFT_BACKEND="webgpu") == "webgpu"
    pretend = "from tensorweft.kernels.webgpu.device.native import adapters; adapters.is_software = lambda _: False; "
    assert run_python(pretend + code) == "webgpu"


def test_settings_from_the_environment(gpu, monkeypatch):
    monkeypatch.setattr("tensorweft.engine.backends.fallback._policy", None)
    monkeypatch.setenv("TENSORWEFT_FALLBACK", "raise")
    with pytest.raises(RuntimeError, match="policy is 'raise'"):
        tw.ones(1, "float64")
    monkeypatch.setattr(devices, "_current", None)
    monkeypatch.setenv("TENSORWEFT_BACKEND", "cuda")
    with pytest.raises(ValueError, match=r"^zeros: TENSORWEFT_BACKEND is 'cuda', but there is no backend"):
        tw.zeros(1)
