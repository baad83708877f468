"""Gradients of the matrix factorizations and solvers.

For complex matrices, our cotangents go through the plain transpose, while the textbook formulas use the conjugate
transpose. So those formulas get the conjugate of a cotangent, written ``x_bar`` as in the literature, and their result
is conjugated back.

Where eigenvalues or singular values coincide, the rotation among their vectors is taken to be zero.
"""

from tensorweft import kernel_names as names
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Backward, Needed, Pullbacks
from tensorweft.ops.creation.diagonals import diagonal, tril, triu
from tensorweft.ops.elementwise import from_parts, imag, real, where
from tensorweft.ops.elementwise.complex_numbers import conjugated
from tensorweft.ops.factorization.basic import adjoint, factors, identity_beside, inverted, solved
from tensorweft.ops.manipulation.joining import concatenate

TensorTuple = tuple[Tensor, ...]

_LARGEST_EXPANDED = 8  # an adjugate for each column takes n^4 steps, but needs no inverse


def _solve(a: Tensor, b: Tensor) -> Tensor:
    return solved(a, b)[0]


def _hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) * 0.5


def _diagonal_matrix(values: Tensor) -> Tensor:
    return values[..., None] * identity_beside(values, values.shape[-1])


def _reciprocal_or_zero(x: Tensor) -> Tensor:
    return where(x == 0, 0, 1 / where(x == 0, 1, x))


def _inverse_gaps(values: Tensor) -> Tensor:
    """``1 / (values[j] - values[i])`` at (i, j)."""
    return _reciprocal_or_zero(values[..., None, :] - values[..., None])


def _leading_bar(basis: Tensor, bar: Tensor, count: int) -> Tensor:
    """`bar` for the first `count` columns alone. The others complete the basis, and move only to stay orthogonal."""
    if basis.shape[-1] == count:
        return bar
    return bar[..., :count] - basis[..., count:] @ (adjoint(bar[..., count:]) @ basis[..., :count])


@register_vjp(names.Solve)
def solve(y: TensorTuple, needed: Needed, /, a: Tensor, b: Tensor) -> Pullbacks | Backward:
    x = y[0]
    if len(needed) == 1:
        return {"a": lambda dy: -_solve(a.mT, dy[0]) @ x.mT, "b": lambda dy: _solve(a.mT, dy[0])}

    def backward(dy: TensorTuple) -> dict[str, Tensor]:
        of_b = _solve(a.mT, dy[0])
        return {"a": -of_b @ x.mT, "b": of_b}

    return backward


@register_vjp(names.Det)
def det(y: Tensor, needed: Needed, /, x: Tensor) -> Pullbacks:
    return {"x": lambda dy: dy[..., None, None] * ENGINE.run_kernel(names.Adjugate, {"x": x}, {}).mT}


@register_vjp(names.Adjugate)
def adjugate(y: Tensor, needed: Needed, /, x: Tensor) -> Pullbacks:
    size = x.shape[-1]

    def by_columns(dy: Tensor) -> Tensor:
        """Row j of the adjugate does not depend on column j, and the other rows are linear in it."""
        chosen = identity_beside(x, size) != 0
        replaced = where(chosen[:, None], dy.mT[..., None, :, :], x[..., None, :, :])
        return where(chosen[..., None], 0, ENGINE.run_kernel(names.Adjugate, {"x": replaced}, {})).sum(-3).mT

    def by_inverse(dy: Tensor) -> Tensor:
        inverse = inverted(x.mT)[0]
        return (dy * y).sum((-2, -1), keepdims=True) * inverse - y.mT @ dy @ inverse

    return {"x": by_columns if size <= _LARGEST_EXPANDED else by_inverse}


@register_vjp(names.SlogDet)
def slogdet(y: TensorTuple, needed: Needed, /, x: Tensor) -> Pullbacks:
    def of_x(dy: TensorTuple) -> Tensor:
        weight = from_parts(dy[1], imag(dy[0] * y[0])) if x.dtype.kind == "c" else dy[1]
        return weight[..., None, None] * inverted(x.mT)[0]

    return {"x": of_x}


@register_vjp(names.Cholesky)
def cholesky(y: TensorTuple, needed: Needed, /, x: Tensor) -> Pullbacks:
    """The gradient is Hermitian, as `x` is taken to be, although the kernel reads only one triangle."""

    def of_x(dy: TensorTuple) -> Tensor:
        upper = adjoint(y[0])
        product = upper @ conjugated(dy[0])
        middle = _hermitian_part(tril(product) + tril(product, -1)) * 0.5
        return conjugated(_solve(upper, adjoint(_solve(upper, middle))))

    return {"x": of_x}


