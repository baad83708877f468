"""The playground, used as a visitor would: with clicks and keys, from a sub-path of a plain static server."""

import re
import struct

import numpy as np
import pytest
from playwright.sync_api import expect

from webtools import ROOT, browsers, playground, server

PATIENCE = 120_000
"""Milliseconds. It is only ever spent by a test that fails."""

READ_CANVAS = """canvas => {
    if (!canvas.width) return [[0, 0, 4], []];
    const context = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    context.drawImage(canvas, 0, 0);
    const bytes = context.getImageData(0, 0, canvas.width, canvas.height).data;
    return [[canvas.height, canvas.width, 4], bytes.join(" ")];
}"""


class Visitor:
    def __init__(self, context, url):
        self.requests, self.errors = [], []
        context.on("request", lambda request: self.requests.append(request.url))
        context.set_default_timeout(PATIENCE)
        self.page = context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.goto(url)

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def choose(self, example):
        self.page.get_by_label("Example", exact=True).select_option(example)

    def type(self, code):
        self.page.get_by_label("Python code").click()
        self.page.keyboard.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(code)

    def start(self, code):
        self.choose("readme")
        self.type(code)
        self.click("Run")

    def start_example(self, example):
        self.choose(example)
        if self.page.is_enabled("#reset"):
            self.click("Reset")
        self.click("Run")

    def run(self, code, outcome="finished"):
        self.start(code)
        return self.output_when(outcome)

    def output_when(self, outcome):
        self.page.wait_for_selector("#status:is([data-state=finished], [data-state=failed], [data-state=broken])")
        output = self.page.text_content("#output")
        assert self.page.get_attribute("#status", "data-state") == outcome, output
        return output

    def wait_for(self, selector, timeout=PATIENCE):
        """Wait for something that the running program should show, but no longer than it lives."""
        self.page.wait_for_selector(f"{selector}, #status[data-state=failed]", state="attached", timeout=timeout)
        assert self.page.locator(selector).count(), self.page.text_content("#output")

    def wait_until_idle(self, figure, timeout=PATIENCE):
        """Until the program has dealt with the figure's input, and the frame that shows its answer is drawn."""
        self.wait_for(f"{figure}[aria-busy=false]", timeout)
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def pixels(self, title, until=np.any):
        """The RGB pixels of a figure, once they satisfy `until`: a worker's drawing arrives some frames late."""
        selector = f"figure:has(figcaption:text-is('{title}')) canvas"
        self.wait_for(selector)
        for _ in range(PATIENCE // 250):
            shape, text = self.page.locator(selector).evaluate(READ_CANVAS)
            pixels = np.array(text.split() if text else [], int).reshape(shape)[..., :3]
            if pixels.size and until(pixels):
                return pixels
            self.page.wait_for_timeout(250)
        pytest.fail(f"{title} still shows {pixels}, and the output is {self.page.text_content('#output')!r}")

    def draw(self, strokes, scale=1.0, corner=0):
        """Strokes are lists of points, in hundredths of the pad."""
        box = self.page.get_by_label("Drawing pad").bounding_box()
        for stroke in strokes:
            first, *rest = (corner + scale * np.array(stroke)) * box["width"] / 100 + (box["x"], box["y"])
            self.page.mouse.move(*first)
            self.page.mouse.down()
            for point in rest:
                self.page.mouse.move(*point)
            self.page.mouse.up()


@pytest.fixture(scope="module")
def url(playwright, mirror, tmp_path_factory):
    expect.set_options(timeout=PATIENCE)
    site = playground.build(tmp_path_factory.mktemp("playground"), hub="hub")
    with server.serve({"/some/where/": site, "/some/where/hub/": mirror}) as root:
        yield f"{root}some/where/"
    expect.set_options(timeout=None)


@pytest.fixture(scope="module")
def shared_visitor(chromium, url):
    with chromium.new_context(viewport={"width": 1360, "height": 800}) as context:
        visitor = Visitor(context, url)
        expect(visitor.page.locator("#status")).to_have_text(re.compile("Ready|Could not start"))
        assert visitor.page.text_content("#notice") == ""
        yield visitor


@pytest.fixture
def visitor(shared_visitor, url):
    """Every test also checks that the page threw nothing, and asked for nothing outside its own folder."""
    yield shared_visitor
    shared_visitor.page.select_option("#backend", "webgpu")
    assert f"{url}pyodide/pyodide.asm.wasm" in shared_visitor.requests, "the worker's requests are not being seen"
    assert [each for each in shared_visitor.requests if not each.startswith(url)] == []
    assert shared_visitor.errors == []


def test_without_webgpu_it_runs_on_the_cpu_and_says_why(playwright, url):
    with browsers.chromium(playwright, ["--disable-gpu", "--disable-software-rasterizer"]) as browser:
        visitor = Visitor(browser.new_context(), url)
        visitor.click("Run")  # while Python is still loading
        assert visitor.output_when("finished").endswith(" cpu\n")
        assert "webgpu is not available, because" in visitor.page.inner_text("#notice")
        assert visitor.page.input_value("#backend") == "cpu"
        assert visitor.page.locator("#backend option:disabled").all_text_contents() == ["webgpu"]


@pytest.mark.parametrize("missing", ["site.json", "worker.js", "pyodide.mjs", "pyodide.asm.wasm", "tensorweft-*.whl"])
def test_a_missing_file_is_reported(chromium, url, missing):
    with chromium.new_context() as context:
        context.route(f"**/{missing}", lambda route: route.fulfill(status=404))
        page = Visitor(context, url).page
        expect(page.locator("#status")).to_have_text("Could not start")
        assert missing.partition("-")[0] in page.inner_text("#notice")


def test_edits_survive_switching_and_reloading_until_reset(chromium, url):
    with chromium.new_context() as context:
        context.route("**/worker.js", lambda route: route.abort())  # spares the time to start Python
        visitor = Visitor(context, url)
        page, code = visitor.page, visitor.page.get_by_label("Python code")
        visitor.choose("edges")
        visitor.type("mine = 1")
        visitor.choose("julia")
        expect(code).to_contain_text("Animate a Julia set")
        visitor.choose("edges")
        expect(code).to_have_text("mine = 1")
        page.reload()
        expect(code).to_have_text("mine = 1")
        assert page.text_content("#example option:checked").endswith("(edited)")
        visitor.click("Reset")
        expect(code).to_contain_text("Sobel")
        page.keyboard.press("ControlOrMeta+z")
        expect(code).to_have_text("mine = 1")


def test_the_site_carries_its_licences(visitor, url):
    text = visitor.page.request.get(url + visitor.page.get_attribute("footer a", "href")).text()
    for credit in ("Apache License", "@codemirror/view", "crelt", "Marijn Haverbeke", "Pyodide", "Alpaydin"):
        assert credit in text


def test_the_selector_chooses_the_backend_whose_adapter_is_named(visitor):
    assert visitor.page.input_value("#backend") == "webgpu"
    for backend in ("webgpu", "cpu"):
        visitor.page.get_by_label("Backend").select_option(backend)
        output = visitor.run("import tensorweft as tw\ndevice = tw.zeros(1).device\nprint(device, device.description)")
        assert output == f"{backend} {visitor.page.inner_text('#adapter')}\n"


def test_the_benchmark_button(visitor):
    visitor.click("Benchmark")
    expect(visitor.page.locator("#output")).to_contain_text(re.compile(r"matmul 1024 +[\d,.]+"), timeout=PATIENCE)
    assert re.search(r"Peaks: [\d,.]+ GFLOP/s", visitor.page.text_content("#output"))
    visitor.click("Stop")
    visitor.page.wait_for_selector("#status:is([data-state=stopped], [data-state=ready])")


def test_every_example_has_a_test(visitor):
    names = visitor.page.locator("#example option").evaluate_all("options => options.map(option => option.value)")
    assert {*names} == {"readme"} | {file.stem for file in (playground.SOURCE / "examples").glob("*.py")}
    assert [name for name in names if f"test_the_{name}_example" not in globals()] == []


def test_the_readme_example(visitor):
    visitor.start_example("readme")
    weights, device = visitor.output_when("finished").strip("[\n").split("] ")
    np.testing.assert_allclose(np.array(weights.split(), float), [2, -1, 0.5], atol=1e-3)
    assert device == "webgpu"
    shown = "\n".join(visitor.page.locator(".cm-line").all_text_contents())
    assert f"```python\n{shown}```" in (ROOT / "README.md").read_text(encoding="utf-8")


def arc(x, y, radius_x, radius_y, start, end):
    angles = np.radians(np.linspace(start, end, 9))
    return list(zip(x + radius_x * np.cos(angles), y - radius_y * np.sin(angles), strict=True))


STROKES = [
    [arc(50, 50, 22, 36, 90, 450)],
    [[(58, 14), (44, 86)]],
    [[*arc(48, 32, 20, 18, 160, -40), (26, 85), (76, 85)]],
    [[*arc(48, 31, 20, 17, 150, -100), *arc(48, 67, 23, 19, 100, -150)]],
    [[(60, 86), (60, 14), (22, 62), (78, 62)]],
    [[(72, 14), (34, 14), *arc(47, 64, 24, 22, 130, -145)]],
    [[(62, 13), (42, 28), *arc(50, 67, 21, 19, 160, 520)]],
    [[(25, 16), (74, 16), (42, 86)]],
    [arc(50, 31, 18, 17, -90, 270), arc(50, 67, 21, 19, 90, 450)],
    [[*arc(48, 32, 21, 18, 20, 380), (66, 86)]],
]


def test_the_digits_example(visitor):
    page = visitor.page
    visitor.start_example("digits")
    visitor.wait_for(".plot polyline")
    first_points = page.get_attribute(".plot polyline", "points").split()
    visitor.wait_for(".bars :text('%')")
    depths = [float(point.split(",")[1]) for point in page.get_attribute(".plot polyline", "points").split()]
    assert len(first_points) < len(depths), "the plot did not grow during training"
    assert depths[0] < 0.3 and depths[-1] > 0.9, "the loss did not fall from the top of the plot to the bottom"
    output = page.text_content("#output")
    assert "Training on webgpu" in output
    assert float(re.search(r"accuracy: (.+)%", output)[1]) > 95

    best = page.locator(".bars .best :first-child")
    small_in_a_corner = [(digit, 0.55, corner) for digit, corner in [(2, 0), (7, 45)]]
    for digit, scale, corner in [*((digit, 1, 0) for digit in range(10)), *small_in_a_corner]:
        visitor.draw(STROKES[digit], scale, corner)
        # Half a stroke may look like the digit too, so wait until the program has caught up with the pen.
        visitor.wait_until_idle(".pad")
        assert best.all_text_contents() == [str(digit)]
        visitor.click("Clear")
        expect(best).to_have_count(0)


def test_the_julia_example(visitor):
    visitor.start_example("julia")
    first = visitor.pixels("z² + c")
    assert first.shape == (256, 384, 3)
    assert first[0, 0].sum() < 150 and first.sum(axis=-1).max() > 600
    assert np.abs(first - first[::-1, ::-1]).mean() < 1, "a Julia set is the same after half a turn"
    visitor.pixels("z² + c", until=lambda pixels: np.abs(pixels - first).max() > 30)
    assert "webgpu" in visitor.page.text_content("#output")


def bitmap_file(pixels):
    """The bytes of a BMP file, for RGB `pixels` whose width is a multiple of 4."""
    height, width, _ = pixels.shape
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + pixels.size, 54, 40, width, height, 1, 24)
    return header + pixels[::-1, :, ::-1].astype("uint8").tobytes()


