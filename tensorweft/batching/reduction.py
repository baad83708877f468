"""Reductions, and the other kernels that work along axes which they are told."""

from tensorweft import kernel_names as names
from tensorweft.batching._shared import one_axis_later
from tensorweft.engine.registry import register_batching

_REDUCTIONS = names.ArgMax, names.ArgMin, names.Max, names.Min, names.Prod, names.Sum
_OTHERS = names.CumProd, names.CumSum, names.FFT, names.IRFFT, names.RFFT, names.LogSoftmax, names.Softmax

for name in (*_REDUCTIONS, *_OTHERS):
    register_batching(name)(one_axis_later(name))
