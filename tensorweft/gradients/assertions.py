from tensorweft.engine.registry import register_gradient
from tensorweft.gradients._shared import no_gradient
from tensorweft.kernel_names import Assert

register_gradient(Assert)(no_gradient)
