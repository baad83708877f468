"""Test data, and comparing results with NumPy's."""

import functools
import importlib
import os
import pickle
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine.bfloat16 import BITS

os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # JAX's compile time dominates these small cases

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
IN_PAGE = sys.platform == "emscripten"
EXHAUSTIVE = bool(os.environ.get("TENSORWEFT_TEST_EXHAUSTIVE"))
needs_threads = pytest.mark.skipif(IN_PAGE, reason="Pyodide has no threads")

in_every_class = pytest.mark.also_on("webgpu-tile-based", "webgpu-software")
"""Also run a test on the other classes of kernels, which differ in products, attention and fused reductions."""
in_software_class = pytest.mark.also_on("webgpu-software")
with_tiny_limits = pytest.mark.also_on("webgpu-tiny")
"""Also run a test with bindings of only 4 KiB, so that its operands exceed one binding."""

SIGNED = ["int8", "int16", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32"]
GPU_DTYPES = ["bool", *INTEGERS, *FLOATS]
ALL_GPU_DTYPES = [*GPU_DTYPES, "complex64"]
ONE_OF_EACH_SIZE = ["bool", "int16", "float32", "int64"]
NAN, INF = float("nan"), float("inf")
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23}


def missing(error):
    """A missing adapter or program fails the test in CI, and skips it elsewhere."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def on_host(function):
    """Decorate a top-level function that needs a library which Pyodide lacks. In a page, the host's Python runs it."""
    if not IN_PAGE:
        return function

    @functools.wraps(function)
    def call(*args, **kwargs):
        import js
        from pyodide.ffi import to_js

        request = pickle.dumps((function.__module__, function.__name__, args, kwargs))
        result, failure = pickle.loads(js.callHost(to_js(request)).to_bytes())
        assert not failure, failure
        return result

    return call


@on_host
def scipy_call(name, *args, part=None):
    """The result of a function such as "special.softmax", or its attribute `part`."""
    module, *path = name.split(".")
    result = functools.reduce(getattr, path, importlib.import_module(f"scipy.{module}"))(*args)
    return getattr(result, part) if part else result


def modules_with_gradient_cases():
    """The names of the test modules that have a table called GRADIENTS."""
    files = [file for file in (ROOT / "tests" / "ops").rglob("test_*.py") if "\nGRADIENTS = " in file.read_text()]
    assert files
    return sorted(".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files)


def numpy_dtype(name):
    """In a page, which has no ml_dtypes, bfloat16 arrays hold bare bits. Convert them with `widened` and `rounded`."""
    if name != "bfloat16":
        return np.dtype(name)
    return BITS if IN_PAGE else np.dtype(importlib.import_module("ml_dtypes").bfloat16)


def dtype_name(array):
    return "bfloat16" if array.dtype == BITS else array.dtype.name


@on_host
def bfloat16_bits(array):
    return rounded(array, "bfloat16").view(np.uint16)


def sample(shape, dtype="float32", seed=0):
    """Normal floats, or integers from the dtype's whole range."""
    rng = np.random.default_rng(seed)
    if dtype in INTEGERS:
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    values = np.asarray(rng.standard_normal(shape))
    if dtype.startswith("complex"):
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values > 0) if dtype == "bool" else rounded(values, dtype)


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, low + 1, high, high - 1, high // 3, 0, 1, 2, 3, 7, 8, 16, 31, 32, 33, 63, 64, 100, -1, -2, -7]
        values += [2**24 + 1, 2**31, 2**32 - 1, 2**32, 2**32 + 5, -(2**32), 10**15 + 7]
        return np.array([value for value in values if low <= value <= high], dtype)
    values = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 0.1, 2.5, -7.25, 10, 1000, -0.001, INF, -INF, NAN]
    return rounded(values, dtype)


def widened(array):
    array = np.asarray(array)
    return rounded(array, "float64") if dtype_name(array) in FLOATS else array


def rounded(array, dtype):
    array = np.asarray(array)
    if array.dtype == BITS:
        array = np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if numpy_dtype(dtype) == BITS:
        return bfloat16_bits(array).view(BITS)
    with np.errstate(all="ignore"):
        return array.astype(numpy_dtype(dtype))


def check(got, want, rtol=0.0, atol=0.0):
    """`got` is a tensor with the shape, dtype and elements of `want`; exactly, unless a tolerance is given."""
    want = np.asarray(want)
    assert isinstance(got, tw.Tensor)
    assert (got.shape, got.dtype.name) == (want.shape, dtype_name(want))
    if rtol or atol:
        np.testing.assert_allclose(widened(got), widened(want), rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(widened(got), widened(want))


def check_mistake(mistake, kind, pattern):
    """Check that `mistake`, given float32 ones of shape (2, 3), raises exactly `kind`.

    The message must match `pattern`, and have the form "op: rule, with the values. Remedy."
    """
    x = tw.ones((2, 3))
    with pytest.raises(kind) as caught:
        mistake(x)
        tw.synchronize()  # the GPU reports bad data here at the latest
    assert caught.type is kind
    assert re.match(pattern, str(caught.value), re.DOTALL), str(caught.value)
    assert re.search(r"\. [A-Z].*\.$", str(caught.value)), "no remedy follows the rule"
    assert (x + x).sum().item() == 12


def check_damage_is_read_or_reported(data, places=400):
    """Change one byte at a time, at about `places` positions. The file must load, or raise one of our ValueErrors."""
    rng = np.random.default_rng(0)
    for position in range(0, len(data), 1 + len(data) // places):
        damaged = bytearray(data)
        damaged[position] = rng.choice([0, 255, rng.integers(256), *b'19"[,'])
        try:
            tw.load(damaged)
        except ValueError as error:
            assert str(error).startswith("load: ")


def strided_views(array):
    """Pairs of a tensor and an array with the same elements, laid out in several ways."""
    x = tw.array(array)
    backwards, inner = (slice(None, None, -1),) * array.ndim, (slice(1, None),) * array.ndim
    return [
        (x, array),
        (tw.array(array.T).T, array),
        (x[backwards], array[backwards]),
        (x[inner], array[inner]),
        (x[..., ::2], array[..., ::2]),
        (tw.broadcast_to(x[:1], array.shape), np.broadcast_to(array[:1], array.shape)),
    ]


def in_threads(work, count):
    """Call `work(0)`, `work(1)` and so on at once, in threads that switch often enough to show a race."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(work, range(count)))
    finally:
        sys.setswitchinterval(interval)


def run_python(code, **environment):
    """Run `code` in a new interpreter, and return what it prints."""
    if IN_PAGE:
        pytest.skip("Pyodide starts no processes")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TENSORWEFT_")}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
