from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import attention_shape
from tensorweft.kernel_names import Attention

register_shape(Attention)(lambda q, k, v, mask, lengths, scale: (attention_shape(q, k, v, mask, lengths), q.dtype))
