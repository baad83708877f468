"""The wheel, and the recipe for Pyodide distributions. `make recipe` gives the latter to pyodide-build's own loader."""

import re
import runpy
import subprocess
import sys
import zipfile
from email import message_from_bytes
from textwrap import dedent

import pytest
from packaging.requirements import Requirement

import tensorweft as tw
from tests.support.helpers import run_python
from tools import ROOT
from tools.web import packages

SOURCE_SUFFIXES = {".py", ".typed", ".wgsl", ".js"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return packages.build_wheel(tmp_path_factory.mktemp("wheel"))


def headers(wheel, name):
    with zipfile.ZipFile(wheel) as archive:
        return message_from_bytes(archive.read(f"tensorweft-{tw.__version__}.dist-info/{name}"))


def requirements(wheel, platform):
    listed = map(Requirement, headers(wheel, "METADATA").get_all("Requires-Dist"))
    environment = {"sys_platform": platform, "extra": ""}
    return sorted(each.name for each in listed if not each.marker or each.marker.evaluate(environment))


def files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return set(archive.namelist())


def test_wheel_is_pure_python(wheel):
    assert headers(wheel, "WHEEL").get_all("Tag") == ["py3-none-any"]
    assert headers(wheel, "WHEEL")["Root-Is-Purelib"] == "true"
    assert not [name for name in files(wheel) if name.endswith((".so", ".pyd", ".dll", ".dylib", ".wasm"))]


def test_wheel_holds_the_source_as_written(wheel):
    paths = [ROOT / "_tensorweft_pytest.py", *(ROOT / "tensorweft").rglob("*")]
    sources = {path.relative_to(ROOT).as_posix(): path for path in paths if path.suffix in SOURCE_SUFFIXES}
    assert {path.suffix for path in sources.values()} == SOURCE_SUFFIXES
    assert {name for name in files(wheel) if ".dist-info/" not in name} == sources.keys()
    with zipfile.ZipFile(wheel) as archive:
        assert [name for name, path in sources.items() if archive.read(name) != path.read_bytes()] == []


def test_the_docs_give_the_wheels_size(wheel):
    (stated,) = re.findall(r"The wheel has ([\d.]+) MB", (ROOT / "docs" / "browser.md").read_text(encoding="utf-8"))
    assert wheel.stat().st_size / 1e6 == pytest.approx(float(stated), abs=0.1)


def test_shaders_are_found_in_a_wheel_that_is_not_unpacked(gpu, wheel):
    script = f"""
        import sys
        sys.path.insert(0, {str(wheel)!r})
        import tensorweft as tw
        assert tw.__file__.startswith(sys.path[0])
        print(tw.exp(tw.zeros(2, device="webgpu")).tolist())
    """
    assert run_python(dedent(script)).strip() == "[1.0, 1.0]"


@pytest.fixture
def installed(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_a_type_checker_finds_every_public_name_in_the_wheel(installed):
    spaces = {
        "tw": tw,
        **{f"tw.{name}": getattr(tw, name) for name in tw.__all__ if type(getattr(tw, name)) is type(tw)},
    }
    names = [f"{prefix}.{name}" for prefix, space in spaces.items() for name in space.__all__]
    (installed / "use.py").write_text(
        "\n".join(["import tensorweft as tw", *(f"reveal_type({name})" for name in names)])
    )
    command = [sys.executable, "-m", "mypy", "use.py"]
    lines = subprocess.run(command, cwd=installed, capture_output=True, text=True).stdout.splitlines()
    revealed = [line.partition("Revealed type is ")[2] for line in lines if line.startswith("use.py")]
    assert [name for name, found in zip(names, revealed, strict=True) if found in ("", '"Any"')] == []


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]]
)
def test_a_users_script_passes(installed, checker):
    script = (ROOT / "tests" / "ecosystem" / "users_script.py").read_text(encoding="utf-8")
    (installed / "use.py").write_text(script + 'tw.zeros(3).sum(axis="rows")\n')
    done = subprocess.run([sys.executable, "-m", *checker, "use.py"], cwd=installed, capture_output=True, text=True)
    faulty_lines = re.findall(r"use\.py:(\d+)\S* (?:- )?error", done.stdout)
    assert faulty_lines == [str(script.count("\n") + 1)], done.stdout + done.stderr


def test_that_script_runs(gpu):
    runpy.run_path(str(ROOT / "tests" / "ecosystem" / "users_script.py"))


@pytest.mark.parametrize(("platform", "expected"), [("emscripten", ["numpy"]), ("linux", ["numpy", "wgpu"])])
def test_wheel_requirements(wheel, platform, expected):
    assert requirements(wheel, platform) == expected


def test_recipe_matches_the_package(wheel):
    folder = ROOT / "tools" / "release" / "recipes" / "tensorweft"
    recipe = (folder / "meta.yaml").read_text(encoding="utf-8")
    (source,) = re.findall(r"^  path: (.+)", recipe, re.MULTILINE)
    assert (folder / source).resolve() == (ROOT / "build" / "recipe" / "source").resolve()
    assert re.findall(r"^  version: (.+)", recipe, re.MULTILINE) == [tw.__version__]
    (run,) = re.findall(r"^  run:\n((?:    - .+\n)*)", recipe, re.MULTILINE)
    assert sorted(re.findall(r"- (.+)", run)) == requirements(wheel, "emscripten")
