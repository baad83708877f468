"""PyTorch's checkpoints from URLs, in a page that has no PyTorch."""

import json

import torch

from tests.io.test_torch_files import FORMATS, torch_save

LOAD = """
    import tensorweft as tw
    tw.set_backend("cpu")

    async def attempt(url):
        calls = []
        try:
            state = await tw.load_async(url, progress=lambda done, total: calls.append(done))
        except ValueError as error:
            return print(error)
        assert calls and calls == sorted(calls)
        print({name: x.tolist() for name, x in state.items()})
"""


def test_whole_sharded_and_truncated_files(boot, server):
    run = boot()
    run(LOAD)
    state = {"v": torch.arange(4.0).reshape(2, 2).T, "w": torch.tensor([2**40])}
    want = str({name: x.tolist() for name, x in state.items()})
    for form in FORMATS:
        shards = {name: f"{form}-{name}.bin" for name in state}
        files = {file: torch_save({name: state[name]}, form) for name, file in shards.items()}
        files[f"{form}.bin.index.json"] = json.dumps({"weight_map": shards}).encode()
        files |= {f"{form}.pt": torch_save(state, form), f"{form}-cut.pt": torch_save(state, form)[:-1]}
        for name, data in files.items():
            (server.folder / name).write_bytes(data)
        for faults in ({}, {"*": "drop"}):  # the second time, from the cache
            server.reset(faults)
            for name in (f"{form}.pt", f"{form}.bin.index.json"):
                assert run(f"await attempt('{server.url}{name}')") == want
        server.reset()
        assert "truncated" in run(f"await attempt('{server.url}{form}-cut.pt')")
