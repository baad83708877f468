"""The files in which tuning tables are kept natively, one for each adapter and driver."""

import os
import sys
import zlib
from pathlib import Path


def folder() -> Path:
    if chosen := os.environ.get("TENSORWEFT_CACHE"):
        return Path(chosen)
    variable, usual = {"win32": ("LOCALAPPDATA", "AppData/Local"), "darwin": ("", "Library/Caches")}.get(
        sys.platform, ("XDG_CACHE_HOME", ".cache")
    )
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{usual}"), "tensorweft")


def path_for(identity: str) -> Path:
    return folder() / f"tuning-{zlib.crc32(identity.encode()):08x}.json"


def read(identity: str) -> str | None:
    try:
        with path_for(identity).open(encoding="utf-8", errors="replace") as file:
            return file.read(2**16)
    except OSError:
        return None


def write(identity: str, text: str) -> None:
    """Replace the file atomically, so that a reader sees one whole table however many processes write at once."""
    path = path_for(identity)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
