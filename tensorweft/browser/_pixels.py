"""`draw` and `from_pixels`. On webgpu they use `kernels/webgpu/images.py`, and otherwise a 2D canvas."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends import host
from tensorweft.engine.backends.devices import DeviceLike, find_backend
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import cast, convert_to_tensor
from tensorweft.ops.creation.basic import array
from tensorweft.ops.elementwise import maximum, minimum, where

_LONGEST_SIDE, _MOST_PIXELS = 2**15 - 1, 2**28  # beyond these some browsers draw nothing, and say nothing
_CANVASES = ("HTMLCanvasElement", "OffscreenCanvas")
_SIZE_ATTRIBUTES = {
    **dict.fromkeys([*_CANVASES, "ImageBitmap", "ImageData"], ("width", "height")),
    "HTMLImageElement": ("naturalWidth", "naturalHeight"),
    "HTMLVideoElement": ("videoWidth", "videoHeight"),
    "VideoFrame": ("displayWidth", "displayHeight"),
}


@op
def draw(x: TensorLike, canvas: Any) -> None:
    """Show `x` on a canvas, which is resized to fit. On webgpu, up to 8,192 a side, the pixels stay on the GPU.

    `x` has shape (height, width), or a third axis of 1 (grey), 3 (RGB) or 4 (RGBA). Floats run from 0 to 1 and integers
    from 0 to 255; values beyond are clipped, and NaN is 0. The canvas is drawn on through its 2D context.

    >>> from js import OffscreenCanvas
    >>> canvas = OffscreenCanvas.new(1, 1)
    >>> tw.browser.draw(tw.eye(2, 3), canvas)
    >>> canvas.width, canvas.height
    (3, 2)
    """
    _js_class(canvas, _CANVASES, "canvas")
    x = convert_to_tensor(x, "x")
    if x.ndim not in (2, 3) or x.shape[2:] not in ((), (1,), (3,), (4,)) or x.size == 0:
        message = f"x must have shape (height, width) or (height, width, 1, 3 or 4), and a pixel, but has {x.shape}."
        raise invalid(ValueError, f"{message} Reshape it, or move its channels last.")
    if max(x.shape) > _LONGEST_SIDE or x.shape[0] * x.shape[1] > _MOST_PIXELS:
        message = f"a canvas has at most {_LONGEST_SIDE:,} pixels a side and {_MOST_PIXELS:,} in all"
        raise invalid(ValueError, f"{message}, but x has shape {x.shape}. Slice it.")
    check.kind(x.dtype, "biuf", "real", "x")
    words = _packed_pixels(x._detached())._value.concrete()
    height, width = words.shape
    context = _context_of(canvas)

    def clear() -> None:
        canvas.width, canvas.height = width, height  # which also resets any transform or blending

    if words.backend.name == "webgpu":
        from tensorweft.kernels.webgpu import images

        if images.can_draw(words.data):
            clear()
            return images.draw(words.data, context)
    pixels = np.ascontiguousarray(host.fetch(words)).reshape(-1).view(np.uint8)
    image = context.createImageData(width, height)
    image.data.assign(pixels)
    clear()
    context.putImageData(image, 0, 0)


@functools.cache
def _known_contexts() -> Any:
    import js

    return js.WeakMap.new()


def _context_of(canvas: Any) -> Any:
    """Firefox gives the context of a canvas that was transferred to a worker only once, so it is remembered."""
    known = _known_contexts()
    if not known.has(canvas):
        try:
            context = canvas.getContext("2d")
        except _js_error():
            context = None
        if not context:
            message = "the canvas must have a 2D context or none yet, but has another, or was transferred to a worker."
            raise invalid(ValueError, f"{message} Use a new canvas.")
        known.set(canvas, context)
    return known.get(canvas)


def _packed_pixels(x: Tensor) -> Tensor:
    """Each pixel as the four bytes of a uint32."""
    if x.dtype.kind in "fb":
        x = cast(x, dtypes.float32)
        x = where(x > 0, minimum(x * 255 + 0.5, 255), 0)
    elif x.dtype is not dtypes.uint8:
        x = maximum(x if x.dtype is dtypes.int8 else minimum(x, 255), 0)
    levels, opaque = cast(x, dtypes.uint32), 0xFF000000
    if x.shape[2:] in ((), (1,)):
        return levels.reshape(x.shape[:2]) * 0x010101 + opaque
    words = (levels * np.uint32(256) ** np.arange(x.shape[2], dtype=np.uint32)).sum(axis=2)
    return words + opaque if x.shape[2] == 3 else words


@op
def from_pixels(source: Any, channels: int = 3, *, device: DeviceLike | None = None) -> Tensor:
    """The pixels of an image, canvas, video, ImageBitmap, ImageData or VideoFrame, as uint8 (height, width, channels).

    The channels are the first 1, 3 or 4 of red, green, blue and alpha. On webgpu the browser copies them to the GPU.

    >>> from js import OffscreenCanvas
    >>> canvas = OffscreenCanvas.new(1, 1)
    >>> tw.browser.draw([[[255, 128, 0]]], canvas)
    >>> tw.browser.from_pixels(canvas).tolist()
    [[[255, 128, 0]]]
    """
    kind = _js_class(source, tuple(_SIZE_ATTRIBUTES), "source")
    if check.whole_number(channels, "channels") not in (1, 3, 4):
        raise invalid(ValueError, f"channels must be 1, 3 or 4, but got {channels}. Slice the result for others.")
    width, height = (getattr(source, name) for name in _SIZE_ATTRIBUTES[kind])
    if not (width and height and getattr(source, "complete", True) and getattr(source, "readyState", 2) >= 2):
        message = f"source must have pixels, but this {kind} ({width} by {height}) is empty, closed or still loading."
        raise invalid(ValueError, f"{message} Await an image's decode(), or a video's first frame.")
    backend = find_backend(device)
    # An image chosen from a srcset has another size than its bitmap, and WebGPU does not scale.
    scaled = kind == "HTMLImageElement" and (source.srcset or source.closest("picture"))
    if backend.name == "webgpu" and kind != "ImageData" and not scaled:
        from tensorweft.kernels.webgpu import images

        if captured := images.capture(backend, source, (height, width, int(channels))):
            return Tensor(host.wrap(backend, captured))
    return array(_host_pixels(source, kind, width, height)[..., :channels], device=backend.device)


def _host_pixels(source: Any, kind: str, width: int, height: int) -> NDArray[np.uint8]:
    import js

    try:
        if kind != "ImageData" or source.data.BYTES_PER_ELEMENT != 1:
            context = js.OffscreenCanvas.new(width, height).getContext("2d")
            if kind == "ImageData":
                context.putImageData(source, 0, 0)
            else:
                context.drawImage(source, 0, 0, width, height)
            source = context.getImageData(0, 0, width, height)
    except _js_error() as error:
        message = f"the browser does not give out the pixels of this {kind} ({error})."
        remedy = "An image from another site needs crossOrigin='anonymous', and that site's consent."
        raise invalid(ValueError, f"{message} {remedy}") from None
    return np.frombuffer(source.data.to_bytes(), np.uint8).reshape(height, width, 4)


def _js_error() -> type[Exception]:
    from pyodide.ffi import JsException

    kind: type[Exception] = JsException
    return kind


def _js_class(obj: Any, kinds: tuple[str, ...], name: str) -> str:
    """The name of the JavaScript class of `obj`, which must be one of `kinds`."""
    if (platform := str(sys.platform)) != "emscripten":
        raise invalid(RuntimeError, f"this needs Pyodide in a browser, but runs on {platform}. Use NumPy arrays.")
    import js
    from pyodide.ffi import JsProxy

    # Not instanceof, which fails for an element of another frame.
    tag: str = js.Object.prototype.toString.call(obj)[8:-1] if isinstance(obj, JsProxy) else brief(obj)
    if not isinstance(obj, JsProxy) or tag not in kinds:
        raise invalid(TypeError, f"{name} must be one of {', '.join(kinds)}, but got {tag}. Pass the object itself.")
    return tag
