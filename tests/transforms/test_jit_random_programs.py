"""Random programs give the same values and gradients eagerly, under jit and in JAX.

A program is drawn a step at a time while it runs, so that no step hangs on a rounding that two engines may do
differently. Most values then have to agree exactly.
"""

import operator
import os
from typing import NamedTuple

import numpy as np
from hypothesis import given, strategies as st

import tensorweft as tw
from tests.ops.indexing.test_random_writes import quickly
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    EPSILON,
    EXHAUSTIVE,
    FLOATS,
    IN_PAGE,
    INF,
    NAN,
    check,
    on_host,
    rounded,
    sample,
    widened,
)

DTYPES = ["float32"] * 8 + [name for name in ALL_GPU_DTYPES if name not in ("uint64", "complex64")]
EXAMPLES = int(os.environ.get("TENSORWEFT_TEST_PROGRAMS", 400 if EXHAUSTIVE else 12 if IN_PAGE else 48))


def key(x, n):
    parts = [slice(None), slice(1, None), slice(None, None, -1), slice(None, None, 2), slice(-1), 0, -1, None]
    return (*(parts[n // 8**i % 8] if length > 1 else slice(None) for i, length in enumerate(x.shape[:2])), ...)


def axis(x, n):
    return n % x.ndim if x.ndim else None


def axes(x, n):
    return tuple(i for i in range(x.ndim) if (n + 1) >> i & 1)


def plain(function):
    return lambda xp, n, *operands: function(*operands)


def named(name):
    return lambda xp, n, *operands: getattr(xp, name)(*operands)


# By how they treat a rounding: name -> (the kinds of dtype, the count of operands, function(xp, n, *operands)).
MOVES = {
    "transpose": ("biuf", 1, lambda xp, n, a: xp.moveaxis(xp.atleast_1d(a), 0, n % max(a.ndim, 1))),
    "reshape": ("biuf", 1, lambda xp, n, a: a.reshape(a.shape[::-1] if n % 2 else (-1, *a.shape[-1:]))),
    "broadcast": ("biuf", 1, lambda xp, n, a: xp.broadcast_to(a, (2, *a.shape))),
    "flip": ("biuf", 1, lambda xp, n, a: xp.flip(a, axes(a, n))),
    "concatenate": ("biuf", 1, lambda xp, n, a: xp.concatenate([xp.atleast_1d(a), xp.atleast_1d(a)[:1]])),
    "take": ("biuf", 1, lambda xp, n, a: xp.take(a, np.int32([0, -1, 0]), axis(a, n))),
    "negative": ("iuf", 1, plain(operator.neg)),
}
ARITHMETIC = {
    "add": ("iuf", 2, plain(operator.add)),
    "subtract": ("iuf", 2, plain(operator.sub)),
    "multiply": ("iuf", 2, plain(operator.mul)),
    "numbers": ("iuf", 1, lambda xp, n, a: (n % 3 + 1) * a - 1),
    "square": ("iuf", 1, lambda xp, n, a: a * a),
    "enlarge": ("iuf", 1, lambda xp, n, a: a * 127 * 113),
}
SUMS = {
    "sum": ("iuf", 1, lambda xp, n, a: xp.sum(a, axes(a, n), keepdims=n % 3 > 0).astype(a.dtype)),
    "centre": ("iuf", 1, lambda xp, n, a: a - xp.sum(a, axis(a, n), keepdims=True).astype(a.dtype)),
    "matmul": ("if", 2, lambda xp, n, a, b: (xp.atleast_2d(a) @ xp.atleast_2d(b).mT).astype(a.dtype)),
}
SMOOTH = {
    "tanh": ("f", 1, named("tanh")),
    "exp": ("f", 1, lambda xp, n, a: xp.exp(a / 8)),
    "sqrt": ("f", 1, lambda xp, n, a: xp.sqrt(a * a + 1)),
    "divide": ("f", 2, lambda xp, n, a, b: a / (b * b + 2)),
    "mean": ("f", 1, lambda xp, n, a: xp.mean(a, axes(a, n), keepdims=n % 2 > 0)),
}
JUMPS = {
    "less": ("biuf", 2, plain(operator.lt)),
    "equal": ("biuf", 2, plain(operator.eq)),
    "where": ("biuf", 2, lambda xp, n, a, b: xp.where(a > b, b, a)),
    "mask": ("iuf", 2, lambda xp, n, a, b: xp.where(b != 0, a, n % 5)),
    "maximum": ("biuf", 2, named("maximum")),
    "relu": ("iuf", 1, lambda xp, n, a: xp.maximum(a, 0)),
    "isnan": ("f", 1, named("isnan")),
    "isfinite": ("f", 1, named("isfinite")),
    "max": ("biuf", 1, lambda xp, n, a: xp.max(a, axes(a, n), keepdims=n % 3 > 0)),
    "argmin": ("iuf", 1, lambda xp, n, a: xp.argmin(a, axis(a, n)).astype("int32")),
    "any": ("biuf", 1, lambda xp, n, a: xp.any(a, axes(a, n))),
    "xor": ("biu", 2, plain(operator.xor)),
    "shift": ("iu", 1, lambda xp, n, a: (a << n % 7) >> n % 5),
    "modulo": ("iu", 1, lambda xp, n, a: a % (n % 7 + 2) + a // 3),
    "cast": ("biuf", 1, lambda xp, n, a: a.astype(DTYPES[n % len(DTYPES)])),
}
VIEWS = [
    lambda xp, n, a: a[key(a, n)],
    lambda xp, n, a: a[key(a, n)],
    lambda xp, n, a: xp.moveaxis(xp.atleast_1d(a), 0, n % max(a.ndim, 1)),
    lambda xp, n, a: xp.flip(xp.atleast_1d(a), axes(a, n)),
    lambda xp, n, a: xp.array_split(xp.atleast_1d(a), 2, -1)[0],
    lambda xp, n, a: a.reshape((*a.shape[:-1], -1, 1 if a.shape[-1] % 2 else 2)) if a.ndim else a[None],
]
"""Each is a view whatever its operand's strides. The results of `MOVES` are copied."""
WRITES = {"assign": ("biuf", 2, None), "assign a part": ("biuf", 2, None), "add in place": ("iuf", 2, None)}
STEPS = {**ARITHMETIC, **SUMS, **SMOOTH, **JUMPS, **MOVES, **WRITES, "view": ("biuf", 1, None)}


def view(xp, n, a):
    return VIEWS[n % len(VIEWS)](xp, n, a)


def is_int(x):
    return x.dtype.kind in "iu"


class Input(NamedTuple):
    shape: tuple
    dtype: str
    extreme: bool

    def array(self, seed):
        """Small whole numbers; or, if extreme, any integers, and some NaN and infinities."""
        if self.dtype == "bool" or (self.extreme and self.dtype not in FLOATS):
            return sample(self.shape, self.dtype, seed)
        choices = [0, 1, 2, 3, *[-1, -2, -3] * ("uint" not in self.dtype), *[NAN, INF, -INF] * self.extreme]
        return rounded(np.random.default_rng(seed).choice(choices, self.shape), self.dtype)


class Program(NamedTuple):
    inputs: list
    steps: list
    """(name, a number that sets its options, *the positions of its operands). Each but a write adds a value."""
    outputs: list
    rounded: list
    """The values that may differ by roundings."""
    finite: bool

    def arrays(self, seed=0):
        return [each.array(seed + i) for i, each in enumerate(self.inputs)]

    def __call__(self, xp, *xs):
        """The outputs, and the arguments as the program leaves them."""
        machine = (MutableTensors if xp is tw else Values)(xp, xs)
        for step in self.steps:
            machine.step(*step)
        return [machine.read(i) for i in (*self.outputs, *range(len(xs)))]

    def loss(self, xp, floats, xs):
        results = self(xp, *(floats.get(i, x) for i, x in enumerate(xs)))[: len(self.outputs)]
        weights = [np.resize(np.float32([1, -2, 0.5]), y.shape) for y in results]
        return sum((y.astype("float32") * weight).sum() for y, weight in zip(results, weights, strict=True))

    def gradients(self, xp, grad, xs):
        floats = {i: x for i, x in enumerate(xs) if self.inputs[i].dtype in FLOATS}
        return list(grad(lambda floats: self.loss(xp, floats, xs))(floats).values())


class MutableTensors:
    """Runs steps on tensors, with their own views and writes."""

    def __init__(self, xp, xs):
        self.xp, self.values, self.parents = xp, list(xs), {}

    def read(self, i):
        return self.values[i]

    def write(self, i, index, update):
        self.values[i][index] = update

    def add(self, i, update):
        self.values[i] += update

    def root(self, i):
        return self.root(self.parents[i][0]) if i in self.parents else i

    def step(self, name, n, *positions):
        i, (a, *others) = positions[0], map(self.read, positions)
        if name == "view":
            self.parents[len(self.values)] = i, n
            self.values.append(view(self.xp, n, a))
        elif name == "add in place":
            self.add(i, others[0])
        elif name == "assign":
            self.write(i, ..., others[0])
        elif name == "assign a part":
            self.write(i, key(a, n), self.xp.flip(self.xp.broadcast_to(others[0], a.shape))[key(a, n)])
        else:
            result = STEPS[name][2](self.xp, n, a, *others)
            self.values.append(result.copy() if name in MOVES else result)


class Values(MutableTensors):
    """The same on arrays that never change."""

    def read(self, i):
        from jax.lax import optimization_barrier  # XLA aborts the process if it simplifies a flip of a scatter

        parent, n = self.parents.get(i, (None, None))
        return optimization_barrier(self.values[i] if parent is None else view(self.xp, n, self.read(parent)))

    def write(self, i, index, update):
        whole = self.read(i).at[index].set(update)
        if i in self.parents:
            parent, n = self.parents[i]
            old = self.read(parent)
            positions = view(np, n, np.arange(old.size).reshape(old.shape))
            return self.write(parent, ..., old.ravel().at[positions].set(whole).reshape(old.shape))
        self.values[i] = whole

    def add(self, i, update):
        self.write(i, ..., self.read(i) + update)


class Known(NamedTuple):
    """What is known of a value, as a program is drawn."""

    shape: tuple
    dtype: tw.DType
    exact: bool
    finite: bool
    largest: float
    """Among the finite elements, in magnitude."""
    negative: bool

    @classmethod
    def of(cls, x, exact):
        numbers = widened(x.numpy()).astype(float)
        finite = np.isfinite(numbers)
        return cls(x.shape, x.dtype, exact, finite.all(), np.abs(numbers[finite]).max(initial=0), (numbers < 0).any())


def broadcast(*shapes):
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def stays_exact(name, n, *operands):
    """Whether all engines agree on a step's result exactly. None if they may differ by more than roundings."""
    a, b, dtype = operands[0], operands[-1], tw.result_type(*(x.dtype for x in operands))
    exact, largest = a.exact and b.exact, max(a.largest, b.largest)
    shape = broadcast(a.shape[:-2], b.shape[:-2]) if name == "matmul" else broadcast(a.shape, b.shape)
    if shape is None or any(x.dtype.kind not in STEPS[name][0] for x in operands):
        return None
    if name == "matmul" and (a.dtype != b.dtype or a.shape[-1:] != b.shape[-1:]):
        return None
    if name in WRITES and (a.dtype != b.dtype or shape != a.shape):
        return None
    if name in MOVES or name == "view" or name.startswith("assign"):
        return exact if len(shape) < 4 else None
    if name == "cast":
        dtype = tw.result_type(DTYPES[n % len(DTYPES)])
        if dtype.kind in "iu" and a.dtype.kind == "f":  # out of range, that is undefined
            return (exact and a.finite and largest < 128 and not a.negative) or None
    if dtype.kind != "f":
        return exact or None
    if any(is_int(x) and x.largest > 2**24 for x in operands) or largest > 1e12:
        return None
    if name in JUMPS:
        return exact or None
    if name not in SMOOTH and exact and (largest <= 200 or (dtype.itemsize == 2 and name not in SUMS)):
        return True
    products = name in ("multiply", "matmul") and not (a.finite and b.finite)  # 0 or nearly 0, times infinity
    return False if dtype == "float32" and largest <= 16 and name != "enlarge" and not products else None


@st.composite
def programs(draw):
    lengths = draw(st.lists(st.sampled_from([3, 4, 2, 1, 5, 8, 33]), min_size=3, max_size=3))
    shapes = [lengths[1:], lengths, lengths[2:], [lengths[1], 1], [lengths[0], 1, lengths[2]], []]
    usual = draw(st.sampled_from(DTYPES))
    one_input = st.builds(
        Input,
        st.sampled_from([tuple(shape) for shape in shapes]),
        st.sampled_from([usual] * 3 * len(DTYPES) + DTYPES),
        st.sampled_from([False, False, False, True]),
    )
    inputs = draw(st.lists(one_input, min_size=1, max_size=4))
    machine = MutableTensors(tw, [tw.array(each.array(i), device="cpu") for i, each in enumerate(inputs)])
    steps, inexact, finite = [], set(), not any(each.extreme and each.dtype in FLOATS for each in inputs)
    for _ in range(draw(st.sampled_from(range(1, 15)))):
        known = [Known.of(x, machine.root(i) not in inexact) for i, x in enumerate(machine.values)]
        recent = list(range(len(known)))[::-1]
        first, n = draw(st.sampled_from(recent[:1] * len(recent) + recent)), draw(st.integers(0, 63))
        allowed = {}
        for name, (_, count, _) in STEPS.items():
            for positions in [(first, second) for second in recent[::-1]] if count == 2 else [(first,)]:
                if (exact := stays_exact(name, n, *(known[i] for i in positions))) is not None:
                    allowed.setdefault(name, []).append((positions, exact))
        if not allowed:
            break
        common = [name for name in allowed if name in ("add", "multiply", "view", "matmul", *WRITES)]
        name = draw(st.sampled_from([*allowed, *common, *common]))
        positions, exact = draw(st.sampled_from(allowed[name]))
        steps.append((name, n, *positions))
        machine.step(*steps[-1])
        changed = machine.root(first if name in WRITES else len(machine.values) - 1)
        if not exact:
            inexact.add(changed)
        finite = finite and bool(tw.isfinite(machine.values[changed]).all())
    count = len(machine.values)
    outputs = [count - 1, *draw(st.lists(st.integers(0, count - 1), max_size=2))]
    return Program(inputs, steps, outputs, [i for i in range(count) if machine.root(i) in inexact], finite)


@on_host
def by_jax(program):
    """Pairs of an array and the name of its dtype. bfloat16 travels as float32, since a page has no such dtype."""
    import jax

    def portable(x):
        return np.asarray(x, np.float32 if x.dtype.name == "bfloat16" else None), x.dtype.name

    def both(*xs):
        return program(jax.numpy, *xs), program.gradients(jax.numpy, jax.grad, xs)

    with jax.enable_x64():
        options = {"xla_allow_excess_precision": False, "xla_backend_optimization_level": 0}
        return [list(map(portable, xs)) for xs in jax.jit(both, compiler_options=options)(*program.arrays())]


def check_close(got, want, tolerance):
    numbers = widened(want)
    check(got, want, tolerance, tolerance * (1 + np.abs(numbers[np.isfinite(numbers)]).max(initial=0)))


def check_values(program, results, wanted):
    for i, got, want in zip([*program.outputs, *range(len(program.inputs))], results, wanted, strict=True):
        check_close(got, want, 1e-4) if i in program.rounded else check(got, want)


def compare(program):
    def tensors(seed=0):
        return list(map(tw.array, program.arrays(seed)))

    def gradients(*xs):
        return program.gradients(tw, tw.grad, xs)

    values, slopes = ([rounded(*pair) for pair in pairs] for pairs in by_jax(program))
    check_values(program, program(tw, *tensors()), values)

    jitted, xs = tw.jit(lambda *xs: program(tw, *xs)[: len(program.outputs)]), tensors()
    jitted(*tensors(10))
    results = jitted(*xs)
    jitted(*tensors(20))  # which must leave the earlier results alone
    check_values(program, [*results, *xs], values)

    casts = [DTYPES[n % len(DTYPES)] for name, n, *_ in program.steps if name == "cast"]
    used = {*casts, *(each.dtype for each in program.inputs)}
    tolerance = max([1e-4, *(8 * EPSILON[name] for name in used & set(FLOATS))])
    for eager, got, want in zip(gradients(*tensors()), tw.jit(gradients)(*tensors()), slopes, strict=True):
        check_close(got, rounded(eager.numpy(), eager.dtype.name), tolerance)
        if program.finite:  # JAX has other slopes at NaN
            check_close(eager, want, tolerance)


@quickly(EXAMPLES)
@given(programs())
def test_on_the_cpu(cpu, program):
    compare(program)


@quickly(EXAMPLES if EXHAUSTIVE else EXAMPLES // 4)
@given(programs())
def test_on_the_gpu(gpu, program):
    compare(program)
