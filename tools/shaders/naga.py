"""Translating WGSL as wgpu and Firefox do."""

import functools
import json
import subprocess
import threading

from tools.shaders import HERE
from tools.web.packages import node_modules

_LOCK = threading.Lock()


class TranslationError(Exception):
    pass


@functools.cache
def _translator() -> subprocess.Popen[str]:
    node_modules(HERE)
    return subprocess.Popen(["node", HERE / "translate.mjs"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def translate(source: str, language: str) -> str:
    """Translate WGSL to "HLSL 5.1", "HLSL 6.2" or "MSL"."""
    with _LOCK:
        process = _translator()
        print(json.dumps([language, source]), file=process.stdin, flush=True)
        text, error = json.loads(process.stdout.readline())
    if error:
        raise TranslationError(error)
    return text
