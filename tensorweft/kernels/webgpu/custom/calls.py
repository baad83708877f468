"""The cache key by which a custom kernel finds the plan for a call."""

from collections.abc import Callable, Hashable
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.context import KernelContext


def call_key(
    kernel: Hashable, arguments: dict[str, Any], of_attr: Callable[[Any], Hashable]
) -> tuple[KernelContext, Hashable]:
    """The context of a call, and a key made of its arrays' layouts and of what `of_attr` gives for each attr."""
    context, key = None, [kernel, *arguments]
    for name, each in arguments.items():
        if type(each) is GpuArray:
            context = each.context
            key.append(each.layout)
        elif name == "device" and hasattr(each, "dispatch"):  # a kernel with no inputs is given its KernelContext
            context = each
        else:
            key.append(of_attr(each))
    if context is None:
        message = f"a WGSL kernel needs an array of webgpu, but got none in {list(arguments)}."
        raise invalid(TypeError, f"{message} Register it for 'webgpu', and pass it single arrays.")
    return context, tuple(key)
