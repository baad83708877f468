from tensorweft.engine.registry import register_shape
from tensorweft.kernel_names import CumProd, CumSum

for name in (CumProd, CumSum):
    register_shape(name)(lambda x, axis: x)
