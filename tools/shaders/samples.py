"""Shaders of every kernel, variant and template, gathered in seconds because none is compiled or run."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import tensorweft as tw
from tensorweft import kernel_names as names
from tensorweft.engine.arguments import map_tensors
from tensorweft.engine.backends import devices
from tensorweft.engine.backends.fallback import fallbacks_allowed
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.kernels.webgpu.backend import WebGpuBackend
from tensorweft.kernels.webgpu.codegen import linking, template
from tensorweft.kernels.webgpu.device.driver import Float16Support, MatrixUnit
from tensorweft.kernels.webgpu.device.float16 import WITH_F16, WITHOUT_F16
from tensorweft.kernels.webgpu.device.native.driver import NativeDriver
from tensorweft.kernels.webgpu.device.native.progress import COUNTING
from tensorweft.kernels.webgpu.launch import planning
from tensorweft.kernels.webgpu.peaks.kernels import microkernels
from tensorweft.kernels.webgpu.tuning.choices import choices_for
from tensorweft.kernels.webgpu.tuning.defaults import DISCRETE, TILE_BASED
from tensorweft.plugin import wgsl_kernel
from tensorweft.testing._cases import ROWS, value_cases
from tensorweft.testing._operands import upload_as
from tools import ROOT
from tools.shaders import Sample
from tools.shaders.direct3d import suits_fxc

MATMUL = "a large float32 matmul"
ONLY_IN_DAWN = "families/linalg/matmul_subgroup_matrix.wgsl"  # naga cannot read Chromium's matrix units

_EMPTY = "@compute @workgroup_size(1) fn main() {}"
_DTYPES = (tw.float32, tw.int32, tw.uint32, tw.int64, tw.uint64, tw.complex64, tw.bool)
_MOVES = (names.Cast, names.NextAfter, names.Sort)  # these tell the narrow dtypes apart


def all_parts() -> set[str]:
    """The path of each template, and the name of each library function."""
    folder = ROOT / "tensorweft" / "kernels" / "webgpu"
    paths = [path.relative_to(folder) for path in folder.rglob("*.wgsl")]
    return {path.as_posix() for path in paths if "library" not in path.parts} | {*linking._library()}


def handwritten() -> list[Sample]:
    """The drivers' own shaders."""
    found = [Sample("progress.py", COUNTING), Sample("float16.py", WITHOUT_F16), Sample("float16.py", WITH_F16)]
    for script in sorted((ROOT / "tensorweft").rglob("*.js")):
        texts = script.read_text(encoding="utf-8").split("`")[1::2]
        texts = [each for each in texts if "subgroup_matrix" not in each]  # see ONLY_IN_DAWN
        found += [Sample(script.name, each) for each in texts if re.search("@(compute|fragment)", each)]
    return found


def samples() -> list[Sample]:
    """The shaders that a hardware adapter gets."""
    driver = NativeDriver()
    driver.is_software, driver.matrix_units = False, [MatrixUnit("f16", 16, 16, 16, 32)]
    driver.extensions = {"f16": "enable f16;\n", "subgroups": "", "matrices": ""}
    backend, found, rendered = WebGpuBackend(driver), {}, set()
    render, pipeline, library = template._render, backend.gpu.pipeline, linking._library()

    def note(source: str, writable: tuple[bool, ...]) -> Any:
        functions = library.keys() & _called_in(source)
        found.setdefault(source, Sample(origin, source, frozenset(functions | rendered)))
        rendered.clear()
        return pipeline(_EMPTY + f" // {writable}", writable)

    with (
        mock.patch.object(template, "_render", lambda path, *rest: rendered.add(path) or render(path, *rest)),
        mock.patch.object(planning, "_source", planning._source.__wrapped__),
        mock.patch.multiple(
            backend.gpu, pipeline=note, check_compiles=lambda source, writable, _: note(source, writable)
        ),
        mock.patch.dict(devices.LOADED, webgpu=backend),
        mock.patch.object(devices, "_current", backend),
    ):
        for origin, job in _jobs(backend):  # noqa: B007
            with contextlib.suppress(tw.linalg.LinAlgError):  # results are garbage
                job()
    return [*found.values()]


def _called_in(source: str) -> set[str]:
    """The functions that the entry point reaches. A compiler only parses the others."""
    bodies = dict(re.findall(r"\bfn (\w+)(.*?)(?=\bfn |\Z)", source, re.DOTALL))
    called = ["main"]
    for name in called:
        called += (bodies.keys() & re.findall(r"(\w+)\(", bodies[name])) - {*called}
    return {*called}


def covering(shaders: Sequence[Sample]) -> list[Sample]:
    """A shader or more of each template and library function, and every one with subgroups or f16."""
    chosen = [each for each in shaders if not suits_fxc(each.source)]
    missing = all_parts() - {ONLY_IN_DAWN}.union(*(each.parts for each in chosen))
    while missing:
        chosen.append(max(shaders, key=lambda each: len(each.parts & missing)))
        if not chosen[-1].parts & missing:
            sys.exit(f"No sample has {', '.join(sorted(missing))}. Add a job to tools/shaders/samples.py.")
        missing -= chosen[-1].parts
    return chosen


