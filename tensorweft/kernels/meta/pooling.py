from tensorweft.engine.dtypes import int32
from tensorweft.engine.registry import register_shape
from tensorweft.engine.shapes import pool_shape
from tensorweft.kernel_names import AvgPool, MaxPool

register_shape(AvgPool)(lambda x, counted, **geometry: (pool_shape(x.shape, **geometry), x.dtype))
register_shape(MaxPool)(lambda x, positions, **rest: (pool_shape(x.shape, **rest), int32 if positions else x.dtype))
