"""Each kernel's batching rule, on the conformance kit's cases, against NumPy's result for each example."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import tensorweft as tw
from tensorweft import kernel_names as names
from tensorweft.engine.arguments import map_tensors
from tensorweft.engine.registry import BATCHING
from tensorweft.kernel_names import FAMILIES
from tensorweft.plugin import ENGINE
from tensorweft.testing._cases import ROWS, all_cases, usual_dtype, value_cases
from tensorweft.testing._conformance import _difference, reference
from tensorweft.testing._kernel_check import batches_of
from tensorweft.testing._operands import as_tuple, named_operands, read, upload
from tests.support.helpers import EXHAUSTIVE, check

pytestmark = pytest.mark.filterwarnings("error:vmap")

KERNELS = [name for name in ROWS if names.SIGNATURES[name][0]]
ON_GPU = [names.Assign, names.Correlate, names.MatMul, names.RandomBits, names.Scatter, names.ScatterAdd, names.Take]
ON_GPU += [names.SegmentReduce, names.SparseMatMul]
FLAGGING = (names.Cholesky, names.Solve)


def small(cases, most=2000):
    """Those that differ in more than their layout, and are quick."""
    for case in cases:
        sizes = [np.size(x) for x in named_operands(case.inputs).values()]
        if case.layout == "contiguous" and not case.donate and (EXHAUSTIVE or max(sizes) <= most):
            yield case


def batches(name, case):
    """For each subset of the inputs, three examples of those."""
    keys = [key for key, x in case.inputs.items() if x is not None]
    for count in range(1, len(keys) + 1):
        for subset in itertools.combinations(keys, count):
            with np.errstate(invalid="ignore"):
                stacks = batches_of(name, case.inputs, case.attrs, subset)
            yield stacks


def example(stacks, i):
    return map_tensors(lambda x: x[i, ...], stacks)


def placed(arrays):
    backend = tw.zeros(())._value.backend
    return map_tensors(lambda x: upload(np.asarray(x), backend), arrays)


def kernel(name, case):
    """A function of the inputs that differ from the case's."""
    shared = placed(case.inputs)
    return lambda changed: as_tuple(ENGINE.run_kernel(name, shared | changed, case.attrs))


def compare_with_numpy(name, case):
    for stacks in batches(name, case):
        results = list(map(read, tw.vmap(kernel(name, case))(placed(stacks))))
        for i in range(3):
            member = replace(case, inputs={**case.inputs, **example(stacks, i)})
            with np.errstate(all="ignore"):
                expected, got = reference(name, member), [x[i, ...] for x in results]
                assert [(x.shape, x.dtype) for x in got] == [
                    (x.shape, dtype._stored) for x, dtype in zip(expected.results, expected.dtypes, strict=True)
                ], (case.label, list(stacks))
                assert _difference(name, member, got, expected) is None, (case.label, list(stacks))


@pytest.mark.completeness
def test_only_kernels_of_integers_are_left_to_their_decompositions():
    BATCHING.load_built_ins()
    assert set(KERNELS) - set(BATCHING) == {names.NonZero, names.RandomBits}, "Add a rule in tensorweft/batching/."


@pytest.mark.parametrize("name", KERNELS)
def test_a_rule_agrees_with_numpy(cpu, name):
    for dtype in ROWS[name].dtypes if EXHAUSTIVE else [usual_dtype(name)]:
        if name != names.SearchSorted or dtype.kind == "f":  # a rotated table is not sorted
            for case in small(all_cases(name, dtype)):
                if name != names.Assert or not np.any(case.inputs["mask"]):  # a rotated mask bares other elements
                    compare_with_numpy(name, case)


@pytest.mark.parametrize("name", sorted(set(KERNELS) - names.HOST_ONLY) if EXHAUSTIVE else ON_GPU)
def test_a_rule_agrees_with_numpy_on_the_gpu(gpu, name):
    cases = small((all_cases if EXHAUSTIVE else value_cases)(name, usual_dtype(name)))
    for case in itertools.islice(cases, None if EXHAUSTIVE else 1):
        if case.attrs.get("dtype") not in (tw.float64, tw.complex128):
            compare_with_numpy(name, case)


@pytest.mark.parametrize("name", KERNELS)
def test_the_count_of_kernels_is_the_same_for_any_batch_and_nesting_agrees(cpu, name):
    case = next(value_cases(name, usual_dtype(name)))
    mapped = tw.vmap(kernel(name, case))
    for stacks in batches(name, case):
        flat, counts = mapped(placed(stacks)), set()
        for picks in ([0, 1], [2, 0, 1, 1, 2, 0, 0], []):
            given = placed(map_tensors(lambda x, picks=picks: x[picks], stacks))
            with tw.profile() as seen:
                results = mapped(given)
            counts.add(len(seen.kernels) if picks else max(counts))
            for got, want in zip(results, flat, strict=True):
                assert (got.shape, got.dtype) == ((len(picks), *want.shape[1:]), want.dtype)
        assert len(counts) == 1
        grid = np.array([[0, 1, 2], [2, 2, 0]])
        nested = tw.vmap(mapped)(placed(map_tensors(lambda x, grid=grid: x[grid], stacks)))
        for got, want in zip(nested, flat, strict=True):
            check(got, want.numpy()[grid], *(1e-5, 1e-6) * (got.dtype.kind in "fc"))


@pytest.mark.parametrize("name", [name for name in KERNELS if usual_dtype(name).kind in "fc"])
def test_gradients_agree_with_a_loop_in_either_order(cpu, name):
    case = next(value_cases(name, usual_dtype(name)))
    rng, least = np.random.default_rng(0), 1.5 if name == names.Acosh else 0.1

    def tame(x):
        """In place of edge values, whose gradients overflow."""
        return rng.uniform(least, least + 0.8, x.shape).astype(x.dtype) if x.dtype.kind in "fc" else x

    if FAMILIES[name] not in ("factorization", "fft", "linalg", "signal"):
        case = replace(case, inputs=map_tensors(tame, case.inputs))
    run, shared = kernel(name, case), placed(case.inputs)

    def is_inexact(x):
        return x is not None and (x[0] if isinstance(x, list) else x).dtype.kind in "fc"

    def loss(inexact, others):
        parts = [tw.real(y * tw.conj(y)).ravel() for y in run(inexact | others) if y.dtype.kind in "fc"]
        return sum(((part * tw.cos(tw.arange(part.size))).sum() for part in parts), tw.zeros(()))

    def split(inputs):
        return [{key: x for key, x in inputs.items() if is_inexact(x) == wanted} for wanted in (True, False)]

    for stacks in batches(name, case):
        given = split(shared | placed(stacks))
        axes = tuple({key: 0 if key in stacks else None for key in part} for part in given)
        loop = [tw.grad(loss)(*split(shared | placed(example(stacks, i)))) for i in range(3)]
        each = tw.vmap(tw.grad(loss), axes)(*given)
        whole = tw.grad(lambda *parts, axes=axes: tw.vmap(loss, axes)(*parts).sum())(*given)
        for key, x in named_operands(each).items():
            want = np.stack([named_operands(grads)[key].numpy() for grads in loop])
            scale = np.abs(want).max(initial=0)
            assert np.isfinite(scale)
            check(x, want, 1e-4, 1e-5 * scale)
            total = want if key.partition("[")[0] in stacks else want.sum(0)
            check(named_operands(whole)[key], total, 1e-4, 1e-5 * scale)
