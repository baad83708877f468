"""Check the recipe with pyodide-build's own loader. Then run ``pyodide build``, if its toolchain can be had."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from email import message_from_bytes
from pathlib import Path

from hatchling.builders.sdist import SdistBuilder
from packaging.requirements import Requirement

from tools import BUILD, ROOT

RECIPES = ROOT / "tools" / "release" / "recipes"
FOLDER = BUILD / "recipe"
SOURCE, ENVIRONMENT, TOOLCHAIN, WHEELS = (FOLDER / name for name in ("source", "venv", "xbuildenv", "dist"))

_PYODIDE_BUILD = "pyodide-build>=0.39,<0.40"
# pyodide-build runs under another Python, so what it loads comes back as JSON.
_LOADER = """
import json, pathlib, sys
from pyodide_build.recipe.loader import load_recipes

recipe = load_recipes(pathlib.Path(sys.argv[1]), ["tensorweft"])["tensorweft"]
json.dump({
    "package/version": recipe.package.version,
    "package/top-level": recipe.package.top_level,
    "source/path": recipe.source.path and str(recipe.source.path.resolve()),
    "requirements/run": sorted(recipe.requirements.run),
    "test/imports": recipe.test.imports,
    "about/summary": recipe.about.summary,
    "about/license": recipe.about.license,
}, sys.stdout)
"""


def _pythons() -> Iterator[str]:
    """The interpreters on PATH and in pyenv."""
    yield sys.executable
    for folder in os.get_exec_path():
        yield from map(str, Path(folder).glob("python3.[0-9][0-9]"))
    if on_path := shutil.which("python3"):
        yield on_path
    if pyenv := shutil.which("pyenv"):
        root = subprocess.run([pyenv, "root"], capture_output=True, text=True, check=True).stdout.strip()
        yield from map(str, Path(root).glob("versions/3.*/bin/python3"))


def _minor_version(python: str) -> int:
    """The minor version of a Python, or 0 if it does not start, like pyenv's shim for an unselected version."""
    result = subprocess.run([python, "-c", "import sys; print(sys.version_info[1])"], capture_output=True, text=True)
    return 0 if result.returncode else int(result.stdout)


def find_python() -> str:
    """The newest Python here, since ``pyodide build`` targets the Pyodide that has the same Python version."""
    minor, python = max((_minor_version(python), python) for python in _pythons())
    if minor < 12:
        sys.exit(f"pyodide-build needs Python 3.12 or newer, but the newest on PATH or in pyenv is 3.{minor}.")
    return python


def install_pyodide_build() -> None:
    python = find_python()
    stamp, wanted = ENVIRONMENT / ".installed", f"{python} {_PYODIDE_BUILD}"
    if not stamp.exists() or stamp.read_text(encoding="utf-8") != wanted:
        subprocess.run([python, "-m", "venv", "--clear", ENVIRONMENT], check=True)
        subprocess.run([ENVIRONMENT / "bin" / "pip", "install", "-qq", _PYODIDE_BUILD], check=True)
        stamp.write_text(wanted, encoding="utf-8")


def unpack_source() -> None:
    """Write the source distribution to `SOURCE`, where the recipe looks for it."""
    shutil.rmtree(SOURCE, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        (path,) = SdistBuilder(str(ROOT)).build(directory=scratch, versions=["standard"])
        with tarfile.open(path) as archive:
            archive.extractall(scratch, filter="data")
        Path(path.removesuffix(".tar.gz")).rename(SOURCE)


def check_recipe() -> None:
    """Exit unless pyodide-build accepts the recipe, and the recipe agrees with the package's metadata."""
    result = subprocess.run([ENVIRONMENT / "bin" / "python", "-c", _LOADER, RECIPES], stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit("pyodide-build could not load the recipe.")
    recipe = json.loads(result.stdout)

    package = message_from_bytes((SOURCE / "PKG-INFO").read_bytes())
    requirements = map(Requirement, package.get_all("Requires-Dist"))
    pyodide = {"sys_platform": "emscripten", "extra": ""}
    expected = {
        "package/version": package["Version"],
        "package/top-level": [package["Name"]],
        "source/path": str(SOURCE.resolve()),
        "requirements/run": sorted(r.name for r in requirements if not r.marker or r.marker.evaluate(pyodide)),
        "test/imports": [package["Name"]],
        "about/summary": package["Summary"],
        "about/license": package["License-Expression"],
    }
    if wrong := [key for key in expected if recipe[key] != expected[key]]:
        sys.exit("\n".join(f"The recipe's {key} is {recipe[key]!r}, but should be {expected[key]!r}." for key in wrong))


def _pyodide(*arguments: str | Path, capture: bool = False) -> subprocess.CompletedProcess[str]:
    # Parts of pyodide-build ignore the command-line option and look in the user's cache, so set the variable.
    variables = {**os.environ, "PYODIDE_XBUILDENV_PATH": str(TOOLCHAIN)}
    command = [ENVIRONMENT / "bin" / "pyodide", *arguments]
    output = subprocess.PIPE if capture else None
    return subprocess.run(command, env=variables, stdout=output, stderr=subprocess.STDOUT, text=True)


def install_toolchain() -> str | None:
    """Fetch Pyodide's cross-build environment and Emscripten, or give the reason why that failed.

    ``pyodide build`` wants both even for pure Python, and would fetch them itself. Doing it first tells a missing
    toolchain from a broken build.
    """
    for step in ("install", "install-emscripten"):
        result = _pyodide("xbuildenv", step, capture=True)
        if result.returncode:
            last_line = result.stdout.strip().rpartition("\n")[2]
            return f"`pyodide xbuildenv {step}` failed with: {last_line}"
    return None


def build_wheel() -> Path:
    shutil.rmtree(WHEELS, ignore_errors=True)
    if _pyodide("build", SOURCE, "--outdir", WHEELS).returncode:
        sys.exit("`pyodide build` failed.")
    (wheel,) = WHEELS.glob("*.whl")
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.release.recipe", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--check-only", action="store_true", help="stop after the recipe, and fetch no toolchain")
    choice.add_argument("--require-build", action="store_true", help="fail if the toolchain cannot be had")
    arguments = parser.parse_args()

    install_pyodide_build()
    unpack_source()
    check_recipe()
    print("pyodide-build loaded the recipe, and it agrees with the package.", flush=True)
    if arguments.check_only:
        return
    print("Fetching the toolchain for `pyodide build`...", flush=True)
    if reason := install_toolchain():
        print(f"`pyodide build` was NOT run, so there is no wheel from it.\n{reason}")
        sys.exit(1 if arguments.require_build else 0)
    print(f"`pyodide build` made {build_wheel().relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
