"""Someone who uses the playground, with clicks and keys."""

import numpy as np
import pytest

PATIENCE = 120_000
"""Milliseconds. It is only ever spent by a test that fails."""

READ_CANVAS = """canvas => {
    if (!canvas.width) return [[0, 0, 4], []];
    const context = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    context.drawImage(canvas, 0, 0);
    const bytes = context.getImageData(0, 0, canvas.width, canvas.height).data;
    return [[canvas.height, canvas.width, 4], bytes.join(" ")];
}"""

IS_IN_SIGHT = """element => {
    const { left, right, top, bottom } = element.getBoundingClientRect();
    return [top + 2, bottom - 2].every((y) => element.contains(document.elementFromPoint((left + right) / 2, y)));
}"""


class Visitor:
    def __init__(self, context, url):
        self.requests, self.errors = [], []
        context.on("request", lambda request: self.requests.append(request.url))
        context.set_default_timeout(PATIENCE)
        self.page = context.new_page()
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.goto(url)

    @property
    def code(self):
        return self.page.get_by_label("Python code")

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def choose(self, example):
        self.page.get_by_label("Example", exact=True).select_option(example)

    def type(self, code):
        self.code.click()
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

    def reply(self, text, key="Enter"):
        """Answer the program's `input`."""
        self.page.get_by_label("Input", exact=True).fill(text)
        self.page.keyboard.press(key)

    def sees(self, selector):
        """Whether all of an element is on the screen, with nothing over it."""
        return self.page.locator(selector).last.evaluate(IS_IN_SIGHT)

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
