"""The scores are computed again, for a block of queries at a time, so that memory stays linear."""

from collections.abc import Iterator
from typing import Any

from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import Thunks, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Attention
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.attention import block_weights, query_blocks
from tensorweft.ops.manipulation.joining import concatenate


@register_gradient(Attention)
def attention(
    dy: Tensor, y: Tensor, /, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float
) -> Thunks:
    def blocks() -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        """The queries, their cotangent, their weights, and the cotangent of their scores."""
        for rows in query_blocks(q, k, v, mask, lengths):
            weights = block_weights(rows, q, k, mask, lengths, scale)
            incoming = cast(dy[..., rows, :], working_dtype(dy.dtype))
            mean = (incoming * y[..., rows, :]).sum(-1, keepdims=True)
            yield rows, incoming, weights, weights * (incoming @ v.mT - mean)

    def all_three() -> dict[str, Any]:
        of_q, of_k, of_v = [], None, None
        for rows, incoming, weights, scores in blocks():
            of_q.append(scores @ k * scale)
            to_k, to_v = scores.mT @ q[..., rows, :] * scale, weights.mT @ incoming
            of_k, of_v = (to_k, to_v) if of_k is None or of_v is None else (of_k + to_k, of_v + to_v)
        return {"q": concatenate(of_q, -2), "k": of_k, "v": of_v, "for": dy._value}

    ready: dict[str, Any] = {}

    def take(name: str) -> Any:
        if name not in ready or ready["for"] is not dy._value:
            ready.update(all_three())
        return ready.pop(name)

    def of_mask() -> Tensor:
        if mask is not None and mask.shape[-2] == 1:
            return concatenate([scores.sum(-2, keepdims=True) for *_, scores in blocks()], -2)
        return concatenate([scores for *_, scores in blocks()], -2)

    return {"q": lambda: take("q"), "k": lambda: take("k"), "v": lambda: take("v"), "mask": of_mask}
