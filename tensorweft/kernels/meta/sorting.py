from tensorweft.engine import dtypes
from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import ArgPartition, ArgSort, Partition, SearchSorted, Sort, TopK

register_shape(Sort)(lambda x, descending: x)
register_shape(ArgSort)(lambda x, descending: (x.shape, dtypes.int32))
register_shape(Partition)(lambda x, places: x)
register_shape(ArgPartition)(lambda x, places: (x.shape, dtypes.int32))
register_shape(TopK)(lambda x, k: tuple(((*x.shape[:-1], k), dtype) for dtype in (x.dtype, dtypes.int32)))
register_shape(SearchSorted)(lambda table, values, side: (values.shape, dtypes.int32))
