from tensorweft import kernel_names as names
from tensorweft.batching._shared import one_axis_later
from tensorweft.engine.registry import register_batching

for name in (names.FFT, names.IRFFT, names.RFFT):
    register_batching(name)(one_axis_later(name))