def _jobs(backend: WebGpuBackend) -> Iterator[tuple[str, Callable[[], object]]]:
    """Named functions that between them launch every shader. The tuning is changed as the iteration goes."""
    gpu = backend.gpu
    gpu.retune(DISCRETE)
    yield MATMUL, partial(_product, 2048)  # large enough for the tile of 8 by 8
    yield "a mid-sized matmul", partial(_product, 1024)
    for name, row in ROWS.items():
        for dtype in row.dtypes if name not in names.HOST_ONLY else ():
            if dtype in _DTYPES or (dtype in backend.dtypes and name in _MOVES):
                yield f"{name} of {dtype}", partial(_run_cases, name, dtype, backend)
    for kernel in microkernels(gpu.tuning, is_software=False):
        yield "a microkernel", partial(kernel.run, backend.upload(np.zeros(2**16, np.float32)))
    yield from _LARGE.items()
    yield "a plugin's kernels", partial(_custom_kernels, backend)
    gpu.retune(DISCRETE._replace(subgroups=True))
    yield from ((f"{name}, with subgroups", job) for name, job in _WORKGROUP_REDUCTIONS.items())
    for support in Float16Support:
        gpu.retune(DISCRETE._replace(float16=support))
        yield f"float16 conversions at level {support.name}", _float16_stores
    gpu.retune(DISCRETE._replace(attention_columns=0))
    yield "an attention without tiles", partial(_attention, 8)
    gpu.retune(DISCRETE._replace(packed_dot=True))
    yield "an int8 matmul", partial(_product, 1024, "int8")
    yield from ((f"a matmul with {bits}-bit weights", partial(_quantized_product, bits)) for bits in (4, 8))
    yield "a matmul with short blocks of weights", partial(_quantized_product, 4, 8)
    gpu.retune(TILE_BASED)
    yield "a tile-based matmul", partial(_product, 1024)
    yield "a tile-based convolution", _LARGE["a convolution"]
    for choice, job in _TUNED.items():
        for option, fields in choices_for(gpu.driver)[choice].items():
            gpu.retune(DISCRETE._replace(**fields))
            yield f"{choice}: {option}", job


def _run_cases(name: str, dtype: tw.DType, backend: WebGpuBackend) -> None:
    for case in value_cases(name, dtype):
        with fallbacks_allowed():
            ENGINE.run_kernel(
                name, map_tensors(lambda x: upload_as(x, backend), case.inputs), case.attrs, backend=backend
            )


def _zeros(*shape: int, dtype: str = "float32") -> tw.Tensor:
    return tw.array(np.zeros(shape, dtype))


def _float16_stores() -> None:
    x = _zeros(8, 8, dtype="float16")
    tw.nextafter(x, x).sum(0)


def _product(side: int, dtype: str = "float32") -> tw.Tensor:
    return _zeros(side, side, dtype=dtype) @ _zeros(side, side, dtype=dtype)


