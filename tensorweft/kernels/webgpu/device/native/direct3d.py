"""Choosing Direct3D 12's shader compiler, which is fixed when wgpu makes its instance.

FXC comes with Windows. DXC is much quicker and has subgroups and f16, but wgpu drops the adapters that lack shader
model 6 when it uses that. Left alone, wgpu takes any dxcompiler.dll on PATH, and none from the Windows SDK.
"""

import contextlib
import ctypes
import os
import re
import struct
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

import wgpu
from wgpu.backends.wgpu_native import _helpers, extras

_LEAST_VERSION = (1, 8, 2502)  # that wgpu supports
_VERSION_RESOURCE = re.compile(
    re.escape("VS_VERSION_INFO\0".encode("utf-16-le")) + rb"\0*\xbd\x04\xef\xfe.{4}(.{8})", re.S
)


def choose_compiler(is_wanted: Callable[[], bool]) -> str | None:
    """Make wgpu's instance, and return its compiler's name, or None if the program has made the instance already.

    `is_wanted` is called with FXC in place, and tells whether the best adapter is one of Direct3D 12.
    """
    if _helpers._the_instance is not None:
        return None
    extras.set_instance_extras(dx12_compiler="fxc")
    if os.environ.get("WGPU_DX12_COMPILER", "").strip().lower() == "fxc" or not (is_wanted() and _load_dxc()):
        return "FXC"
    with_fxc, served = _helpers._the_instance, _adapters()
    # By default wgpu asks Windows for dxcompiler.dll, and so gets the one that is loaded.
    _helpers._the_instance = None
    if _adapters() >= served:
        return "DXC"
    _helpers._the_instance = with_fxc
    return "FXC"


def _adapters() -> set[str]:
    return {adapter.summary for adapter in wgpu.gpu.enumerate_adapters_sync()}


def _load_dxc() -> bool:
    for folder in _folders():
        with contextlib.suppress(OSError):  # it is not there, or is for another processor
            # Old Windows SDKs give it their own version, 10.0.
            if _LEAST_VERSION <= _version(path := folder / "dxcompiler.dll") < (10,):
                ctypes.CDLL(str(path))
                return True
    return False


def _folders() -> Iterator[Path]:
    """Where wgpu-py looks, then PATH but for the working directory, then each Windows SDK from the newest on."""
    yield Path(wgpu.__file__).with_name("resources")
    yield from filter(Path.is_absolute, map(Path, os.get_exec_path()))
    processor = {"win-amd64": "x64", "win-arm64": "arm64"}.get(sysconfig.get_platform(), "x86")
    usual = Path(os.environ.get("PROGRAMFILES(X86)", "C:/Program Files (x86)"), "Windows Kits", "10")
    yield from sorted(Path(os.environ.get("WINDOWSSDKDIR") or usual).glob(f"bin/10.*/{processor}"), reverse=True)


def _version(library: Path) -> tuple[int, ...]:
    """The file version in a DLL's VS_FIXEDFILEINFO. The DLL is read but not loaded, or wgpu would use it."""
    if not (found := _VERSION_RESOURCE.search(library.read_bytes())):
        return ()
    minor, major, build, patch = struct.unpack("<4H", found[1])
    return major, minor, patch, build
