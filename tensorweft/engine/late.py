"""The one import that points up: Tensor's methods reach the ops through it.

The ops import the engine, so `tw` is still incomplete here. Look into it only inside functions.
"""

import tensorweft as tw

__all__ = ["tw"]
