"""Build the JupyterLite site, which needs no network, then run its notebook in Chromium and check the results."""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tools import BUILD, ROOT
from tools.site import notebook
from tools.web import browsers, packages
from tools.web.server import serve

SITE = BUILD / "lite"
NOTEBOOK = ROOT / "examples" / "notebook.ipynb"

# The kernel installs these as it starts, and expects Pyodide to have them.
_KERNEL_REQUIREMENTS = ("comm", "ipython", "jedi")
_SETTINGS = {
    "jupyter-lite-schema-version": 0,
    "jupyter-config-data": {
        "appName": "tensorweft",
        "litePluginSettings": {"@jupyterlite/pyodide-kernel-extension:kernel": {"disablePyPIFallback": True}},
    },
}


def build() -> None:
    """Write `SITE` afresh from the working tree."""
    pyodide = packages.pyodide("pyodide-lite", _KERNEL_REQUIREMENTS)
    shutil.rmtree(SITE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        # JupyterLite finds each of these by its name.
        source = Path(scratch)
        shutil.copytree(pyodide, source / "static" / "pyodide", ignore=shutil.ignore_patterns(".*"))
        packages.build_wheel(source / "pypi")
        (source / "jupyter-lite.json").write_text(json.dumps(_SETTINGS), encoding="utf-8")

        options = ["--contents", str(NOTEBOOK), "--output-dir", str(SITE), "--no-sourcemaps"]
        command = [sys.executable, "-m", "jupyterlite_core", "build", *options]
        result = subprocess.run(command, cwd=source, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}\nJupyterLite could not build the site.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.site.lite", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="serve the site until Ctrl-C, instead of checking it")
    parser.add_argument("--port", type=int, default=0, help="the port to serve on (default: any free one)")
    arguments = parser.parse_args()

    build()
    print(f"Built {SITE.relative_to(ROOT)}.", flush=True)
    with serve({"/": SITE}, arguments.port) as site:
        address = f"{site}lab/index.html?path={NOTEBOOK.name}"
        if arguments.serve:
            print(f"Open {address}", flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                threading.Event().wait()
            return
        try:
            problems = notebook.check(address, NOTEBOOK)
        except browsers.MissingProgram as error:
            sys.exit(str(error))
    if problems:
        sys.exit("\n".join(f"FAILED: {problem}" for problem in problems))
    print("Every cell ran on webgpu with the right results, and no request left the site.")


if __name__ == "__main__":
    main()
