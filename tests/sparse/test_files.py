"""Sparse and ragged tensors in files and pickles."""

import copy
import io
import json
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.sparse import IndexedSlices, RaggedTensor, SparseTensor
from tests.support.helpers import DATA, check, check_damage_is_read_or_reported, check_mistake, on_host
from tests.support.sparse_helpers import mostly_zeros, padded, sparse

DESCRIBED = {
    "matrix": ("SparseTensor", "bfloat16", (2, 3), [[0.0, 1.5, 0.0], [-2.0, 0.0, 0.0]]),
    "scalar": ("SparseTensor", "int8", (), 7),
    "empty": ("SparseTensor", "bool", (2,), [False, False]),
    "rows": ("IndexedSlices", "complex64", (3, 1), [[0j], [0j], [1 + 2j]]),
    "ragged": ("RaggedTensor", "int32", (3, None, None), [[[1], []], [], [[2, 3]]]),
}


def every_kind():
    return {
        "matrix": SparseTensor([[1, 0], [0, 1]], tw.array([-2.0, 1.5], "bfloat16"), (2, 3)),
        "scalar": SparseTensor.from_dense(tw.array(7, "int8")),
        "empty": SparseTensor.from_dense([False, False]),
        "rows": IndexedSlices([[1 + 2j]], [2], (3, 1)),
        "ragged": RaggedTensor.from_list([[[1], []], [], [[2, 3]]]),
        "vast": SparseTensor(np.array([[2**40, 1]]), [3.0], (2**41, 2)),
    }


def saved(tree):
    tw.save(file := io.BytesIO(), tree)
    return file.getvalue()


def format_of(data):
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return json.loads(header["__metadata__"]["tensorweft"])["format"]


@on_host
def file_in_format_2():
    return (DATA / "format_2.safetensors").read_bytes()


WAYS = {
    "format 2": lambda: tw.load(file_in_format_2()),
    "now": lambda: tw.load(saved(every_kind())),
    "pickle": lambda: pickle.loads(pickle.dumps(every_kind())),
    "deepcopy": lambda: copy.deepcopy(every_kind()),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_kind(backend, way):
    """The file is never to be written again: it stands for those that users have."""
    tree = WAYS[way]()
    vast = tree.pop("vast")
    assert (vast.shape, vast.indices.tolist(), vast.values.tolist()) == ((2**41, 2), [[2**40, 1]], [3.0])
    assert {name: (type(x).__name__, x.dtype.name, x.shape, x.tolist()) for name, x in tree.items()} == DESCRIBED
    assert vast.device == backend


def test_only_a_file_that_needs_it_has_the_second_format(cpu):
    assert format_of(saved([tw.ones(1)])) == 1
    assert format_of(saved([sparse([1])])) == format_of(file_in_format_2()) == 2


def test_padding_is_not_saved(backend):
    x, rows = sparse(mostly_zeros((4, 5))), RaggedTensor.from_list([[1, 2], [], [3]])
    assert saved([padded(x), padded(rows)]) == saved([x, rows])


def test_shards_and_options(gpu, tmp_path):
    x = mostly_zeros((30, 30))
    tw.save(tmp_path / "parts", {"x": sparse(x)}, max_shard_size=100)
    loaded = tw.load(tmp_path / "parts", dtype="float16", device="cpu")["x"]
    assert (type(loaded), loaded.device) == (SparseTensor, "cpu")
    check(loaded.to_dense(), x.astype(np.float16))


def test_a_module_with_a_sparse_buffer(backend):
    def model(x):
        made = tw.nn.Linear(1, 1)
        made.register_buffer("links", sparse(x))
        return made

    x = mostly_zeros((3, 4))
    (restored := model(x[::-1])).load_state_dict(tw.load(saved(model(x))))
    check(restored.links.to_dense(), x)


def test_a_damaged_byte_is_read_or_reported(cpu):
    check_damage_is_read_or_reported(file_in_format_2(), places=700)


def with_last(x, old, new):
    before, _, after = saved(x).rpartition(np.int32(old).tobytes())
    return before + np.int32(new).tobytes() + after


MISTAKES = [
    (lambda x: tw.load(with_last(SparseTensor([[77]], [1.0], (78,)), 77, 78)), ValueError, "load: .*position 0 has 78"),
    (lambda x: tw.load(with_last(RaggedTensor([1.0] * 9, [0, 7, 9]), 7, -1)), ValueError, "load: .*position 1 has -1"),
    (lambda x: tw.save("m.npy", sparse(x)), TypeError, "save: a .npy holds one tensor"),
    (lambda x: tw.save("m.npz", {"x": sparse(x)}), TypeError, "save: "),
    (lambda x: saved(sparse(x).to_device("meta")), ValueError, "save: .* no elements"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES, ids=[row[2] for row in MISTAKES])
def test_mistakes(cpu, mistake, kind, pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_mistake(mistake, kind, pattern)
