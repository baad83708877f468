"""Running the example notebook through JupyterLite's own interface in Chromium, and judging what its cells show."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from playwright.sync_api import Page, Route, TimeoutError as PlaywrightTimeout, sync_playwright

from tools.web import browsers

_PATIENCE = 180_000
"""The timeout for one step, in milliseconds. Starting the kernel is the slowest: half a minute on a busy machine."""

# By cell id: a pattern for all that the cell shows. The other cells must show nothing, so a warning fails too.
_EXPECTED = {
    "adapter": r"Backend: webgpu\nAdapter: .+",
    "tensors": r"Tensor shape=\(2, 2\), dtype=float32, device=webgpu\[\[ 5\., 17\.\],\s+\[14\., 53\.\]\]",
    "gradients": r"first derivative at 3: 27\.0\nsecond derivative at 3: 18\.0",
    # The seeds fix these, up to rounding. The cpu backend gives 0.0468 and 98.5%.
    "training": r"step   0  loss 0\.2500\n(step .+\n){3}step 100  loss 0\.04[67]\d",
    "blocking-read": r"Accuracy on new points: 98\.\d%, computed on webgpu",
    # A disc, across the middle of an empty field.
    "awaited-read": r"(\.{33}\n){3,4}(\.+#+\.+\n){3,4}\.{6,8}#{18,20}\.{6,8}(\n\.+#+\.+){3,4}(\n\.{33}){3,4}",
}


class Output(NamedTuple):
    text: str
    failed: bool


def check(address: str, notebook: Path) -> list[str]:
    """Run `notebook`, which `address` opens, print its outputs, and list what was wrong."""
    cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    names = [cell["id"] for cell in cells if cell["cell_type"] == "code"]
    problems = [f"the notebook has no cell {name!r}" for name in _EXPECTED if name not in names]

    def refuse(route: Route) -> None:
        problems.append(f"a request left the site: {route.request.url}")
        route.abort()

    site = urljoin(address, "/")
    with sync_playwright() as playwright, browsers.chromium(playwright) as browser:
        # Routing on the context, unlike on the page, also covers the service worker.
        context = browser.new_context()
        context.route(lambda url: not url.startswith(site), refuse)
        context.set_default_timeout(_PATIENCE)
        page = context.new_page()
        try:
            page.goto(address)
            for name, output in zip(names, _run_cells(page, len(names)), strict=True):
                print(f"[{name}]\n{textwrap.indent(output.text, '    ')}".rstrip(), flush=True)
                if output.failed:
                    problems.append(f"cell {name!r} raised an exception or wrote to stderr")
                    break
                if not re.fullmatch(pattern := _EXPECTED.get(name, ""), output.text):
                    problems.append(f"cell {name!r} should show {pattern or 'nothing'}")
        except PlaywrightTimeout as error:
            problems.append(f"JupyterLite got stuck: {error}")
    return problems


def _run_cells(page: Page, count: int) -> Iterator[Output]:
    """Choose Run All Cells from the menu, and give the output of each of `count` code cells as it finishes."""
    page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    for index in range(count):
        # JupyterLab adds cells to the page lazily, so the later ones may not be there yet.
        cell = page.locator(".jp-Notebook .jp-CodeCell").nth(index)
        cell.scroll_into_view_if_needed()
        cell.locator(".jp-InputPrompt", has_text=re.compile(r"\[\d+\]")).wait_for()
        text = "".join(cell.locator(".jp-OutputArea-output").all_text_contents()).rstrip()
        yield Output(text, failed=cell.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() > 0)
