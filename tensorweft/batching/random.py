from tensorweft import kernel_names as names
from tensorweft.batching._shared import broadcasting
from tensorweft.engine.registry import register_batching

register_batching(names.NormalFromBits)(broadcasting(names.NormalFromBits))
