from tensorweft.batching._shared import one_axis_later
from tensorweft.engine.registry import register_batching
from tensorweft.kernel_names import AvgPool, MaxPool

for name in (AvgPool, MaxPool):
    register_batching(name)(one_axis_later(name))
