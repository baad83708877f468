"""`load`: it detects a file's format from its first bytes, and puts its tensors on a device one by one."""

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
from tensorweft.io._archives import ZIP_MAGIC, is_torch_archive, open_archive
from tensorweft.io._safetensors import TensorInfo
from tensorweft.io._shards import checkpoint_at
from tensorweft.io._streams import (
    TIMEOUT,
    ByteStream,
    DownloadOptions,
    FileSource,
    FileStream,
    Progress,
    is_url,
    open_stream,
    resolve_in_page,
    run_reader,
)
from tensorweft.ops._shared import check
from tensorweft.ops._shared.convert import HostData, host_array, placed
from tensorweft.ops._shared.scalars import as_array

_SNIFF_BYTES = 128  # enough to detect a format
_Read = Callable[[], Awaitable[dict[str, Any]]]


@view_op
def load(
    path: FileSource,
    *,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
    cache: bool = True,
    token: str | None = None,
    timeout: float | None = TIMEOUT,
) -> Any:
    """The pytree in a safetensors file or a PyTorch checkpoint, the tensor in a .npy, or the dict in a .npz.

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
    return run_reader(lambda: _Loader(device, dtype).load(path, progress, DownloadOptions(cache, token, timeout)), path)


async def load_async(
    path: FileSource,
    *,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
    cache: bool = True,
    token: str | None = None,
    timeout: float | None = TIMEOUT,
) -> Any:
    """The async form of `load`. It can download where Python cannot block, and takes URLs relative to the page.

    >>> import asyncio, io
    >>> tw.save(file := io.BytesIO(), {"epoch": 3})
    >>> asyncio.run(tw.load_async(file.getvalue()))
    {'epoch': 3}
    """
    with prefixing_errors("load_async"):
        options = DownloadOptions(cache, token, timeout)
        if sys.platform == "emscripten":
            await ready()
        return await _Loader(device, dtype).load(resolve_in_page(path, checkpoint_at), progress, options)


async def download(
    url: FileSource,
    *,
    progress: Progress | None = None,
    cache: bool = True,
    token: str | None = None,
    timeout: float | None = TIMEOUT,
) -> bytes:
    """The bytes at a URL, in a browser: for a model's other files, such as its configuration and its tokenizer.

    With `cache` the browser keeps a copy, which is used while the server is down. `token` is an access token for a
    gated or private model, and goes only to the URL's origin. A server that sends nothing for `timeout` seconds is a
    TimeoutError. The URL may be relative to the page. A local path works on any platform.

    >>> import asyncio, json, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "config.json").write_text('{"layers": 6}')
    ...     json.loads(asyncio.run(tw.io.download(f"{folder}/config.json")))
    {'layers': 6}
    """
    with prefixing_errors("io.download"):
        options = DownloadOptions(cache, token, timeout)
        async with await open_stream(resolve_in_page(url), progress, options) as stream:
            return await stream.rest()


class _Loader:
    def __init__(self, device: DeviceLike | None, dtype: DTypeLike | None) -> None:
        self.backend, self.dtype = find_backend(device), dtype
        if dtype is not None:
            check.kind(as_dtype(dtype), "f", "floating", "dtype")

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        stored = dtypes.BY_STORED[array.dtype]
        own = dtypes.imported(stored)
        wanted = as_dtype(self.dtype, own) if self.dtype is not None and stored.kind == "f" else own
        return as_array(placed(host_array(HostData(array, own), "each tensor", wanted), self.backend))

    async def load(self, source: Any, progress: Progress | None, options: DownloadOptions) -> Any:
        if isinstance(source, str | os.PathLike) and not is_url(source):
            source = checkpoint_at(source)
        async with await open_stream(source, progress, options) as stream:
            start = await stream.peek(_SNIFF_BYTES)
            if start.startswith(_numpy.NPY_MAGIC):
                return self.to_tensor(await _numpy.read_npy(stream))
            if start.startswith(ZIP_MAGIC):
                async with open_archive(stream) as archive:
                    if is_torch_archive(archive):
                        return await _torch.ZipCheckpoint(stream, archive).read(self.to_tensor)
                    return await _numpy.read_npz(stream, archive, self.to_tensor)
            if _is_pickle(start):
                return await _torch.LegacyCheckpoint(stream, await stream.seekable()).read(self.to_tensor)
            if not _is_safetensors(start) and _text(start).startswith("{"):
                return await self._shards(stream)
            infos, metadata = await _header(stream)
            outline = _CheckedOutline(stream, metadata, [info.name for info in infos])
            return outline.tree(await self._tensors(stream, infos, outline))

    async def _tensors(
        self, stream: ByteStream, infos: list[TensorInfo], outline: "_CheckedOutline"
    ) -> dict[str, Tensor]:
        found: dict[str, Any] = dict.fromkeys(info.name for info in infos)
        for info in sorted(infos):
            array = await _safetensors.read_array(stream, info)
            if info.name in outline.complex:
                if info.dtype is not dtypes.float64 or info.shape[-1:] != (2,):
                    raise stream.bad_file(f"has a false outline: {info.name!r} does not hold pairs of float64")
                array = array.view(np.complex128)[..., 0]
            found[info.name] = self.to_tensor(array)
            del array  # before the next is read
        if not await stream.is_at_end():
            raise stream.bad_file("has bytes after its last tensor")
        return found

    async def _shards(self, stream: ByteStream) -> Any:
        progress, stream.progress = stream.progress, None
        index = _safetensors.parse_json(stream, await stream.rest(), "an index")
        files, metadata = index.get("weight_map"), each if isinstance(each := index.get("metadata"), dict) else {}
        if not (isinstance(files, dict) and all(isinstance(each, str) for each in files.values())):
            raise stream.bad_file("is JSON, but no index of shards: it has no weight_map", "Name the checkpoint.")
        outline, shards = _CheckedOutline(stream, metadata, files), list(dict.fromkeys(files.values()))
        tensors, done, total = {}, 0, size if type(size := metadata.get("total_size")) is int else None

        @contextlib.asynccontextmanager
        async def opened(file: str, progress: Progress | None) -> AsyncIterator[tuple[ByteStream, _Read]]:
            if file in ("", "..") or "\0" in file or PureWindowsPath(file).name != file:
                raise stream.bad_file(
                    f"names the shard {brief(file)}, which does not lie beside it", "Correct the index."
                )
            async with await stream.sibling(file) as shard:
                shard.skipped, shard.expected = -done, total
                async with self._shard(shard, outline, progress) as (names, read):
                    if absent := {name for name in files if files[name] == file}.difference(names):
                        raise stream.bad_file(f"says that {min(absent)!r} is in {file!r}, where it is not")
                    yield shard, read

        for file in shards if isinstance(stream, FileStream) else ():  # check every shard before reading any
            async with opened(file, None):
                pass
        for file in shards:
            async with opened(file, progress) as (shard, read):
                tensors.update({name: x for name, x in (await read()).items() if files.get(name) == file})
                done = shard.position - shard.skipped
        return outline.tree({name: tensors[name] for name in files})

    @contextlib.asynccontextmanager
    async def _shard(
        self, shard: ByteStream, outline: "_CheckedOutline", progress: Progress | None
    ) -> AsyncIterator[tuple[Iterable[str], _Read]]:
        """Yield a shard's tensor names, and a function that reads them. Progress counts only the bytes of elements."""
        start, total = await shard.peek(_SNIFF_BYTES), shard.expected
        if not (start.startswith(ZIP_MAGIC) or _is_pickle(start)):
            infos = (await _header(shard))[0]
            shard.progress, shard.skipped = progress, shard.skipped + shard.position
            yield [info.name for info in infos], lambda: self._tensors(shard, infos, outline)
            return
        shard.progress = (lambda done, _: progress(min(done, total), total)) if progress and total else progress
        async with contextlib.AsyncExitStack() as stack:
            checkpoint = (
                _torch.ZipCheckpoint(shard, await stack.enter_async_context(open_archive(shard)))
                if start.startswith(ZIP_MAGIC)
                else _torch.LegacyCheckpoint(shard, await shard.seekable())
            )
            yield checkpoint.tree if isinstance(checkpoint.tree, dict) else (), lambda: checkpoint.read(self.to_tensor)


