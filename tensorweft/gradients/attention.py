"""The gradient of attention. It recomputes the scores, a block of queries at a time, so that memory stays linear."""

from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_vjp
from tensorweft.engine.tensor import Tensor
from tensorweft.gradients._shared import Backward, Needed
from tensorweft.kernel_names import Attention
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.attention import block_weights, query_blocks
from tensorweft.ops.manipulation.joining import concatenate


@register_vjp(Attention)
def attention(
    y: Tensor,
    needed: Needed,
    /,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scale: float,
) -> Backward:
    def backward(dy: Tensor) -> dict[str, Tensor]:
        by_block: dict[str, list[Tensor]] = {"q": [], "mask": []}
        summed: dict[str, Tensor] = {}

        def accumulate(name: str, term: Tensor) -> None:
            summed[name] = summed[name] + term if name in summed else term

        for rows in query_blocks(q, k, v, mask, lengths):
            weights = block_weights(rows, q, k, mask, lengths, scale)
            incoming = cast(dy[..., rows, :], working_dtype(dy.dtype))
            if needed != {"v"}:
                d_scores = _of_scores(weights, incoming, y[..., rows, :], v)
                if "q" in needed:
                    by_block["q"].append(d_scores @ k * scale)
                if "k" in needed:
                    accumulate("k", d_scores.mT @ q[..., rows, :] * scale)
                if mask is not None and "mask" in needed:
                    by_block["mask"].append(d_scores.sum(-2, keepdims=True) if mask.shape[-2] == 1 else d_scores)
            if "v" in needed:
                accumulate("v", weights.mT @ incoming)
        return summed | {name: concatenate(blocks, -2) for name, blocks in by_block.items() if blocks}

    return backward


def _of_scores(weights: Tensor, dy: Tensor, y: Tensor, v: Tensor) -> Tensor:
    """The cotangent of one block's scores, through the softmax that made `weights` of them."""
    mean = (dy * y).sum(-1, keepdims=True)
    return weights * (dy @ v.mT - mean)
