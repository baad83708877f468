from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorweft import kernel_names as names
from tensorweft.engine.promotion import real_dtype
from tensorweft.testing._case import Case, Row, Tolerance, largest, of_kinds
from tensorweft.testing._data import Array, Data, widened


def _adjoint(x: Array) -> Array:
    return x.conj().swapaxes(-1, -2)


def _matrices(data: Data, *shape: int) -> Array:
    """Dense matrices with singular values from 0.6 to 1.6, so results are well determined but elimination pivots."""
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


_KERNELS = [name for name, family in names.FAMILIES.items() if family == "factorization"]
ROWS = dict.fromkeys(_KERNELS, Row(of_kinds("fc", halves=False), _factoring_values, _factoring_shapes))
