"""No gradient flows through an assertion."""

from tensorweft.engine.registry import register_vjp
from tensorweft.gradients._shared import no_gradient
from tensorweft.kernel_names import Assert

register_vjp(Assert)(no_gradient)
