from typing import Any

from tensorweft import kernel_names as names
from tensorweft.batching._shared import Names, repeated
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import Kernel, register_batching
from tensorweft.engine.tensor import Tensor

_IN_FULL = ("y", "statistics", "dy")
"""The inputs whose leading axes do not broadcast."""


def _with_leading_axis(name: str) -> Kernel:
    keys, attrs = names.SIGNATURES[name]

    def rule(batched: Names, /, **given: Any) -> Tensor:
        size, inputs = len(given[min(batched)]), {key: given[key] for key in keys}
        for key, x in inputs.items():
            if x is not None and key not in batched:
                inputs[key] = repeated(x, size) if key in _IN_FULL else x[None]
        return ENGINE.run_kernel(name, inputs, {key: given[key] for key in attrs})

    return rule


for _name in (names.Attention, names.AttentionForward, names.AttentionGradient):
    register_batching(_name)(_with_leading_axis(_name))
