"""The wheel, and the recipe for Pyodide distributions. `make recipe` gives the latter to pyodide-build's own loader."""

import ast
import re
import runpy
import subprocess
import sys
import zipfile
from email import message_from_bytes
from textwrap import dedent

import pytest
from helpers import run_python
from packaging.requirements import Requirement

import tensorweft as tw
from tensorweft import _packed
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


def test_shrinking_keeps_the_code_its_lines_and_the_public_docstrings(wheel, installed, monkeypatch):
    def code(source):
        statements = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.stmt)]
        acting = [
            each for each in statements if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
        ]
        return [(each.lineno, type(each)) for each in acting]

    monkeypatch.setattr(_packed, "_ROOT", str(installed / "tensorweft"))
    pack = _packed.Pack("modules")
    sources = {f"tensorweft/{name}": pack.read(name) for name in pack.files}
    sources |= {name: (installed / name).read_bytes() for name in files(wheel) if name.endswith(".py")}
    for path in (ROOT / "tensorweft").rglob("*.py"):
        assert code(sources[path.relative_to(ROOT).as_posix()]) == code(path.read_bytes())
    script = """
        import re, sys
        sys.path[:0] = {path}
        import tensorweft as tw
        from tensorweft.kernels.webgpu import template
        assert tw.__file__.startswith(tuple({path})) or not {path}
        spaces = [tw, *(each for each in (getattr(tw, name) for name in tw.__all__) if type(each) is type(tw))]
        spaces.append(tw.nn.initializers)
        things = [getattr(space, name) for space in spaces for name in getattr(space, "__all__", [])]
        print([list(each.__annotations__) for each in things if type(each) is type(tw.add)])
        classes = [each for each in things if isinstance(each, type)]
        things += [getattr(each, name) for each in classes for name in dir(each) if name[0] != "_"]
        print([each.__doc__ for each in things])
        print([each.__doc__ for each in spaces])
        print(repr([template._parse(name[:-5]) for name in sorted(template._files())]).replace(" ", ""))
        print({{name: re.sub(r"//.*|\\s", "", text) for name, text in sorted(template._library().items())}})
    """
    assert run_python(dedent(script).format(path=[str(wheel)])) == run_python(dedent(script).format(path=[]))


@pytest.fixture
def installed(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_packed_modules_are_cached_and_quoted_in_tracebacks(installed):
    script = f"""
        import sys, traceback
        sys.dont_write_bytecode, sys.pycache_prefix = False, None
        sys.path.insert(0, {str(installed)!r})
        import tensorweft as tw
        from tensorweft import _packed
        assert not _packed._modules.cache_info().misses, "the import itself waits for the stream"
        assert tw.fft.fft([1.0, 1.0]).tolist() == [2, 0]
        print("_contents" in vars(_packed._modules()))
        try:
            tw.nn.relu("text")
        except Exception:
            frames = traceback.extract_tb(sys.exc_info()[2])
        assert next(frame for frame in frames if frame.name == "relu").line
    """
    assert [run_python(dedent(script)).strip() for _ in range(2)] == ["True", "False"]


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
    assert [line for line in lines if ".pyi:" in line and "error" in line] == []


def test_a_type_checker_sees_the_same_members_of_classes_in_the_wheel(installed):
    spaces = [name for name in tw.__all__ if type(getattr(tw, name)) is type(tw)]
    things = [(space, name) for space in spaces for name in getattr(tw, space).__all__]
    lines = ["import tensorweft as tw"]
    for space, name in things:
        if isinstance(thing := getattr(getattr(tw, space), name), type):
            members = sorted(each for each in {*dir(thing), *getattr(thing, "__annotations__", ())} if each[0] != "_")
            lines += [f"def {space}_{name}(x: tw.{space}.{name}) -> None:"]
            lines += [f"    reveal_type(x.{member})" for member in ["__class__", *members]]

    def revealed(folder):
        command = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent", "-c", "\n".join(lines)]
        command += ["--cache-dir", str(installed / f"cache of {folder.name}")]
        output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
        return re.sub(r"\btensorweft(\.\w+)*\.", "", output).splitlines()  # a stub defines its package's classes

    want = revealed(ROOT)
    assert len(want) > 1000
    assert sorted(set(revealed(installed)) ^ set(want)) == []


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
    recipe = (ROOT / "recipes" / "tensorweft" / "meta.yaml").read_text(encoding="utf-8")
    assert re.findall(r"^  version: (.+)", recipe, re.MULTILINE) == [tw.__version__]
    (run,) = re.findall(r"^  run:\n((?:    - .+\n)*)", recipe, re.MULTILINE)
    assert sorted(re.findall(r"- (.+)", run)) == requirements(wheel, "emscripten")
