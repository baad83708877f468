"""Downloading in a browser, with a copy of each file in its Cache Storage."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urljoin, urlsplit

import js
from pyodide.ffi import JsException, can_run_sync, run_sync

from tensorweft.engine.errors import invalid
from tensorweft.io._streams import ByteStream, DownloadOptions, Progress

T = TypeVar("T")

_CACHE = "tensorweft"
_CACHED_HEADERS = ("etag", "last-modified", "content-length", "content-type")
_CHECK_SECONDS = 5  # the longest wait for a server, when a cached copy could be used instead
_WAITS = 5


def block_on(reader: Callable[[], Coroutine[Any, Any, T]]) -> T:
    if not can_run_sync():
        message = "a download is asynchronous, and Python cannot wait here (that takes JSPI)."
        raise invalid(RuntimeError, f"{message} Use 'await tw.load_async(url)'.")
    result: T = run_sync(reader())
    return result


async def _with_timeout(seconds: float | None, promise: Awaitable[Any]) -> Any:
    """The promise's value, or a TimeoutError.

    It waits in several parts. If another task held the thread, a single timer would fire before the bytes that arrived
    meanwhile were seen.
    """
    future = asyncio.ensure_future(promise)
    try:
        for _ in range(_WAITS):
            await asyncio.wait([future], timeout=seconds and seconds / _WAITS)
            if future.done():
                return future.result()
        raise TimeoutError
    finally:
        future.cancel()


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2] or "the page"


async def _request(url: str, method: str, token: str | None, seconds: float | None) -> Any:
    """The response, whatever its status. A redirect to another origin does not get the token: browsers drop it."""
    control, headers = js.AbortController.new(), js.Headers.new()
    if token:
        headers.set("Authorization", f"Bearer {token}")
    cache = "no-store" if token or method == "HEAD" else "no-cache"
    try:
        return await _with_timeout(
            seconds, js.fetch(url, method=method, headers=headers, cache=cache, signal=control.signal)
        )
    except JsException:  # which never says why
        remedy = "Check the connection and the address, and that the server allows CORS."
        raise invalid(OSError, f"{_host(url)} could not be reached for {url!r}. {remedy}") from None
    except TimeoutError:
        control.abort()
        message = f"{_host(url)} did not answer within {seconds:g} s for {url!r}."
        raise invalid(TimeoutError, f"{message} Check the connection and try again, or raise timeout=.") from None
    except asyncio.CancelledError:
        control.abort()
        raise


def _discard(body: Any) -> None:
    """Cancel a response's body, or its reader, which closes the connection. A broken body's error is ignored."""
    if body:
        asyncio.ensure_future(body.cancel()).add_done_callback(lambda done: done.cancelled() or done.exception())


def _is_outage(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)  # 501 is a refusal of the method


def _status_error(url: str, response: Any, has_token: bool) -> OSError:
    status = response.status
    answer = f"{_host(url)} answered {status} for {url!r}"
    if status in (401, 403):
        remedy = "Check the address, or get access and pass your access token as token=."
        if has_token:
            remedy = "The token was refused: check that it is valid, and that its account has been given access."
        return invalid(PermissionError, f"{answer}: the model is gated or private. {remedy}")
    if _is_outage(status):
        return invalid(OSError, f"{answer}: the server is down or busy. Try again later.")
    return invalid(FileNotFoundError if status in (404, 410) else OSError, f"{answer}. Check the address.")


def _is_same(cached: Any, response: Any) -> bool | None:
    """Whether two responses are of one version of a file, or None if their headers do not tell."""
    for name in ("etag", "last-modified"):
        if (old := cached.headers.get(name)) and (new := response.headers.get(name)):
            return bool(old.removeprefix("W/") == new.removeprefix("W/"))  # compression makes an ETag weak
    return None


class _CacheWriter:
    """Streams a response into the cache, which stores nothing until `end` commits it.

    Deleting a bad file afterwards would not do: a write that is aborted fails at once, and may still land later.
    """

    def __init__(self, cache: Any, url: str, response: Any) -> None:
        feeds: list[Any] = []
        body, headers = js.ReadableStream.new(start=feeds.append), js.Headers.new()
        for name in _CACHED_HEADERS:
            if value := response.headers.get(name):
                headers.set(name, value)
        self._cache, self._url = cache, url
        self._feed, self._storing = feeds[0], cache.put(url, js.Response.new(body, headers=headers))

    def add(self, chunk: Any) -> None:
        with contextlib.suppress(JsException):  # a full cache costs only another download
            self._feed.enqueue(chunk)

    async def end(self, is_wanted: bool) -> None:
        with contextlib.suppress(JsException):
            if is_wanted:
                self._feed.close()
            else:
                self._feed.error(js.Error.new("the file did not load"))
        try:
            await self._storing
        except JsException:
            if is_wanted:  # the cache is full, and an older copy must not stay beside the model's new files
                with contextlib.suppress(JsException):
                    await self._cache.delete(self._url)


@dataclass
class _Transaction:
    """The state that the downloads of one model share, so that old and new versions of its files are never mixed."""

    url: str | None = None
    """The file that names the others, such as an index, if there is one. The transaction ends with that file."""
    is_offline: bool = False
    """Whether a cached copy was used without the server's confirmation. Then the other files' copies are too."""
    has_downloaded: bool = False
    """Whether a file has come from the server. Then no cached copy is used without its confirmation."""
    replacements: list[_CacheWriter] = field(default_factory=list)
    """The new versions of cached files. They are committed once the whole model has loaded."""

    async def end(self, has_loaded: bool) -> None:
        while self.replacements:
            await self.replacements.pop().end(has_loaded)


_current_transaction: ContextVar[_Transaction | None] = ContextVar("current_transaction", default=None)


@contextlib.asynccontextmanager
async def cache_transaction() -> AsyncIterator[None]:
    """Treat the block's downloads as one model: their cached copies are replaced all together, or not at all.

    The downloads must come one after another.
    """
    previous = _current_transaction.set(transaction := _Transaction())
    try:
        yield
        await transaction.end(True)
    finally:
        _current_transaction.reset(previous)
        await transaction.end(False)


@dataclass
class _Client:
    """Gets a model's files from the server or from the cache."""

    transaction: _Transaction
    options: DownloadOptions
    cache: Any

    async def open(self, url: str, progress: Progress | None) -> "Download":
        cached = None
        if self.cache:
            with contextlib.suppress(JsException):
                cached = await self.cache.match(url)
        if cached:
            response = await self._newer(url, cached)
        else:
            response = await _request(url, "GET", self.options.token, self.options.timeout)
        if response is None:
            return Download(self, url, cached, progress, is_cached=True)
        if not response.ok:
            _discard(response.body)
            raise _status_error(url, response, bool(self.options.token))
        self.transaction.has_downloaded = True
        writer = _CacheWriter(self.cache, url, response) if self.cache else None
        if writer and cached:
            self.transaction.replacements.append(writer)
        return Download(self, url, response, progress, writer=writer)

    async def _newer(self, url: str, cached: Any) -> Any:
        """The server's response, or None to use the cached copy, because it is current or the server is down."""
        if self.transaction.is_offline:
            return None
        token, timeout, must_know = self.options.token, self.options.timeout, self.transaction.has_downloaded
        # Some servers refuse HEAD, and so do signed URLs. Then the headers of the GET tell.
        for method, seconds in (("HEAD", min(timeout or _CHECK_SECONDS, _CHECK_SECONDS)), ("GET", timeout)):
            try:
                response = await _request(url, method, token, seconds)
            except OSError as error:
                if method == "GET" and must_know:
                    raise
                if method == "GET" or (isinstance(error, TimeoutError) and not must_know):
                    break
                continue
            is_same = _is_same(cached, response) if response.ok else None
            if is_same or (_is_outage(response.status) and not must_know):
                _discard(response.body)
                self.transaction.is_offline = not is_same
                return None
            if method == "GET":
                return response
            must_know |= is_same is False
        self.transaction.is_offline = True
        return None