def test_the_edges_example(visitor):
    visitor.start_example("edges")
    visitor.wait_for("#output:has-text('(427, 640, 3) on webgpu')")
    chooser = visitor.page.get_by_label("Picture file")
    chooser.set_input_files({"name": "notes.png", "mimeType": "image/png", "buffer": b"not a picture"})
    visitor.wait_for(".pictures :text('notes.png could not be read')")

    picture, edges = np.zeros((6, 8, 3), int), np.zeros((4, 6, 3), int)
    picture[:, 4:, 0], picture[..., 2] = 255, 90
    edges[:, 2:4, 0] = round(255 * np.tanh(0.7 * 4))
    chooser.set_input_files({"name": "step.bmp", "mimeType": "image/bmp", "buffer": bitmap_file(picture)})
    np.testing.assert_array_equal(visitor.pixels("Picture", until=lambda pixels: len(pixels) == 6), picture)
    np.testing.assert_allclose(visitor.pixels("Edges", until=lambda pixels: len(pixels) == 4), edges, atol=1)


def send(visitor, label, text):
    visitor.page.get_by_label(label).fill(text)
    visitor.click("Send")


def test_the_search_example(visitor, offer):
    offer("sentence-transformers/all-MiniLM-L6-v2")
    visitor.start_example("search")
    visitor.wait_until_idle(".text")
    send(visitor, "Search for", "Which <b>pets</b> nap a lot?")
    visitor.wait_for("#output:has-text('<b>pets</b>')")
    visitor.wait_until_idle(".text")
    best = re.findall(r"\?\n *[\d.]+  (\w+ \w+)", visitor.page.text_content("#output"))
    assert best == ["Knead the", "A cat"]
    assert visitor.page.locator(".bars .row").inner_text().endswith("100%")


