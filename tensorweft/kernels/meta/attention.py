from typing import Any

from tensorweft import kernel_names as names
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import attention_gradient_shapes, attention_shape

register_shape(names.Attention)(
    lambda q, k, v, mask, lengths, scale: (attention_shape(q, k, v, mask, lengths), q.dtype)
)


@register_shape(names.AttentionForward)
def attention_forward(q: Any, k: Any, v: Any, mask: Any, lengths: Any, scale: float) -> Any:
    shape = attention_shape(q, k, v, mask, lengths)
    return (shape, q.dtype), ((*shape[:-1], 2), working_dtype(q.dtype))


register_shape(names.AttentionGradient)(
    lambda q, k, v, mask, lengths, y, statistics, dy, scale, needed: tuple(
        (shape, statistics.dtype) for shape in attention_gradient_shapes(q, k, v, dy, needed)
    )
)
