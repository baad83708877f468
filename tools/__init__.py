"""What builds and checks tensorweft. None of it is in the wheel.

ci/       shell scripts that install programs and try clean environments
docs/     the generated pages, and MkDocs's hooks
release/  the recipe for Pyodide distributions
shaders/  other platforms' shader compilers, and the dry GPU
site/     the playground and the JupyterLite site
stress/   fuzzing and soak runs
web/      browsers, a file server, and the test suite in a page
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
