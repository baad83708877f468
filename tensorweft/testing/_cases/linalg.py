"""Products, factorizations and Fourier transforms."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine import dtypes
from tensorweft.engine.promotion import real_dtype
from tensorweft.engine.shapes import Shape
from tensorweft.testing._case import ANY, Case, Row, Tolerance, largest, of_kinds
from tensorweft.testing._cases.reductions import tolerance_of_sums
from tensorweft.testing._data import Array, Data, widened


def _product(label: str, data: Data, a: Array, b: Array) -> Case:
    return Case(label, {"a": a, "b": b}, {"dtype": data.dtype}, tolerance_of_sums(names.MatMul))


def _products(name: str, data: Data) -> Iterator[Case]:
    # With few terms, a product of bools has both values.
    case = _product("matrices", data, data.random(9, 5), data.random(5, 11))
    yield case
    if data.dtype is dtypes.int8 or (data.kind == "f" and data.dtype.itemsize == 2):
        wide = dtypes.int32 if data.kind == "i" else dtypes.float32
        yield replace(case, label=f"matrices, in {wide}", attrs={"dtype": wide})
    if data.kind == "f":
        yield _product("NaN and infinities", data, data.spoiled(data.random(9, 5)), data.ties(5, 11))


def _product_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _product("batches that broadcast", data, data.random(2, 1, 9, 5), data.random(3, 5, 11)).as_views()
    yield _product("a broadcast view", data, np.broadcast_to(data.random(5), (9, 5)), data.random(5, 11))
    for label, (rows, depth, columns) in {
        "several tiles": (131, 67, 133),
        "whole tiles": (128, 64, 128),
        "a row": (1, 300, 67),
        "a column": (67, 300, 1),
        "a long contraction": (2, 70_001, 3),
        "an outer product": (9, 1, 11),
        "an empty contraction": (3, 0, 4),
        "no rows": (0, 3, 4),
    }.items():
        yield _product(label, data, data.random(rows, depth), data.random(depth, columns))


def _correlations(name: str, data: Data) -> Iterator[Case]:
    for first, second in ((37, 5), (4, 37), (1, 1), (5003, 301)):
        short, long = sorted((first, second))
        runs = {"full": (0, long + short - 1), "same": ((short - 1) // 2, long), "valid": (short - 1, long - short + 1)}
        inputs = {"a": data.random(first), "b": data.random(second)}
        for label, (start, size) in runs.items():
            attrs = {"start": start, "size": size}
            case = Case(f"{first} by {second}, {label}", inputs, attrs, tolerance_of_sums(name))
            yield from (case, *case.as_views()) if (first, label) == (37, "full") else (case,)
    if data.kind == "f":
        inputs = {"a": data.spoiled(data.random(5, 9)).ravel(), "b": data.random(3)}
        yield Case("NaN and infinities", inputs, {"start": 0, "size": 47}, tolerance_of_sums(name))


def _transform(name: str, data: Data, shape: Shape, axis: int, norm: str = "backward", inverse: bool = False) -> Case:
    """`shape` is that of the signal, of which IRFFT gets half the spectrum."""
    length = shape[axis]
    known = {"axis": axis, "norm": norm, "inverse": inverse, "length": length}
    x = data.random(*shape)
    if name == names.IRFFT:
        x = x.take(range(length // 2 + 1), axis)
    attrs = {key: known[key] for key in names.SIGNATURES[name][1]}
    return Case(f"shape {shape}", {"x": x}, attrs, Tolerance(16, largest, signed_zeros=False))


def _transforms(name: str, data: Data) -> Iterator[Case]:
    for norm, inverse in itertools.product(("backward", "ortho", "forward"), (False, True)):
        yield _transform(name, data, (3, 15 if inverse else 16), 1, norm, inverse)


def _transform_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from _transform(name, data, (3, 12, 5), 1).as_views()
    yield _transform(name, data, (0, 8), 1)
    for length in (1, 2, 31, 97, 360, 1009, 4096):
        yield _transform(name, data, (length,), 0)


def _adjoint(x: Array) -> Array:
    return x.conj().swapaxes(-1, -2)


def _matrices(data: Data, *shape: int) -> Array:
    """Dense, with singular values from 0.6 to 1.6: so the results are well determined, and elimination must pivot."""
    x = widened(data.random(*shape))
    if not x.size:
        return x
    u, values, vh = np.linalg.svd(x, full_matrices=False)
    shaped: Array = (u * np.geomspace(0.6, 1.6, values.shape[-1])) @ vh
    return shaped


def _of_qr(*factors: Array) -> dict[str, Array]:
    *q, r = factors
    return {"abs(r)": np.abs(r), "r^H r": _adjoint(r) @ r} | ({"q r": q[0] @ r, "q^H q": _gram(q[0])} if q else {})


def _of_eig(values: Array, vectors: Array | None = None) -> dict[str, Array]:
    found = {f"sorted {part.__name__}(values)": np.sort(part(values)) for part in (np.real, np.imag, np.abs)}
    if vectors is not None:
        found["the vectors' lengths"] = np.linalg.norm(vectors, axis=-2)
        found["v diag(values) inv(v)"] = vectors * values[..., None, :] @ np.linalg.pinv(vectors)
    return found


def _of_eigh(values: Array, vectors: Array) -> dict[str, Array]:
    product = vectors * values[..., None, :] @ _adjoint(vectors)
    return {"the values": values, "v diag(values) v^H": product, "v^H v": _gram(vectors)}


def _of_svd(u: Array, values: Array, vh: Array) -> dict[str, Array]:
    count = values.shape[-1]
    product = u[..., :count] * values[..., None, :] @ vh[..., :count, :]
    return {"the values": values, "u diag(values) vh": product, "u^H u": _gram(u), "vh vh^H": _gram(_adjoint(vh))}


def _gram(x: Array) -> Array:
    product: Array = _adjoint(x) @ x
    return product


def _factorings(label: str, name: str, data: Data, *shape: int) -> Iterator[Case]:
    """A case for each mode of the kernel. Kernels that take only square matrices get the rows' count for both axes."""
    if name not in (names.PseudoInverse, names.QR, names.SVD):
        shape = (*shape[:-1], shape[-2])
    x = _matrices(data, *shape)
    hermitian, square = x @ _adjoint(x), shape[-1] == shape[-2]
    scale = (lambda result, **_: 1 + np.abs(result)) if name == names.SlogDet else largest
    tolerance = Tolerance(32 + 4 * max(shape[-2:]), scale, signed_zeros=False)

    def case(x: Array, invariants: Any = None, others: Any = (), **attrs: Any) -> Case:
        return Case(
            label, {"a" if name == names.Solve else "x": data.of(x), **dict(others)}, attrs, tolerance, invariants
        )

    match name:
        case names.Cholesky:
            yield case(np.tril(hermitian))  # the upper triangle is not to be read
        case names.Solve:
            yield case(x, others={"b": data.random(*shape[:-1], 3)})
        case names.QR:
            yield from (case(x, _of_qr, mode=mode) for mode in ("reduced", "complete", "r"))
        case names.Eig:
            yield from (case(x, _of_eig, vectors=vectors) for vectors in (True, False))
        case names.Eigh:
            yield case(np.tril(hermitian), _of_eigh, vectors=True, upper=False)
            yield case(np.triu(hermitian), vectors=False, upper=True)
        case names.SVD:
            yield from (case(x, _of_svd, vectors=True, full_matrices=full, hermitian=False) for full in (True, False))
            yield case(hermitian if square else x, vectors=False, full_matrices=False, hermitian=square)
        case names.PseudoInverse:
            for cutoff in (1e-5, 0.4):
                yield case(x, others={"tolerance": Data(real_dtype(data.dtype)).of(cutoff)}, hermitian=False)
        case _:
            yield case(x)


