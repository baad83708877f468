"""Run pytest under Pyodide, in a worker of a real browser, and exit with its status.

Options that are not listed here go to pytest.
"""

import argparse
import contextlib
import importlib
import json
import os
import pickle
import queue
import secrets
import sys
import tempfile
import time
import traceback
import zipfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import sync_playwright

from tools import ROOT
from tools.web import browsers, packages
from tools.web.server import serve

PROJECT_FILES = ("pyproject.toml", "*.md", "docs/**/*.md", "examples/*.py", "tests/**/*.py", "tests/data/*")
LONGEST_SILENCE = 300  # seconds


def pyodide_with_pytest() -> Path:
    return packages.pyodide("pyodide-with-pytest", ["pytest", "hypothesis"])


def pack_project(archive: Path) -> None:
    """Zip the project's files, except the package itself, which the page installs from the wheel."""
    with zipfile.ZipFile(archive, "w") as packed:
        for pattern in PROJECT_FILES:
            for file in ROOT.glob(pattern):
                packed.write(file, file.relative_to(ROOT))


def call_for_page(request: bytes) -> bytes:
    """The host's side of `helpers.on_host`."""
    try:
        module, name, args, kwargs = pickle.loads(request)
        return pickle.dumps((getattr(importlib.import_module(module), name)(*args, **kwargs), None))
    except Exception:
        return pickle.dumps((None, traceback.format_exc()))


@contextlib.contextmanager
def showing(browser: str, url: str) -> Iterator[None]:
    if browser == "firefox":
        with browsers.firefox(url):
            yield
    else:
        with sync_playwright() as playwright, browsers.chromium(playwright) as chromium:
            chromium.new_page().goto(url)
            yield


def run(browser: str, pytest_arguments: list[str]) -> int:
    events: queue.Queue[dict[str, str | int]] = queue.Queue()
    secret = secrets.token_urlsafe()  # whoever can post a pickle can run code here

    def report(body: bytes) -> bytes:
        events.put(json.loads(body))
        return b""

    with tempfile.TemporaryDirectory() as scratch:
        site = Path(scratch)
        pack_project(site / "project.zip")
        job = {"wheel": packages.build_wheel(site).name, "arguments": pytest_arguments, "ci": os.environ.get("CI", "")}
        (site / "job.json").write_text(json.dumps(job), encoding="utf-8")
        folders = {"/": Path(__file__).parent, "/job/": site, "/pyodide/": pyodide_with_pytest()}
        posts = {f"/{secret}/report": report, f"/{secret}/call": call_for_page}
        with serve(folders, posts=posts) as url, showing(browser, f"{url}#{secret}"):
            while "status" not in (event := events.get(timeout=LONGEST_SILENCE)):
                print(event["text"], end="", flush=True)
    return int(event["status"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.web.suite", description=__doc__, allow_abbrev=False)
    parser.add_argument("--browser", choices=["chromium", "firefox"], default="chromium")
    parser.add_argument("--prepare", action="store_true", help="only build the files that runs side by side share")
    options, pytest_arguments = parser.parse_known_args()
    sys.path += [str(ROOT / "examples")]
    try:
        browsers.find(options.browser), browsers.find("node")
    except browsers.MissingProgram as error:
        print(f"{error} The suite did not run in {options.browser}.")
        return int(bool(os.environ.get("CI")))
    if options.prepare:
        pyodide_with_pytest()
        return 0
    start = time.monotonic()
    try:
        status = run(options.browser, pytest_arguments)
    except queue.Empty:
        print(f"\nThe page said nothing for {LONGEST_SILENCE} s, so it has hung or crashed.")
        return 1
    print(f"{options.browser}: pytest exited with {status} after {time.monotonic() - start:.0f} s")
    return status


if __name__ == "__main__":
    sys.exit(main())
