"""The workloads on which the libraries are compared. Each library turns a workload's `op` into its own calls."""

import math
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]

SIDE, CHAIN_PAIRS, SMALL_PAIRS, HEADS, LEARNING_RATE = 2048, 5, 50, 4, 0.01
TOKENS, CONTEXT = 128, 64
STEPS = ("mlp_step", "transformer_step")
MODELS = ("minilm", "resnet", "decode")
ROOFLINE, ALIGNED = YARDSTICKS = "roofline", "aligned"
"""The names of the reference times for our targets. They are measured in the same rounds as the libraries."""
_DECODER_WEIGHTS = 6 * 12 * 768**2 + 50257 * 768  # distilgpt2's matrices
CHECKED_RUN = 3
"""Which run of a training step has its loss checked. That loss depends on the earlier runs' updates."""


class Workload(NamedTuple):
    name: str
    op: str
    shapes: tuple[Shape, ...]
    flops: int = 0
    exponentials: int = 0
    dtype: str = "float32"
    like: str = ""
    """The name of a workload with aligned sizes, whose FLOP rate this one should come close to."""
    is_memory_bound: bool = False
    """Whether the roofline target applies."""

    @property
    def bytes_read(self) -> int:
        elements = _DECODER_WEIGHTS if self.op == "decode" else sum(map(math.prod, self.shapes))
        return elements * np.dtype(self.dtype).itemsize

    @property
    def reads_result(self) -> bool:
        """Whether the clock runs until the result is on the host, or else until the GPU has finished."""
        return self.op in (*STEPS, *MODELS) or self.op.startswith("small_")


def _matmul(name: str, *lengths: int, op: str = "matmul", **options: object) -> Workload:
    *batch, rows, depth, columns = lengths
    a = (depth, rows) if op == "matmul_at" else (rows, depth)
    b = (columns, depth) if op == "matmul_bt" else (depth, columns)
    return Workload(f"matmul {name}", op, ((*batch, *a), (*batch, *b)), 2 * math.prod(lengths), **options)


def _streaming(name: str, op: str, *shapes: Shape, exponentials: int = 0) -> Workload:
    return Workload(name, op, shapes or ((SIDE, SIDE),), exponentials=exponentials, is_memory_bound=True)


def _mlp(name: str, batch: int, inputs: int, hidden: int) -> Workload:
    return Workload(name, "mlp_step", ((batch, inputs), (batch, 10), (inputs, hidden), (hidden,), (hidden, 10), (10,)))


_CONV = (4, 64, 56, 56), (64, 64, 3, 3)
_LAYER = ((64, 64),) * 4 + ((64, 256), (256, 64))

WORKLOADS = [
    *(_matmul(str(side), side, side, side) for side in (256, 512, 1024, 2048)),
    _matmul("1023 x 1025 x 1021", 1023, 1025, 1021, like="matmul 1024"),
    _matmul("1024, a transposed", 1024, 1024, 1024, op="matmul_at", like="matmul 1024"),
    _matmul("1024, b transposed", 1024, 1024, 1024, op="matmul_bt", like="matmul 1024"),
    _matmul("16 x 2048 x 2048", 16, SIDE, SIDE),
    _matmul("64 x 16384 x 64", 64, 16384, 64),
    _matmul("32 of 128", 32, 128, 128, 128),
    _matmul("512, float16", 512, 512, 512, dtype="float16"),
    _matmul("1024, float16", 1024, 1024, 1024, dtype="float16"),
    _matmul("2048 x 2048 x 1", SIDE, SIDE, 1, is_memory_bound=True),
    _matmul("1 x 2048 x 2048", 1, SIDE, SIDE, is_memory_bound=True),
    Workload("conv2d 3 x 3, 4 x 64 x 56 x 56", "conv2d", _CONV, 2 * 4 * 56**2 * 64**2 * 9, like="matmul 1024"),
    Workload("attention 8 x 512 x 64", "attention", ((8, 512, 64),) * 3, 4 * 8 * 512**2 * 64, 8 * 512**2),
    _streaming("softmax", "softmax", exponentials=SIDE**2),
    _streaming("layer norm", "layer_norm", (SIDE, SIDE), (SIDE,), (SIDE,)),
    _streaming("sum of each column", "sum_0"),
    _streaming("sum of each row", "sum_1"),
    _streaming("sum of all", "sum"),
    _streaming("add", "add", *[(SIDE, SIDE)] * 2),
    _streaming("10 elementwise ops", "chain", *[(SIDE, SIDE)] * 3),
    Workload("sort 262144", "sort", ((2**18,),)),
    Workload("cumsum of 256 rows of 1024", "cumsum", ((256, 1024),)),
    Workload("100 small ops, eager", "small_eager", ((256,),) * 3),
    Workload("100 small ops, compiled", "small_compiled", ((256,),) * 3),
    _mlp("MLP step 64-128-10", 32, 64, 128),
    _mlp("MLP step 784-256-10", 128, 784, 256),
    Workload("transformer step", "transformer_step", ((4, 32, 64), (4, 32, 16), *_LAYER * 2, (64, 16))),
    Workload("MiniLM, 128 tokens", "minilm", ()),
    Workload("ResNet-18, one picture", "resnet", ()),
    Workload("distilgpt2, one token", "decode", (), is_memory_bound=True),
]
_LARGE = 8192, 8192
LARGE_WORKLOADS = [
    _matmul("4096", 4096, 4096, 4096),
    _matmul("4096, float16", 4096, 4096, 4096, dtype="float16"),
    _matmul("8192 x 8192 x 1", *_LARGE, 1, is_memory_bound=True),
    _matmul("1 x 8192 x 8192", 1, *_LARGE, is_memory_bound=True),
    _streaming("softmax, 8192 x 8192", "softmax", _LARGE, exponentials=math.prod(_LARGE)),
    _streaming("layer norm, 8192 x 8192", "layer_norm", _LARGE, _LARGE[1:], _LARGE[1:]),
    _streaming("sum of each column, 8192 x 8192", "sum_0", _LARGE),
    _streaming("sum of each row, 8192 x 8192", "sum_1", _LARGE),
    _streaming("add, 8192 x 8192", "add", _LARGE, _LARGE),
]
"""Workloads for real GPUs. The ordinary ones fit in a GPU's cache, and finish faster than Python can call them."""
BY_NAME = {workload.name: workload for workload in WORKLOADS}


def operands(workload: Workload) -> list[np.ndarray]:
    """Seeded normal draws. A step's second operand is its labels, and those after it are parameters."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in workload.shapes]
    if workload.op in STEPS:
        arrays[1] = arrays[1] == arrays[1].max(-1, keepdims=True)
        arrays[2:] = [x / math.sqrt(len(x)) for x in arrays[2:]]
    if workload.op.startswith("small_") or workload.op == "chain":
        arrays[1] = 1 + arrays[1] / 100  # the factor
    return [x.astype(workload.dtype) for x in arrays]


def check(library: str, workload: Workload, got: np.ndarray, want: np.ndarray) -> None:
    """Check a result relative to its largest element. The tolerance allows for uncompensated sums, also in float16."""
    got, want = np.ravel(got).astype(float), np.ravel(want)
    error = np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else math.inf
    if not error <= (3e-2 if workload.dtype == "float16" else 2e-4):
        raise AssertionError(f"{library}'s result of {workload.name} is off by {error:.2g} of its largest element")
