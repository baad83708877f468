"""Choosing an adapter, and Direct3D 12's compiler, on simulated machines."""

import struct
from types import SimpleNamespace

import pytest
import wgpu
from wgpu.backends.wgpu_native import _helpers

from tensorweft.kernels.webgpu.device import has_hardware_adapter
from tensorweft.kernels.webgpu.device.native import adapters, direct3d


def adapter(name, kind, api):
    info = {"device": name, "adapter_type": kind, "backend_type": api, "description": ""}
    return SimpleNamespace(info=info, summary=f"{name} via {api}", limits=dict.fromkeys(adapters.LIMIT_NAMES, 1))


OPENGL, LAVAPIPE = adapter("SVGA3D", "Unknown", "OpenGL"), adapter("llvmpipe", "CPU", "Vulkan")
INTEGRATED, DISCRETE = adapter("Iris", "IntegratedGPU", "Vulkan"), adapter("Radeon", "DiscreteGPU", "Vulkan")
DIRECT3D, WARP = adapter("Radeon", "DiscreteGPU", "D3D12"), adapter("Basic Render Driver", "CPU", "D3D12")


@pytest.fixture
def machine(monkeypatch):
    """Makes wgpu offer the adapters that `offered` lists, and prefer the first."""
    caches = adapters._best, adapters._all, adapters._direct3d_compiler

    def build(offered):
        def request(power_preference):
            if not offered():
                raise RuntimeError("Request adapter failed")
            return offered()[0]

        monkeypatch.setattr(wgpu, "gpu", SimpleNamespace(request_adapter_sync=request, enumerate_adapters_sync=offered))
        for cache in caches:
            cache.cache_clear()

    for name in ("WGPU_BACKEND_TYPE", "WGPUPY_WGPU_ADAPTER_NAME", "WGPU_DX12_COMPILER", "WINDOWSSDKDIR"):
        monkeypatch.delenv(name, raising=False)
    yield build
    for cache in caches:
        cache.cache_clear()


@pytest.mark.parametrize(
    ("offered", "numbers"),
    [
        ([OPENGL, LAVAPIPE], [None, 0]),
        ([OPENGL, LAVAPIPE, INTEGRATED, DISCRETE], [None, 2, 1, 0]),
        ([OPENGL, LAVAPIPE, DIRECT3D, WARP], [None, None, 0, 1]),
        ([INTEGRATED, OPENGL, LAVAPIPE, DISCRETE], [0, None, 2, 1]),
    ],
)
def test_opengl_hides_no_other_adapter(machine, offered, numbers):
    machine(lambda: offered)
    assert [each.number for each in adapters.list_adapters()] == numbers
    assert adapters.find_adapter() is offered[numbers.index(0)]
    assert has_hardware_adapter() == (offered[numbers.index(0)] is not LAVAPIPE)


@pytest.mark.parametrize(
    ("offered", "environment", "cause"),
    [
        ([], {}, "found none. Install"),
        ([OPENGL], {}, "found only SVGA3D through OpenGL. Install"),
        ([], {"WGPU_BACKEND_TYPE": "Metal"}, "found none with WGPU_BACKEND_TYPE='Metal'. Unset"),
        ([OPENGL, LAVAPIPE], {"WGPU_BACKEND_TYPE": "OpenGL"}, "only SVGA3D .* with WGPU_BACKEND_TYPE='OpenGL'. Unset"),
        ([OPENGL, LAVAPIPE], {"WGPUPY_WGPU_ADAPTER_NAME": "SVGA"}, "only SVGA3D .*_ADAPTER_NAME='SVGA'. Unset"),
    ],
)
def test_the_error_says_what_there_is(machine, monkeypatch, offered, environment, cause):
    machine(lambda: offered)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match=f"needs a Vulkan, Metal or Direct3D 12 adapter, and .*{cause}"):
        adapters.find_adapter()
    assert not has_hardware_adapter()


