"""The playground, used as a visitor would: with clicks and keys, from a sub-path of a plain static server."""

import json
import re
import struct

import numpy as np
import pytest
from playwright.sync_api import expect

import tensorweft as tw
from tests.pages.faulty_hub import TOKEN
from tests.pages.visitor import PATIENCE, Visitor
from tools import ROOT
from tools.site import playground
from tools.web import browsers
from tools.web.server import serve

DESKTOP, PHONE = {"width": 1360, "height": 800}, {"width": 375, "height": 600}


@pytest.fixture(scope="module")
def url(playwright, running_hub, tmp_path_factory):
    expect.set_options(timeout=PATIENCE)
    site = playground.build(tmp_path_factory.mktemp("playground"), hub=running_hub.url)
    with serve({"/some/where/": site}) as root:
        yield f"{root}some/where/"
    expect.set_options(timeout=None)


@pytest.fixture(scope="module")
def shared_visitor(chromium, url):
    with chromium.new_context(viewport=DESKTOP, permissions=["clipboard-read", "clipboard-write"]) as context:
        visitor = Visitor(context, url)
        expect(visitor.page.locator("#status")).to_have_text(re.compile("Ready|Could not start"))
        assert visitor.page.text_content("#notice") == ""
        yield visitor


@pytest.fixture
def visitor(shared_visitor, url, server):
    """Every test also checks that the page threw nothing, and asked for nothing but its own folder and the hub."""
    yield shared_visitor
    shared_visitor.page.set_viewport_size(DESKTOP)
    shared_visitor.page.select_option("#backend", "webgpu")
    assert f"{url}pyodide/pyodide.asm.wasm" in shared_visitor.requests, "the worker's requests are not being seen"
    assert [each for each in shared_visitor.requests if not each.startswith((url, server.url, server.cdn))] == []
    assert shared_visitor.errors == []


def test_without_webgpu_it_runs_on_the_cpu_and_says_why(playwright, url):
    with browsers.chromium(playwright, ["--disable-gpu", "--disable-software-rasterizer"]) as browser:
        visitor = Visitor(browser.new_context(), url)
        visitor.click("Run")  # while Python is still loading
        assert visitor.output_when("finished").endswith(" cpu\n")
        notice = visitor.page.inner_text("#notice")
        assert re.fullmatch(r"Running on the CPU, because the browser opened no device .* graphics driver\.", notice)
        assert visitor.page.input_value("#backend") == "cpu"
        assert visitor.page.locator("#backend option:disabled").all_text_contents() == ["webgpu"]


@pytest.mark.parametrize("missing", ["site.json", "worker.js", "pyodide.mjs", "pyodide.asm.wasm", "tensorweft-*.whl"])
def test_a_missing_file_is_reported(chromium, url, missing):
    with chromium.new_context() as context:
        context.route(f"**/{missing}", lambda route: route.fulfill(status=404))
        page = Visitor(context, url).page
        expect(page.locator("#status")).to_have_text("Could not start")
        assert missing.partition("-")[0] in page.inner_text("#notice")


@pytest.mark.parametrize("stalled", ["site.json", "pyodide.asm.wasm"])
def test_a_start_that_stalls_names_the_host(chromium, url, stalled):
    with chromium.new_context() as context:
        context.clock.install()
        context.route(f"**/{stalled}", lambda route: None)
        page = Visitor(context, url).page
        expect(page.locator("#status")).to_have_text("Loading…" if stalled == "site.json" else "Loading Python…")
        page.clock.fast_forward(20_000)
        assert f"still loading from {url.split('/')[2]}" in page.inner_text("#notice")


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


def test_the_header_names_the_backend_that_runs(visitor):
    adapter = visitor.page.locator("#adapter")
    ask = "print(tw.zeros(1).device.description)\ninput()\n"
    visitor.start(f"import tensorweft as tw\n{ask}tw.set_backend('cpu')\n{ask}")
    visitor.wait_for("#prompt:not([hidden])")
    gpu = visitor.page.text_content("#output").strip()
    visitor.page.select_option("#backend", "cpu")
    expect(adapter).to_have_text(f"Running on webgpu: {gpu}. The next run starts on cpu.")
    visitor.page.select_option("#backend", "webgpu")
    expect(adapter).to_have_text(gpu)
    visitor.reply("")
    expect(adapter).to_contain_text("Running on cpu: ")
    visitor.reply("")
    cpu = visitor.output_when("finished").split("\n")[2]
    assert adapter.text_content() == gpu != cpu


