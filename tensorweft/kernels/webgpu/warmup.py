"""Keeping the promise that a new shape compiles nothing, in kernels whose steps depend on the size."""

from collections.abc import Hashable

from tensorweft.kernels.webgpu.runtime import Device


def is_first_use(device: Device, *key: Hashable) -> bool:
    """True once for each key. The caller then also takes the steps that only other sizes need."""
    if not device.warms_up or device.plans.get(key):
        return False
    with device.lock:
        device.plans.keep(key, True)
    return True
