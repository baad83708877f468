import textwrap

import hub
import pytest
from playwright.sync_api import sync_playwright

from tests.pages import faulty_hub
from tests.support.helpers import missing
from tools.web import browsers, packages
from tools.web.server import serve

AS_HARDWARE = """Object.defineProperty(GPUAdapter.prototype, "info", { value: { isFallbackAdapter: false } });"""
WITHOUT_JSPI = "delete WebAssembly.Suspending; delete WebAssembly.promising; delete WebAssembly.Suspender;"
WITHOUT_WEBGPU = "delete Navigator.prototype.gpu;"

# Gives `run(code, how)`, which promises what the code prints.
BOOT = """async ([module, wheel]) => {
  const lines = [];
  const { loadPyodide } = await import(module);
  const pyodide = await loadPyodide({ packages: ["micropip"], stdout: (line) => lines.push(line) });
  await pyodide.pyimport("micropip").install(wheel(pyodide));
  globalThis.run = async (code, how) => {
    lines.length = 0;
    await pyodide[how](code);
    return lines.join("\\n");
  };
}"""


def require(program):
    """The path of a browser or of Node.js."""
    try:
        return browsers.find(program)
    except browsers.MissingProgram as error:
        missing(error)


@pytest.fixture(scope="module")
def playwright():
    """For one module only, since no other event loop can run in this thread meanwhile."""
    require("chromium")
    require("node")
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="module")
def chromium(playwright):
    with browsers.chromium(playwright) as browser:
        yield browser


@pytest.fixture(autouse=True)
def close_pages(request):
    """Closes the pages that a test opens, since each holds a Pyodide. Those of a module's fixtures stay."""
    if "chromium" not in request.fixturenames:
        yield
        return
    browser = request.getfixturevalue("chromium")
    older = browser.contexts
    yield
    for context in browser.contexts:
        if context not in older:
            context.close()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return packages.build_wheel(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def site(wheel):
    require("node")
    (wheel.parent / "index.html").write_text("<!doctype html>")
    with serve({"/": wheel.parent, "/pyodide/": packages.pyodide()}) as url:
        yield url


@pytest.fixture(scope="module")
def boot(chromium, site, wheel):
    """Opens a page with the wheel installed, and gives a function that runs Python there."""

    def open_page(prelude="", path="", browser=chromium):
        page = browser.new_page()
        page.add_init_script(prelude)
        page.goto(site + path)
        # As a script of the page, since Playwright's own evaluation is exempt from a Content-Security-Policy.
        start = f"({BOOT})(['{site}pyodide/pyodide.mjs', () => '{site}{wheel.name}'])"
        page.add_script_tag(content=f"globalThis.booted = {start}")
        page.evaluate("() => booted")

        def run(code, how="runPythonAsync"):
            return page.evaluate("(args) => run(...args)", [textwrap.dedent(code), how])

        return run

    return open_page


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """A folder to serve in place of the Hugging Face Hub."""
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def running_hub(mirror):
    with faulty_hub.serve(mirror) as started:
        yield started


@pytest.fixture
def server(running_hub):
    """The mirror on two origins of its own, with no faults yet."""
    running_hub.reset()
    yield running_hub
    running_hub.reset()


@pytest.fixture(scope="module")
def offer(mirror):
    """Puts a model into the mirror, and gives its folder."""

    def link(name, source=None):
        folder = mirror / name / "resolve" / "main"
        if not folder.exists():
            folder.parent.mkdir(parents=True)
            folder.symlink_to(source or hub.fetch(name, "model.safetensors"))
        return folder

    return link
