"""Loading from URLs: progress, the browser's cache, shards, tokens, and servers that fail."""

import itertools
import os
import re
from http.server import SimpleHTTPRequestHandler

import numpy as np
import onnx
import pytest

import tensorweft as tw
from tests.pages.conftest import WITHOUT_JSPI
from tests.pages.faulty_hub import PAUSE, PIECES, TOKEN
from tools import ROOT

START = """
    import asyncio, js, time, tensorweft as tw
    from pyodide.code import run_js
    tw.set_backend("webgpu")

    async def attempt(url, **options):
        calls = []
        try:
            tree = await tw.load_async(url, progress=lambda *call: calls.append(call), **options)
        except Exception as error:
            return print(type(error).__name__, error)
        assert calls == sorted(calls)
        print(tree["w"].device, await tree["w"][-1].read(), *calls[-1])

    async def blocking(load, url, **options):
        return load(url, **options)

    def value(loaded):
        if isinstance(loaded, bytes):
            loaded = tw.load(loaded)
        return " ".join(str(x[-1].item()) for x in (loaded({}) if callable(loaded) else loaded).values())

    async def outcome(loading):
        try:
            return value(await loading)
        except Exception as error:
            return f"{type(error).__name__} {error}"
"""
WAYS = {
    "load_async": ("tw.load_async(", "m.safetensors"),
    "load": ("blocking(tw.load, ", "m.safetensors"),
    "io.download": ("tw.io.download(", "m.safetensors"),
    "onnx.load_async": ("tw.onnx.load_async(", "m.onnx"),
    "onnx.load": ("blocking(tw.onnx.load, ", "m.onnx"),
}
INDEX = "s.safetensors.index.json"
SHORT = 0.2
"""Seconds: the timeout for a server that will never answer."""

# Lists the files whose end the cache has been given.
WATCH_THE_CACHE = """{
  const put = Cache.prototype.put, bodies = [];
  Cache.prototype.put = async function (url, response) {
    bodies.push(response.clone().arrayBuffer().then(() => [url], () => []));
    return put.call(this, url, response);
  };
  globalThis.offered = async () => (await Promise.all(bodies)).flat().join();
}"""
FULL_CACHE = """Cache.prototype.put = async (url, response) => {
  await response.body.cancel();
  throw new DOMException("full", "QuotaExceededError");
};"""
REFUSE = 'async () => { throw new DOMException("denied", "SecurityError"); }'


@pytest.fixture(scope="module")
def interpreter(boot):
    run = boot()
    run(START)
    run("sound = run_js('[Cache.prototype.put, Cache.prototype.match, CacheStorage.prototype.open]')")
    return run


@pytest.fixture
def run(interpreter):
    """The module's page, with a cache that is empty and sound."""
    repair = "(sound) => void ([Cache.prototype.put, Cache.prototype.match, CacheStorage.prototype.open] = sound)"
    interpreter(f"run_js({repair!r})(sound); await js.caches.delete('tensorweft')")
    return interpreter


@pytest.fixture
def publish(server):
    """Fills the hub's models with a value, which is 1 at first."""
    versions = itertools.count(1)

    def write(value):
        folder, w = server.folder, np.full(2**10, value, np.float32)
        tw.save(folder / "m.safetensors", {"w": w})
        for name in "vw":
            tw.save(folder / f"{name}.safetensors", {name: w})
        (folder / INDEX).write_text('{"weight_map": {"v": "v.safetensors", "w": "w.safetensors"}}')
        model = onnx.parser.parse_model('<opset_import: ["" : 21]> g() => (float[1024] y) { y = Identity(w) }')
        model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
        (folder / "m.data").unlink(missing_ok=True)
        onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
        version = next(versions)
        for file in folder.iterdir():
            os.utime(file, (version, version))

    write(1)
    return write


@pytest.fixture
def load(run, server, publish):
    """Loads from the hub while it has `faults`, and gives the last element of each tensor, or the error."""

    def loaded(faults=(), name=None, way="load_async", **options):
        server.reset(faults)
        if {"hang", "stall"} & {*server.faults.values()}:
            options.setdefault("timeout", SHORT if "hang" in server.faults.values() else 1)
        call, default = WAYS[way]
        return run(f"print(await outcome({call}'{server.url}{name or default}', **{options})))")

    return loaded


