"""How much a change slows down small calls.

`python -m benchmarks.overhead.revisions REVISION` compares the working tree with a commit.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import Row, in_words, report

ROOT = Path(__file__).parents[2]
TURNS = 5


def times(tree: Path, backend: str) -> dict[str, float]:
    environment = os.environ | {"PYTHONPATH": str(tree), "TENSORWEFT_BACKEND": backend}
    return json.loads(
        subprocess.check_output([sys.executable, "-P", ROOT / "benchmarks/overhead/calls.py"], env=environment)
    )


def rows(other: Path) -> Iterator[Row]:
    for backend in ("cpu", "webgpu"):
        turns = [(times(ROOT, backend), times(other, backend)) for _ in range(TURNS)]
        for name in turns[0][0]:
            now, then = (min(each[name] for each in side) for side in zip(*turns, strict=True))
            target = 1.05 if name.startswith("jit") else 1.15
            yield Row(f"{backend}, {name}: time / the revision's", now / then, "<=", target, in_words(now, then))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    archive = subprocess.check_output(["git", "archive", parser.parse_args().revision], cwd=ROOT)
    with tempfile.TemporaryDirectory() as other:
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        return report(rows(Path(other)))


if __name__ == "__main__":
    sys.exit(main())
