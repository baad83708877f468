"""Measure every speed and memory target, and exit with 1 if one is missed.

Results are checked before they are timed. The two sides of a comparison are timed in alternation.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import tensorweft as tw
from benchmarks.overhead import cpu, dispatches, jit, plugins
from benchmarks.peers import __main__ as race
from benchmarks.report import Row, report
from benchmarks.workloads import layers, models, scaling, sparse, training
from examples import digits


def import_time() -> Row:
    """Time `import tensorweft` from compiled bytecode, as pip installs it. The first import writes the bytecode."""
    code = (
        "import sys, time, numpy; start = time.perf_counter(); import tensorweft; "
        "print(time.perf_counter() - start); assert 'wgpu' not in sys.modules"
    )
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        seconds = min(float(subprocess.check_output([sys.executable, "-c", code], env=env)) for _ in range(6))
    return Row("import after NumPy's: ms", seconds * 1e3, "<=", 100, "wgpu is not imported")


def rows() -> Iterator[Row]:
    yield from race.rows()
    yield from dispatches.rows()
    yield from cpu.rows()
    yield import_time()
    yield from jit.rows()
    yield from layers.rows()
    yield from models.rows()
    yield from plugins.rows()
    yield from training.rows(digits.load())
    yield from scaling.rows()
    yield from sparse.rows()


def main() -> int:
    tw.set_backend("webgpu")
    tw.set_fallback("raise")
    return report(rows())


if __name__ == "__main__":
    sys.exit(main())
