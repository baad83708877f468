from tensorweft import kernel_names as names
from tensorweft.batching._shared import one_axis_later
from tensorweft.engine.registry import register_batching

for name in (names.ArgMax, names.ArgMin, names.Max, names.Min, names.Prod, names.Sum):
    register_batching(name)(one_axis_later(name))
