"""A stand-in for the Hugging Face Hub, which fails on request.

As there, small files come from the Hub itself, and the others by a redirect to a signed URL on another origin.
"""

import contextlib
import itertools
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

TOKEN = "hf_secret"
PIECES, PAUSE = 12, 0.15


class Request(NamedTuple):
    origin: str
    method: str
    name: str
    authorization: str | None


class Hub:
    """It serves `folder` at `url`. `faults` has, by a file's name, by ``"GET name"`` or by ``"*"``, what goes wrong:

    a status; "drop" or "hang" before the answer; "cut", "stall" or "slow" within the body; "gated", which wants TOKEN;
    or "unversioned", which sends no ETag.
    """

    def __init__(self, folder):
        self.folder, self.faults, self.requests = folder, {}, []
        self.signatures, self.repaired = itertools.count(), threading.Event()
        self.url = self.cdn = self.host = None

    def reset(self, faults=()):
        self.faults, self.requests = dict(faults), []
        self.repaired.set()  # which frees the connections that hang
        self.repaired = threading.Event()

    def asked(self):
        return [f"{each.method} {each.name}" for each in self.requests if each.origin == "hub"]


class _Handler(BaseHTTPRequestHandler):
    def do_OPTIONS(self):
        self.answer(204, {"Access-Control-Allow-Headers": "authorization"})

    def do_GET(self):
        hub, origin, path = self.server.hub, self.server.origin, urlsplit(self.path).path
        file, authorization = hub.folder / unquote(path[1:]), self.headers["Authorization"]
        hub.requests.append(Request(origin, self.command, file.name, authorization))
        fault = hub.faults.get(f"{self.command} {file.name}") or hub.faults.get(file.name) or hub.faults.get("*")
        if fault in ("drop", "hang"):
            return fault == "hang" and hub.repaired.wait()
        if isinstance(fault, int):
            return self.answer(fault)
        if fault == "gated" and origin == "hub" and authorization != f"Bearer {TOKEN}":
            return self.answer(401)
        if not file.is_file():
            return self.answer(404)
        if origin == "hub" and file.suffix != ".json":
            return self.answer(302, {"Location": f"{hub.cdn}{path[1:]}?signature={next(hub.signatures)}"})
        size, headers = file.stat().st_size, {"Cache-Control": "no-store"}
        if fault != "unversioned":  # only a body is compressed, which makes its ETag weak
            headers["ETag"] = f'{"W/" if self.command == "GET" else ""}"{file.stat().st_mtime_ns}"'
        self.answer(200, headers, size)
        if self.command == "GET":
            self.send_body(memoryview(file.read_bytes()), fault)

    do_HEAD = do_GET

    def send_body(self, data, fault):
        if fault == "slow":
            step = -(-len(data) // PIECES)
            for start in range(0, len(data), step):
                time.sleep(PAUSE)
                self.wfile.write(data[start : start + step])
        else:
            self.wfile.write(data[: len(data) // 2] if fault in ("cut", "stall") else data)
        if fault == "stall":
            self.server.hub.repaired.wait()

    def answer(self, status, headers=(), size=0):
        self.send_response(status)
        shared = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "ETag", "Content-Length": size}
        for name, value in (shared | dict(headers)).items():
            self.send_header(name, value)
        self.end_headers()

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format, *args): ...


@contextlib.contextmanager
def serve(folder):
    hub = Hub(folder)
    with contextlib.ExitStack() as stack:
        urls = []
        for origin in ("hub", "cdn"):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
            server.hub, server.origin = hub, origin
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(server.shutdown)
            urls.append(f"http://127.0.0.1:{server.server_port}/")
        stack.callback(hub.reset)
        hub.url, hub.cdn, hub.host = *urls, urlsplit(urls[0]).netloc
        yield hub
