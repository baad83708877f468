"""The adapters that wgpu-py finds, and their numbers."""

import functools
from typing import Any, NamedTuple

import wgpu

from tensorweft.engine.errors import invalid

LIMIT_NAMES = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroups-per-dimension",
)
_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")


class Adapter(NamedTuple):
    description: str
    driver: str
    limits: dict[str, int]
    number: int | None
    """None if the backend does not use it."""


@functools.cache
def _best() -> Any:
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        adapter = None
    # With no Vulkan driver wgpu falls back to OpenGL without a word. It supports that only in part.
    if adapter is None or adapter.info["backend_type"].startswith("OpenGL"):
        raise invalid(
            RuntimeError,
            "webgpu needs a Vulkan, Metal or Direct3D 12 adapter, and found none. Install your GPU's driver (on "
            "Debian or Ubuntu: 'sudo apt-get install mesa-vulkan-drivers libvulkan1'), or use the 'cpu' backend.",
        )
    return adapter


@functools.cache
def _all() -> list[Any]:
    return list(wgpu.gpu.enumerate_adapters_sync())


def _numbered() -> list[Any]:
    """The best, then the others by kind. A GPU may be listed for several graphics APIs, so only the best's counts."""
    best = dict(_best().info)
    usable = [each for each in _all() if each.info["backend_type"] == best["backend_type"]]
    first = next((each for each in usable if dict(each.info) == best), _best())
    others = (each for each in usable if each is not first)
    return [
        first,
        *sorted(others, key=lambda each: (*_KINDS, each.info["adapter_type"]).index(each.info["adapter_type"])),
    ]


def find_adapter(number: int = 0) -> Any:
    if not number:
        return _best()
    if number >= len(adapters := _numbered()):
        known = ", ".join(f"webgpu:{i} ({each.info['device']})" for i, each in enumerate(adapters))
        raise invalid(ValueError, f"there is no adapter webgpu:{number} on this machine. Use one of {known}.")
    return adapters[number]


def is_software(adapter: Any) -> bool:
    return bool(adapter.info["adapter_type"] == "CPU")


def description_of(adapter: Any) -> str:
    kind = "software" if is_software(adapter) else "hardware"
    return f"{adapter.info['device']}, a {kind} adapter, through {adapter.info['backend_type']}"


def list_adapters() -> list[Adapter]:
    """Every adapter that wgpu finds, also those that the backend refuses."""
    try:
        numbers = {id(each): number for number, each in enumerate(_numbered())}
    except RuntimeError:
        numbers = {}
    limits = [{name: each.limits[name] for name in LIMIT_NAMES} for each in _all()]
    return [
        Adapter(description_of(each), each.info["description"], its, numbers.get(id(each)))
        for each, its in zip(_all(), limits, strict=True)
    ]
