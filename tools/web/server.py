"""A static file server on the loopback address. It sends no header that a plain static host would not."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import MappingProxyType
from typing import Any

_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}


@contextlib.contextmanager
def serve(
    folders: Mapping[str, Path], port: int = 0, posts: Mapping[str, Callable[[bytes], bytes]] = MappingProxyType({})
) -> Iterator[str]:
    """Serve each folder under its URL prefix, such as ``"/"`` or ``"/pyodide/"``, and give the root's URL.

    A POST to a path in `posts` is answered by that function.
    """

    class Handler(SimpleHTTPRequestHandler):
        extensions_map = _TYPES

        def translate_path(self, path: str) -> str:
            prefix = max((each for each in folders if path.startswith(each)), key=len, default=None)
            if prefix is None:
                return ""
            self.directory = str(folders[prefix])
            return super().translate_path(path[len(prefix) - 1 :])

        def end_headers(self) -> None:
            self.send_header("Cache-Control", "no-cache")  # a rebuilt wheel keeps its name
            super().end_headers()

        def do_POST(self) -> None:
            if self.path not in posts:
                return self.send_error(HTTPStatus.NOT_FOUND)
            reply = posts[self.path](self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # the page was closed
                super().handle()

        def log_message(self, format: str, *args: Any) -> None: ...

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
