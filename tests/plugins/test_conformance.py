"""The conformance kit, `selftest` and `check_kernel`: above all, that they fail when they should."""

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import kernel_names, plugin
from tensorweft.engine import dtypes
from tensorweft.engine.backends import devices, fallback
from tensorweft.engine.registry import KERNELS
from tensorweft.testing import _selftest, _storage, check_grads, check_kernel, selftest
from tensorweft.testing._cases import ROWS, all_cases, usual_dtype, value_cases
from tensorweft.testing._conformance import run_cases


def failures(name, dtype="float32", backend="cpu"):
    return "\n".join(run_cases(name, all_cases(name, dtypes.as_dtype(dtype)), devices.find_backend(backend)).failures)


def replace(name, kernel, backend="cpu"):
    plugin.register_kernel(name, backend, override=True)(kernel)


def mirror(*, without=(), **methods):
    """Registers a backend of NumPy arrays, with the cpu's kernels."""
    standard = {
        "dtypes": frozenset({"bool", "int32", "uint32", "float32"}),
        "upload": lambda self, array: array.copy(),
        "download": lambda self, data: np.array(data),
        "describe": lambda self, data: (data.shape, data.dtype),
        "call": lambda self, kernel, arguments: np.errstate(all="ignore")(kernel)(**arguments),
        "shares_memory": lambda self, a, b: np.may_share_memory(a, b),
    }
    kind = type("Mirror", (plugin.Backend,), standard | methods)
    plugin.register_backend("mirror", lambda: kind("mirror", "NumPy again"))
    for name, entry in KERNELS["cpu"].items():
        if name in kernel_names.SIGNATURES and name not in without:
            plugin.register_kernel(name, "mirror", in_place=entry.options.in_place)(entry.function)
    return devices.find_backend("mirror")


def test_every_kernel_has_cases_that_the_cpu_passes(cpu):
    assert ROWS.keys() == kernel_names.SIGNATURES.keys()
    for name, (inputs, attrs) in kernel_names.SIGNATURES.items():
        cases = list(value_cases(name, usual_dtype(name)))
        assert all((set(case.inputs), set(case.attrs)) == (set(inputs), set(attrs)) for case in cases), name
        count, failed = run_cases(name, cases, devices.find_backend("cpu"))
        assert (count > 0, failed) == (True, []), name


def negate_in_place(x):
    return np.negative(x, out=x if x.flags.writeable else None)


def off_by(ulps):
    return lambda x: (np.exp(x.astype(float)) * (1 + ulps * 2.0**-23)).astype(x.dtype)


def coarse_matmul(a, b, dtype):
    """As in TF32, with 10 bits of each operand."""
    return np.matmul(*((np.array(x).view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b)))


def last_wins(updates, indices, axis, size):
    zeros = np.zeros((*updates.shape[:axis], size, *updates.shape[axis + 1 :]), updates.dtype)
    return KERNELS["cpu"].built_in("Scatter")(zeros, updates, indices, zeros.shape, axis)


def unstable_argsort(x, descending):
    return x.shape[-1] - 1 - KERNELS["cpu"].built_in("ArgSort")(x[..., ::-1], descending)


def flipped_qr(x, mode):
    factors = KERNELS["cpu"].built_in("QR")(x, mode)
    return -factors if mode == "r" else (-factors[0], -factors[1])


SABOTAGE = {
    "NaN dropped": ("Maximum", "float32", lambda a, b: np.fmax(a, b), "b=nan, got 0.0, expected nan"),
    "strides ignored": ("Abs", "float32", lambda x: np.abs(x.ravel("K")).reshape(x.shape), "transposed"),
    "input changed": ("Negative", "float32", negate_in_place, "changed its input x"),
    "30 ULP": ("Exp", "float32", off_by(30), "beyond 8 ULP"),
    "float32 for float64": ("Sin", "float64", lambda x: np.sin(x).astype("f").astype("d"), "beyond 8 ULP"),
    "float16 steps": ("CumSum", "float16", lambda x, axis: np.cumsum(x, axis), "beyond 8 ULP"),
    "sign of zero": ("Negative", "float32", lambda x: 0 - x, "got 0.0, expected -0.0"),
    "unstable": ("ArgSort", "int32", unstable_argsort, "ties"),
    "shift wraps": ("LeftShift", "int32", lambda a, b: a << (b & 31), "edge values"),
    "through floats": ("FloorDivide", "int64", lambda a, b: np.floor(a / b).astype(a.dtype), "edge values"),
    "strays clipped": ("Take", "int8", lambda x, indices, axis: x.take(indices, axis, mode="clip"), "stray"),
    "repeats lost": ("ScatterAdd", "float32", last_wins, "repeated indices"),
    "TF32": ("MatMul", "float32", coarse_matmul, "beyond 8 ULP"),
    "tail dropped": ("Sum", "float32", lambda x, axes, dtype: (x[:65536] if x.ndim else x).sum(axes), "long"),
    "wrong dtype": ("Sqrt", "float32", lambda x: np.sqrt(x, dtype=float), "float64"),
    "raises": ("Floor", "float32", lambda x: np.floor(x) + 0 * x.flat[0], "empty: it raised IndexError"),
    "not orthogonal": ("QR", "float32", lambda x, mode: flipped_qr(x * np.float32(1.001), mode), "in abs(r)"),
}


