from tensorweft import kernel_names as names
from tensorweft.batching._shared import one_axis_later, to_shape
from tensorweft.engine.registry import register_batching

register_batching(names.Fill)(to_shape(names.Fill))
register_batching(names.Transfer)(one_axis_later(names.Transfer))
