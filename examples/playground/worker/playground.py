"""What a program in the playground can add to the page. Figures appear in the order in which they are made."""

import io
import json
from collections.abc import Iterable
from math import inf
from typing import Any, Self, SupportsFloat
from urllib.parse import urlsplit

import _page
from pyodide.ffi import to_js

import tensorweft as tw
from tensorweft.engine.errors import prefixing_errors
from tensorweft.io._downloads import cache_transaction

__all__ = ["Bars", "Pad", "Pictures", "Plot", "Text", "Tokenizer", "canvas", "download_model", "load", "next_frame"]

_MOST_FIGURES = 50


class _Figure:
    count = 0

    def __init__(self, kind: str, title: str, *options: object) -> None:
        if _Figure.count == _MOST_FIGURES:
            raise RuntimeError(f"A program may show {_MOST_FIGURES} figures. Make one before the loop, and reuse it.")
        _Figure.count += 1
        self._number = _Figure.count
        self._tell("create", kind, str(title), *options)

    def _tell(self, method: str, *values: object) -> None:
        _page.tell(self._number, method, to_js(values, create_pyproxies=False))

    async def _ask(self, method: str) -> Any:
        return await _page.ask(self._number, method)


class _Input(_Figure):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await self._ask("next")


class Plot(_Figure):
    """A line that grows as points are added."""

    def __init__(self, title: str) -> None:
        super().__init__("plot", title)

    def add(self, x: SupportsFloat, y: SupportsFloat) -> None:
        """Extend the line to a point, unless that is NaN or infinite."""
        self._tell("add", float(x), float(y))


class Bars(_Figure):
    """A bar for each label."""

    def __init__(self, title: str, labels: Iterable[object]) -> None:
        self._labels = [str(label) for label in labels]
        super().__init__("bars", title, self._labels)

    def show(self, shares: Iterable[SupportsFloat]) -> None:
        """Set the bars to lengths between 0 and 1."""
        lengths = [float(share) for share in shares]
        if len(lengths) != len(self._labels):
            raise ValueError(f"show: there are {len(self._labels)} labels but {len(lengths)} shares.")
        self._tell("show", lengths)


class Pad(_Input):
    """A pad to draw on, in white on black. ``async for`` gives an ImageBitmap at first, and after each change."""

    def __init__(self, title: str) -> None:
        super().__init__("pad", title)


class Pictures(_Input):
    """A file chooser. ``async for`` gives ImageBitmaps, shrunk to fit: `sample` from ``data/``, then each choice."""

    def __init__(self, title: str, sample: str, longest_side: int = 640) -> None:
        super().__init__("pictures", title, str(sample), int(longest_side))


class Text(_Input):
    """A line to type in. ``async for`` gives `sample`, then each text that is sent."""

    def __init__(self, title: str, sample: str = "") -> None:
        super().__init__("text", title, str(sample))


async def canvas(title: str) -> Any:
    """An empty OffscreenCanvas for `tw.browser.draw`. A drawing shows when the program next awaits, or ends."""
    return await _Figure("canvas", title)._ask("control")


async def next_frame() -> None:
    """Wait until the GPU has caught up and the screen is due for another picture."""
    await (tw.zeros(1) + 1).read()  # a read waits for all the work queued before it
    await _page.frame()


async def load(name: str) -> io.BytesIO:
    """The file `name` in the site's ``data/`` folder."""
    with prefixing_errors("playground.load"):
        return io.BytesIO(await tw.io.download(f"data/{name}"))


class Tokenizer:
    """Hugging Face's tokenizer for JavaScript, from the texts of tokenizer.json and tokenizer_config.json."""

    def __init__(self, vocabulary: str, config: str) -> None:
        self._tokenizer = _page.tokenizer(vocabulary, config)

    def encode(self, text: str) -> list[int]:
        """The tokens of `text`, with the special ones that the model expects around them."""
        return self._tokenizer.encode(text).ids.to_py()

    def decode(self, tokens: Iterable[int]) -> str:
        """The text of `tokens`."""
        return self._tokenizer.decode(to_js(list(tokens)))


async def download_model(name: str, **options: Any) -> tuple[dict[str, Any], dict[str, tw.Tensor], Tokenizer]:
    """The configuration, weights and tokenizer of a model on the Hugging Face Hub. A bar shows the progress.

    `options` are `token`, `timeout` and `cache`, as in `tw.io.download`. ``token=getpass.getpass()`` asks for the
    token, which keeps it out of the saved code.
    """
    folder = f"{_page.hub.rstrip('/')}/{name}/resolve/main"
    bar = Bars(f"{name}, from {urlsplit(folder).hostname}", ["loaded"])
    with prefixing_errors("download_model"):
        async with cache_transaction():
            weights = await tw.load_async(
                f"{folder}/model.safetensors", progress=lambda done, total: bar.show([done / (total or inf)]), **options
            )
            files = ("config.json", "tokenizer.json", "tokenizer_config.json")
            contents = [await tw.io.download(f"{folder}/{file}", **options) for file in files]
    config, *texts = (each.decode("utf-8-sig") for each in contents)
    bar.show([1])
    return json.loads(config), weights, Tokenizer(*texts)