@pytest.mark.large_model
def test_the_chat_example(visitor, offer):
    from generate import MODEL, default_model
    from models.test_generate import QUESTION, asked, greedy, pytorchs, tokenizer_in

    offer(MODEL, folder := default_model())
    want = tokenizer_in(folder).decode(greedy(pytorchs(folder), asked(folder, QUESTION), 32))
    code = (playground.SOURCE / "examples" / "chat.py").read_text(encoding="utf-8")
    visitor.start(code.replace("= 0.3", "= 0").replace("= 128", "= 32"))
    visitor.wait_for(f"#output:has-text('> {QUESTION}')")
    visitor.wait_until_idle(".text", 5 * PATIENCE)
    assert visitor.page.text_content("#output") == f"> {QUESTION}\n{want}\n\n"


@pytest.mark.parametrize("backend", ["webgpu", "cpu"])
def test_a_tensor_reaches_the_canvas_exactly(visitor, backend):
    visitor.page.select_option("#backend", backend)
    visitor.run(
        "import playground, tensorweft as tw\n"
        "tw.browser.draw(tw.arange(45).reshape(3, 5, 3) * 5, await playground.canvas('Ramp'))"
    )
    np.testing.assert_array_equal(visitor.pixels("Ramp"), np.arange(45).reshape(3, 5, 3) * 5)


