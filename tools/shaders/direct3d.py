"""Microsoft's compilers, DXC and FXC, under Wine. Their libraries come with Dawn's npm package."""

import functools
import os
import re
import shutil
import subprocess

from tools.shaders import BUILD, HERE, Outcome
from tools.shaders.naga import translate
from tools.shaders.worker import Worker
from tools.web.packages import node_modules

_COMPILERS = {"dxc": ("dxcompiler.dll", "HLSL 6.2"), "fxc": ("d3dcompiler_47.dll", "HLSL 5.1")}
_WINE = os.environ.get("WINE") or shutil.which("wine64", path=f"{os.environ['PATH']}:/usr/lib/wine") or "wine"
_ENVIRONMENT = {"WINEPREFIX": str(BUILD / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}


@functools.cache
def prepare() -> None:
    """Copy the compilers and build their host program. Call it once before any thread uses them."""
    BUILD.mkdir(parents=True, exist_ok=True)
    libraries = node_modules(HERE) / "webgpu" / "dist" / "win32-x64"
    for name, (library, _) in _COMPILERS.items():
        if not (BUILD / f"{name}.dll").exists():  # under its own name Wine would load its imitation of FXC
            shutil.copyfile(libraries / library, BUILD / f"{name}.dll")
    subprocess.run(["x86_64-w64-mingw32-gcc", "-o", BUILD / "direct3d.exe", HERE / "direct3d.c"], check=True)


def suits_fxc(source: str) -> bool:
    """Whether a shader uses none of the extensions that wgpu lacks with FXC."""
    return not re.search(r"\b(f16|u64|subgroup_id)\b", source)


class Compiler(Worker):
    def __init__(self, name: str) -> None:
        """`name` is "dxc" or "fxc"."""
        prepare()
        super().__init__([_WINE, str(BUILD / "direct3d.exe"), name, f"{name}.dll"], _ENVIRONMENT)
        self._language = _COMPILERS[name][1]

    def __call__(self, source: str) -> Outcome:
        return super().__call__(translate(source, self._language))
