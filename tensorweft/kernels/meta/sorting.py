from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import ArgSort, SearchSorted, Sort

register_shape(Sort)(lambda x, descending: x)
register_shape(ArgSort)(lambda x, descending: (x.shape, dtypes.int32))
register_shape(SearchSorted)(lambda table, values, side: (values.shape, dtypes.int32))
