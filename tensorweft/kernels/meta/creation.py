from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import Arange, Fill

register_shape(Arange)(lambda start, step, size, dtype: ((size,), dtype))
register_shape(Fill)(lambda x, shape: (shape, x.dtype))
