"""Importing the modules that the wheel holds in one compressed stream. A checkout has them as files."""

import functools
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from typing import Any

_ROOT = os.path.dirname(os.path.dirname(__file__))


@functools.cache
def _archive() -> tuple[int, list[str], bytes]:
    """Its checksum, the paths that its modules would have, and the stream."""
    import json

    try:
        data = __spec__.loader.get_data(os.path.join(_ROOT, "modules.pack"))  # type: ignore[union-attr]
    except OSError:
        return 0, [], b""
    line, _, stream = data.partition(b"\n")
    header = json.loads(line)
    return header["checksum"], [os.path.join(_ROOT, *name.split("/")) for name in header["files"]], stream


@functools.cache
def _sources() -> dict[str, bytes]:
    try:
        import bz2
    except ImportError:
        message = "tensorweft: the wheel is compressed with bz2, which this Python was built without."
        raise ImportError(f"{message} Install tensorweft from its source, with pip's --no-binary.") from None
    _, paths, stream = _archive()
    return dict(zip(paths, bz2.decompress(stream).split(b"\0"), strict=True))


class _Loader(SourceFileLoader):
    """Python caches the bytecode as for any file, so later runs decompress nothing."""

    def get_data(self, path: str) -> bytes:
        return _sources()[path] if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> dict[str, Any]:
        return {"mtime": _archive()[0], "size": None}


class _Finder:
    """It comes last, so it is asked only for what is no file."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *rest = name.split(".")
        if package != "tensorweft" or (file := os.path.join(_ROOT, *rest) + ".py") not in _archive()[1]:
            return None
        return spec_from_file_location(name, file, loader=_Loader(name, file))


def install() -> None:
    sys.meta_path.append(_Finder)