@pytest.fixture
def windows(machine, monkeypatch, tmp_path):
    """As wgpu 29 behaves there: an instance with no extras takes DXC if one is loaded or on PATH."""
    state = SimpleNamespace(loaded=[], with_fxc=[DIRECT3D, WARP], with_dxc=[DIRECT3D, WARP])

    def offered():
        if _helpers._the_instance is None:
            _helpers._the_instance = "dxc" if state.loaded or (tmp_path / "path/dxcompiler.dll").exists() else "fxc"
        return getattr(state, f"with_{_helpers._the_instance}")

    def set_instance_extras(dx12_compiler):
        assert _helpers._the_instance is None
        _helpers._the_instance = dx12_compiler

    def load(path):
        if "foreign" in path:
            raise OSError("not a valid Win32 application")
        state.loaded.append(path)

    machine(offered)
    monkeypatch.setattr(adapters, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(_helpers, "_the_instance", None)
    monkeypatch.setattr(direct3d.extras, "set_instance_extras", set_instance_extras)
    monkeypatch.setattr(direct3d, "ctypes", SimpleNamespace(CDLL=load))
    monkeypatch.setattr(direct3d, "sysconfig", SimpleNamespace(get_platform=lambda: "win-amd64"))
    monkeypatch.setattr("os.get_exec_path", lambda: [".", str(tmp_path / "foreign"), str(tmp_path / "path")])
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return state


def install(folder, version):
    """A file with the version resource of a DLL, or with none."""
    data = b"MZ"
    if version:
        major, minor, patch = version
        data += "VS_VERSION_INFO\0\0".encode("utf-16-le") + struct.pack(
            "<2I4H", 0xFEEF04BD, 2**16, minor, major, 10, patch
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "dxcompiler.dll").write_bytes(data)


def compiler():
    """The one that the instance has, which the adapter's description must name."""
    assert adapters.description_of(adapters.find_adapter()).endswith(f"D3D12 with {_helpers._the_instance.upper()}")
    return _helpers._the_instance


OLD_SDK, NEW_SDK = (f"Windows Kits/10/bin/10.0.{build}.0/x64" for build in (22621, 26100))
RECENT = (1, 8, 2502)


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({}, None),
        ({"path": RECENT}, "path"),
        ({"path": (1, 9, 0), NEW_SDK: RECENT}, "path"),
        ({OLD_SDK: RECENT, NEW_SDK: RECENT}, NEW_SDK),
        ({"path": (1, 8, 2407)}, None),
        ({"path": (1, 7, 2308), NEW_SDK: RECENT}, NEW_SDK),
        ({OLD_SDK: (10, 0, 19041)}, None),
        ({"path": None}, None),
        ({"foreign": RECENT, "path": RECENT}, "path"),
        ({".": RECENT}, None),
    ],
)
def test_dxc_is_used_where_there_is_one_that_wgpu_supports(windows, tmp_path, files, chosen):
    for folder, version in files.items():
        install(tmp_path / folder, version)
    assert compiler() == ("dxc" if chosen else "fxc")
    assert windows.loaded == ([str(tmp_path / chosen / "dxcompiler.dll")] if chosen else [])


@pytest.mark.parametrize("with_dxc", [[WARP], []])
def test_dxc_costs_no_adapter(windows, tmp_path, with_dxc):
    install(tmp_path / "path", RECENT)
    windows.with_dxc = with_dxc
    assert [each.number for each in adapters.list_adapters()] == [0, 1]
    assert (compiler(), adapters.find_adapter()) == ("fxc", DIRECT3D)


def test_fxc_can_be_asked_for(windows, tmp_path, monkeypatch):
    install(tmp_path / "path", RECENT)
    monkeypatch.setenv("WGPU_DX12_COMPILER", "Fxc")
    assert (compiler(), windows.loaded) == ("fxc", [])


def test_dxc_is_not_loaded_for_vulkan(windows, tmp_path):
    install(tmp_path / "path", RECENT)
    windows.with_fxc = [DISCRETE, DIRECT3D]
    assert adapters.description_of(adapters.find_adapter()) == "Radeon, a hardware adapter, through Vulkan"
    assert not windows.loaded


def test_an_instance_that_the_program_made_stays(windows, tmp_path):
    install(tmp_path / NEW_SDK, RECENT)
    wgpu.gpu.enumerate_adapters_sync()
    assert adapters.description_of(adapters.find_adapter()) == "Radeon, a hardware adapter, through D3D12"
    assert (_helpers._the_instance, windows.loaded) == ("fxc", [])
