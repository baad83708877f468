from tensorweft.engine.registry import register_decomposition
from tensorweft.kernel_names import LayerNorm
from tensorweft.ops.normalization import by_reductions

register_decomposition(LayerNorm)(by_reductions)
