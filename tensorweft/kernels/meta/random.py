from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import NormalFromBits, RandomBits

register_shape(NormalFromBits)(lambda bits: (bits.shape, dtypes.float32))
register_shape(RandomBits)(lambda key, shape: (shape, dtypes.uint32))