def test_the_benchmark_fits_a_phone_and_can_be_copied(visitor):
    page = visitor.page
    page.set_viewport_size(PHONE)
    page.select_option("#backend", "cpu")
    visitor.click("Benchmark")
    expect(page.locator("#output")).to_contain_text(re.compile(r"matmul 1024 +[\d,.]+"))
    assert page.text_content("#adapter").startswith("Running on webgpu")
    visitor.click("Stop")
    page.wait_for_selector("#status:is([data-state=stopped], [data-state=ready])")
    rows = page.text_content(".table").splitlines()
    height = page.locator(".table").evaluate(
        "each => each.offsetHeight / parseFloat(getComputedStyle(each).lineHeight)"
    )
    assert round(height) == len(rows) > 1 and "GFLOP/s" in rows[0]
    assert page.locator("#output").evaluate("pane => pane.scrollWidth <= pane.clientWidth")
    visitor.click("Copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert re.search(r"Peaks: [\d,.]+ GFLOP/s", copied) and "\n".join(rows) in copied


def test_every_example_has_a_test(visitor):
    names = visitor.page.locator("#example > option").evaluate_all("options => options.map(option => option.value)")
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
    visitor.page.set_viewport_size(PHONE)
    visitor.start_example("search")
    visitor.wait_until_idle(".text")
    send(visitor, "Search for", "Which <b>pets</b> nap a lot?")
    visitor.wait_for("#output:has-text('<b>pets</b>')")
    visitor.wait_until_idle(".text")
    best = re.findall(r"\?\n *[\d.]+  (\w+ \w+)", visitor.page.text_content("#output"))
    assert best == ["Knead the", "A cat"]
    assert visitor.page.locator(".bars .row").inner_text().endswith("100%")
    assert visitor.sees(".text input") and visitor.sees("#output")

    visitor.click("Stop")
    expect(visitor.page.get_by_label("Search for")).to_be_disabled()
    expect(visitor.page.get_by_role("button", name="Send")).to_be_disabled()


@pytest.fixture
def download(visitor, server):
    """Runs `download_model` for a small model of this test's own, while the hub has `faults`."""
    name = f"tests/{len([*server.folder.glob('tests/*')])}"
    (folder := server.folder / name / "resolve" / "main").mkdir(parents=True)
    tw.save(folder / "model.safetensors", {"w": np.arange(1000, dtype=np.float32)})
    model = {"type": "WordPiece", "vocab": {"?": 0, "tea": 1}, "unk_token": "?"}
    parts = dict.fromkeys(["normalizer", "pre_tokenizer", "post_processor", "decoder"])
    tokenizer = {"model": model, "added_tokens": [], **parts}
    for file, contents in {"config": {"layers": 6}, "tokenizer": tokenizer, "tokenizer_config": {}}.items():
        (folder / f"{file}.json").write_text(json.dumps(contents))

    def start(faults, options=""):
        server.reset(faults)
        visitor.start(
            "import getpass, playground\n"
            f"config, weights, tokenizer = await playground.download_model('{name}', {options})\n"
            "print(config, weights['w'][-1].item(), tokenizer.encode('tea'))"
        )

    start.folder = folder
    return start


LOADED = "{'layers': 6} 999.0 [1]\n"


@pytest.mark.parametrize(
    ("faults", "options", "sentence"),
    [
        ({"*": "drop"}, "", "{hub} could not be reached .* Check the connection"),
        ({"*": "hang"}, "timeout=0.2", "{hub} did not answer within 0.2 s .* try again"),
        ({"tokenizer.json": "stall"}, "timeout=1", "{hub} sent nothing for 1 s.* try again"),
        ({"config.json": 503}, "", "{hub} answered 503 .* Try again later"),
        ({"*": "gated"}, "", "{hub} answered 401 .* gated .* token="),
        ({"*": "gated"}, "token='hf_wrong'", "{hub} answered 401 .* The token was refused"),
    ],
)
def test_a_failed_download_is_one_sentence(visitor, server, download, faults, options, sentence):
    download(faults, options)
    output = visitor.output_when("failed")
    sentence = sentence.format(hub=server.host)
    assert re.fullmatch(f'File "readme.py", line 2\n\\w+Error: download_model: {sentence}.*\n', output), output
    assert "hf_wrong" not in output


def test_a_model_that_was_downloaded_once_needs_no_host(visitor, download):
    for faults, options in [({}, ""), ({"*": "drop"}, ""), ({"*": 503}, ""), ({"*": "hang"}, "timeout=0.2")]:
        download(faults, options)
        assert visitor.output_when("finished") == LOADED


def test_an_update_that_breaks_off_leaves_the_old_model_whole(visitor, download):
    def outcome(faults, state="finished"):
        download(faults)
        return visitor.output_when(state)

    assert outcome({}) == LOADED
    tw.save(download.folder / "model.safetensors", {"w": np.ones(2, np.float32)})
    (download.folder / "config.json").write_text('{"layers": 7}')
    for faults in ({"config.json": 503}, {"tokenizer_config.json": "drop"}):
        assert "OSError: download_model" in outcome(faults, "failed")
        assert outcome({"*": "drop"}) == LOADED
    assert outcome({"model.safetensors": 503}) == LOADED
    assert outcome({}) == outcome({"*": "drop"}) == "{'layers': 7} 1.0 [1]\n"


def test_a_traceback_hides_a_token(visitor):
    token = "hf_" + "aB3" * 11
    output = visitor.run(f"try: dict(token='{token}')[0]\nexcept KeyError: raise ValueError('{token}')", "failed")
    assert "aB3" not in output and output.endswith(f"ValueError: hf_{'*' * 33}\n")


def test_a_token_that_is_typed_in_is_neither_shown_nor_saved(visitor, download):
    download({"*": "gated"}, "token=getpass.getpass('Token: ')")
    visitor.wait_for("#prompt:not([hidden]) [type=password]")
    visitor.reply(TOKEN)
    assert visitor.output_when("finished") == f"Token: \n{LOADED}"
    assert TOKEN not in visitor.page.evaluate("JSON.stringify([localStorage, location.href])")


@pytest.mark.large_model
def test_the_chat_example(visitor, offer):
    from generate import MODEL, default_model

    from tests.models.test_generate import QUESTION, asked, greedy, pytorchs, tokenizer_in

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


MISTAKE = "import tensorweft as tw\ndef loss(w):\n    return (w @ tw.ones((5, 2))).sum()\n"
CALL = "tw.jit(tw.grad(loss))(tw.ones((3, 4)))"


@pytest.mark.parametrize(
    ("code", "lines", "marked"),
    [
        (MISTAKE + "\n" * 80 + CALL, [84, 3], "w @ tw.ones"),
        (f"{MISTAKE}try: {CALL}\nexcept ValueError as error: raise KeyError(1) from error", [4, 3, 5], "KeyError"),
        (
            f"{MISTAKE}import asyncio\nasync def f(): {CALL}\nasync with asyncio.TaskGroup() as g: g.create_task(f())",
            [6, 5, 3],
            "w @ tw.ones",
        ),
        ("x = 1\nx = = 2\nx = 3", [2], "= = 2"),
        ("import json\njson.loads('')", [2], "loads"),
        ("import tensorweft as tw\nawait tw.io.download('a', timeout=0)", [2], "download"),
        ("import tensorweft as tw\ny = tw.ones(3)[tw.array([7])]\nprint(y)", [3], "[7]"),
    ],
    ids=["transforms", "cause", "group", "syntax", "standard library", "dataclass", "found by the GPU"],
)
def test_an_error_has_the_visitors_frames_alone_and_marks_its_line(visitor, code, lines, marked):
    output = visitor.run(code, "failed")
    assert re.findall(r'File "(.*)", line (\d+)', output) == [("readme.py", str(line)) for line in lines], output
    mark = visitor.page.locator(".cm-line.failed")
    expect(mark).to_contain_text(marked)
    expect(mark).to_be_in_viewport()
    visitor.code.press("a")
    expect(mark).to_have_count(0)


def test_a_task_that_nothing_awaits_can_fail_and_exit(visitor):
    tasks = "async def fail(): 1 / 0\nasync def leave(): exit()\nfor f in fail, leave: asyncio.create_task(f())"
    output = visitor.run(f"import asyncio\n{tasks}\nawait asyncio.sleep(1e5)")
    assert re.findall(r'File "(.*)", line (\d+)', output) == [("readme.py", "2")] and "ZeroDivisionError" in output


@pytest.mark.parametrize(
    ("kind", "later"),
    [("def", "asyncio.get_running_loop().call_soon"), ("def", "js.setTimeout"), ("async def", "js.setTimeout")],
)
def test_a_callback_that_fails_is_marked_and_the_program_goes_on(visitor, kind, later):
    visitor.start(f"import asyncio, js, pyodide\n{kind} f(): 1 / 0\n{later}(pyodide.ffi.create_proxy(f))\ninput()")
    expect(visitor.page.locator(".cm-line.failed")).to_contain_text("1 / 0")
    visitor.reply("")
    assert re.findall(r'File "(.*)", line (\d+)', visitor.output_when("finished")) == [("readme.py", "2")]


def test_the_mark_stays_with_the_code_that_ran(visitor):
    visitor.start("input()\n1 / 0")
    visitor.choose("julia")
    visitor.reply("")
    visitor.output_when("failed")
    assert visitor.page.locator(".cm-line.failed").count() == 0
    visitor.choose("readme")
    expect(visitor.page.locator(".cm-line.failed")).to_have_text("1 / 0")


@pytest.mark.parametrize("ending", ["exit()", "import sys; sys.stdout.close(); sys.stderr.close(); sys.stdin = None"])
def test_input_asks_whatever_the_last_program_did(visitor, ending):
    assert visitor.run(ending) == ""
    visitor.start("import sys\nprint(input('Name? ').upper(), repr(input()), sys.stdin.readlines())")
    for line in ("Zoë <b>", "", "last"):
        visitor.reply(line)
    visitor.reply("", "Control+d")
    assert visitor.output_when("finished") == "Name? Zoë <b>\n\nlast\n\nZOË <B> '' ['last\\n']\n"


@pytest.mark.parametrize("call", ["ask()", "await asyncio.sleep(1e5, asyncio.get_running_loop().create_task(task()))"])
def test_stop_ends_a_wait_for_input(visitor, call):
    ask = "def ask():\n    try: input()\n    finally: print('tidy')\n"
    visitor.start(f"import asyncio\n{ask}async def task(): ask()\n{call}")
    visitor.wait_for("#prompt:not([hidden])")
    visitor.click("Stop")
    expect(visitor.page.locator("#status")).to_have_text("Stopped")
    assert visitor.page.text_content("#output") == "tidy\n"
    assert visitor.page.is_hidden("#prompt")


def test_input_names_the_remedy_where_python_cannot_wait(visitor):
    ask = "def ask(*_):\n    try: input()\n    except RuntimeError as error: print(error)\n"
    assert "playground.Text" in visitor.run(f"import js\n{ask}js.Array.of(1).forEach(ask)")  # a plain callback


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
    assert visitor.page.evaluate("document.activeElement.id") == "copy"


def test_on_a_phone_run_shows_the_output_and_nothing_scrolls_sideways(visitor):
    visitor.page.set_viewport_size(PHONE)
    figures = "playground.Pad('Pad'), playground.Plot('Plot').add(1, 2)"
    visitor.run(f"import playground\nprint('long' * 999)\n{figures}\n1 / 0", "failed")
    visitor.page.evaluate("new Promise(requestAnimationFrame)")
    assert [each for each in ("#run", "#stop", "#status", "#output") if not visitor.sees(each)] == []
    assert (
        visitor.page.locator("#output").evaluate("pane => pane.scrollHeight - pane.scrollTop - pane.clientHeight") < 2
    )
    editor, output = (visitor.page.locator(each).bounding_box() for each in ("#editor", "#output"))
    assert visitor.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert editor["width"] > 300 and output["width"] > 300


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
