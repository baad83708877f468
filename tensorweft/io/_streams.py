"""Streams of bytes from paths, buffers, open files and URLs.

The readers of formats are coroutines, so the same code reads files and downloads. On a file it never suspends.
"""

import io
import math
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import IO, Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.errors import brief, invalid

T = TypeVar("T")
FileSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Progress: TypeAlias = Callable[[int, int | None], object]

_CHUNK = 2**19  # bytes per read
_TRUSTED = 2**24  # the most bytes to allocate in advance where a stream's size is unknown
_URL = re.compile(r"https?://|blob:", re.IGNORECASE)

TIMEOUT = 20
"""The seconds for which a server may send nothing."""


@dataclass
class DownloadOptions:
    cache: bool = True
    token: str | None = field(default=None, repr=False)
    timeout: float | None = TIMEOUT

    def __post_init__(self) -> None:
        if self.token is not None:  # no message may show it
            if not isinstance(self.token, str):
                raise invalid(TypeError, f"token must be a str or None, but got a {type(self.token).__name__}.")
            self.token = self.token.strip()
            if not re.fullmatch("[!-~]*", self.token):
                raise invalid(
                    ValueError, "token must be ASCII, with no spaces. Pass the token alone, without 'Bearer'."
                )
        if self.timeout is not None:
            if not (isinstance(self.timeout, Real) and self.timeout > 0):
                kind = ValueError if isinstance(self.timeout, Real) else TypeError
                message = f"timeout must be a positive number of seconds, but got {brief(self.timeout)}."
                raise invalid(kind, f"{message} Pass None to wait without limit.")
            self.timeout = None if math.isinf(self.timeout) else float(self.timeout)