class _CheckedOutline:
    """A file's outline, if it has one, validated against the tensors' names before any of them is read."""

    def __init__(self, stream: ByteStream, metadata: dict[str, Any], names: Iterable[str]) -> None:
        self.complex: set[str] = set()
        self._outline, known = None, set(names)
        if not isinstance(text := metadata.get(_outline.OUTLINE), str):
            return
        self._outline = outline = _safetensors.parse_json(stream, text, "an outline")
        if (version := outline.get("format")) not in _outline.FORMATS:
            problem = f"has format {brief(version)}, but this release reads up to format {_outline.FORMATS[-1]}"
            raise stream.bad_file(problem, "Upgrade tensorweft.")

        def check_name(name: str, is_complex: bool) -> Any:
            if name not in known:
                raise ValueError(f"there is no {name!r}")
            self.complex.update([name] * is_complex)
            return _outline.UNREAD

        try:
            _outline.from_outline(outline.get("tree", outline), check_name)
        except (TypeError, ValueError, OverflowError) as error:
            remedy = "The safetensors package still reads its tensors."
            raise stream.bad_file(f"has an outline that does not fit its tensors ({error})", remedy) from None

    def tree(self, tensors: dict[str, Tensor]) -> Any:
        return _outline.from_outline(self._outline["tree"], lambda name, _: tensors[name]) if self._outline else tensors


def _is_safetensors(start: bytes) -> bool:
    return start[4:8] == bytes(4) and start[8:].lstrip().startswith(b"{")


def _is_pickle(start: bytes) -> bool:
    return _torch.is_pickle(start) and not _is_safetensors(start)


def _text(start: bytes) -> str:
    return start.decode(json.detect_encoding(start), "replace").lstrip().lower()


async def _header(stream: ByteStream) -> tuple[list[TensorInfo], dict[str, Any]]:
    """Read a safetensors header. For other files that people often get by mistake, the error says what they are."""
    if not _is_safetensors(start := await stream.peek(_SNIFF_BYTES)):
        if not start:
            raise stream.bad_file("is empty")
        if _text(start).startswith("version https://git-lfs"):
            raise stream.bad_file("is a Git LFS pointer, not the file itself", "Run 'git lfs pull', or download it.")
        if _text(start).startswith(("<!doctype", "<html", "<?xml")):
            raise stream.bad_file(
                "is a web page, not a file of tensors", "Check the address: on a hub, use resolve/ for blob/."
            )
        if start.startswith((b"././@PaxHeader", b"sys_info\0")):
            raise stream.bad_file(
                "is a tar archive", "Unpack it. If PyTorch 0.1 wrote it, save it again with a later one."
            )
        if len(start) > 8 and (start[8:9] != b"{" or 0 not in start[:8]):
            problem = f"is not safetensors, .npy, .npz or a PyTorch checkpoint: it starts with {start[:16]!r}"
            raise stream.bad_file(problem, "Convert it.")
    return await _safetensors.read_header(stream)
