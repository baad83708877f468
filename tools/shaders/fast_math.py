"""A plugin for pytest that runs naga's Metal on the host, compiled with the fast math that wgpu leaves on for Metal.

Apple's compiler is Clang and LLVM too, so what this one folds away, that one may. Tests get the variants for Apple's
GPUs. Invocations run one after another, each until its next barrier.
"""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorweft.kernels.webgpu.device.driver import UNIFORM_BLOCK, BindingRange, Bytes, Dispatch, Float16Support, Limits
from tensorweft.kernels.webgpu.device.native import driver
from tensorweft.kernels.webgpu.tuning import defaults
from tools.shaders import BUILD, HERE
from tools.shaders.naga import translate

_CLANG = os.environ.get("CLANG", "clang-19")
# A processor's estimates of reciprocals are far worse than Metal's division, so they are left off.
_FLAGS = """-O2 -ffast-math -mrecip=none -march=native -fno-vectorize -fno-slp-vectorize -fno-strict-aliasing -w
    -shared -fPIC -fvisibility=hidden -nostdlib -std=c++17 -x c++ - -lm"""

_DISPATCH = """
static const binding *bound;
static uint group;
{workgroup_memory}
static void invocation(uint member) {{ main_({arguments}); }}

extern "C" [[gnu::visibility("default")]] void dispatch(uint groups, const binding *given) {{
  bound = given;
  for (group = 0; group < groups; group++) metal::run_workgroup<{workgroup}, {has_barriers}>(invocation);
}}
"""


def _swizzle(letters: re.Match[str]) -> str:
    return f".swizzle<{', '.join(str('xyzw'.index(each)) for each in letters[1])}>()"


def _for_the_host(source: str) -> str:
    metal = re.sub("#include.*", "", translate(source, "MSL"))
    metal = re.sub(r"\.([xyzw]{2,4})\b", _swizzle, metal)
    metal = re.sub(r"\b\d+(\.\d+(e-?\d+)?|e-?\d+)\b", r"\g<0>f", metal)  # Metal has no double
    metal = re.sub(r"typedef (\S+) (\w+)\[1\];", r"typedef storage<\1> \2;", metal)
    bindings = {name: at for at, name in re.findall(r"@binding\((\d+)\) var<[^>]*> (\w+)", source)}
    uniforms = re.search(r"constant (\w+)& uniforms", metal)[1]
    arguments, memory = ["metal::uint3(group, 0u, 0u)", "member", f"*({uniforms} *)bound[0].start"], []
    for space, kind, name in re.findall(r"^, (device|threadgroup) ([\w:]+).*& (\w+)", metal, re.MULTILINE):
        memory += [f"static {kind} shared_{name};"] * (space == "threadgroup")
        arguments.append(
            f"({kind} &)bound[{bindings[name.removesuffix('_')]}]" if space == "device" else f"shared_{name}"
        )
    arguments += ["{}"] * ("_mslBufferSizes" in metal)
    workgroup = re.search(r"@workgroup_size\((\d+)\)", source)[1]
    header = (HERE / "metal_stdlib.h").read_text(encoding="utf-8")
    return (
        header
        + metal
        + _DISPATCH.format(
            workgroup=workgroup,
            has_barriers=int("threadgroup_barrier" in metal),
            workgroup_memory="\n".join(memory),
            arguments=", ".join(arguments),
        )
    )


@dataclass(eq=False)
class _Buffer:
    data: Bytes


class _Readback(NamedTuple):
    data: Bytes

    def wait(self) -> Bytes:
        return self.data


class FastMathDriver:
    description = identity = vendor = "Clang with fast math"
    is_software = has_int64 = has_packed_dot = has_timestamps = lost = runs_nothing = False
    float16 = Float16Support.NONE
    limits = Limits(buffer_size=2**28, binding_size=2**28, bindings=16, workgroups=2**16)

    def __init__(self, limits: None = None, number: int = 0) -> None:
        self.extensions: dict[str, str] = {}

    def load_tuning(self) -> None:
        return None

    def create_buffer(self, size: int) -> _Buffer:
        return _Buffer(np.zeros(size, np.uint8))

    def destroy_buffer(self, buffer: _Buffer) -> None:
        pass

    def write_buffer(self, buffer: _Buffer, data: Bytes) -> None:
        buffer.data[: len(data)] = data

    def read_buffer(self, buffer: _Buffer, offset: int, size: int, *more: BindingRange) -> _Readback:
        ranges = [(buffer, offset, size), *more]
        return _Readback(np.concatenate([each.data[start : start + length] for each, start, length in ranges]))

    def compile(self, source: str, writable: tuple[bool, ...]) -> Any:
        code = _for_the_host(source)
        library = BUILD / "metal" / f"{hashlib.sha256((_CLANG + _FLAGS + code).encode()).hexdigest()[:16]}.so"
        if not library.exists():
            library.parent.mkdir(parents=True, exist_ok=True)
            unfinished = library.with_suffix(f".{os.getpid()}")
            subprocess.run([_CLANG, *_FLAGS.split(), "-o", unfinished], input=code, text=True, check=True)
            unfinished.rename(library)
        return functools.partial(ctypes.CDLL(str(library)).dispatch)  # a pipeline must be hashable

    def bind(self, writable: tuple[bool, ...], ranges: Sequence[BindingRange]) -> list[Bytes]:
        return [buffer.data[offset : offset + size] for buffer, offset, size in ranges]

    def submit(self, batch: list[Dispatch], uniforms: bytearray) -> None:
        arena = np.frombuffer(bytes(uniforms) + bytes(UNIFORM_BLOCK), np.uint8)
        for pipeline, ranges, offset, groups in batch:
            bound = np.array([(each.ctypes.data, len(each)) for each in (arena[offset:], *ranges)], np.uintp)
            pipeline(groups, ctypes.c_void_p(bound.ctypes.data))
        batch.clear()

    def drain(self) -> bool:
        return True


def pytest_configure() -> None:
    driver.NativeDriver = FastMathDriver
    defaults.CLASSES.update(dict.fromkeys(defaults.CLASSES, defaults.TILE_BASED))
