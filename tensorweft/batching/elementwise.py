from typing import Any

from tensorweft import kernel_names as names
from tensorweft.batching._shared import Names, aligned
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import Kernel, register_batching
from tensorweft.engine.tensor import Tensor

_OTHERS = names.Cast, names.Clip, names.NextAfter, names.NormalFromBits, names.Relu, names.Where


def _broadcasting(name: str) -> Kernel:
    keys, attrs = names.SIGNATURES[name]

    def rule(batched: Names, /, **given: Any) -> Tensor:
        inputs = aligned(batched, **{key: given[key] for key in keys})
        return ENGINE.run_kernel(name, inputs, {key: given[key] for key in attrs})

    return rule


for name in (*names.ELEMENTWISE, *_OTHERS):
    register_batching(name)(_broadcasting(name))
