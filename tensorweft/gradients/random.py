"""No gradient flows through random bits."""

from tensorweft.engine.registry import register_vjp
from tensorweft.gradients._shared import no_gradient
from tensorweft.kernel_names import NormalFromBits, RandomBits

register_vjp(NormalFromBits)(no_gradient)
register_vjp(RandomBits)(no_gradient)