async def start(url: str, progress: Progress | None, options: DownloadOptions) -> ByteStream:
    cache = None
    if options.cache and not url.startswith("blob:"):
        with contextlib.suppress(JsException, AttributeError):  # a private window or an insecure page has no storage
            cache = await js.caches.open(_CACHE)
    return await _Client(_current_transaction.get() or _Transaction(url), options, cache).open(url, progress)


class Download(ByteStream):
    """The body of a response, from the server or, if `is_cached`, from the cache."""

    def __init__(
        self,
        client: _Client,
        url: str,
        response: Any,
        progress: Progress | None,
        is_cached: bool = False,
        writer: _CacheWriter | None = None,
    ) -> None:
        super().__init__(repr(url), None, progress)
        self.expected = int(response.headers.get("content-length") or 0) or None
        self._client, self._url, self._is_cached, self._writer = client, url, is_cached, writer
        self._host = _host(response.url or url)  # after a redirect, the one that sends the bytes
        self._reader, self._chunk = (response.body or js.Blob.new().stream()).getReader(), memoryview(b"")

    async def _fill(self, buffer: memoryview) -> int:
        while not self._chunk:
            arrived = await (self._read_cached() if self._is_cached else self._receive())
            if arrived.done:
                return 0
            self._chunk = arrived.value.to_memoryview()
            if self._writer:
                self._writer.add(arrived.value)
        count = min(len(buffer), len(self._chunk))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count

    async def _read_cached(self) -> Any:
        try:
            return await self._reader.read()
        except JsException:
            await self._evict()
            message = f"the browser could not read its copy of {self.name}."
            raise invalid(OSError, f"{message} Try again, which downloads it.") from None

    async def _receive(self) -> Any:
        seconds = self._client.options.timeout
        try:
            return await _with_timeout(seconds, self._reader.read())
        except JsException:
            message = f"the connection to {self._host} broke off after {self.position:,} bytes of {self.name}."
            raise invalid(OSError, f"{message} Check the connection and try again.") from None
        except TimeoutError:
            message = f"{self._host} sent nothing for {seconds:g} s, after {self.position:,} bytes of {self.name}."
            raise invalid(TimeoutError, f"{message} Check the connection and try again, or raise timeout=.") from None

    async def _evict(self) -> None:
        with contextlib.suppress(JsException):
            await self._client.cache.delete(self._url)

    async def sibling(self, name: str) -> ByteStream:
        # Relative to the URL that was given and not to a redirect's, so that the token goes to no other origin.
        return await self._client.open(urljoin(self._url, "./" + quote(name)), None)

    async def close(self, error: BaseException | None) -> None:
        transaction = self._client.transaction
        _discard(self._reader)
        if self._writer and self._writer not in transaction.replacements:
            await self._writer.end(error is None)
        if error is not None or self._url == transaction.url:
            await transaction.end(error is None)
        # Evict a cached copy only if its contents may have caused the error, and the server can send another.
        can_refetch = not (transaction.has_downloaded or transaction.is_offline)
        if self._is_cached and isinstance(error, ValueError) and can_refetch:
            await self._evict()
