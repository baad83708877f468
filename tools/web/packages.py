"""Fetching and building what pages load: npm packages, a Pyodide distribution, and our wheel."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools import BUILD, ROOT

# The first NumPy with a Pyodide wheel on PyPI. Pyodide's own NumPy is only on its CDN.
_ALWAYS = ("numpy>=2.6.0rc1", "micropip")
_CORE_FILES = ("pyodide.mjs", "pyodide.js", "pyodide.asm.mjs", "pyodide.asm.wasm", "python_stdlib.zip")


def node_modules(folder: Path) -> Path:
    """Install what `folder`'s package-lock.json lists, unless that is done."""
    modules, lock = folder / "node_modules", folder / "package-lock.json"
    stamp = modules / ".installed-lock"
    if not stamp.exists() or stamp.read_bytes() != lock.read_bytes():
        npm = shutil.which("npm")
        if npm is None:
            raise RuntimeError("npm is not on PATH. Install Node.js 18 or newer.")
        subprocess.run([npm, "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"], cwd=folder, check=True)
        shutil.copyfile(lock, stamp)
    return modules


def build_wheel(folder: Path, project: Path = ROOT) -> Path:
    """Build a wheel from the working tree, into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (wheel,) = WheelBuilder(str(project)).build(directory=str(folder), versions=["standard"])
    return Path(wheel)


def pyodide(name: str = "pyodide", requirements: Sequence[str] = ()) -> Path:
    """The folder ``build/<name>``: Pyodide, with a lock file that lists NumPy, micropip and `requirements` alone."""
    core = node_modules(ROOT / "tools" / "web") / "pyodide"
    info = json.loads((core / "pyodide-lock.json").read_text(encoding="utf-8"))["info"]
    wanted = [*_ALWAYS, *requirements]
    folder, recipe = BUILD / name, json.dumps([(core / "package.json").read_text(encoding="utf-8"), wanted])
    stamp = folder / ".recipe"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == recipe:
        return folder

    BUILD.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        fresh = Path(scratch) / name
        _download(wanted, info, fresh)
        for file in _CORE_FILES:
            shutil.copyfile(core / file, fresh / file)
        entries = [_lock_entry(wheel, info) for wheel in sorted(fresh.glob("*.whl"))]
        lock = {"info": info, "packages": {entry["name"]: entry for entry in entries}}
        (fresh / "pyodide-lock.json").write_text(json.dumps(lock, indent=1), encoding="utf-8")
        (fresh / stamp.name).write_text(recipe, encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)
        fresh.rename(folder)
    return folder


def _download(requirements: list[str], info: dict[str, str], folder: Path) -> None:
    target = ["--python-version", info["python"], "--platform", f"pyemscripten_{info['abi_version']}_{info['arch']}"]
    command = [sys.executable, "-m", "pip", "download", "-qq", "--only-binary=:all:", *target, "--dest", str(folder)]
    subprocess.run([*command, *requirements], check=True)


def _lock_entry(wheel: Path, info: dict[str, str]) -> dict[str, Any]:
    python = {"python_version": info["python"].rpartition(".")[0], "python_full_version": info["python"]}
    environment = {"sys_platform": "emscripten", "platform_system": "Emscripten", "extra": "", **python}
    with zipfile.ZipFile(wheel) as archive:
        top = list(zipfile.Path(archive).iterdir())
        package = metadata.PathDistribution(next(each for each in top if each.name.endswith(".dist-info")))
        needs = map(Requirement, package.requires or [])
        return {
            "name": canonicalize_name(package.name),
            "version": package.version,
            "file_name": wheel.name,
            "install_dir": "site",
            "package_type": "package",
            "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
            "imports": [name for each in top if (name := each.name.removesuffix(".py")).isidentifier()],
            "depends": [canonicalize_name(n.name) for n in needs if not n.marker or n.marker.evaluate(environment)],
        }