def _quantized_product(bits: int, block: int = 32) -> tw.Tensor:
    values = _zeros(1024, 16, block * bits // 8, dtype="uint8" if bits == 4 else "int8")
    return tw.nn.linear(_zeros(1024, 16 * block), tw.nn.QuantizedWeight(values, _zeros(1024, 16), _zeros(1024, 16)))


def _attention(depth: int) -> tw.Tensor:
    return tw.nn.scaled_dot_product_attention(*(_zeros(1, 4, 512, depth) for _ in "qkv"), is_causal=True)


def _decoding() -> tw.Tensor:
    cache, mask = _zeros(2, 512, 128, dtype="float16"), _zeros(512, dtype="bool")
    return tw.nn.scaled_dot_product_attention(_zeros(8, 1, 128), cache, cache, mask, enable_gqa=True, key_lengths=9)


def _attention_gradient(depth: int) -> object:
    attend = partial(tw.nn.scaled_dot_product_attention, attn_mask=_zeros(512, 512), is_causal=True)
    return tw.grad(lambda x: attend(x, x, x).sum())(_zeros(4, 512, depth))


def _projections() -> list[tw.Tensor]:
    weights = [
        tw.nn.QuantizedWeight(_zeros(n, 16, 16, dtype="uint8"), _zeros(n, 16), _zeros(n, 16)) for n in (24, 8, 8)
    ]
    normed = partial(tw.nn.rms_norm, normalized_shape=512, weight=_zeros(512))
    return tw.jit(lambda x: [tw.nn.linear(normed(x), each) for each in weights])(_zeros(1, 512))


def _optimizer_step() -> None:
    for length in (64, 2**15):
        tw.jit(tw.optim.AdamW([_zeros(length) for _ in range(7)]).step)([_zeros(length) for _ in range(7)])


def _custom_kernels(backend: WebGpuBackend) -> None:
    expression = wgsl_kernel({"f32 int64": "Add(Pair(x, T())[0], Pair()[1])"}, functions="alias Pair = array<T, 2>;")
    whole = wgsl_kernel(
        "@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { out[id.x] = Tanh(x[id.x]); }",
        inputs={"x": "f32"},
        outputs={"out": ("f32", lambda x: (x.shape, x.dtype))},
        grid=lambda: 1,
    )
    whole(x=backend.upload(np.zeros(64, np.float32)))
    for dtype in ("float32", "int64"):
        expression(x=backend.upload(np.zeros(64, dtype)))


_WORKGROUP_REDUCTIONS = {
    "a sum": lambda: _zeros(2, 5000).sum(1),
    "a maximum": lambda: _zeros(2, 5000, dtype="int64").max(1),
    "an argmax": lambda: _zeros(2, 5000).argmax(1),
    "a softmax": lambda: tw.nn.softmax(_zeros(2, 5000)),
    "a layer norm": lambda: tw.nn.layer_norm(_zeros(2, 5000), 5000),
    "a fused softmax": lambda: tw.jit(lambda x: tw.nn.softmax(x * 2) * x)(_zeros(2, 2000)),
    "vectors times matrices": lambda: (_zeros(3, 512) @ _zeros(512, 64), _zeros(64, 512) @ _zeros(512)),
    "a norm and three projections": _projections,
    "a fused sum": lambda: tw.jit(lambda x: tw.sqrt((x * x).sum(1)))(_zeros(2, 5000)),
}
_LARGE = {
    **_WORKGROUP_REDUCTIONS,
    "transposed operands": lambda: [_zeros(side, side).T + _zeros(side) for side in (64, 65)],
    "a broadcast row": lambda: _zeros(64, 64) + _zeros(64),
    "a sum of columns": lambda: _zeros(1024, 1024).sum(0),
    "a sort": lambda: tw.sort(_zeros(5000)),
    "selections": lambda: [
        (tw.top_k(x, 50), tw.argpartition(x, (1, 9)), tw.sort(x))
        for x in (_zeros(9000), _zeros(40_000), _zeros(40_000, dtype="int64"))
    ],
    "long Fourier transforms": lambda: [
        tw.fft.fft(_zeros(length, dtype="complex64")) for length in (3000, 4096, 2**16)
    ],
    "a blocked Cholesky": lambda: tw.linalg.cholesky(_zeros(200, 200)),
    "a blocked inverse": lambda: tw.linalg.inv(_zeros(200, 200, dtype="complex64")),
    "a blocked determinant and its gradient": lambda: tw.grad(tw.linalg.det)(_zeros(200, 200)),
    "QR by panels and by columns": lambda: [tw.linalg.qr(_zeros(*shape)) for shape in ((200, 200), (9000, 2))],
    "a complex matmul": partial(_product, 1024, "complex64"),
    "a bool matmul": partial(_product, 1024, "bool"),
    "an int64 matmul": partial(_product, 1024, "int64"),
    "a convolution": lambda: tw.nn.conv2d(_zeros(4, 64, 18, 18), _zeros(64, 64, 3, 3), padding=1),
    "a transposed convolution": lambda: tw.nn.conv_transpose2d(
        _zeros(4, 64, 9, 9, dtype="float16"), _zeros(64, 64, 3, 3, dtype="float16"), stride=2
    ),
    "a depthwise convolution's gradient": lambda: tw.grad(
        lambda x, weight: tw.nn.conv2d(x, weight, stride=2, groups=8).sum(), argnums=(0, 1)
    )(_zeros(4, 8, 32, 32), _zeros(8, 1, 3, 3)),
    "an attention": partial(_attention, 64),
    "an attention of depth 128": partial(_attention, 128),
    "decoding from a cache": _decoding,
    "attention's gradient": partial(_attention_gradient, 64),
    "Fourier transforms": lambda: [tw.fft.rfft(_zeros(2, length)) for length in (30, 62, 74, 4096)],
    "a fused expression": lambda: tw.jit(lambda x: tw.nn.gelu(x) * tw.sin(x) / tw.logaddexp(x, 1) ** x)(_zeros(2**16)),
    "a fused sum of a long expression": lambda: tw.jit(lambda x: (tw.sin(x) ** x).sum(1) ** x[:, 0])(_zeros(2, 5000)),
    "a fused matmul of a long epilogue": lambda: tw.jit(lambda x: tw.sigmoid(tw.sigmoid(x @ x)))(_zeros(1024, 1024)),
    "independent work": lambda: tw.jit(lambda x, y: (x + 1, x > 0, y[y]))(_zeros(9), _zeros(7, dtype="int32")),
    "an optimizer's step": _optimizer_step,
    "a fused matmul": lambda: tw.jit(lambda x: tw.nn.gelu(x @ x + x[0]))(_zeros(1024, 1024)),
}
_TUNED = {
    "large matmul": partial(_product, 1024),
    "float16 matmul": partial(_product, 1024, "float16"),
    "matrix-vector": lambda: (_zeros(1024, 1024) @ _zeros(1024), _zeros(1024) @ _zeros(1024, 1024)),
    "reductions": lambda: (_zeros(2, 5000).sum(1), _zeros(2, 5000).cumsum(1)),
    "attention": partial(_attention, 64),
    "sort": lambda: [tw.sort(_zeros(length)) for length in (100, 5000)],
}
