"""The wheel, and the recipe for Pyodide distributions. `make recipe` gives the latter to pyodide-build's own loader."""

import ast
import re
import zipfile
from email import message_from_bytes
from textwrap import dedent

import pytest
from helpers import run_python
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


def test_wheel_holds_every_script(wheel):
    found = {path.relative_to(ROOT).as_posix() for path in (ROOT / "tensorweft").rglob("*.js")}
    assert found
    assert found <= files(wheel)


def test_shrinking_keeps_the_code_its_lines_and_the_public_docstrings(wheel):
    def code(source):
        statements = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.stmt)]
        acting = [
            each for each in statements if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        ]
        return [(each.lineno, type(each)) for each in acting]

    with zipfile.ZipFile(wheel) as archive:
        for name in (name for name in files(wheel) if name.endswith(".py")):
            assert code(archive.read(name)) == code((ROOT / name).read_bytes())
    script = """
        import sys
        sys.path[:0] = {path}
        import tensorweft as tw
        from tensorweft.kernels.webgpu import template
        assert tw.__file__.startswith(tuple({path})) or not {path}
        spaces = [tw, *(each for each in (getattr(tw, name) for name in tw.__all__) if type(each) is type(tw))]
        things = [getattr(space, name) for space in spaces for name in getattr(space, "__all__", [])]
        classes = [each for each in things if isinstance(each, type)]
        things += [getattr(each, name) for each in classes for name in dir(each) if name[0] != "_"]
        print([each.__doc__ for each in things])
        print([template._parse(name[:-5]) for name in sorted(template._files())])
    """
    assert run_python(dedent(script).format(path=[str(wheel)])) == run_python(dedent(script).format(path=[]))


@pytest.mark.parametrize(("platform", "expected"), [("emscripten", ["numpy"]), ("linux", ["numpy", "wgpu"])])
def test_wheel_requirements(wheel, platform, expected):
    assert requirements(wheel, platform) == expected


def test_recipe_matches_the_package(wheel):
    recipe = (ROOT / "recipes" / "tensorweft" / "meta.yaml").read_text(encoding="utf-8")
    assert re.findall(r"^  version: (.+)", recipe, re.MULTILINE) == [tw.__version__]
    (run,) = re.findall(r"^  run:\n((?:    - .+\n)*)", recipe, re.MULTILINE)
    assert sorted(re.findall(r"- (.+)", run)) == requirements(wheel, "emscripten")
