"""Measure every browser target in one Chromium, and exit with 1 if one is missed."""

import argparse
import json
import statistics
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.browser.races import Site, cold_rows, race
from benchmarks.peers.results import FOLDER, Results
from benchmarks.peers.workloads import WORKLOADS
from benchmarks.report import Row, report
from examples import digits
from tensorweft.measuring.timing import Peaks
from tools import ROOT
from tools.web import browsers, packages
from tools.web.server import serve

HERE = Path(__file__).parent
STARTS = 3
ARCHIVES = {
    "benchmarks.zip": ("benchmarks/**/*.py", "examples/digits.py", "examples/networks/*.py"),
    "networks.zip": ("examples/networks/__init__.py", "examples/networks/bert.py"),
}


def build(folder: Path) -> Path:
    """Write the files that every page loads into `folder`, and return the wheel's path."""
    for name, patterns in ARCHIVES.items():
        with zipfile.ZipFile(folder / name, "w") as archive:
            for file in (file for each in patterns for file in ROOT.glob(each) if "node_modules" not in file.parts):
                archive.write(file, file.relative_to(ROOT))
    with zipfile.ZipFile(folder / "benchmarks.zip", "a") as archive, archive.open("digits.npz", "w") as file:
        np.savez(file, **dict(zip(["pixels", "digits"], digits.load(), strict=True)))
    return packages.build_wheel(folder)


def start(browser: Browser, site: Site) -> tuple[Page, float]:
    page = browser.new_page()
    page.goto(site.url)
    script = "async (wheel) => (globalThis.bench = await import('./race.js')).start(wheel)"
    return page, page.evaluate(script, site.wheel.name)


def python(page: Page, code: str) -> str:
    return page.evaluate("(code) => bench.pyodide.runPythonAsync(code)", f"from benchmarks.browser import jobs\n{code}")


def own_rows(browser: Browser, site: Site) -> Iterator[Row]:
    """The measurements that are not compared with another library."""
    starts = []
    for remaining in reversed(range(STARTS)):
        page, seconds = start(browser, site)
        starts.append(seconds)
        if remaining:
            page.close()
    each = ", ".join(f"{seconds:.2f}" for seconds in starts)
    yield Row("import and ready() after NumPy: s", statistics.median(starts), "<=", 1, f"{each} in new pages")
    for call in ("jobs.train()", "jobs.against_eager()"):
        yield from (Row(*row) for row in json.loads(python(page, call)))
    page.close()


def rows(browser: Browser, site: Site, only: Sequence[str]) -> Iterator[Row]:
    page, _ = start(browser, site)
    versions = json.loads((HERE / "package.json").read_text(encoding="utf-8"))["dependencies"]
    versions |= {"Chromium": browser.version, "Pyodide": page.evaluate("bench.pyodide.version")}
    peaks = Peaks(*json.loads(python(page, "jobs.peaks()")))
    results = Results(python(page, "tw.zeros(0).device.description"), "make bench-browser", versions, peaks)
    print(results.heading())
    path = FOLDER / ("some-browser.json" if only else "browser.json")
    for workload in (each for each in WORKLOADS if not only or any(text in each.name for text in only)):
        if not workload.shapes:  # a model, which needs the memory that the others still hold
            page.close()
            page, _ = start(browser, site)
        results.outcomes[workload.name] = race(page, site, workload)
        results.save(path)
        yield from results.rows_of(workload.name)
    page.close()
    yield from results.overall()
    for name, more in {"cold": cold_rows, "own": own_rows}.items():
        for row in more(browser, site) if not only or name in only else ():
            results.others.append(row)
            results.save(path)
            yield row


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.browser", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="TEXT", help="part of a workload's name, 'cold' or 'own'")
    parser.add_argument("--models", action="store_true", help="race only the whole models")
    options = parser.parse_args()
    only = [*options.only, *(each.name for each in WORKLOADS if options.models and not each.shapes)]
    packages.node_modules(HERE)
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        built, posted = Path(scratch), []
        folders = {"/": HERE, "/built/": built, "/pyodide/": packages.pyodide()}
        posts = {"/result": lambda body: posted.append(body) or b""}
        with serve(folders, posts=posts) as url, browsers.chromium(playwright) as browser:
            return report(rows(browser, Site(url, built, build(built), posted), only))


if __name__ == "__main__":
    sys.exit(main())
