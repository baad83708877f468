from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import Correlate

register_shape(Correlate)(lambda a, b, start, size: ((size,), a.dtype))
