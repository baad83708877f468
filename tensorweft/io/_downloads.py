"""A URL's bytes in a browser, kept in its Cache Storage."""

import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar
from urllib.parse import quote, urljoin

import js
from pyodide.ffi import JsException, can_run_sync, run_sync

from tensorweft.engine.errors import invalid
from tensorweft.io._streams import Progress, Stream

T = TypeVar("T")

_CACHE = "tensorweft"
_GONE = (404, 410)


def block_on(reader: Callable[[], Coroutine[Any, Any, T]]) -> T:
    if not can_run_sync():
        message = "a download is asynchronous, and Python cannot wait here (that takes JSPI)."
        raise invalid(RuntimeError, f"{message} Use 'await tw.load_async(url)'.")
    result: T = run_sync(reader())
    return result


def _version(response: Any) -> list[str | None]:
    return [response.headers.get(name) or None for name in ("etag", "last-modified")]


async def _is_current(kept: Any, url: str) -> bool:
    """A copy stands unless the server says that the file is another, so it also serves offline."""
    try:
        now = await js.fetch(url, method="HEAD", cache="no-store")
    except JsException:
        return True
    if not now.ok:
        return now.status not in _GONE
    return any(_version(now)) and _version(now) == _version(kept)


class _Copy:
    """Bytes on their way into the cache, which keeps nothing until it is told that they have ended.

    Deleting a bad file afterwards would not do: a write that is aborted fails at once, and may still land later.
    """

    def __init__(self, cache: Any, url: str, response: Any) -> None:
        feeds: list[Any] = []
        body = js.ReadableStream.new(start=feeds.append)
        self._feed, self._storing = feeds[0], cache.put(url, js.Response.new(body, headers=response.headers))

    def add(self, chunk: Any) -> None:
        with contextlib.suppress(JsException):  # a full cache costs only another download
            self._feed.enqueue(chunk)

    async def end(self, is_wanted: bool) -> None:
        with contextlib.suppress(JsException):
            if is_wanted:
                self._feed.close()
            else:
                self._feed.error(js.Error.new("the file did not load"))
        with contextlib.suppress(JsException):
            await self._storing


class Download(Stream):
    @classmethod
    async def start(cls, url: str, progress: Progress | None, is_cached: bool) -> "Download":
        cache, control = None, js.AbortController.new()
        if is_cached and hasattr(js, "caches") and not url.startswith("blob:"):
            with contextlib.suppress(JsException):  # a private window may have no storage
                cache = await js.caches.open(_CACHE)
        if cache and (kept := await cache.match(url)) and await _is_current(kept, url):
            return cls(url, kept, progress, control, cache, None)
        try:
            response = await js.fetch(url, cache="no-cache", signal=control.signal)
        except JsException as error:
            message = f"{url!r} could not be fetched ({error}). Check the address, and that its server allows CORS."
            raise invalid(OSError, message) from None
        if not response.ok:
            kind = FileNotFoundError if response.status in _GONE else OSError
            raise invalid(kind, f"{url!r} answered {response.status} {response.statusText}. Check the address.")
        return cls(url, response, progress, control, cache, _Copy(cache, url, response) if cache else None)

    def __init__(
        self, url: str, response: Any, progress: Progress | None, control: Any, cache: Any, copy: _Copy | None
    ) -> None:
        super().__init__(repr(url), None, progress)
        self.expected = int(response.headers.get("content-length") or 0) or None
        self._url, self._control, self._cache, self._copy = url, control, cache, copy
        self._reader, self._chunk = response.body.getReader(), memoryview(b"")

    async def _fill(self, buffer: memoryview) -> int:
        while not self._chunk:
            try:
                arrived = await self._reader.read()
            except JsException as error:
                message = f"the download of {self.name} broke off after {self.position:,} bytes ({error}). Try again."
                raise invalid(OSError, message) from None
            if arrived.done:
                return 0
            self._chunk = arrived.value.to_memoryview()
            if self._copy:
                self._copy.add(arrived.value)
        count = min(len(buffer), len(self._chunk))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count

    async def sibling(self, name: str) -> Stream:
        return await self.start(urljoin(self._url, quote(name)), None, self._cache is not None)

    async def close(self, is_sound: bool) -> None:
        if not is_sound:
            self._control.abort()
        if self._copy:
            await self._copy.end(is_sound)
        if self._cache and not is_sound:
            await self._cache.delete(self._url)
