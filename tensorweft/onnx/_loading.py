"""`load`: it finds the bytes of a model and of its external data."""

import contextlib
import functools
import os
import sys
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.backends.devices import DeviceLike, find_backend, ready
from tensorweft.engine.errors import brief, invalid, prefixing_errors
from tensorweft.engine.tracing.interpreter import Untraced
from tensorweft.io._streams import (
    TIMEOUT,
    DownloadOptions,
    FileSource,
    Progress,
    is_url,
    open_stream,
    resolve_in_page,
    run_reader,
)
from tensorweft.onnx import _analysis
from tensorweft.onnx._model import Model
from tensorweft.onnx._parse.messages import ModelFile, ReadExternal


def load(
    file: FileSource, device: DeviceLike | None = None, *, token: str | None = None, timeout: float | None = TIMEOUT
) -> Model:
    """An ONNX model as a function from a dict of inputs to a dict of outputs, with its weights on `device`.

    `file` is a path, the bytes or an open file. External data is read from the model's folder, and from nowhere else.
    Everything in the model that is not supported is listed in one NotImplementedError.
    In a browser `file` may be a URL, for which `token` and `timeout` are as in `tw.io.download`.

    >>> relu = bytes.fromhex("3a180a0c0a0178120179220452656c755a030a017862030a01794202100e")
    >>> tw.onnx.load(relu)({"x": [-1.0, 2.0]})["y"].tolist()
    [0.0, 2.0]
    """
    with prefixing_errors("onnx.load"):
        if is_url(file):
            return run_reader(lambda: _downloaded(file, device, None, DownloadOptions(True, token, timeout)), file)
        data: Any = file
        path = getattr(file, "name", None)
        if isinstance(file, str | os.PathLike):
            path, data = file, _mapped(Path(file))
        elif hasattr(file, "read"):
            data = file.read()
        if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
            message = f"file must be a path, bytes or a binary file, but got {brief(type(file))}."
            raise invalid(TypeError, f"{message} Open a file with 'rb', and call SerializeToString() on a ModelProto.")
        beside = functools.partial(_read_beside, Path(path) if isinstance(path, str | os.PathLike) else None)
        return _built(_parsed(data), device, functools.cache(beside))


async def load_async(
    file: FileSource,
    device: DeviceLike | None = None,
    *,
    progress: Progress | None = None,
    cache: bool = True,
    token: str | None = None,
    timeout: float | None = TIMEOUT,
) -> Model:
    """The async form of `load`. In a browser it downloads a URL, even one relative to the page, and its external data.

    ``progress(bytes_so_far, total)`` is called for each file. The other options are as in `tw.io.download`.

    >>> import asyncio
    >>> relu = bytes.fromhex("3a180a0c0a0178120179220452656c755a030a017862030a01794202100e")
    >>> list(asyncio.run(tw.onnx.load_async(relu)).outputs)
    ['y']
    """
    with prefixing_errors("onnx.load_async"):
        file, options = resolve_in_page(file), DownloadOptions(cache, token, timeout)
        if sys.platform == "emscripten":
            await ready()
        return await _downloaded(file, device, progress, options) if is_url(file) else load(file, device)


async def _downloaded(
    url: Any, device: DeviceLike | None, progress: Progress | None, options: DownloadOptions
) -> Model:
    """Download and load a model. Nothing stays in the cache unless all of it loads."""
    async with contextlib.AsyncExitStack() as streams:
        stream = await streams.enter_async_context(await open_stream(url, progress, options))
        file, parts = _parsed(await stream.rest()), {}
        for location in dict.fromkeys(each.external.get("location", "") for each in file.tensors if each.external):
            part = await streams.enter_async_context(await stream.sibling(_relative(location)))
            part.progress = progress
            parts[location] = np.frombuffer(await part.rest(), np.uint8)
        return _built(file, device, parts.__getitem__)


def _parsed(data: Any) -> ModelFile:
    file = ModelFile(memoryview(data).cast("B"))
    _analysis.prune_and_sort(file.graph, set())
    _analysis.resolve_small_types(file)
    _analysis.check_support(file)
    return file


def _built(file: ModelFile, device: DeviceLike | None, fetch: ReadExternal) -> Model:
    with Untraced():  # the weights outlive a trace that loads them
        return Model(file, find_backend(device), fetch)


def _mapped(path: Path) -> NDArray[np.uint8]:
    """A file's bytes, memory-mapped where possible so that the host holds no second copy of the weights."""
    if sys.platform == "emscripten" or not path.stat().st_size:
        return np.frombuffer(path.read_bytes(), np.uint8)
    return np.asarray(np.memmap(path, np.uint8, "r"))


def _outside(location: str) -> ValueError:
    message = f"external data must lie in the model's folder, but the model names {location!r}."
    return invalid(ValueError, f"{message} Save it again with its data beside it.")


def _relative(location: str) -> str:
    path = PureWindowsPath(location)  # which knows both kinds of slash
    if path.anchor or not path.parts or ".." in path.parts or "\0" in location:
        raise _outside(location)
    return path.as_posix()


def _read_beside(model: Path | None, location: str) -> NDArray[np.uint8]:
    if model is None:
        raise invalid(ValueError, f"the model's weights are in another file, {location!r}. Load it by its path.")
    path = Path(os.path.realpath(model.parent / _relative(location)))
    # In Hugging Face's cache the model and its data are both links into another folder.
    if not (path.is_relative_to(model.parent.resolve()) or path.parent == model.resolve().parent):
        raise _outside(location)
    if not os.path.isfile(path):  # unlike Path.is_file, it does not raise for a name that is too long
        message = f"the model's weights are in {location!r}, which is not in {str(model.parent)!r}."
        raise invalid(FileNotFoundError, f"{message} Put that file beside the model.")
    return _mapped(path)
