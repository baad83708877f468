from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import Assert

register_shape(Assert)(lambda x, mask=None, *, bounds, failure: ((), dtypes.bool_))
