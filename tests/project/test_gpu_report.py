"""The harness of `make gpu-report`: what is found is written at once, and a stage that fails costs only itself."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.helpers import IN_PAGE, ROOT

pytestmark = pytest.mark.skipif(IN_PAGE, reason="Pyodide starts no processes")

SCRIPT = """
    import os, sys, time, types
    from benchmarks.gpu_report import __main__ as report, stages
    from benchmarks.peers.workloads import BY_NAME

    def crashes():
        yield "all kernels", {"cases": 7}
        os._exit(9)

    def hangs():
        yield "discrete", {"accuracy": 0.97, "seconds": 0.001}
        time.sleep(600)

    class PeakMeter:
        def __init__(self, backend):
            from tensorweft.measuring.timing import Peaks
            self.peaks = Peaks(1e12, 1e12, 1e11, 1e11)

    stages.PeakMeter, stages.LARGE_WORKLOADS = PeakMeter, []
    uneven = BY_NAME["add"]._replace(name="uneven", shapes=((99,), (98,)))
    stages.WORKLOADS = [BY_NAME["MLP step 64-128-10"], uneven, BY_NAME["add"]]
    stages.STAGES |= {"self-check": stages.Stage(crashes, 100), "demo": stages.Stage(hangs, 100)}
    stages.STAGES["demo"] = stages.STAGES.pop("demo")  # last, since it moves the clock on
    del stages.STAGES["variants"]
    sys.modules["torch"] = None

    def save(found, folder, save=report.save):
        save(found, folder)
        if "demo" in found:
            report.time = types.SimpleNamespace(monotonic=lambda: time.monotonic() + 1000)

    if __name__ == "__main__":
        report.save = save
        sys.exit(report.main())
"""


def test_a_crash_a_hang_and_a_failed_workload_leave_the_rest_of_the_report(gpu, tmp_path):
    (script := tmp_path / "report_with_faults.py").write_text(textwrap.dedent(SCRIPT))
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, script, "--folder", tmp_path], env=environment, capture_output=True, timeout=400
    )
    assert done.returncode == 1, done.stderr
    found, text = json.loads((tmp_path / "report.json").read_text()), (tmp_path / "report.md").read_text()
    assert gpu.driver.description in text
    assert found["self-check"] == {
        "all kernels": {"cases": 7},
        "the rest": {"error": "its process ended with status 9"},
    }
    assert "| discrete | 97.0% | 1.00 |" in text
    assert "- demo, the rest: its time ran out" in text
    assert found["workloads"]["MLP step 64-128-10"]["tensorweft"] > 0
    assert "ValueError" in found["workloads"]["uneven"]["error"]
    assert found["workloads"]["add"]["roofline"] == pytest.approx(
        12 * 2048**2 / 1e11 / found["workloads"]["add"]["tensorweft"]
    )