def test_downloads(run, boot, site, wheel, monkeypatch):
    requests, answer = [], SimpleHTTPRequestHandler.send_head
    monkeypatch.setattr(
        SimpleHTTPRequestHandler, "send_head", lambda self: requests.append(self.command) or answer(self)
    )
    path = wheel.parent / "m.safetensors"

    def attempt(arguments):
        requests.clear()
        return run(f"await attempt({arguments})"), requests

    def publish(value):
        tw.save(path, {"w": np.full(2**19, value, np.float32)})
        os.utime(path, (1e9 + value * 60,) * 2)
        return f"webgpu {value}.0 {path.stat().st_size} {path.stat().st_size}"

    first = publish(1)
    assert attempt("'m.safetensors'") == (first, ["GET"])
    assert attempt("'m.safetensors'") == (first, ["HEAD"])
    assert attempt("'m.safetensors', cache=False") == (first, ["GET"])
    second = publish(2)
    assert attempt("'m.safetensors'") == (second, ["HEAD", "GET"])
    assert run(f"print(tw.load('{site}m.safetensors')['w'].shape)") == "(524288,)"
    with monkeypatch.context() as offline:
        offline.setattr(SimpleHTTPRequestHandler, "send_head", lambda self: None)
        assert attempt("'m.safetensors'")[0] == second
        assert attempt("'other.safetensors'")[0].startswith("OSError load_async: ")

    (wheel.parent / "cut.safetensors").write_bytes(path.read_bytes()[:-5])
    (wheel.parent / "pointer.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name, cause in {"cut": "is truncated", "pointer": "Git LFS pointer", "absent": "answered 404"}.items():
        for _ in range(2):
            output, asked = attempt(f"'{name}.safetensors'")
            assert cause in output
            assert asked == ["GET"]

    tw.save(path, {"v": np.ones(2, np.float32), "w": np.ones(2, np.float32)}, max_shard_size=8)
    run = boot(WITHOUT_JSPI)
    run(START)
    assert attempt("'m.safetensors.index.json'") == ("webgpu 1.0 16 16", ["GET"] * 3)
    assert attempt("'m.safetensors.index.json'") == ("webgpu 1.0 16 16", ["HEAD"] * 3)
    assert "load_async" in run(f"try: tw.load('{site}m.safetensors')\nexcept RuntimeError as error: print(error)")


def test_the_cache_never_sees_the_end_of_a_bad_file(run, site, wheel):
    whole = wheel.parent / "whole.safetensors"
    tw.save(whole, {"w": np.ones(2, np.float32)})
    (wheel.parent / "short.safetensors").write_bytes(whole.read_bytes()[:-1])
    run(f"run_js({WATCH_THE_CACHE!r}); None")
    assert "is truncated" in run("await attempt('short.safetensors')")
    assert run("await attempt('whole.safetensors')").startswith("webgpu 1.0")
    assert run("import js; print(await js.offered())") == f"{site}whole.safetensors"


@pytest.mark.parametrize(
    "fault", [FULL_CACHE, f"Cache.prototype.match = {REFUSE}", f"CacheStorage.prototype.open = {REFUSE}"]
)
def test_a_full_or_denied_cache_does_not_stop_a_load(run, wheel, fault):
    tw.save(wheel.parent / "large.safetensors", {"w": np.ones(2**20, np.float32)})
    run(f"run_js({fault!r}); None")
    assert run("await attempt('large.safetensors')").startswith("webgpu 1.0")


def test_the_lines_in_the_docs(run, wheel):
    text = (ROOT / "docs" / "files.md").read_text(encoding="utf-8").partition("## URLs in a browser")[2]
    lines = text.partition("```py\n")[2].partition("```")[0]
    (path := wheel.parent / "models" / "model.safetensors").parent.mkdir(exist_ok=True)
    tw.save(path, {"w": np.ones(2, np.float32)})
    path.with_name("config.json").write_text('{"layers": 6}')
    output = run(f"import json\n{lines}print(await weights['w'].read(), config)")
    assert output.endswith(f"{path.stat().st_size}\n[1. 1.] {{'layers': 6}}")


FAILURES = {
    "drop": "OSError {way}: {hub} could not be reached for .* Check the connection .*",
    "hang": "TimeoutError {way}: {hub} did not answer within 0.2 s .* try again, or raise timeout=.",
    "cut": "OSError {way}: the connection to {cdn} broke off after .* try again.",
    "stall": "TimeoutError {way}: {cdn} sent nothing for 1 s, after .* try again, or raise timeout=.",
    401: "PermissionError {way}: {hub} answered 401 .* gated or private.* token=.",
    403: "PermissionError {way}: {hub} answered 403 .* gated or private.* token=.",
    404: "FileNotFoundError {way}: {hub} answered 404 .* Check the address.",
    503: "OSError {way}: {hub} answered 503 .* Try again later.",
}


@pytest.mark.parametrize(
    ("way", "fault"),
    [*(("load_async", fault) for fault in FAILURES), *itertools.product([*WAYS][1:], ["drop", "hang", 401])],
)
def test_a_failure_names_the_host_and_the_remedy(load, server, way, fault):
    pattern = FAILURES[fault].format(way=way, hub=server.host, cdn=server.cdn.split("/")[2])
    assert re.fullmatch(pattern, output := load({"*": fault}, way=way)), output
    assert load(way=way) == "1.0"
    assert server.asked()[0].startswith("GET"), "something was kept"


def test_a_slow_download_does_not_time_out_nor_one_behind_a_busy_thread(run, server, publish):
    server.reset({"*": "slow"})
    assert PIECES * PAUSE > 1.5
    code = f"""
        def work(done, total, once=[1.1]):
            if once:
                asyncio.get_running_loop().call_soon(spin, time.time() + once.pop())

        def spin(until):
            while time.time() < until: pass

        print(await outcome(tw.load_async('{server.url}m.safetensors', timeout=1, progress=work)))
    """
    assert run(code) == "1.0"


@pytest.mark.parametrize(
    ("way", "name", "files"),
    [
        ("io.download", "m.safetensors", ["m.safetensors"]),
        ("load_async", INDEX, [INDEX, "v.safetensors", "w.safetensors"]),
        ("onnx.load_async", "m.onnx", ["m.onnx", "m.data"]),
    ],
)
def test_copies_serve_behind_a_redirect_and_while_the_host_is_down(load, server, way, name, files):
    first = load({}, name, way)
    assert first.startswith("1.0") and server.asked() == [f"GET {file}" for file in files]
    assert "cdn" in {each.origin for each in server.requests}
    assert (load({}, name, way), server.asked()) == (first, [f"HEAD {file}" for file in files])
    for fault in ("drop", "hang", 429, 503):
        assert load({"*": fault}, name, way) == first
        assert {each.name for each in server.requests} == {name}, "each file waited for the host"


@pytest.mark.parametrize("fault", [403, 405, 501, "drop"])
def test_a_server_that_refuses_head_still_gives_the_new_version(load, publish, fault):
    faults = {"HEAD m.safetensors": fault}
    assert [load(faults), load(faults)] == ["1.0", "1.0"]
    publish(2)
    assert load(faults) == "2.0"


def test_a_copy_of_no_known_version_serves_only_while_the_host_is_down(load, publish):
    assert load({"*": "unversioned"}) == "1.0"
    publish(2)
    assert load({"*": "unversioned", "GET m.safetensors": 503}) == "1.0"
    assert load({"*": "unversioned"}) == "2.0"


@pytest.mark.parametrize(
    ("way", "name", "last"),
    [
        ("load_async", "m.safetensors", "m.safetensors"),
        ("load_async", INDEX, "w.safetensors"),
        ("onnx.load_async", "m.onnx", "m.data"),
    ],
)
def test_a_failed_refresh_leaves_the_old_model_whole(load, server, publish, way, name, last):
    old = load({}, name, way)
    publish(2)
    for faults in [*({f"GET {last}": fault} for fault in ("cut", "drop", 401, 503)), {last: 404}]:
        assert "Error " in load(faults, name, way)
        assert load({"*": "drop"}, name, way) == old
    if last != name:
        assert "answered 503" in load({last: 503}, name, way), "an old part was mixed with new ones"
    (server.folder / last).write_bytes(b"<!doctype html>")
    assert load({}, name, way).startswith("ValueError")
    assert load({"*": "drop"}, name, way) == old
    publish(3)
    assert [load({}, name, way), load({"*": "drop"}, name, way)] == [old.replace("1", "3")] * 2


def test_an_old_shard_goes_if_its_new_version_finds_no_room(run, load, publish):
    assert load({}, INDEX) == "1.0 1.0"
    publish(2)
    full = """{
      const put = Cache.prototype.put;
      Cache.prototype.put = function (url, response) {
        return url.endsWith("w.safetensors") ? Promise.reject(new Error("full")) : put.call(this, url, response);
      };
    }"""
    run(f"run_js({full!r}); None")
    assert load({}, INDEX) == "2.0 2.0"
    assert "could not be reached" in load({"*": "drop"}, INDEX)


def test_a_load_that_is_cancelled_keeps_the_copy(run, load, server):
    assert load() == "1.0"
    code = f"""
        def stop(done, total):
            raise asyncio.CancelledError
        await asyncio.wait([task := asyncio.ensure_future(tw.load_async('{server.url}m.safetensors', progress=stop))])
        print(task.cancelled())
    """
    assert run(code) == "True"
    assert load({"*": "drop"}) == "1.0"


@pytest.mark.parametrize(("way", "name"), [*((way, None) for way in WAYS), ("load_async", INDEX)])
def test_a_token_goes_to_its_origin_and_nowhere_else(run, load, server, way, name):
    refusal = load({"*": "gated"}, name, way, token="hf_wrong")
    assert "The token was refused" in refusal and "hf_wrong" not in refusal
    for _ in ("downloaded", "checked"):
        assert load({"*": "gated"}, name, way, token=f"{TOKEN}\n").startswith("1.0")
        assert {(each.origin, each.authorization) for each in server.requests} == {
            ("hub", f"Bearer {TOKEN}"),
            ("cdn", None),
        }
    code = """
        cache = await js.caches.open("tensorweft")
        for each in [*await cache.keys(), *await cache.matchAll()]:
            print(each.url, [list(pair) for pair in each.headers])
    """
    assert server.url in (kept := run(code)) and TOKEN not in kept


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"token": f"Bearer {TOKEN}"}, "ValueError load_async: token must be"),
        ({"token": f"{TOKEN}…"}, "ValueError load_async: token must be"),
        ({"token": TOKEN.encode()}, "TypeError load_async: token must be"),
        ({"timeout": 0}, "ValueError load_async: timeout must be"),
        ({"timeout": "5"}, "TypeError load_async: timeout must be"),
    ],
)
def test_bad_options(load, options, error):
    assert (output := load(**options)).startswith(error) and TOKEN not in output
    assert load(timeout=None, token="") == "1.0"
