from tensorweft import kernel_names as names
from tensorweft.decompositions._shared.floats import joined, widened
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.attention import block_softmax, cotangents_by_blocks, query_blocks
from tensorweft.ops.manipulation.reshaping import broadcast_to


@register_decomposition(names.Attention)
def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float) -> Tensor:
    k, v = widened(k), widened(v)
    blocks = [
        block_softmax(rows, q, k, mask, lengths, scale).weights @ v for rows in query_blocks(q, k, v, mask, lengths)
    ]
    return cast(joined(blocks, -2) if blocks[1:] else blocks[0], q.dtype)


@register_decomposition(names.AttentionForward)
def attention_forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    k, v, blocks, statistics = widened(k), widened(v), [], []
    for rows in query_blocks(q, k, v, mask, lengths):
        weights, largest, total = block_softmax(rows, q, k, mask, lengths, scale)
        blocks.append(weights @ v)
        statistics.append(broadcast_to(joined([largest, total], -1), (*blocks[-1].shape[:-1], 2)))
    return cast(joined(blocks, -2), q.dtype), joined(statistics, -2)


@register_decomposition(names.AttentionGradient)
def attention_gradient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    y: Tensor,
    statistics: Tensor,
    dy: Tensor,
    scale: float,
    needed: tuple[str, ...],
) -> tuple[Tensor, ...]:
    found = cotangents_by_blocks(needed, q, k, v, mask, lengths, y, dy, scale)
    return tuple(found[name] for name in needed)