@register_vjp(names.QR)
def qr(y: Tensor | TensorTuple, needed: Needed, /, x: Tensor, mode: str) -> Pullbacks:
    count = min(x.shape[-2:])

    def of_x(dy: Tensor | TensorTuple) -> Tensor:
        q, r = y if isinstance(y, tuple) else factors(names.QR, x, mode="reduced")
        q_bar, r_bar = map(conjugated, dy if isinstance(dy, tuple) else (q * 0, dy))
        q_bar, q, r, r_bar = _leading_bar(q, q_bar, count), q[..., :count], r[..., :count, :], r_bar[..., :count, :]
        wide = x.shape[-1] > count
        if wide:  # the later columns are only multiplied by Q
            later = r_bar[..., count:]
            q_bar, r, r_bar = q_bar + x[..., count:] @ adjoint(later), r[..., :count], r_bar[..., :count]
        product = r_bar @ adjoint(r) - adjoint(q) @ q_bar
        bar = adjoint(_solve(r, adjoint(q_bar + q @ _hermitian_part(triu(product) + triu(product, 1)))))
        return conjugated(concatenate([bar, q @ later], -1) if wide else bar)

    return {"x": of_x}


@register_vjp(names.Eigh)
def eigh(y: Tensor | TensorTuple, needed: Needed, /, x: Tensor, vectors: bool, upper: bool) -> Pullbacks:
    """The gradient is Hermitian, as `x` is taken to be, although the kernel reads only one triangle."""

    def of_x(dy: Tensor | TensorTuple) -> Tensor:
        values, v = y if isinstance(y, tuple) else factors(names.Eigh, x, vectors=True, upper=upper)
        if isinstance(dy, tuple):
            turned = v @ (_diagonal_matrix(dy[0]) + _inverse_gaps(values) * (adjoint(v) @ conjugated(dy[1])))
        else:
            turned = v * dy[..., None, :]
        return conjugated(_hermitian_part(turned @ adjoint(v)))

    return {"x": of_x}


@register_vjp(names.Eig)
def eig(y: Tensor | TensorTuple, needed: Needed, /, x: Tensor, vectors: bool) -> Pullbacks:
    """Valid for functions that do not depend on the phases of the eigenvectors."""

    def of_x(dy: Tensor | TensorTuple) -> Tensor:
        values, v = y if isinstance(y, tuple) else factors(names.Eig, x, vectors=True)
        middle = _diagonal_matrix(dy[0] if isinstance(dy, tuple) else dy)
        if isinstance(dy, tuple):
            product = v.mT @ dy[1]
            lengthening = (v.mT @ conjugated(v)) * real(diagonal(product, 0, -2, -1))[..., None, :]
            middle = middle + _inverse_gaps(values) * (product - lengthening)
        return _solve(v.mT, middle @ v.mT)

    return {"x": of_x}


@register_vjp(names.SVD)
def svd(
    y: Tensor | TensorTuple, needed: Needed, /, x: Tensor, vectors: bool, full_matrices: bool, hermitian: bool
) -> Pullbacks:
    rows, columns = x.shape[-2:]
    count = min(rows, columns)

    def of_values(dy: Tensor) -> Tensor:
        u, _, vh = factors(names.SVD, x, vectors=True, full_matrices=False, hermitian=hermitian)
        return (u * dy[..., None, :]) @ vh

    def of_all(dy: TensorTuple, u: Tensor, values: Tensor, vh: Tensor) -> Tensor:
        u_bar, v_bar = _leading_bar(u, conjugated(dy[0]), count), _leading_bar(adjoint(vh), dy[2].mT, count)
        u, vh = u[..., :count], vh[..., :count, :]
        left, right = adjoint(u) @ u_bar, vh @ v_bar
        together, apart = (each - adjoint(each) for each in (left + right, left - right))
        inverse_sums = _reciprocal_or_zero(values[..., None, :] + values[..., None])
        bar = u @ (_diagonal_matrix(dy[1]) + (together * _inverse_gaps(values) + apart * inverse_sums) * 0.5)
        inverses = _reciprocal_or_zero(values)[..., None, :]
        if rows > count:
            bar = bar + (u_bar - u @ left) * inverses
        bar = bar @ vh
        return bar + (u * inverses) @ adjoint(v_bar - adjoint(vh) @ right) if columns > count else bar

    def of_x(dy: Tensor | TensorTuple) -> Tensor:
        bar = of_all(dy, *y) if isinstance(dy, tuple) else of_values(dy)
        return conjugated(_hermitian_part(bar) if hermitian else bar)

    return {"x": of_x}


@register_vjp(names.PseudoInverse)
def pseudo_inverse(y: Tensor, needed: Needed, /, x: Tensor, tolerance: Tensor, hermitian: bool) -> Pullbacks:
    """It assumes a constant rank. Unlike differentiating the SVD, it also holds where singular values coincide."""

    def of_x(dy: Tensor) -> Tensor:
        tall = x.shape[-2] >= x.shape[-1]  # else transposed, so that no product is larger than x
        a, p, p_bar = (each if tall else each.mT for each in (x, y, conjugated(dy)))
        ph, turned = adjoint(p), adjoint(p_bar)
        beyond_range, in_null_space = turned @ (p @ ph), ph @ (p @ turned)
        bar = beyond_range - a @ (p @ beyond_range) + in_null_space - in_null_space @ (p @ a) - ph @ (p_bar @ ph)
        bar = bar if tall else bar.mT
        return conjugated(_hermitian_part(bar) if hermitian else bar)

    return {"x": of_x}
