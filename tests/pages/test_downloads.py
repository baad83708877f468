"""Loading from URLs: progress, the browser's cache, shards and errors."""

import os
from http.server import SimpleHTTPRequestHandler

import numpy as np

import tensorweft as tw
from pages.conftest import WITHOUT_JSPI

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