def _factoring_values(name: str, data: Data) -> Iterator[Case]:
    yield from _factorings("a batch", name, data, 2, 3, 5, 5)
    # The first matrix is singular, and elimination finds that without a rounding.
    x = data.of([[[1, 2, 0], [2, 4, 0], [0, 0, 1]], [[4, 0, 0], [0, 2, 1], [0, 1, 1]]])
    close = Tolerance(32, largest, signed_zeros=False)
    if name in (names.Adjugate, names.Det, names.SlogDet):
        yield Case("a singular matrix", {"x": x}, {}, close)
    elif name == names.Solve:
        inputs = {"a": x, "b": data.random(2, 3, 2)}
        yield Case("a singular matrix", inputs, {}, close, lambda x, flag: {"the other": x[1], "failed": flag != 0})
    elif name == names.Cholesky:
        yield Case("not positive definite", {"x": x}, {}, close, lambda _, flag: {"failed": flag != 0})


def _factoring_shapes(name: str, data: Data) -> Iterator[Case]:
    yield from next(_factorings("a batch", name, data, 2, 4, 4)).as_views()
    yield from _factorings("1 by 1", name, data, 1, 1)
    yield from _factorings("wide", name, data, 3, 7)
    yield from _factorings("large", name, data, 67, 35)
    yield from _factorings("no matrices", name, data, 0, 3, 3)
    yield from _factorings("0 by 0", name, data, 2, 0, 0)


_FACTORIZATIONS = "Adjugate Cholesky Det Eig Eigh PseudoInverse QR SlogDet Solve SVD"
_INEXACT = of_kinds("fc", halves=False)

ROWS = {
    **dict.fromkeys(_FACTORIZATIONS.split(), Row(_INEXACT, _factoring_values, _factoring_shapes)),
    **dict.fromkeys((names.FFT, names.IRFFT), Row(of_kinds("c"), _transforms, _transform_shapes)),
    names.Correlate: Row(_INEXACT, _correlations),
    names.MatMul: Row(ANY, _products, _product_shapes),
    names.RFFT: Row(of_kinds("f", halves=False), _transforms, _transform_shapes),
}
