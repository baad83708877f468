"""Replay the kernel calls that TensorFlow.js's own tests make. Run it with -s for the count and the disagreements."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import ROOT

FOLDER = Path(os.environ.get("TFJS_VECTORS") or ROOT / "../shared/tfjs_vectors")
if "TFJS_VECTORS" not in os.environ and not FOLDER.is_dir():
    pytest.skip(f"there are no records in {FOLDER}; name their folder in TFJS_VECTORS", allow_module_level=True)

from tests.ecosystem.tfjs import KERNELS  # noqa: E402

# docs/nn-functions.md says why.
KNOWN = {"AvgPool3D.jsonl:11": "ValueError: avg_pool3d: the window spans", "Transform.jsonl:5": "3 of 16 values differ"}


def snake_case(name):
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def decoded(value):
    if isinstance(value, list):
        return list(map(decoded, value))
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value


def as_array(described):
    values, dtype = decoded(described["values"]), described["dtype"]
    flat = np.array(values, np.float32).view(dtype) if dtype == "complex64" else np.array(values, dtype)
    return flat.reshape(described["shape"])


def as_tensors(described):
    return list(map(as_tensors, described)) if isinstance(described, list) else tw.array(as_array(described))


def replay(record):
    inputs, attrs = record["inputs"], record.get("attrs") or {}
    listed, named = (inputs, {}) if isinstance(inputs, list) else ([], inputs)
    arguments = {snake_case(name): as_tensors(x) for name, x in named.items() if x is not None}
    arguments |= {snake_case(name): decoded(value) for name, value in attrs.items() if value is not None}
    results = KERNELS[record["kernel"]](*as_tensors(listed), **arguments)
    return [results] if isinstance(results, tw.Tensor) else list(results)


def disagreement(record, backend):
    """Why our results are not the record's, or None."""
    if record["kernel"] not in KERNELS:
        return "no mapping"
    try:
        results, wanted = replay(record), list(map(as_array, record["outputs"]))
        assert all(str(result.device).startswith(backend) for result in results)
        results = [result.numpy() for result in results]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    ours, theirs = ([x.shape for x in xs] for xs in (results, wanted))
    if ours != theirs:
        return f"shapes {ours}, not {theirs}"
    for got, want in zip(results, wanted, strict=True):
        wrong = ~np.isclose(got, want, rtol=1e-5, atol=1e-6, equal_nan=True)
        if wrong.any():
            return f"{wrong.sum()} of {want.size} values differ, the first being {got[wrong][0]}, not {want[wrong][0]}"
    return None


def records():
    for path in sorted(FOLDER.glob("*.jsonl")):
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if line.strip():
                yield f"{path.name}:{number}", json.loads(line)


@pytest.mark.parametrize("backend", ["cpu", "webgpu"], indirect=True)
def test_records_agree(backend):
    reasons = {place: disagreement(record, backend) for place, record in records()}
    assert reasons, f"there are no records in {FOLDER}"
    differing = {place: reason for place, reason in reasons.items() if reason}
    print(f"\n{backend}: {len(reasons) - len(differing)}/{len(reasons)} records agree")
    print(*(f"  {place}: {reason}" for place, reason in differing.items()), sep="\n")
    assert differing.keys() == KNOWN.keys()
    assert all(differing[place].startswith(reason) for place, reason in KNOWN.items())