@pytest.mark.parametrize("fault", SABOTAGE)
def test_a_fault_is_caught(cpu, fault):
    name, dtype, kernel, sign = SABOTAGE[fault]
    assert not failures(name, dtype)
    replace(name, kernel)
    assert f"{name} on cpu (the kernel of {__name__})" in (found := failures(name, dtype))
    assert sign in found


def flushing_logaddexp(a, b):
    exact = np.logaddexp(a, b, dtype=float)
    return np.where(np.abs(exact) < 2.0**-126, 0, exact).astype(a.dtype)


@pytest.mark.parametrize(
    ("name", "kernel"), [("Exp", off_by(2)), ("QR", flipped_qr), ("LogAddExp", flushing_logaddexp)]
)
def test_another_right_answer_passes(cpu, name, kernel):
    replace(name, kernel)
    assert not failures(name)


def test_a_fallback_is_a_failure_but_for_host_only_kernels(cpu):
    backend = mirror(without=["Exp", "SVD"])
    assert "Exp fell back to the CPU" in failures("Exp", backend="mirror")
    assert not failures("SVD", backend="mirror")
    with pytest.raises(AssertionError, match="mirror lacks Exp, which"):
        _storage.check_requirements(backend)


def test_views_that_a_backend_does_not_own_up_to(cpu):
    backend = mirror(shares_memory=lambda self, a, b: False, can_overwrite=lambda self, data: data.flags.writeable)
    assert "a write to its result reached its input x" in failures("Reshape", backend="mirror")
    with pytest.raises(AssertionError, match="a reshaped tensor, after a write to its source"):
        _storage.check_writes(backend, tw.float32)


def test_a_download_that_a_later_write_changes(cpu):
    backend = mirror(
        download=lambda self, data: data,
        downloads_are_copies=True,
        can_overwrite=lambda self, data: data.flags.writeable,
    )
    with pytest.raises(AssertionError, match="read before a write"):
        _storage.check_writes(backend, tw.int32)


def test_an_upload_that_ignores_strides(cpu):
    backend = mirror(upload=lambda self, array: array.ravel("K").reshape(array.shape).copy())
    with pytest.raises(AssertionError, match="round trip of a transposed array"):
        _storage.check_round_trips(backend, tw.float32)


def test_selftest_goes_on_after_a_failure_and_changes_no_setting(cpu, capsys):
    mirror()
    replace("Exp", off_by(30), "mirror")
    report = selftest("mirror", kernels=["Exp", "FFT", "Log"])
    assert (bool(report), list(report.failures), report.untested) == (False, ["Exp"], ["FFT"])
    assert (tw.get_backend(), fallback._policy) == ("cpu", "raise")
    printed = capsys.readouterr().out
    for part in ("Exp(FAILED) FFT Log", "NumPy again", f"tensorweft {tw.__version__}", "expected", "FAILED in Exp"):
        assert part in printed


def test_selftest_names_the_kernels_that_it_has_no_cases_for(cpu, monkeypatch, capsys):
    one_each = {name: [next(value_cases(name, usual_dtype(name)))] for name in ROWS}
    monkeypatch.setattr(_selftest, "_selection", lambda backend: one_each)
    register_cube()
    report = selftest("cpu")
    assert (bool(report), report.cases) == (True, len(ROWS))
    assert "Cube" in report.untested
    assert "No cases for: Cube" in capsys.readouterr().out


def test_selftest_tries_every_dtype_of_the_gpu(gpu):
    backend = devices.find_backend("webgpu")
    cases = [case for cases in _selftest._selection(backend).values() for case in cases]
    operands = [case.inputs[name] for case in cases for name in ("x", "a") if name in case.inputs]
    assert {dtypes.BY_STORED[x.dtype] for x in operands} == backend.dtypes


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"kernels": "Add"}, TypeError, "kernels must be a list"),
        ({"kernels": []}, ValueError, "kernels must name at least one"),
        ({"kernels": ["add"]}, ValueError, "there are cases only for built-in kernels"),
        ({"backend": "meta"}, ValueError, "meta holds no elements"),
        ({"backend": "tpu"}, ValueError, "there is no backend named 'tpu'"),
    ],
)
def test_selftest_refuses(arguments, kind, message):
    with pytest.raises(kind, match=f"^selftest: {message}"):
        selftest(**{"backend": "cpu"} | arguments)


