"""The host's side of comparing libraries in a page: it writes their files, checks results, and records times."""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from playwright.sync_api import Browser, Error, Page

from benchmarks.peers import graphs
from benchmarks.peers.answers import answer
from benchmarks.peers.results import US, Outcome, take_turns
from benchmarks.peers.workloads import BY_NAME, CHECKED_RUN, MODELS, STEPS, Workload, check, operands
from benchmarks.report import Row

ONNX_RUNTIME = "onnxruntime-web"
LIBRARIES = US, "TensorFlow.js", "jax-js", ONNX_RUNTIME
_COLD_STARTS = 3


class Site(NamedTuple):
    url: str
    built: Path
    wheel: Path
    posted: list[bytes]
    """What pages have sent as their results."""

    def check(self, library: str, workload: Workload, want: np.ndarray) -> None:
        check(library, workload, np.frombuffer(self.posted.pop(), np.float32), want)

    def describe(self, workload: Workload) -> dict[str, Any]:
        """Write a workload's files, and return its description for the page."""
        graph = f"{workload.op}.onnx"
        if workload.op in MODELS:
            if not (self.built / graph).exists():
                graphs.build(self.built, workload.op)
            arrays = dict(np.load(self.built / f"{workload.op}.npz"))
        else:
            arrays = {f"x{i}": x for i, x in enumerate(operands(workload))}
            if model := graphs.kernel_graph(workload):
                onnx.save(model, self.built / graph)
            graph = model and graph
        listed = []
        for name, x in arrays.items():
            x.tofile(self.built / f"{name}.bin")
            listed.append({"name": name, "file": f"{name}.bin", "dtype": x.dtype.name, "shape": x.shape})
        return workload._asdict() | {"reads_result": workload.reads_result, "graph": graph, "operands": listed}


def race(page: Page, site: Site, workload: Workload) -> Outcome:
    described, absent = site.describe(workload), {}
    want, runs = answer(workload, site.built), CHECKED_RUN if workload.op in STEPS else 1
    for library in LIBRARIES:
        try:
            if reason := page.evaluate("(all) => bench.enter(...all)", [library, described, runs]):
                absent[library] = reason
            else:
                site.check(library, workload, want)
        except (AssertionError, Error) as error:
            if library == US:
                raise
            absent[library] = str(error).partition("\n")[0].removeprefix("Page.evaluate: ")[:200]
            print(f"{library} takes no part in {workload.name}. {absent[library]}", file=sys.stderr)
    written = want.size * np.dtype(workload.dtype).itemsize
    names = [each for each in LIBRARIES if each not in absent]
    names += page.evaluate("(all) => bench.enterYardsticks(...all)", [workload.name, written])
    seconds = take_turns(lambda *arguments: page.evaluate("(all) => bench.race(...all)", list(arguments)), names)
    page.evaluate("bench.finish()")
    return Outcome(seconds, absent)


def _cold_starts(
    browser: Browser, site: Site, workload: Workload, libraries: tuple[str, ...]
) -> dict[str, list[float]]:
    """The median results of `measure` in cold.js. Each start has a new browser profile, so nothing is cached."""
    site.describe(workload)
    is_model = workload.op in MODELS
    ids = np.load(site.built / "minilm.npz")["input_ids"][0].tolist() if is_model else []
    want, starts = answer(workload, site.built) if is_model else np.array([2, 3]), {each: [] for each in libraries}
    for library in libraries * _COLD_STARTS:
        with browser.new_context() as context:
            (page := context.new_page()).goto(f"{site.url}empty.html")
            script = "async (all) => (await import('./cold.js')).measure(...all)"
            starts[library].append(page.evaluate(script, [library, workload.op, ids, site.wheel.name]))
            site.check(library, workload, want)
    return {library: list(map(statistics.median, zip(*each, strict=True))) for library, each in starts.items()}


def cold_rows(browser: Browser, site: Site) -> Iterator[Row]:
    def in_words(starts: dict[str, list[float]]) -> str:
        return "; ".join(f"{name} {seconds:.2f} s, {size / 1e6:.1f} MB" for name, (seconds, _, size) in starts.items())

    print("To a first sum:", in_words(_cold_starts(browser, site, Workload("sum", "add", ((2,), (2,))), LIBRARIES)))
    starts = _cold_starts(browser, site, BY_NAME["MiniLM, 128 tokens"], (US, ONNX_RUNTIME))
    detail = f"{starts[US][1]:.2f} s after Pyodide. In all: {in_words(starts)}"
    yield Row(
        "cold start to MiniLM: speed / onnxruntime-web's", starts[ONNX_RUNTIME][1] / starts[US][1], ">=", 1, detail
    )
