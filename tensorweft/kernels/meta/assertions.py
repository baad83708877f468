from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import Assert

register_shape(Assert)(lambda x, mask=None, **_: ((), dtypes.bool_))