X = np.float32([[1, -2, 3], [0.5, 4, -6]])


def cube(x):
    return plugin.ENGINE.run_kernel("Cube", {"x": x}, {})


def register_cube():
    plugin.register_kernel("Cube", "cpu")(lambda x: x * x * x)


def test_check_kernel_passes_what_is_right(cpu):
    mirror()
    for backend in ("cpu", "mirror"):
        plugin.register_kernel("Blend", backend)(lambda xs, shift, by: (sum(xs) * by, xs[0] > 0))
    plugin.register_shape("Blend")(lambda xs, shift, by: (xs[0], (xs[0].shape, "bool")))
    plugin.register_decomposition("Blend")(lambda xs, shift, by: (sum(xs) * by, xs[0] > 0))
    plugin.register_batching("Blend")(lambda batched, /, xs, shift, by: (sum(xs) * by, xs[0] > 0))
    check_kernel("Blend", {"xs": [X, tw.array(X) + 1], "shift": None}, {"by": 3})


def on_mirror(kernel):
    return lambda: plugin.register_kernel("Cube", "mirror")(kernel)


def declines_above_a_good_one():
    on_mirror(lambda x: x**3)()
    replace("Cube", lambda x: NotImplemented, "mirror")


MISTAKES = {
    "values": (on_mirror(lambda x: x**3 * np.float32(1.001)), f"on mirror .the kernel of {__name__}.*elements differ"),
    "dtype": (on_mirror(lambda x: (x**3).astype(np.int32)), "on mirror.*shapes and dtypes"),
    "strides": (on_mirror(lambda x: x.ravel("K").reshape(x.shape) ** 3), "with transposed inputs"),
    "input changed": (on_mirror(lambda x: np.power(x, 3, out=x)), "changed its input x"),
    "declines": (declines_above_a_good_one, "on mirror.*declined"),
    "shape rule": (lambda: plugin.register_shape("Cube")(lambda x: (x.shape[::-1], x.dtype)), r"\(3, 2\)"),
    "decomposition": (lambda: plugin.register_decomposition("Cube")(lambda x: x * x), "in the decomposition of"),
    "batching": (lambda: plugin.register_batching("Cube")(lambda batched, /, x: cube(x[::-1])), "with x batched"),
    "alone": (lambda: None, "nothing to compare"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_check_kernel_catches(cpu, mistake):
    mirror()
    register_cube()
    register, pattern = MISTAKES[mistake]
    register()
    with pytest.raises(AssertionError, match=f"^check_kernel: (?=.*Cube).*{pattern}"):
        check_kernel("Cube", {"x": X})


def test_check_kernel_tries_each_input_as_the_only_batched_one(cpu):
    plugin.register_kernel("Scale", "cpu")(lambda x, by: x * by)
    plugin.register_batching("Scale")(lambda batched, /, x, by: x * by.reshape(-1, 1, 1))
    check_kernel("Scale", {"x": X, "by": 2.0})
    plugin.register_batching("Scale", override=True)(lambda batched, /, x, by: x * by)
    with pytest.raises(AssertionError, match="with by batched"):
        check_kernel("Scale", {"x": X, "by": 2.0})


def test_check_kernel_holds_an_override_to_the_built_in_kernel(cpu):
    replace("Exp", off_by(3000))
    with pytest.raises(AssertionError, match=f"Exp on cpu .the kernel of {__name__}"):
        check_kernel("Exp", {"x": X}, backends=["cpu"])
    check_kernel("Exp", {"x": X}, backends=["cpu"], rtol=1e-3)


def test_check_kernel_refuses_an_unknown_name(cpu):
    with pytest.raises(AssertionError, match="'Cueb' has no cpu kernel"):
        check_kernel("Cueb", {"x": X})


def test_a_fallback_does_not_count_as_agreeing(cpu):
    mirror()
    register_cube()
    plugin.register_gradient("Cube")(lambda dy, y, /, x: {"x": lambda: 3 * dy * x * x})
    with pytest.raises(AssertionError, match=r"on mirror \(no kernel\).*Cube fell back"):
        check_kernel("Cube", {"x": X}, backends=["mirror"])
    with pytest.raises(AssertionError, match="Cube fell back to the CPU, so mirror was not checked"):
        check_grads(cube, [X], backends=["cpu", "mirror"])
    on_mirror(lambda x: x**3)()
    check_grads(lambda x: cube(x) * tw.ones(3), [X], backends=["cpu", "mirror"])


def test_check_grads_names_the_backend_that_is_wrong(cpu):
    mirror()
    replace("Cos", lambda x: np.cos(x) * np.float32(1.01), "mirror")
    with pytest.raises(AssertionError, match="derivative 1 on mirror"):
        check_grads(tw.sin, [X], backends=["cpu", "mirror"])
    assert tw.get_backend() == "cpu"