def test_html_stays_text(visitor):
    html = "<img src=x onerror=alert(1)><b>bold</b>&amp;"
    code = f"import playground\nhtml = {html!r}\nprint(html)\nplayground.Bars(html, [html])\nraise ValueError(html)"
    output = visitor.run(code, "failed")
    assert output.startswith(f"{html}\n") and output.endswith(f"ValueError: {html}\n")
    assert visitor.page.text_content("#figures") == html * 2
    assert visitor.page.locator("#results :is(img, b)").count() == 0


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def f():\n    return 1 / 0\nf()", ['"readme.py", line 3', "line 2, in f\n    return 1 / 0", "ZeroDivision"]),
        ("x = 1\nx = = 2", ['"readme.py", line 2', "x = = 2", "SyntaxError"]),
        ("import sys\nprint('unfinished', end='')\nsys.exit(3)", ["unfinished", "SystemExit: 3"]),
        ("import playground\nawait playground.load('absent.npz')", ['"readme.py", line 2', "absent.npz", "404"]),
        ("import playground\nwhile True: playground.Plot('again')", ["may show 50 figures"]),
    ],
)
def test_an_error_shows_the_lines_of_the_program(visitor, code, expected):
    output = visitor.run(code, "failed")
    assert [part for part in expected if part not in output] == [], output
    assert "runner.py" not in output
    assert expected[-1] in visitor.page.locator("#output .stderr").last.text_content()


