"""A factorization returns one failure flag for the whole batch, so its op can read it and raise as a loop would."""

from tensorweft import kernel_names as names
from tensorweft.batching._shared import Names, one_axis_later, with_rank
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.factorization.basic import solved

for name in (names.Adjugate, names.Cholesky, names.Det, names.Eig, names.Eigh, names.QR, names.SlogDet, names.SVD):
    register_batching(name)(one_axis_later(name))

register_batching(names.Solve)(lambda batched, /, a, b: solved(a, b))


@register_batching(names.PseudoInverse)
def pseudo_inverse(batched: Names, /, x: Tensor, tolerance: Tensor, hermitian: bool) -> Tensor:
    rank = max(x.ndim - 2 - ("x" in batched), tolerance.ndim - ("tolerance" in batched))
    inputs = {
        "x": with_rank(x, rank + 2) if "x" in batched else x,
        "tolerance": with_rank(tolerance, rank) if "tolerance" in batched else tolerance,
    }
    return ENGINE.run_kernel(names.PseudoInverse, inputs, {"hermitian": hermitian})
