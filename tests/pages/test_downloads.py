"""Loading from URLs: progress, the browser's cache, shards and errors."""

import os
from http.server import SimpleHTTPRequestHandler

import numpy as np

import tensorweft as tw
from pages.conftest import WITHOUT_JSPI
from webtools import ROOT

START = """
    import tensorweft as tw
    tw.set_backend("webgpu")

    async def attempt(url, **options):
        calls = []
        try:
            tree = await tw.load_async(url, progress=lambda *call: calls.append(call), **options)
        except Exception as error:
            return print(type(error).__name__, error)
        assert calls == sorted(calls)
        print(tree["w"].device, await tree["w"][-1].read(), *calls[-1])
"""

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


def test_downloads(boot, site, wheel, monkeypatch):
    requests, answer = [], SimpleHTTPRequestHandler.send_head
    monkeypatch.setattr(
        SimpleHTTPRequestHandler, "send_head", lambda self: requests.append(self.command) or answer(self)
    )
    run, path = boot(), wheel.parent / "m.safetensors"
    run(START)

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


def test_the_cache_never_sees_the_end_of_a_bad_file(boot, site, wheel):
    whole = wheel.parent / "whole.safetensors"
    tw.save(whole, {"w": np.ones(2, np.float32)})
    (wheel.parent / "short.safetensors").write_bytes(whole.read_bytes()[:-1])
    run = boot(WATCH_THE_CACHE)
    run(START)
    assert "is truncated" in run("await attempt('short.safetensors')")
    assert run("await attempt('whole.safetensors')").startswith("webgpu 1.0")
    assert run("import js; print(await js.offered())") == f"{site}whole.safetensors"


def test_a_full_cache_does_not_stop_a_load(boot, wheel):
    tw.save(wheel.parent / "large.safetensors", {"w": np.ones(2**20, np.float32)})
    run = boot(FULL_CACHE)
    run(START)
    assert run("await attempt('large.safetensors')").startswith("webgpu 1.0")


def test_the_line_in_the_docs(boot, wheel):
    line = (ROOT / "docs" / "files.md").read_text(encoding="utf-8").partition("```py\n")[2].partition("\n")[0]
    (path := wheel.parent / "models" / "model.safetensors").parent.mkdir(exist_ok=True)
    tw.save(path, {"w": np.ones(2, np.float32)})
    output = boot()(f"import tensorweft as tw\n{line}\nprint(await weights['w'].read())")
    assert output.endswith(f"{path.stat().st_size}\n[1. 1.]")
