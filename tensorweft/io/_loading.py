"""Telling a file's format from its bytes, and putting its tensors on a device one by one."""

import contextlib
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.backends.devices import DeviceLike, find_backend, ready
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import brief, prefixing_errors
from tensorweft.engine.op import view_op
from tensorweft.engine.tensor import Tensor
from tensorweft.io import _numpy, _outline, _safetensors, _torch
from tensorweft.io._archives import ZIPS, is_pytorchs, open_archive
from tensorweft.io._safetensors import Place
from tensorweft.io._shards import checkpoint_at
from tensorweft.io._streams import (
    TIMEOUT,
    DownloadOptions,
    FileStream,
    Progress,
    Source,
    Stream,
    finish,
    in_page,
    is_url,
    open_stream,
)
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import HostData, host_array, placed
from tensorweft.ops._shared.scalars import as_array

_TELLING = 128  # bytes, which tell a format
_Read = Callable[[], Awaitable[dict[str, Any]]]


@view_op
def load(
    path: Source,
    *,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
    cache: bool = True,
    token: str | None = None,
    timeout: float | None = TIMEOUT,
) -> Any:
    """The tree in a safetensors file or a PyTorch checkpoint, the tensor in a .npy, or the dict in a .npz.

    `path` may also be bytes, a binary file, a model's folder, the index of a sharded checkpoint, or in a browser a URL,
    for which `cache`, `token` and `timeout` are as in `tw.io.download`. Floats are converted to `dtype`, if one is
    given. ``progress(bytes_so_far, total)`` is called as it is read; the total may be None. Nothing that the file
    names is imported or called.

    >>> import io
    >>> file = io.BytesIO()
    >>> tw.save(file, {"w": tw.ones(2), "epoch": 3})
    >>> tree = tw.load(file.getvalue())
    >>> tree["w"].tolist(), tree["epoch"]
    ([1.0, 1.0], 3)
    """
    return finish(lambda: _Loader(device, dtype).load(path, progress, DownloadOptions(cache, token, timeout)), path)


async def load_async(
    path: Source,
    *,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
    cache: bool = True,
    token: str | None = None,
    timeout: float | None = TIMEOUT,
) -> Any:
    """`load`, to await. It downloads in browsers where Python cannot block, and takes a URL relative to the page.

    >>> import asyncio, io
    >>> tw.save(file := io.BytesIO(), {"epoch": 3})
    >>> asyncio.run(tw.load_async(file.getvalue()))
    {'epoch': 3}
    """
    with prefixing_errors("load_async"):
        options = DownloadOptions(cache, token, timeout)
        if sys.platform == "emscripten":
            await ready()
        return await _Loader(device, dtype).load(in_page(path, checkpoint_at), progress, options)


async def download(
    url: Source,
    *,
    progress: Progress | None = None,
    cache: bool = True,
    token: str | None = None,
    timeout: float | None = TIMEOUT,
) -> bytes:
    """The bytes at a URL, in a browser: for a model's other files, such as its configuration and its tokenizer.

    They are kept in the browser's storage if `cache`, and that copy serves while the server is down. `token` is an
    access token for a gated or private model, and goes only to the URL's origin. A server that sends nothing for
    `timeout` seconds is a TimeoutError. The URL may be relative to the page. A path is read as it is, anywhere.

    >>> import asyncio, json, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "config.json").write_text('{"layers": 6}')
    ...     json.loads(asyncio.run(tw.io.download(f"{folder}/config.json")))
    {'layers': 6}
    """
    with prefixing_errors("io.download"):
        options = DownloadOptions(cache, token, timeout)
        async with _closing(await open_stream(in_page(url), progress, options)) as stream:
            return await stream.rest()


@contextlib.asynccontextmanager
async def _closing(stream: Stream) -> AsyncIterator[Stream]:
    try:
        yield stream
    except BaseException as error:
        await stream.close(error)
        raise
    await stream.close(None)


