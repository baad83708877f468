"""tw.browser, against the browser's own 2D canvas. tests/pages has the elements that a worker lacks."""

import asyncio

import js
import numpy as np
import pytest

import tensorweft as tw
from tests.engine.test_profile import check_gpu_time_is_the_kernels_own
from tests.support.helpers import INF, NAN, check, rounded, sample, strided_views
from tests.webgpu.test_browser_driver import in_callback, patched


def shown(x):
    canvas = js.OffscreenCanvas.new(3, 3)
    context = canvas.getContext("2d")
    context.fillRect(0, 0, 3, 3)
    context.translate(1, 1)
    tw.browser.draw(x, canvas)
    image = context.getImageData(0, 0, canvas.width, canvas.height)
    return np.frombuffer(image.data.to_bytes(), np.uint8).reshape(canvas.height, canvas.width, 4)


def opaque(colors):
    colors = np.broadcast_to(np.atleast_3d(colors), (*np.shape(colors)[:2], 3))
    return np.dstack([colors, np.full(colors.shape[:2], 255)]).astype(np.uint8)


def image_data(pixels):
    image = js.ImageData.new(pixels.shape[1], pixels.shape[0])
    image.data.assign(pixels.reshape(-1))
    return image


def canvas_of(pixels):
    canvas = js.OffscreenCanvas.new(pixels.shape[1], pixels.shape[0])
    canvas.getContext("2d").putImageData(image_data(pixels), 0, 0)
    return canvas


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (5, 67), (67, 5, 1), (9, 70, 3), (2, 8200)], ids=str)
def test_draw_shapes(backend, shape):
    array = sample(shape, "uint8")
    assert np.array_equal(shown(array), opaque(array))


def test_draw_views(backend):
    for x, array in strided_views(sample((6, 8), "uint8")):
        assert np.array_equal(shown(x), opaque(array))


@pytest.mark.parametrize(
    ("values", "dtype", "levels"),
    [
        *(
            ([0, 0.25, 0.5, 1, -3, 7, INF, -INF, NAN], dtype, [0, 64, 128, 255, 0, 255, 255, 0, 0])
            for dtype in ["float16", "bfloat16", "float32", "float64"]
        ),
        ([0, 1], "bool", [0, 255]),
        ([-128, 1, 127], "int8", [0, 1, 127]),
        ([-5, 200, 256, 2**32], "int64", [0, 200, 255, 255]),
        ([7, 2**31], "uint32", [7, 255]),
    ],
)
def test_draw_scales_and_clips(backend, values, dtype, levels):
    assert np.array_equal(shown(rounded([values], dtype)), opaque([levels]))


def test_draw_alpha(backend):
    """A canvas keeps colours multiplied by alpha, so only these survive exactly."""
    pixels = np.uint8([[[255, 0, 255, 51], [0, 0, 0, 0], [9, 8, 7, 255], [0, 255, 0, 128]]])
    assert np.array_equal(shown(pixels), pixels)


def test_draw_asks_for_a_context_once(backend):
    """Firefox refuses a second request, if the canvas was transferred to a worker."""
    canvas = js.OffscreenCanvas.new(1, 1)
    tw.browser.draw([[0]], canvas)
    with patched("OffscreenCanvas.getContext", "() => { throw new DOMException('', 'InvalidStateError'); }"):
        tw.browser.draw([[7]], canvas)
    assert tw.browser.from_pixels(canvas).tolist() == [[[7, 7, 7]]]


def test_draw_inside_grad(backend):
    def loss(x):
        assert shown(x)[0, 0, 0] == 51
        return (x * x).sum()

    check(tw.grad(loss)(tw.array([[0.2]])), np.float32([[0.4]]))


def test_pixels_stay_on_the_gpu(gpu, monkeypatch):
    pixels = opaque(sample((4, 6, 3), "uint8"))
    source, target = canvas_of(pixels), js.OffscreenCanvas.new(1, 1)
    with monkeypatch.context() as patch, patched("OffscreenCanvasRenderingContext2D.getImageData") as reads:
        patch.setattr(gpu.driver, "read_buffer", None)
        in_callback(lambda: tw.browser.draw(255 - tw.browser.from_pixels(source), target))
    assert reads.calls == 0
    check(tw.browser.from_pixels(target, device="cpu"), 255 - pixels[..., :3])


def test_a_device_that_has_drawn_still_times_its_kernels(gpu):
    tw.browser.draw(tw.array(sample((64, 64), "uint8")), js.OffscreenCanvas.new(1, 1))
    check_gpu_time_is_the_kernels_own(gpu)


SOURCES = {
    "ImageData": image_data,
    "OffscreenCanvas": canvas_of,
    "ImageBitmap": lambda pixels: asyncio.run(js.createImageBitmap(image_data(pixels))),
    "VideoFrame": lambda pixels: js.VideoFrame.new(canvas_of(pixels), timestamp=0),
}


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("kind", SOURCES)
def test_from_pixels(backend, kind, channels):
    for shape in [(1, 1), (6, 70), (4, 64)]:
        pixels = opaque(sample((*shape, 3), "uint8"))
        source = SOURCES[kind](pixels)
        x = tw.browser.from_pixels(source, channels)
        getattr(source, "close", lambda: None)()
        assert x.device == backend
        check(x, pixels[..., :channels])


def test_from_pixels_does_not_overtake_queued_work(fresh_gpu):
    canvas = canvas_of(opaque(np.full((1, 64), 9)))
    first = tw.array(np.ones(256, np.uint8))
    doubled = first * 2
    del first  # its buffer is the size that the picture needs
    assert (tw.browser.from_pixels(canvas).max().item(), doubled.max().item()) == (9, 2)


def test_mistakes(backend):
    canvas, taken, closed = (
        js.OffscreenCanvas.new(2, 2),
        js.OffscreenCanvas.new(2, 2),
        SOURCES["ImageBitmap"](opaque([[1]])),
    )
    taken.getContext("bitmaprenderer")
    closed.close()
    for mistake, kind, pattern in [
        (lambda: tw.browser.draw(tw.ones((3, 5, 5)), canvas), ValueError, r"draw: .*\(3, 5, 5\)"),
        (lambda: tw.browser.draw(tw.ones(3), canvas), ValueError, r"draw: .*\(3,\)"),
        (lambda: tw.browser.draw(tw.ones((0, 3)), canvas), ValueError, r"draw: .*\(0, 3\)"),
        (lambda: tw.browser.draw(tw.ones((1, 70_000)), canvas), ValueError, r"draw: .*\(1, 70000\)"),
        (lambda: tw.browser.draw([[1j]], canvas), TypeError, "draw: x must be real"),
        (lambda: tw.browser.draw([[1]], "OffscreenCanvas"), TypeError, "draw: canvas must be .* 'OffscreenCanvas'"),
        (lambda: tw.browser.draw([[1]], taken), ValueError, "draw: the canvas must have a 2D context"),
        (lambda: tw.browser.from_pixels(canvas, 2), ValueError, "from_pixels: channels must be 1, 3 or 4"),
        (lambda: tw.browser.from_pixels(js.Date.new()), TypeError, "from_pixels: source must be .* got Date"),
        (lambda: tw.browser.from_pixels(closed), ValueError, "from_pixels: .*closed"),
    ]:
        with pytest.raises(kind, match=f"^{pattern}"):
            mistake()
    assert (canvas.width, canvas.height) == (2, 2)
