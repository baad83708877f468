"""Multiply matrices that stay on disk, and train on shards of data, in two processes that each open a device.

It needs Dask: ``pip install ".[cluster]"``. To use more machines, give `Client` the address of their scheduler.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, Worker, WorkerPlugin

import tensorweft as tw

WORKERS, SHARDS, ROWS_A_SHARD, LEARNING_RATE = 2, 4, 512, 0.3
TRUE_WEIGHTS = np.linspace(-1, 1, 8, dtype=np.float32)

Shard = tuple[tw.Tensor, tw.Tensor]


class OwnDevice(WorkerPlugin):
    """Gives worker n GPU n, or the first GPU if there are too few. This also applies after a worker restarts."""

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def setup(self, worker: Worker) -> None:
        try:
            tw.set_backend(f"{self.backend}:{worker.name}")
        except ValueError:
            tw.set_backend(self.backend)


def start(backend: str) -> Client:
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
    client = Client(cluster)
    client.register_plugin(OwnDevice(backend))
    return client


def read_block(path: Path, block_info: dict) -> tw.Tensor:
    """Read one block of a .npy file onto the device of the worker that runs this task."""
    place = tuple(slice(*bounds) for bounds in block_info[None]["array-location"])
    return tw.array(np.load(path, mmap_mode="r")[place])


def write_block(block: tw.Tensor, path: Path, block_info: dict) -> tw.Tensor:
    place = tuple(slice(*bounds) for bounds in block_info[0]["array-location"])
    np.load(path, mmap_mode="r+")[place] = block.numpy()
    return block[:1, :1].copy()


def on_disk(path: Path, block: int) -> da.Array:
    header = np.load(path, mmap_mode="r")
    chunks = da.core.normalize_chunks(block, header.shape)
    return da.map_blocks(read_block, path, chunks=chunks, dtype=header.dtype, meta=tw.zeros((0, 0), header.dtype))


def multiply(a: Path, b: Path, result: Path, block: int) -> None:
    """Multiply the matrices in two .npy files. No process holds more than a few blocks of them at a time."""
    product = on_disk(a, block) @ on_disk(b, block)
    np.lib.format.open_memmap(result, "w+", product.dtype, product.shape)
    product.map_blocks(write_block, result, chunks=(1, 1), meta=product._meta).compute()


def make_shard(seed: int) -> Shard:
    x = tw.random.normal((ROWS_A_SHARD, len(TRUE_WEIGHTS)), seed=seed)
    return x, x @ TRUE_WEIGHTS


def shard_gradient(weights: tw.Tensor, shard: Shard) -> tw.Tensor:
    x, y = shard
    return tw.grad(lambda weights: tw.mean((x @ weights - y) ** 2))(weights)


def train(client: Client, steps: int) -> Iterator[tw.Tensor]:
    """Yield the weights after each step. The shards stay on the workers, and Dask recomputes any that is lost."""
    shards, weights = client.map(make_shard, range(SHARDS)), tw.zeros(len(TRUE_WEIGHTS))
    for _ in range(steps):
        gradients = client.gather([client.submit(shard_gradient, weights, shard) for shard in shards])
        weights = weights - LEARNING_RATE * tw.stack(gradients).mean(axis=0)
        yield weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=tw.get_backend())
    parser.add_argument("--side", type=int, default=2048, help="of the matrices")
    options = parser.parse_args()
    tw.set_backend(options.backend)
    with start(options.backend) as client, client.cluster, tempfile.TemporaryDirectory() as folder:
        print("Workers:", *client.run(tw.get_backend).values())
        a, b, result = (Path(folder, f"{name}.npy") for name in "abc")
        for seed, path in enumerate((a, b)):
            matrix = np.lib.format.open_memmap(path, "w+", np.float32, (options.side,) * 2)
            np.random.default_rng(seed).standard_normal(out=matrix, dtype=np.float32)
        multiply(a, b, result, block=max(1, options.side // 4))
        first, second, product = (np.load(path, mmap_mode="r") for path in (a, b, result))
        print(f"The product's last row is off by {abs(product[-1] - first[-1] @ second).max():.1e}")
        *_, weights = train(client, 20)
        print(f"The weights are off by {abs(weights - TRUE_WEIGHTS).max():.1e}")


if __name__ == "__main__":
    main()
