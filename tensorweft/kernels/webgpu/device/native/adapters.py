"""Finding wgpu-py's adapters, and numbering them as in "webgpu:1"."""

import functools
import os
import sys
from typing import Any, NamedTuple

import wgpu

from tensorweft.engine.errors import invalid

LIMIT_NAMES = (
    "max-buffer-size",
    "max-storage-buffer-binding-size",
    "max-storage-buffers-per-shader-stage",
    "max-compute-workgroups-per-dimension",
    "max-compute-workgroup-storage-size",
)
_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_SETTINGS = ("WGPUPY_WGPU_ADAPTER_NAME", "WGPU_BACKEND_TYPE")  # the variables by which users choose for wgpu-py


class Adapter(NamedTuple):
    description: str
    driver: str
    limits: dict[str, int]
    number: int | None
    """The N of "webgpu:N", or None if the backend does not use this adapter."""


def _is_usable(adapter: Any) -> bool:
    """wgpu supports OpenGL only in part."""
    return adapter is not None and not adapter.info["backend_type"].startswith("OpenGL")


def _rank(adapter: Any) -> int:
    return (*_KINDS, adapter.info["adapter_type"]).index(adapter.info["adapter_type"])


def _settings() -> list[str]:
    return [f"{name}={value!r}" for name in _SETTINGS if (value := os.environ.get(name))]


def _preferred() -> Any:
    """wgpu's choice, or None. It ranks hardware OpenGL above software Vulkan, so then we choose."""
    try:
        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
    except RuntimeError:
        return None
    if _is_usable(adapter) or _settings():
        return adapter
    return min(filter(_is_usable, wgpu.gpu.enumerate_adapters_sync()), key=_rank, default=adapter)


def _is_direct3d(adapter: Any) -> bool:
    return adapter is not None and adapter.info["backend_type"] == "D3D12"


@functools.cache
def _direct3d_compiler() -> str | None:
    """Choose Direct3D's compiler, and return its name. Call this before wgpu is asked for adapters."""
    if sys.platform == "win32":
        from tensorweft.kernels.webgpu.device.native import direct3d

        return direct3d.choose_compiler(lambda: _is_direct3d(_preferred()))
    return None


@functools.cache
def _best() -> Any:
    _direct3d_compiler()
    if _is_usable(adapter := _preferred()):
        return adapter
    found = "none" if adapter is None else f"only {adapter.info['device']} through OpenGL"
    remedy = "Install your GPU's driver (on Debian or Ubuntu: 'sudo apt-get install mesa-vulkan-drivers libvulkan1')"
    if settings := _settings():
        found, remedy = f"{found} with {' and '.join(settings)}", "Unset that"
    message = f"webgpu needs a Vulkan, Metal or Direct3D 12 adapter, and found {found}."
    raise invalid(RuntimeError, f"{message} {remedy}, or use the 'cpu' backend.")


@functools.cache
def _all() -> list[Any]:
    _direct3d_compiler()
    return list(wgpu.gpu.enumerate_adapters_sync())


def _numbered() -> list[Any]:
    """The best adapter, then the others by kind.

    A GPU may be listed once for each graphics API, so only those with the best adapter's API are taken.
    """
    best = dict(_best().info)
    usable = [each for each in _all() if each.info["backend_type"] == best["backend_type"]]
    first = next((each for each in usable if dict(each.info) == best), _best())
    return [first, *sorted((each for each in usable if each is not first), key=_rank)]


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
    compiler = f" with {name}" if _is_direct3d(adapter) and (name := _direct3d_compiler()) else ""
    return f"{adapter.info['device']}, a {kind} adapter, through {adapter.info['backend_type']}{compiler}"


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