def test_a_run_inherits_nothing(visitor):
    visitor.run(
        "import asyncio, tensorweft as tw\ntw.set_default_dtype('float16')\n"
        "async def chatter():\n    while True:\n        print('left over')\n        await asyncio.sleep(0.01)\n"
        "task = asyncio.create_task(chatter())"
    )
    code = "import asyncio, tensorweft as tw\nawait asyncio.sleep(0.2)\nprint(tw.ones(1).dtype, 'task' in globals())"
    assert visitor.run(code) == "float32 False\n"


def test_the_keyboard_runs_and_leaves_the_editor(visitor):
    visitor.choose("readme")
    visitor.type("print('by key')")
    visitor.page.keyboard.press("ControlOrMeta+Enter")
    assert visitor.output_when("finished") == "by key\n"
    assert visitor.page.locator(".cm-line").count() == 1
    visitor.page.keyboard.press("Escape")
    visitor.page.keyboard.press("Tab")
    assert visitor.page.evaluate("document.activeElement.id") == "output"


def test_a_narrow_screen_needs_no_sideways_scrolling(visitor):
    visitor.run("import playground\nplayground.Pad('Pad'), playground.Plot('Plot').add(1, 2)\nprint('long' * 99)")
    size = visitor.page.viewport_size
    visitor.page.set_viewport_size({"width": 360, "height": 700})
    width = visitor.page.evaluate("document.documentElement.scrollWidth")
    editor, output = (visitor.page.locator(each).bounding_box() for each in ("#editor", "#output"))
    visitor.page.set_viewport_size(size)
    assert width == 360 and editor["width"] > 300 and output["width"] > 300


def test_a_flood_keeps_its_end(visitor):
    output = visitor.run("for line in range(100_000): print(line)")
    assert output.startswith("Earlier output was dropped.") and len(output) < 60_000
    assert output.split()[-5000:] == [str(line) for line in range(95_000, 100_000)]


def test_stop_cancels_a_program_that_awaits(visitor):
    visitor.start(
        "import asyncio\ntry:\n    print('asleep')\n    await asyncio.sleep(1e5)\nfinally:\n    print('tidy')"
    )
    visitor.wait_for("#output:has-text('asleep')")
    visitor.click("Stop")
    visitor.wait_for("#output:has-text('tidy')")
    expect(visitor.page.locator("#status")).to_have_text("Stopped")


def test_the_page_responds_while_python_spins_and_stop_ends_it(visitor):
    visitor.start("print('spinning')\nwhile True: pass")
    visitor.wait_for("#output:has-text('spinning')")
    visitor.type("print('typed meanwhile')")
    expect(visitor.page.get_by_label("Python code")).to_have_text("print('typed meanwhile')")
    assert visitor.page.text_content("#status") == "Running…"
    visitor.click("Stop")
    visitor.wait_for("#output:has-text('Python was restarted')")
    visitor.click("Run")
    assert visitor.output_when("finished") == "typed meanwhile\n"


def test_after_stop_the_gpu_is_free_for_the_next_program(visitor):
    """With no bound on the queue, these seconds of Python are many minutes of a software adapter."""
    visitor.start("import tensorweft as tw\na = tw.ones((512, 512))\nprint('looping')\nwhile True: b = a @ a")
    visitor.wait_for("#output:has-text('looping')")
    visitor.page.wait_for_timeout(3000)
    visitor.click("Stop")
    visitor.wait_for("#output:has-text('Python was restarted')")
    assert visitor.run("import tensorweft as tw\nprint(tw.ones(2).sum().item(), tw.get_backend())") == "2.0 webgpu\n"


def test_run_replaces_an_endless_flood(visitor):
    visitor.start("import sys\nwhile True: print('out' * 99); print('error', file=sys.stderr)")
    visitor.wait_for("#output:has-text('Earlier output was dropped')")
    assert visitor.run("import tensorweft as tw\nprint(tw.ones(2).sum().item(), tw.get_backend())") == "2.0 webgpu\n"


def test_python_comes_back_after_a_crash(visitor):
    visitor.start("import os\nos.abort()")
    visitor.wait_for("#output:has-text('Python crashed')")
    expect(visitor.page.locator("#status")).to_have_text("Ready")
    visitor.errors.clear()  # the crash itself
    assert visitor.run("print('back')") == "back\n"
