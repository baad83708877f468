from tensorweft.decompositions._shared.floats import joined, widened
from tensorweft.engine.registry import register_decomposition
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import Attention
from tensorweft.ops._shared.convert import cast
from tensorweft.ops.attention import block_weights, query_blocks


@register_decomposition(Attention)
def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, lengths: Tensor | None, scale: float) -> Tensor:
    k, v = widened(k), widened(v)
    blocks = [block_weights(rows, q, k, mask, lengths, scale) @ v for rows in query_blocks(q, k, v, mask, lengths)]
    return cast(joined(blocks, -2) if blocks[1:] else blocks[0], q.dtype)
