"""Run pytest under Pyodide in Node.js, with Dawn as its navigator.gpu. Arguments go to pytest.

Chromium refuses every software adapter but SwiftShader, which has neither f16 nor matrix units. Here
``VK_ICD_FILENAMES`` can name a recent lavapipe, which has both. Reading a result takes Node.js 25 or newer.
"""

import subprocess
import sys
from pathlib import Path

from tools import ROOT
from tools.web import browsers, packages
from tools.web.suite.__main__ import pyodide_with_pytest

if __name__ == "__main__":
    packages.node_modules(here := Path(__file__).parent)
    command = [browsers.find("node"), here / "run.mjs", pyodide_with_pytest(), ROOT, *sys.argv[1:]]
    sys.exit(subprocess.run(command, check=False).returncode)