class _Loader:
    def __init__(self, device: DeviceLike | None, dtype: DTypeLike | None) -> None:
        self.backend, self.dtype = find_backend(device), dtype
        if dtype is not None:
            check.kind(as_dtype(dtype), "f", "floating", "dtype")

    def place(self, array: NDArray[Any]) -> Tensor:
        stored = dtypes.BY_STORED[array.dtype]
        own = dtypes.imported(stored)
        wanted = as_dtype(self.dtype, own) if self.dtype is not None and stored.kind == "f" else own
        return as_array(placed(host_array(HostData(array, own), "each tensor", wanted), self.backend))

    async def load(self, source: Any, progress: Progress | None, options: DownloadOptions) -> Any:
        if isinstance(source, str | os.PathLike) and not is_url(source):
            source = checkpoint_at(source)
        async with _closing(await open_stream(source, progress, options)) as stream:
            start = await stream.peek(_TELLING)
            if start.startswith(_numpy.NPY):
                return self.place(await _numpy.read_npy(stream))
            if start.startswith(ZIPS):
                async with open_archive(stream) as archive:
                    if is_pytorchs(archive):
                        return await _torch.Zipped(stream, archive).read(self.place)
                    return await _numpy.read_npz(stream, archive, self.place)
            if _is_pickle(start):
                return await _torch.Legacy(stream, await stream.seekable()).read(self.place)
            if not _is_safetensors(start) and _text(start).startswith("{"):
                return await self._shards(stream)
            places, metadata = await _header(stream)
            outline = _Outline(stream, metadata, [place.name for place in places])
            return outline.tree(await self._tensors(stream, places, outline))

    async def _tensors(self, stream: Stream, places: list[Place], outline: "_Outline") -> dict[str, Tensor]:
        found: dict[str, Any] = dict.fromkeys(place.name for place in places)
        for place in sorted(places):
            array = await _safetensors.read_array(stream, place)
            if place.name in outline.complex:
                if place.dtype is not dtypes.float64 or place.shape[-1:] != (2,):
                    raise stream.fault(f"has a false outline: {place.name!r} does not hold pairs of float64")
                array = array.view(np.complex128)[..., 0]
            found[place.name] = self.place(array)
            del array  # before the next is read
        if not await stream.is_at_end():
            raise stream.fault("has bytes after its last tensor")
        return found

    async def _shards(self, stream: Stream) -> Any:
        progress, stream.progress = stream.progress, None
        index = _safetensors.parse_json(stream, await stream.rest(), "an index")
        files, metadata = index.get("weight_map"), each if isinstance(each := index.get("metadata"), dict) else {}
        if not (isinstance(files, dict) and all(isinstance(each, str) for each in files.values())):
            raise stream.fault("is JSON, but no index of shards: it has no weight_map", "Name the checkpoint.")
        outline, shards = _Outline(stream, metadata, files), list(dict.fromkeys(files.values()))
        tensors, done, total = {}, 0, size if type(size := metadata.get("total_size")) is int else None

        @contextlib.asynccontextmanager
        async def opened(file: str, progress: Progress | None) -> AsyncIterator[tuple[Stream, _Read]]:
            if file in ("", "..") or "\0" in file or PureWindowsPath(file).name != file:
                raise stream.fault(f"names the shard {brief(file)}, which does not lie beside it", "Correct the index.")
            async with _closing(await stream.sibling(file)) as shard:
                shard.skipped, shard.expected = -done, total
                async with self._shard(shard, outline, progress) as (names, read):
                    if absent := {name for name in files if files[name] == file}.difference(names):
                        raise stream.fault(f"says that {min(absent)!r} is in {file!r}, where it is not")
                    yield shard, read

        for file in shards if isinstance(stream, FileStream) else ():  # a fault in the last need not wait for the rest
            async with opened(file, None):
                pass
        for file in shards:
            async with opened(file, progress) as (shard, read):
                tensors.update({name: x for name, x in (await read()).items() if files.get(name) == file})
                done = shard.position - shard.skipped
        return outline.tree({name: tensors[name] for name in files})

    @contextlib.asynccontextmanager
    async def _shard(
        self, shard: Stream, outline: "_Outline", progress: Progress | None
    ) -> AsyncIterator[tuple[Iterable[str], _Read]]:
        """The names of its tensors, and what reads them. The total of its `progress` counts only their elements."""
        start, total = await shard.peek(_TELLING), shard.expected
        if not (start.startswith(ZIPS) or _is_pickle(start)):
            places = (await _header(shard))[0]
            shard.progress, shard.skipped = progress, shard.skipped + shard.position
            yield [place.name for place in places], lambda: self._tensors(shard, places, outline)
            return
        shard.progress = (lambda done, _: progress(min(done, total), total)) if progress and total else progress
        async with contextlib.AsyncExitStack() as stack:
            checkpoint = (
                _torch.Zipped(shard, await stack.enter_async_context(open_archive(shard)))
                if start.startswith(ZIPS)
                else _torch.Legacy(shard, await shard.seekable())
            )
            yield checkpoint.tree if isinstance(checkpoint.tree, dict) else (), lambda: checkpoint.read(self.place)


