from tensorweft import kernel_names as names
from tensorweft.batching._shared import broadcasting, one_axis_later
from tensorweft.engine.registry import register_batching

register_batching(names.Relu)(broadcasting(names.Relu))
for name in (names.LogSoftmax, names.Softmax):
    register_batching(name)(one_axis_later(name))
