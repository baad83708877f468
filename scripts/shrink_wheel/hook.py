"""A build hook that keeps the wheel small, since every visitor of a page downloads it. See docs/architecture.md."""

import ast
import base64
import hashlib
import json
import re
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.append(str(Path(__file__).parent.parent))  # hatchling loads this file by its path

from shrink_wheel.interface import Interface
from shrink_wheel.stripping import stripped

SHADERS = "tensorweft/kernels/webgpu/wgsl/"
WGSL_PADDING = re.compile(r"(?m)^ *//.*\n|^ +(?!})")  # a brace at the start of a line ends a library function
ARCHIVE = "tensorweft/modules.pack"
FOUND_BY_PATH = re.compile(r"[^/]*|.*/(__init__|__main__|conftest|test_\w+)\.py")


class ShrinkWheel(BuildHookInterface):
    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "standard":
            return
        with zipfile.ZipFile(artifact_path) as wheel:
            model = wheel.infolist()[0]
            files = shrunk({name: wheel.read(name) for name in wheel.namelist()})
        with zipfile.ZipFile(artifact_path, "w") as wheel:
            for name, data in files.items():
                entry = zipfile.ZipInfo(name, model.date_time)
                entry.external_attr = model.external_attr
                wheel.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=9)


def shrunk(files: dict[str, bytes]) -> dict[str, bytes]:
    trees = {name: ast.parse(data) for name, data in files.items() if name.endswith(".py")}
    interface = Interface(trees)
    for name, tree in trees.items():
        is_whole = bool(FOUND_BY_PATH.fullmatch(name))
        files[name] = stripped(files[name], tree, interface.statements[name], name in interface.namespaces, is_whole)
    for name in [name for name in files if name.endswith(".js")]:
        files[name] = re.sub(rb"(?m)^ *(//|/\*\*| \*).*", b"", files[name])
    shaders = {name: files.pop(name).decode() for name in sorted(files) if name.startswith(SHADERS)}
    bundle = {name.removeprefix(SHADERS): WGSL_PADDING.sub("", text) for name, text in shaders.items()}
    files = packed({f"{SHADERS.rstrip('/')}.json": json.dumps(bundle).encode(), **files}, interface)

    record = next(name for name in files if name.endswith(".dist-info/RECORD"))
    rows = [f"{name},sha256={digest(data)},{len(data)}\n" for name, data in files.items() if name != record]
    return {**files, record: "".join([*rows, f"{record},,\n"]).encode()}


def packed(files: dict[str, bytes], interface: Interface) -> dict[str, bytes]:
    """A zip archive compresses each file by itself, so the modules that no one needs as files go into one stream."""
    try:
        import bz2
    except ImportError:  # a wheel that is built by such a Python is for it
        return files
    kept = interface.imported_at_once() | interface.namespaces
    names = [name for name in interface.trees if not (name in kept or FOUND_BY_PATH.fullmatch(name))]
    sources = {name: files.pop(name) for name in sorted(names) if not interface.has_classes(name)}
    stubs = {f"{name}i": interface.stub(name).encode() for name in sources if interface.statements[name]}
    stream = bz2.compress(b"\0".join(sources.values()))
    header = {"checksum": zlib.crc32(stream), "files": [name.removeprefix("tensorweft/") for name in sources]}
    return {ARCHIVE: json.dumps(header).encode() + b"\n" + stream, **stubs, **files}


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
