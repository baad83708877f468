"""The wheel, and the recipe for Pyodide distributions. `make recipe` gives the latter to pyodide-build's own loader."""

import re
import zipfile
from email import message_from_bytes

import pytest
from packaging.requirements import Requirement

import tensorweft as tw
from webtools import ROOT, packages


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


def test_wheel_is_small(wheel):
    assert wheel.stat().st_size < 500_000


def test_wheel_holds_every_shader_and_script(wheel):
    found = [path for path in (ROOT / "tensorweft").rglob("*") if path.suffix in (".wgsl", ".js")]
    assert found
    assert {path.relative_to(ROOT).as_posix() for path in found} <= files(wheel)


@pytest.mark.parametrize(("platform", "expected"), [("emscripten", ["numpy"]), ("linux", ["numpy", "wgpu"])])
def test_wheel_requirements(wheel, platform, expected):
    assert requirements(wheel, platform) == expected


def test_recipe_matches_the_package(wheel):
    recipe = (ROOT / "recipes" / "tensorweft" / "meta.yaml").read_text(encoding="utf-8")
    assert re.findall(r"^  version: (.+)", recipe, re.MULTILINE) == [tw.__version__]
    (run,) = re.findall(r"^  run:\n((?:    - .+\n)*)", recipe, re.MULTILINE)
    assert sorted(re.findall(r"- (.+)", run)) == requirements(wheel, "emscripten")
