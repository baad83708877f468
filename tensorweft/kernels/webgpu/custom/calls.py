"""Recognising a call that has been planned before."""

from collections.abc import Callable, Hashable
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.runtime.array import GpuArray
from tensorweft.kernels.webgpu.runtime.context import Device


def signature(
    kernel: Hashable, arguments: dict[str, Any], of_attr: Callable[[Any], Hashable]
) -> tuple[Device, Hashable]:
    """The device of a call, and a key from the layouts of its arrays and what matters of its attrs."""
    device, key = None, [kernel, *arguments]
    for each in arguments.values():
        if type(each) is GpuArray:
            device = each.device
            key.append(each.layout)
        elif type(each) is Device:  # for a kernel with no inputs
            device = each
        else:
            key.append(of_attr(each))
    if device is None:
        message = f"a WGSL kernel needs an array of webgpu, but got none in {list(arguments)}."
        raise invalid(TypeError, f"{message} Register it for 'webgpu', and pass it single arrays.")
    return device, tuple(key)
