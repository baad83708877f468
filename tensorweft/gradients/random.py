from tensorweft.engine.registry import register_gradient
from tensorweft.gradients._shared import no_gradient
from tensorweft.kernel_names import NormalFromBits, RandomBits

register_gradient(NormalFromBits)(no_gradient)
register_gradient(RandomBits)(no_gradient)
