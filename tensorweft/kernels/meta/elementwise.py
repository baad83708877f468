from tensorweft import kernel_names as names
from tensorweft.engine.promotion import elementwise_result
from tensorweft.engine.registry import Kernel, register_shape
from tensorweft.engine.shapes import broadcast_shapes


def _rule(name: str) -> Kernel:
    if names.SIGNATURES[name][0] == ("x",):
        return lambda x: (x.shape, elementwise_result(name, x.dtype))
    return lambda a, b: (broadcast_shapes(a.shape, b.shape), elementwise_result(name, a.dtype))


for name in names.ELEMENTWISE:
    register_shape(name)(_rule(name))

register_shape(names.Cast)(lambda x, dtype: (x.shape, dtype))
register_shape(names.Where)(lambda condition, a, b: (broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype))
register_shape(names.Clip)(lambda x, low, high: (broadcast_shapes(x.shape, low.shape, high.shape), x.dtype))
register_shape(names.NextAfter)(lambda a, b, among: (broadcast_shapes(a.shape, b.shape), among))