class _Outline:
    """How a file's tensors make a tree. It is checked before they are read."""

    def __init__(self, stream: Stream, metadata: dict[str, Any], names: Iterable[str]) -> None:
        self.complex: set[str] = set()
        self._outline, known = None, set(names)
        if not isinstance(text := metadata.get(_outline.OUTLINE), str):
            return
        self._outline = outline = _safetensors.parse_json(stream, text, "an outline")
        if (version := outline.get("format")) not in _outline.FORMATS:
            problem = f"has format {brief(version)}, but this release reads up to format {_outline.FORMATS[-1]}"
            raise stream.fault(problem, "Upgrade tensorweft.")

        def note(name: str, is_complex: bool) -> Any:
            if name not in known:
                raise ValueError(f"there is no {name!r}")
            self.complex.update([name] * is_complex)
            return _outline.UNREAD

        try:
            _outline.put_together(outline.get("tree", outline), note)
        except (TypeError, ValueError, OverflowError) as error:
            remedy = "The safetensors package still reads its tensors."
            raise stream.fault(f"has an outline that does not fit its tensors ({error})", remedy) from None

    def tree(self, tensors: dict[str, Tensor]) -> Any:
        return _outline.put_together(self._outline["tree"], lambda name, _: tensors[name]) if self._outline else tensors


def _is_safetensors(start: bytes) -> bool:
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def _is_pickle(start: bytes) -> bool:
    return _torch.is_pickle(start) and not _is_safetensors(start)


def _text(start: bytes) -> str:
    return start.decode(json.detect_encoding(start), "replace").lstrip().lower()


async def _header(stream: Stream) -> tuple[list[Place], dict[str, Any]]:
    """That of a safetensors file, or an error that names what people get in place of one."""
    if not _is_safetensors(start := await stream.peek(_TELLING)):
        if not start:
            raise stream.fault("is empty")
        if _text(start).startswith("version https://git-lfs"):
            raise stream.fault("is a Git LFS pointer, not the file itself", "Run 'git lfs pull', or download it.")
        if _text(start).startswith(("<!doctype", "<html", "<?xml")):
            raise stream.fault(
                "is a web page, not a file of tensors", "Check the address: on a hub, use resolve/ for blob/."
            )
        if start.startswith((b"././@PaxHeader", b"sys_info\0")):
            raise stream.fault(
                "is a tar archive", "Unpack it. If PyTorch 0.1 wrote it, save it again with a later one."
            )
        if len(start) > 8 and (start[8:9] != b"{" or 0 not in start[:8]):
            problem = f"is not safetensors, .npy, .npz or a PyTorch checkpoint: it starts with {start[:16]!r}"
            raise stream.fault(problem, "Convert it.")
    return await _safetensors.read_header(stream)
