"""Measure every browser target in one Chromium, and exit with 1 if one is missed."""

import argparse
import json
import statistics
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.browser import models
from benchmarks.report import Row, in_words, report
from examples import digits
from webtools import ROOT, browsers, packages
from webtools.server import serve

HERE = Path(__file__).parent
MATMUL_ROUNDS = {512: 9, 1024: 5}
STARTS = 3
SOURCES = "benchmarks/*.py", "benchmarks/browser/*.py", "examples/digits.py", "examples/networks/*.py"


def build(folder: Path) -> Path:
    """Write what the page loads, and give the wheel."""
    for size in MATMUL_ROUNDS:
        matrix = f"float[{size}, {size}]"
        graph = f"matmul ({matrix} x, {matrix} y) => ({matrix} product) {{ product = MatMul(x, y) }}"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {graph}')
        onnx.save(model, folder / f"matmul-{size}.onnx")
    models.build(folder)
    with zipfile.ZipFile(folder / "benchmarks.zip", "w") as archive:
        for file in (file for pattern in SOURCES for file in ROOT.glob(pattern)):
            archive.write(file, file.relative_to(ROOT))
        with archive.open("digits.npz", "w") as file:
            np.savez(file, **dict(zip(["pixels", "digits"], digits.load(), strict=True)))
    return packages.build_wheel(folder)


def start(browser: Browser, url: str, wheel: Path) -> tuple[Page, float]:
    page = browser.new_page()
    page.goto(url)
    script = "async (wheel) => (globalThis.bench = await import('./race.js')).start(wheel)"
    return page, page.evaluate(script, wheel.name)


def python(page: Page, code: str) -> str:
    return page.evaluate("(code) => bench.pyodide.runPythonAsync(code)", code)


def race(page: Page, title: str, job: str, size: int | None, warmups: int, rounds: int) -> Iterator[Row]:
    seconds = page.evaluate("(options) => bench.race(...options)", [job, size, warmups, rounds])
    ours = statistics.median(seconds.pop("tensorweft"))
    for peer, times in seconds.items():
        theirs = statistics.median(times)
        yield Row(f"{title}: speed / {peer}'s", theirs / ours, ">=", 1, in_words(ours, theirs))


def model_rows(page: Page) -> Iterator[Row]:
    yield from race(page, "MiniLM", "minilm", None, warmups=2, rounds=5)
    yield from race(page, "MiniLM from its ONNX file", "minilmOnnx", None, warmups=2, rounds=5)
    yield from race(page, "ResNet-18", "resnet", None, warmups=2, rounds=5)


def rows(browser: Browser, url: str, wheel: Path) -> Iterator[Row]:
    starts = []
    for remaining in reversed(range(STARTS)):
        page, seconds = start(browser, url, wheel)
        starts.append(seconds)
        if remaining:
            page.close()
    print(f"Chromium {browser.version}. Adapter: {python(page, 'tw.zeros(0).device.description')}")
    yield Row("wheel: KB", wheel.stat().st_size / 1000, "<=", 500, "")
    each = ", ".join(f"{seconds:.2f}" for seconds in starts)
    yield Row("import and ready() after NumPy: s", statistics.median(starts), "<=", 1, f"{each} in new pages")
    yield from (Row(*row) for row in json.loads(python(page, "from benchmarks.browser import jobs; jobs.train()")))
    yield from race(page, "100 small ops", "chain", 100, warmups=20, rounds=301)
    yield from race(page, "100 small ops, jitted", "jittedChain", 1, warmups=20, rounds=301)
    yield from race(page, "the same, 20 calls to a read", "jittedChain", 20, warmups=5, rounds=101)
    yield from race(page, "training step, jitted", "jittedStep", digits.BATCH, warmups=20, rounds=301)
    yield from (Row(*row) for row in json.loads(python(page, "jobs.against_eager()")))
    for size, rounds in MATMUL_ROUNDS.items():
        yield from race(page, f"matmul {size}^3", "matmul", size, warmups=1, rounds=rounds)
    yield from model_rows(page)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.browser", description=__doc__)
    parser.add_argument("--models", action="store_true", help="race only the whole models")
    only_models = parser.parse_args().models
    packages.node_modules(HERE)
    with tempfile.TemporaryDirectory() as built, sync_playwright() as playwright:
        wheel = build(Path(built))
        folders = {"/": HERE, "/built/": Path(built), "/pyodide/": packages.pyodide()}
        with serve(folders) as url, browsers.chromium(playwright) as browser:
            return report(model_rows(start(browser, url, wheel)[0]) if only_models else rows(browser, url, wheel))


if __name__ == "__main__":
    sys.exit(main())
