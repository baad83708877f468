import re

import dask.array as da
import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import ROOT, check, run_python, sample

EXAMPLES = ROOT / "examples"

JOBS = {
    "elementwise": lambda x: da.exp(x) * 2 - x[0],
    "sum": lambda x: x.sum(axis=0),
    "mean": lambda x: x.mean(),
    "std": lambda x: x.std(axis=1),
    "max": lambda x: x.max(axis=1),
    "any": lambda x: (x > 2).any(axis=0),
    "cumsum": lambda x: x.cumsum(axis=0),
    "matmul": lambda x: x @ x.T,
    "tensordot": lambda x: da.tensordot(x, x, axes=(0, 0)),
    "einsum": lambda x: da.einsum("ij,kj->ik", x, x),
    "slice": lambda x: x[1:-1:2, ::-1],
    "take": lambda x: x[[5, 0, 3]],
    "rechunk": lambda x: x.rechunk((4, 2)),
    "reshape": lambda x: x.reshape(2, 3, 8),
    "concatenate": lambda x: da.concatenate([x, x], axis=1),
    "where": lambda x: da.where(x > 0, x, -x),
    "astype": lambda x: x.astype("float16"),
    "overlap": lambda x: x.map_overlap(lambda block: np.roll(block, 1, 0), depth=1, boundary="periodic"),
}


@pytest.mark.parametrize("name", JOBS)
def test_tensors_are_chunks(gpu, name):
    array = sample((6, 8))
    got, want = (JOBS[name](da.from_array(each, (3, 5))).compute() for each in (tw.array(array), array))
    assert got.device == "webgpu"
    check(got.astype(want.dtype), want, atol=1e-5)


def test_a_dask_array_stays_lazy_beside_a_tensor(gpu):
    array = sample((6, 8))
    x = tw.array(array)
    lazy = da.from_array(x, 3)
    da.register_chunk_type(tw.Tensor)
    assert lazy.argmax(axis=1).compute().tolist() == array.argmax(axis=1).tolist()
    for result in (lazy + x, np.add(lazy, x)):
        assert isinstance(result, da.Array)
        check(result.compute(), 2 * array)


@pytest.mark.slow
def test_the_example_and_a_worker_that_is_killed_midway(gpu, tmp_path):
    code = f"""
        import os, signal, sys
        sys.path.insert(0, {str(EXAMPLES)!r})
        import numpy as np, tensorweft as tw, cluster

        sys.argv[1:] = ["--side", "100"]
        cluster.main()

        shards = [[x.numpy() for x in cluster.make_shard(seed)] for seed in range(cluster.SHARDS)]
        x, y = map(np.concatenate, zip(*shards))
        want = np.zeros(8)
        with cluster.start("webgpu") as client, client.cluster:
            before = client.run(os.getpid)
            for step, weights in enumerate(cluster.train(client, 6)):
                want -= cluster.LEARNING_RATE * 2 * (x @ want - y) @ x / len(x)
                np.testing.assert_allclose(weights, want, atol=1e-5)
                if step == 2:
                    busiest = max(before, key=lambda worker: len(client.has_what()[worker]))
                    os.kill(before[busiest], signal.SIGKILL)
            print("Survived on", weights.device, before[busiest] not in client.run(os.getpid).values())
    """
    output = run_python(code, TENSORWEFT_BACKEND="webgpu", TENSORWEFT_FALLBACK="raise")
    assert re.match(r"Workers: webgpu\S* webgpu", output)
    assert [float(each) < 1e-4 for each in re.findall(r"off by (\S+)", output)] == [True, True]
    assert output.endswith("Survived on webgpu True")