class ByteStream(ABC):
    """Bytes that are read once, from front to back."""

    def __init__(self, name: str, size: int | None, progress: Progress | None) -> None:
        self.name, self.size, self.position = name, size, 0
        self.progress, self.expected, self.skipped = progress, size, 0
        """Progress is ``position - skipped`` out of `expected`, which unlike `size` may be wrong."""
        self._peeked = b""

    @abstractmethod
    async def _fill(self, buffer: memoryview) -> int:
        """Read the next bytes into the front of `buffer`, and return their number, which is 0 at the end."""

    @abstractmethod
    async def sibling(self, name: str) -> "ByteStream":
        """The file of that name in the same folder."""

    async def close(self, error: BaseException | None) -> None:  # noqa: B027
        """Release the source. An `error` of None means that the contents were read to their end, and were valid."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self.close(error)

    def bad_file(self, problem: str, remedy: str = "Download or save it again.") -> ValueError:
        return invalid(ValueError, f"{self.name} {problem}. {remedy}")

    async def peek(self, count: int) -> bytes:
        """Up to `count` of the first bytes, which a later read returns again."""
        buffer = memoryview(bytearray(count))
        while len(self._peeked) < count and (got := await self._fill(buffer[len(self._peeked) :])):
            self._peeked += buffer[len(self._peeked) :][:got]
        return self._peeked

    async def _read_into(self, buffer: memoryview) -> int:
        done = min(len(buffer), len(self._peeked))
        buffer[:done], self._peeked = self._peeked[:done], self._peeked[done:]
        self.advance(done)
        while done < len(buffer) and (got := await self._fill(buffer[done : done + _CHUNK])):
            done += got
            self.advance(got)
        return done

    def advance(self, count: int) -> None:
        self.position += count
        if count and self.progress:
            done = self.position - self.skipped
            self.progress(done, self.expected if self.expected and done <= self.expected else None)

    def advance_to(self, position: int) -> None:
        """Report progress in the file from `seekable`. If the size is unknown, `seekable` has reported all of it."""
        self.advance(max(0, min(position, self.size or 0) - self.position))

    async def read(self, count: int, what: str) -> NDArray[np.uint8]:
        """Exactly `count` bytes. If the size is unknown the buffer grows as they come, so a false count is harmless."""
        start, done = self.position, 0
        if self.size is None or start + count <= self.size:
            data = np.empty(min(count, _TRUSTED) if self.size is None else count, np.uint8)
            while (done := done + await self._read_into(data.data[done:])) == len(data) < count:
                data.resize(min(count, 2 * done), refcheck=False)
            if done == count:
                return data
        end = self.position if self.size is None else self.size
        raise self.bad_file(f"is truncated: {what} ends at byte {start + count:,}, but there are only {end:,}")

    async def is_at_end(self) -> bool:
        return not await self._read_into(memoryview(bytearray(1)))

    async def rest(self) -> bytes:
        whole, buffer = io.BytesIO(), memoryview(bytearray(_CHUNK))
        while got := await self._read_into(buffer):
            whole.write(buffer[:got])
        return whole.getvalue()  # which copies nothing, where joining parts would take the memory twice

    async def seekable(self) -> IO[bytes]:
        """All of the stream as a seekable file, for formats such as zip that are read from the end."""
        return io.BytesIO(await self.rest())


class FileStream(ByteStream):
    def __init__(self, file: IO[bytes], name: str, progress: Progress | None, path: Path | None = None) -> None:
        self._file, self._path, size = file, path, None
        if isinstance(getattr(file, "raw", file), io.FileIO | io.BytesIO) and file.seekable():  # others seek slowly
            self._start = file.tell()
            size = file.seek(0, os.SEEK_END) - self._start
            file.seek(self._start)
        super().__init__(name, size, progress)

    async def _fill(self, buffer: memoryview) -> int:
        if hasattr(self._file, "readinto"):
            return int(self._file.readinto(buffer) or 0)
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    async def sibling(self, name: str) -> ByteStream:
        if self._path is None:
            raise self.bad_file("is the index of a sharded checkpoint, whose shards lie beside it", "Pass its path.")
        return await open_stream(self._path.parent / name, None)

    async def seekable(self) -> IO[bytes]:
        if self.size is None:
            return await super().seekable()
        self._file.seek(self._start)
        return self._file

    async def close(self, error: BaseException | None) -> None:
        if self._path:
            self._file.close()


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL.match(source))


def resolve_in_page(source: Any, local: Callable[[str], Any] = str) -> Any:
    """In a page, `source` as a URL relative to the page, unless there is a file at ``local(source)``."""
    if sys.platform == "emscripten" and isinstance(source, str):
        import js

        if hasattr(js, "location") and not (is_url(source) or os.path.exists(local(source))):
            return js.URL.new(source, js.location.href).href
    return source


async def open_stream(source: Any, progress: Progress | None, options: DownloadOptions | None = None) -> ByteStream:
    if is_url(source):
        if sys.platform != "emscripten":
            message = f"a URL ({brief(source)}) loads only in a browser."
            raise invalid(ValueError, f"{message} Download the file, or pass urllib.request.urlopen(url).")
        from tensorweft.io._downloads import start

        return await start(source, progress, options or DownloadOptions())
    if isinstance(source, str | os.PathLike):
        if not (path := Path(source)).exists():
            raise invalid(FileNotFoundError, f"there is no file {str(path)!r}. Check the path, or download it.")
        return FileStream(path.open("rb"), repr(str(path)), progress, path)
    if isinstance(source, bytes | bytearray | memoryview):
        return FileStream(io.BytesIO(source), "the data", progress)
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        message = f"the source must be a path, bytes or a binary file, but got {brief(source)}. Open files with 'rb'."
        raise invalid(TypeError, message)
    return FileStream(source, "the file", progress)


def run_reader(reader: Callable[[], Coroutine[Any, Any, T]], source: object) -> T:
    """Run a coroutine that reads `source` to its end, with no event loop unless it downloads."""
    if is_url(source) and sys.platform == "emscripten":
        from tensorweft.io._downloads import block_on

        return block_on(reader)
    try:
        reader().send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a file's reader suspended")
