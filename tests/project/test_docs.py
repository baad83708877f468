"""The examples in docstrings and in the docs, and the demo."""

import doctest
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import IN_PAGE, ROOT, run_python

NAMESPACES = [
    tw,
    tw.debug,
    tw.fft,
    tw.graph,
    tw.image,
    tw.linalg,
    tw.nn,
    tw.nn.initializers,
    tw.optim,
    tw.random,
    tw.sparse,
    tw.testing,
]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (*NAMESPACES, tw.onnx, *[tw.browser] * IN_PAGE)
    for name in module.__all__
    if inspect.isfunction(thing := getattr(module, name)) or (inspect.isclass(thing) and ">>>" in (thing.__doc__ or ""))
}
del PUBLIC["tensorweft.tune"]  # which takes a minute. test_tuning.py runs it on small trials.


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_example(backend, name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {"tw": tw, "np": np}, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
natively = pytest.mark.skipif(IN_PAGE, reason="a page lacks the files and programs, so the native run checks them")
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pages
def test_page(gpu, page):
    namespace = {"tw": tw, "np": np, "__name__": page.stem}
    for block in blocks(page, "python"):
        if not (IN_PAGE and "import dask" in block):
            exec(block, namespace)


def test_no_block_is_left_out():
    others = {(page.name, kind) for page in PAGES for kind in re.findall(r"^```(\w+)", page.read_text("utf-8"), re.M)}
    assert {each for each in others if each[1] not in ("python", "sh")} == {
        ("CONTRIBUTING.md", "py"),  # below
        ("CONTRIBUTING.md", "wgsl"),  # below
        ("browser.md", "html"),  # pages/test_pyodide.py
        ("files.md", "py"),  # pages/test_downloads.py
        ("models.md", "js"),  # pages/test_embed_module.py
        ("plugins.md", "text"),  # an error, and no code
        ("plugins.md", "toml"),  # test_discovery.py
    }


@natively
def test_the_walk_through_quotes_the_source():
    quotes = [block.split("\n", 1) for kind in ("py", "wgsl") for block in blocks(ROOT / "CONTRIBUTING.md", kind)]
    assert quotes
    for heading, code in quotes:
        assert code in (ROOT / "tensorweft" / heading.split()[1]).read_text(encoding="utf-8")


@natively
@pytest.mark.parametrize(
    "line", [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
)
def test_a_shell_line_names_what_exists(line, tmp_path):
    """These take minutes, and each has a test or a make target of its own. So here they only parse their arguments."""
    program, *arguments = (word for word in shlex.split(line, comments=True) if "=" not in word)
    if program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
        assert arguments[1] in [".", *(f".[{name}]" for name in extras)]
        return
    commands = {
        "make": ["make", "--dry-run", *arguments],
        "pytest": [
            sys.executable,
            "-m",
            "pytest",
            "--collect-only",
            *(word.replace("NAME", "cpu") for word in arguments),
        ],
        "python": [sys.executable, *arguments, "--help"],
    }
    environment = os.environ | {"TFJS_VECTORS": str(tmp_path)}  # with no folder, that replay is not collected
    done = subprocess.run(commands[program], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert program != "python" or all(option in done.stdout for option in re.findall(r"--[a-z-]+", line))


@natively
@pages
def test_links(page):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_promotion_table():
    text = (ROOT / "docs" / "dtypes.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| \*\*(\w+)\*\* \| (.*) \|$", text, re.MULTILINE))
    short = dict(zip(rows, re.search(r"^\| \| (b .*) \| `1` ", text, re.MULTILINE)[1].split(" | "), strict=True))
    assert len(rows) == 15
    for name, row in rows.items():
        assert row.split(" | ") == [short[tw.result_type(name, other).name] for other in (*rows, 1, 1.0, 1j)]


def test_what_loads_on_first_use_is_there_however_it_is_asked_for():
    code = """
        import sys, tensorweft as tw
        print([name for name in ("gradients", "linalg", "ops.sorting.basic") if f"tensorweft.{name}" in sys.modules])
        print(tw.array([2, 1], device="cpu").argsort(), hasattr(tw, "nonsense"), tw.fft.__name__)
    """
    assert run_python(code).splitlines() == ["[]", "[1 0] False tensorweft.fft"]
    assert run_python("from tensorweft import *; print(median.__name__, linalg.det.__name__)") == "median det"


def test_dir_shows_only_public_names():
    assert set(dir(tw)) == {*tw.__all__, "__version__"}


DEMO = f"import runpy; runpy.run_path({str(ROOT / 'examples' / 'digits.py')!r}, run_name='__main__')"


def held_out_accuracy(output):
    return float(re.search(r"Held-out accuracy: ([\d.]+)%", output)[1])


def test_demo_without_an_adapter():
    output = run_python("import sys; sys.modules['wgpu'] = None; " + DEMO)
    assert "Going on with the CPU" in output
    assert held_out_accuracy(output) >= 95


def test_the_karate_club(gpu):
    output = run_python(DEMO.replace("digits.py", "karate.py"), TENSORWEFT_BACKEND="webgpu", PYTHONWARNINGS="error")
    import networkx  # a page has neither this nor processes

    ranks = networkx.pagerank(networkx.karate_club_graph(), tol=1e-9)
    assert ", ".join(f"member {i} {ranks[i]:.4f}" for i in sorted(ranks, key=ranks.get)[:-4:-1]) in output
    assert int(re.search(r"those of (\d+) of the other 32", output)[1]) >= 30


def test_a_small_cnn_learns_the_digits():
    output = run_python(DEMO.replace("digits.py", "digits_cnn.py"), TENSORWEFT_BACKEND="cpu")
    assert held_out_accuracy(output) >= 98
