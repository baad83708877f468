"""The wheel as visitors get it: on the main thread, in browsers that lack JSPI or WebGPU, and in Node.js."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import Error

from tensorweft.kernels.webgpu.runtime.pacing import QUEUE_SUBMISSIONS
from tests.pages.conftest import AS_HARDWARE, BOOT, WITHOUT_JSPI, WITHOUT_WEBGPU, require
from tools import ROOT
from tools.web import browsers, packages, readme_script
from tools.web.server import serve

README_SCRIPT = readme_script()
ASK_FOR_WEBGPU = """
try:
    tw.set_backend("webgpu")
except RuntimeError as error:
    print(error)
"""


def check_readme_output(output, device):
    numbers, where = output.strip("[").split("] ")
    assert [float(each) for each in numbers.split()] == pytest.approx([2, -1, 0.5], abs=1e-3)
    assert where == device


@pytest.fixture(scope="module")
def main_thread(boot):
    return boot(AS_HARDWARE)


@pytest.mark.parametrize("how", ["runPythonAsync", "runPython"])
def test_the_readme_runs_unchanged_and_without_ready(main_thread, how):
    main_thread("import tensorweft as tw; tw.get_backend()")
    check_readme_output(main_thread(README_SCRIPT, how), "webgpu")


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_the_elements_of_a_page(main_thread, device):
    code = f"""
        import js, numpy as np, tensorweft as tw
        from pyodide.code import run_js

        picture = tw.array(np.random.default_rng(0).integers(0, 256, (16, 32, 3)), "uint8", device="{device}")
        canvas, image = map(js.document.createElement, ["canvas", "img"])
        tw.browser.draw(picture, canvas)
        image.width = 5  # how large it is shown does not matter
        try:
            tw.browser.from_pixels(image)
        except ValueError as error:
            print("still loading" in str(error))
        image.src = canvas.toDataURL()
        await image.decode()
        for source in (canvas, image):
            print((tw.browser.from_pixels(source, device="{device}") == picture).all())

        video = await run_js('''async (canvas) => {{
          const context = Object.assign(canvas.getContext("2d"), {{ fillStyle: "rgb(200, 100, 50)" }});
          const paint = () => context.fillRect(0, 0, 32, 16);
          paint();
          const srcObject = canvas.captureStream();
          const video = Object.assign(document.createElement("video"), {{ muted: true, srcObject }});
          const drawing = setInterval(paint, 20);
          await video.play();
          await new Promise((resolve) => video.requestVideoFrameCallback(resolve));
          clearInterval(drawing);
          return video;
        }}''')(canvas)
        frame = tw.browser.from_pixels(video, device="{device}")
        print(frame.shape, abs(frame.astype(int) - [200, 100, 50]).max() <= 4)  # video is stored as YUV
    """
    assert main_thread(code).splitlines() == ["True", "True", "True", "(16, 32, 3) True"]


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_an_image_for_a_dense_screen_comes_whole(main_thread, device):
    code = f"""
        import js, tensorweft as tw
        canvas, image = map(js.document.createElement, ["canvas", "img"])
        tw.browser.draw(tw.broadcast_to(tw.arange(16) >= 8, (4, 16)), canvas)
        image.srcset = canvas.toDataURL() + " 2x"
        await image.decode()
        x = tw.browser.from_pixels(image, 1, device="{device}")
        print(x.shape, x[0, ::7, 0])
    """
    assert main_thread(code) == "(2, 8, 1) [  0 255]"


def test_shaders_compile_beyond_two_gibibytes_of_memory(boot):
    code = """
        import numpy as np, tensorweft as tw
        x, kept = tw.zeros(2, device="webgpu"), []
        while not kept or kept[-1].ctypes.data < 2**31:
            kept.append(np.empty(2**20, "uint8"))
        kept += [str(i) * 500 for i in range(5000)]
    """
    run = boot()
    run(code)
    assert [run("print(tw.exp(x))"), run("print(tw.tanh(x))", "runPython")] == ["[1. 1.]", "[0. 0.]"]


def test_an_image_from_another_origin_is_refused_in_our_words(main_thread, tmp_path):
    shutil.copy(ROOT / "docs" / "playground.png", tmp_path)
    with serve({"/": tmp_path}) as other:
        code = f"""
            import js, tensorweft as tw
            image = js.Image.new()
            image.src = "{other}playground.png"
            await image.decode()
            try:
                tw.browser.from_pixels(image)
            except ValueError as error:
                print(error)
        """
        assert re.match("from_pixels: the browser does not give out .*crossOrigin", main_thread(code))


def check_products_wait_for_the_gpu(run):
    code = """
        import tensorweft as tw
        from pyodide.code import run_js

        counts = run_js('''{
          const counts = { queued: 0, most: 0, all: 0 };
          const [queue, context] = [GPUQueue.prototype, OffscreenCanvasRenderingContext2D.prototype];
          const [{ submit }, { getImageData }] = [queue, context];
          queue.submit = function (...args) {
            counts.all++;
            counts.most = Math.max(counts.most, ++counts.queued);
            return submit.apply(this, args);
          };
          context.getImageData = function (...args) {
            counts.queued = 0;
            return getImageData.apply(this, args);
          };
          counts;
        }''')
        a = tw.ones((4, 4), device="webgpu")
        while counts.all < 80:
            b = a @ a
        print(counts.most, await b[0, 0].read())
    """
    most, element = run(code).split()
    assert (int(most) <= QUEUE_SUBMISSIONS + 1, element) == (True, "4.0")  # the wait submits a drawing


def test_a_loop_on_the_main_thread_waits_for_the_gpu(main_thread):
    check_products_wait_for_the_gpu(main_thread)


def test_chromium_that_cannot_draw_from_swiftshader_keeps_its_device(boot, playwright):
    code = """
        import js, tensorweft as tw
        from tensorweft.engine.backends.devices import find_backend
        from tensorweft.kernels.webgpu.device.browser.connection import Connection

        tw.set_backend("webgpu")
        x = tw.zeros((1, 1), "int32")
        for _ in range(200):
            x += 1
            find_backend(None).gpu.flush()
        await Connection().settled()  # as another worker would
        canvas = js.OffscreenCanvas.new(1, 1)
        tw.browser.draw(x, canvas)
        print(x.item(), list(canvas.getContext("2d").getImageData(0, 0, 1, 1).data))
    """
    with browsers.chromium(playwright, [*browsers.WEBGPU, "--use-webgpu-adapter=swiftshader"]) as plain:
        run = boot(browser=plain)
        assert run(code) == "200 [200, 200, 200, 255]"
        with pytest.raises(Error, match=r"Chromium needs flags to draw\). Use 'await x.read\(\)'"):
            run("x.item()", "runPython")
        assert run("print(await x.read())") == "[[200]]"


def test_without_jspi(boot):
    run = boot(AS_HARDWARE + WITHOUT_JSPI)
    assert run("import pyodide.ffi, tensorweft as tw; await tw.ready(); print(pyodide.ffi.can_run_sync())") == "False"
    check_readme_output(run(README_SCRIPT), "webgpu")
    assert run("print(await tw.arange(3).read())") == "[0 1 2]"
    check_products_wait_for_the_gpu(run)


def test_a_software_adapter_is_used_only_by_name(boot):
    run = boot()
    run("import tensorweft as tw; await tw.ready()")
    software = run("print('software' in tw.zeros(1, device='webgpu').device.description)") == "True"
    check_readme_output(run(README_SCRIPT), "cpu" if software else "webgpu")


def check_cpu_alone(run, reason):
    run("import tensorweft as tw; await tw.ready()")
    assert re.fullmatch(f"set_backend: webgpu is not available, because {reason}.*'cpu' backend.", run(ASK_FOR_WEBGPU))
    check_readme_output(run(README_SCRIPT), "cpu")


def test_an_older_browser(boot):
    check_cpu_alone(boot(WITHOUT_WEBGPU + WITHOUT_JSPI), "this browser has no navigator.gpu")


def test_a_page_that_is_not_secure(boot):
    insecure = "Object.defineProperty(globalThis, 'isSecureContext', { value: false });"
    check_cpu_alone(boot(WITHOUT_WEBGPU + insecure), "browsers offer navigator.gpu only to secure pages")


def test_a_browser_with_no_adapter(boot, playwright):
    with browsers.chromium(playwright, ["--disable-gpu"]) as plain:
        check_cpu_alone(boot(browser=plain), r"the browser opened no device \(it offers no adapter\)")


def test_a_policy_that_forbids_eval(boot, wheel):
    policy = "script-src 'self' 'unsafe-inline' 'wasm-unsafe-eval'"
    (wheel.parent / "strict.html").write_text(f'<meta http-equiv="Content-Security-Policy" content="{policy}">')
    check_cpu_alone(boot(path="strict.html"), "the page's Content-Security-Policy")


def test_node(wheel):
    node, module = require("node"), (packages.pyodide() / "pyodide.mjs").as_uri()
    script = f"""
        import {{ readFileSync }} from "node:fs";
        const place = (pyodide) => {{
          pyodide.FS.writeFile("/{wheel.name}", readFileSync({json.dumps(str(wheel))}));
          return "emfs:/{wheel.name}";
        }};
        await ({BOOT})([{json.dumps(module)}, place]);
        const outputs = [];
        for (const code of {json.dumps([README_SCRIPT, ASK_FOR_WEBGPU])}) outputs.push(await run(code, "runPython"));
        console.log(JSON.stringify(outputs));
    """
    done = subprocess.run([node, "--input-type=module"], input=script, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    readme, refusal = json.loads(done.stdout.splitlines()[-1])
    check_readme_output(readme, "cpu")
    assert "because Node.js has no navigator.gpu" in refusal


def test_the_page_in_the_docs(chromium, site, wheel):
    html = re.search(r"^```html\n(.*?)^```", (ROOT / "docs" / "browser.md").read_text("utf-8"), re.M | re.S)[1]
    assert len(html.splitlines()) <= 10
    (wheel.parent / "first.html").write_text(html)
    version = json.loads((ROOT / "tools" / "web" / "package.json").read_text())["dependencies"]["pyodide"]
    cdn = f"https://cdn.jsdelivr.net/pyodide/v{version}/full/"

    def answer_locally(route):
        if route.request.url.startswith(cdn):
            route.fulfill(response=page.request.get(route.request.url.replace(cdn, f"{site}pyodide/")))
        else:
            route.abort()

    page = chromium.new_page()
    page.route(lambda url: not url.startswith(site), answer_locally)
    page.add_init_script(AS_HARDWARE)
    page.goto(f"{site}first.html")
    page.get_by_text("Tensor([0., 2., 4.], dtype=float32, device='webgpu')").wait_for(timeout=120_000)
