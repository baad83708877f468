"""The dispatches of jax-js and of onnxruntime's WebGPU provider on the dry GPU. Both run on Dawn.

Each side is a program that takes the names of jobs, and runs those that it can express. Around the last call of each
it adds a line to the dry GPU's log: ``{"begin": name}``, and then ``{"end": name}``.
"""

import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from benchmarks.dry.survey import Dispatch, Log, output_on_chip
from tools.web.packages import node_modules

_HERE = Path(__file__).resolve().parent
PEERS = {
    "jax-js": ["node", str(_HERE / "jax_js.mjs")],
    "onnxruntime": [sys.executable, "-m", "benchmarks.dry.onnxruntime_side"],
}


def on_chip(peer: str, chip: str, names: Iterable[str]) -> dict[str, list[Dispatch]]:
    """The dispatches of each job that the peer runs on the GPU."""
    node_modules(_HERE)
    found, log = {}, Log()
    with tempfile.NamedTemporaryFile("r", suffix=".jsonl") as file:
        output_on_chip(chip, [*PEERS[peer], *names], DRY_GPU_LOG=file.name)
        for event in map(json.loads, file):
            if "begin" in event:
                log.take()
            elif "end" in event and (dispatches := log.take()):
                found[event["end"]] = dispatches
            else:
                log.add(event)
    return found
