from tensorweft import kernel_names as names
from tensorweft.batching._shared import broadcasting
from tensorweft.engine.registry import register_batching

for name in (*names.ELEMENTWISE, names.Cast, names.Clip, names.NextAfter, names.Where):
    register_batching(name)(broadcasting(name))
