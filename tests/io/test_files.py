"""Files that we write are read by NumPy and the safetensors package, and the reverse. False ones fail at once."""

import ast
import collections
import gzip
import io
import json
import os
import pickle
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensorweft as tw
from tests.support.helpers import (
    ALL_GPU_DTYPES,
    DATA,
    IN_PAGE,
    INF,
    NAN,
    check,
    check_damage_is_read_or_reported,
    check_mistake,
    on_host,
    sample,
    widened,
)

DTYPES = [*ALL_GPU_DTYPES, "float64"]
Point = collections.namedtuple("Point", "x y")


def saved(tree):
    tw.save(file := io.BytesIO(), tree)
    return file.getvalue()


def described(tree):
    """Equal for trees with the same containers, types and values."""
    if isinstance(tree, tw.Tensor):
        return tree.dtype.name, tree.shape, tree.tobytes()
    if isinstance(tree, dict):
        return [(key, described(each)) for key, each in tree.items()]
    if isinstance(tree, list | tuple):
        return type(tree).__name__, getattr(tree, "_fields", None), *map(described, tree)
    return repr(tree)


def every_kind():
    layers = tw.nn.Sequential(tw.nn.Linear(2, 1, False), tw.nn.Linear(2, 1, False))
    layers[0].weight = layers[1].weight = tw.array([[1.5, -2.0]], "bfloat16")
    return {
        "model": layers.state_dict(),
        "plain": [None, True, 2**70, 0.1, -0.0, INF, NAN, 1 - 2j, "naïve", (), {}],
        "tensors": (tw.array(7, "int8"), tw.zeros((0, 3)), tw.array([True, False]), tw.array([0.1 + 1j], "complex128")),
        "keys": {1: tw.array([1.0]), "1": tw.array([2.0]), (2, "b"): Point(tw.array([1j], "complex64"), 3)},
        "small": tw.nn.QuantizedWeight(tw.array([[[16, 242]]], "uint8"), tw.ones((1, 1), "float16"), tw.zeros((1, 1))),
    }


@on_host
def file_in_format_1():
    return (DATA / "format_1.safetensors").read_bytes()


@pytest.mark.parametrize("read", [file_in_format_1, lambda: saved(every_kind())], ids=["format 1", "now"])
def test_every_kind_of_node(backend, read):
    """The file is never to be written again: it stands for those that users have."""
    tree = tw.load(read())
    assert described(tree) == described(every_kind())
    assert tree["model"]["0.weight"] is tree["model"]["1.weight"]
    assert type(tree["small"]) is tw.nn.QuantizedWeight
    assert tree["tensors"][0].device == backend


@pytest.mark.parametrize("tree", [None, 3, "text", [], {}, {"__metadata__": np.ones(1)}, np.float32(2)], ids=str)
def test_bare_trees(cpu, tree):
    want = {"__metadata__": tw.array(np.ones(1))} if isinstance(tree, dict) and tree else tree
    assert described(tw.load(saved(tree))) == described(tw.array(tree) if isinstance(tree, np.generic) else want)


@on_host
def through_the_package(data):
    """What it reads, as dtypes and elements, and the file that it writes of that."""
    import safetensors.torch

    tensors = safetensors.torch.load(data)
    found = {name: (str(x.dtype), x.tolist()) for name, x in tensors.items()}
    return found, safetensors.torch.save(tensors, {"format": "pt"})


def test_both_ways_with_the_safetensors_package(backend):
    arrays = {dtype: sample((3, 5), dtype) for dtype in DTYPES}
    tensors = {dtype: tw.array(array.T).T for dtype, array in arrays.items()}
    found, data = through_the_package(saved(tensors))
    assert found == {dtype: (f"torch.{dtype}", widened(array).tolist()) for dtype, array in arrays.items()}
    loaded = tw.load(data)
    for dtype, array in arrays.items():
        check(loaded[dtype], array)


def test_the_package_sees_dotted_names(cpu):
    model = tw.nn.Sequential(tw.nn.Linear(1, 1), tw.nn.Linear(1, 1, False))
    model[1].weight = model[0].weight
    assert set(through_the_package(saved({"net": model, "epoch": 3}))[0]) == {"net.0.weight", "net.0.bias"}
    assert set(through_the_package(saved(dict(model.state_dict())))[0]) == {"0.weight", "0.bias", "1.weight"}


@pytest.mark.parametrize("shards", [None, 100])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_quantized_module_with_tied_weights(gpu, tmp_path, bits, shards):
    def build():
        model = tw.nn.Sequential(tw.nn.Embedding(8, 32), tw.nn.Linear(32, 8))
        model[1].weight = model[0].weight
        return model

    model = tw.nn.quantize_weights(build(), bits)
    tw.save(tmp_path / "model.safetensors", model, max_shard_size=shards)
    with tw.nn.shapes_only():
        empty = build()
    for fresh in (build(), empty):
        fresh.load_state_dict(tw.load(tmp_path))
        assert fresh[0].weight is fresh[1].weight
        assert fresh[0].weight.values.nbytes == 32 * bits
        check(fresh([1, 2]), model([1, 2]).numpy())


class Trickle:
    """A file that gives a few bytes at a time and cannot seek, as a socket does."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, count):
        return self.file.read(min(count, 7))


def numpys(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


WRITERS = {
    "safetensors": lambda x: saved({"x": x}),
    "npy": lambda x: numpys(np.save, x),
    "npz": lambda x: numpys(np.savez, x=x),
    "compressed npz": lambda x: numpys(np.savez_compressed, x=x),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_sources(cpu, tmp_path, kind):
    data = WRITERS[kind](x := sample((4, 9)))
    (path := tmp_path / "no suffix").write_bytes(data)
    (later := io.BytesIO(b"abc" + data)).seek(3)
    with path.open("rb") as file, gzip.open(io.BytesIO(gzip.compress(data))) as packed:
        for source in (path, str(path), data, bytearray(data), memoryview(data), file, later, packed, Trickle(data)):
            calls = []
            found = tw.load(source, progress=lambda *call, calls=calls: calls.append(call))
            check(found if kind == "npy" else found["x"], x)
            assert calls == sorted(calls)
            assert calls[-1] in [(len(data), len(data)), (len(data), None)]
        assert not file.closed


@pytest.mark.parametrize("kind", WRITERS)
def test_every_truncation_is_an_error(cpu, kind):
    data = WRITERS[kind](sample((3,)))
    for length in range(1, len(data)):
        for source in (data[:length], Trickle(data[:length])):
            with pytest.raises(ValueError, match=r"load: .* is (a )?truncated"):
                tw.load(source)


@pytest.mark.parametrize("kind", [*WRITERS, "outline"])
def test_a_damaged_byte_is_read_or_reported(cpu, kind):
    check_damage_is_read_or_reported(WRITERS.get(kind, lambda _: file_in_format_1())(sample((3,))))


def test_numpys_files(backend, tmp_path):
    arrays = {dtype: sample((2, 3), dtype) for dtype in [*DTYPES, "complex128"] if dtype != "bfloat16"}
    tw.save(tmp_path / "all.npz", {name: tw.array(x) for name, x in arrays.items()})
    with np.load(tmp_path / "all.npz") as theirs:
        for name, x in tw.load(numpys(np.savez, **theirs)).items():
            check(x, arrays.pop(name))
    assert not arrays
    x = sample((2, 3, 4))
    tw.save(tmp_path / "one.npy", tw.array(x).T)
    np.testing.assert_array_equal(np.load(tmp_path / "one.npy"), x.T)
    for array in (np.asfortranarray(x), x.astype(">f4"), x[0, 0, 0], x[:0]):
        check(tw.load(numpys(np.save, array)), array.astype(np.float32))


def test_floats_are_converted_as_they_come(gpu):
    tree = tw.load(saved([tw.array([1.5], "bfloat16"), tw.array([3]), np.ones(1)]), dtype="float16", device="cpu")
    assert [(x.item(), x.dtype, x.device) for x in tree] == [
        (1.5, "float16", "cpu"),
        (3, "int32", "cpu"),
        (1, "float16", "cpu"),
    ]


def test_shards(cpu, tmp_path):
    path, calls = tmp_path / "model.safetensors", []
    tw.save(path, {"old": tw.ones(1)})
    for _ in range(2):
        tw.save(path, every_kind(), max_shard_size=12)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_bytes())
    assert set(os.listdir(tmp_path)) == {*index["weight_map"].values(), "model.safetensors.index.json"}
    assert len(os.listdir(tmp_path)) > 3
    for source in (path, tmp_path, f"{path}.index.json"):
        assert described(tw.load(source)) == described(every_kind())
    tw.load(path, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[-1] == (index["metadata"]["total_size"],) * 2
    tw.save(path, 1)
    assert os.listdir(tmp_path) == [path.name]


def sharded(folder, **files):
    for name in "ab":
        (folder / f"{name}.safetensors").write_bytes(through_the_package(saved({name: np.float32([ord(name)])}))[1])
    index = {"metadata": {"total_size": 8}, "weight_map": {"b": "b.safetensors", "a": "a.safetensors", **files}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def test_a_folder_with_a_sharded_and_a_whole_checkpoint(cpu, tmp_path):
    tw.save(tmp_path / "first.safetensors", {"a": tw.ones(8), "b": tw.ones(8)}, max_shard_size=32)
    assert list(tw.load(tmp_path)) == ["a", "b"]
    tw.save(tmp_path / "second.safetensors", {"c": tw.ones(1)})
    check_mistake(lambda x: tw.load(tmp_path), ValueError, "load: .* one checkpoint, .*first.*second")


def save_pair(path, value, shards=4):
    tw.save(path, [tw.array(value), tw.array(-value)], max_shard_size=shards)


def shards_in(folder):
    return {each.name for each in folder.glob("*-of-*")}


@pytest.mark.parametrize("later", [(4, 4), (None, 4, None), (4, None)], ids=str)
@pytest.mark.parametrize("move", [os.rename, shutil.copy], ids=["renamed", "copied"])
@pytest.mark.parametrize("name", ["best.safetensors.index.json", "best.safetensors", "last.safetensors.index.json.1"])
def test_the_shards_of_another_index_stay(cpu, tmp_path, name, move, later):
    save_pair(last := tmp_path / "läst.safetensors", 9)
    move(f"{last}.index.json", best := tmp_path / name)
    kept = shards_in(tmp_path)
    for i, shards in enumerate(later):
        save_pair(last, i, shards)
        assert [tw.load(each)[0].item() for each in (best, last)] == [9, i]
        assert len(shards_in(tmp_path) - kept) == (2 if shards else 0)


@pytest.mark.parametrize(
    ("move", "damage"),
    [
        (os.rename, lambda text: b""),
        (os.rename, lambda text: b'{"weight_map": []}'),
        (shutil.copy, lambda text: text[: text.index(b"-00002-of")]),
        (shutil.copy, lambda text: text.decode().encode("utf-16")),
    ],
)
def test_the_shards_of_a_damaged_index_stay(cpu, tmp_path, move, damage):
    save_pair(last := tmp_path / "last.safetensors", 9)
    move(f"{last}.index.json", best := tmp_path / "best.safetensors.index.json")
    best.write_bytes(damage(text := best.read_bytes()))
    for i in range(3):
        save_pair(last, i)
    best.write_bytes(text)
    assert (tw.load(best)[0].item(), len(shards_in(tmp_path))) == (9, 4)


def test_the_shards_of_an_unreadable_index_stay(cpu, tmp_path, monkeypatch):
    save_pair(last := tmp_path / "last.safetensors", 9)
    shutil.copy(f"{last}.index.json", best := tmp_path / "best.safetensors.index.json")
    open_ = Path.open

    def refuse(path, *arguments):
        if path == best:
            raise PermissionError(13, "Access is denied", str(path))
        return open_(path, *arguments)

    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="old shards are kept.*best"):
        patch.setattr(Path, "open", refuse)
        save_pair(last, 1)
    assert [tw.load(each)[0].item() for each in (best, last)] == [9, 1]


@pytest.mark.parametrize("shards", [None, 4])
def test_a_save_over_a_renamed_index_leaves_nothing_of_it(cpu, tmp_path, shards):
    save_pair(tmp_path / "last.safetensors", 9)
    (tmp_path / "last.safetensors.index.json").rename(tmp_path / "best.safetensors.index.json")
    save_pair(tmp_path / "best.safetensors", 1, shards)
    assert (tw.load(tmp_path)[0].item(), len(os.listdir(tmp_path))) == (1, 3 if shards else 1)


def test_another_programs_shards_stay(cpu, tmp_path):
    before = {each: each.read_bytes() for each in sharded(tmp_path).iterdir()}
    check_mistake(lambda _: save_pair(tmp_path / "a.safetensors", 1), FileExistsError, "save: .* names as a shard")
    save_pair(tmp_path / "model.safetensors", 1, None)
    assert {each: each.read_bytes() for each in before} == before


@pytest.mark.parametrize(
    "names",
    [
        ["model-00001-of-00002"],
        ["model-00002-of-00002"],
        ["model-00001-of-00002", "model-00002-of-00002"],
        ["model-1-of-10"],
        ["model-00001-of-00001-0123abcd"],
    ],
    ids=str,
)
def test_shards_with_no_index_are_no_checkpoint(cpu, tmp_path, names):
    for name in names:
        tw.save(shard := tmp_path / f"{name}.safetensors", {"a": tw.ones(1)})
    check_mistake(lambda _: tw.load(tmp_path), ValueError, "load: .* but not their index")
    assert list(tw.load(shard)) == ["a"]
    save_pair(tmp_path / "other.safetensors", 1, None)
    check_mistake(lambda _: tw.load(tmp_path), ValueError, "load: .* one checkpoint")


def test_another_programs_only_shard_is_a_checkpoint(cpu, tmp_path):
    tw.save(tmp_path / "model-00001-of-00001.safetensors", {"a": tw.ones(1)})
    assert list(tw.load(tmp_path)) == ["a"]


def test_a_missing_shard_of_ours(cpu, tmp_path):
    save_pair(path := tmp_path / "last.safetensors", 1)
    (tmp_path / max(shards_in(tmp_path))).unlink()
    for source in (tmp_path, path, f"{path}.index.json"):
        with pytest.raises(FileNotFoundError, match=r"load: there is no file .*00002-of"):
            tw.load(source)


def test_hugging_faces_shards(cpu, tmp_path):
    assert [(name, x.item()) for name, x in tw.load(sharded(tmp_path)).items()] == [("b", 98), ("a", 97)]


@pytest.mark.parametrize(
    ("file", "kind", "cause"),
    [
        ("gone.safetensors", FileNotFoundError, "no file .*gone"),
        ("../a.safetensors", ValueError, "does not lie beside it"),
        ("b.safetensors", ValueError, "says that 'a' is in 'b.safetensors'"),
        ("pointer", ValueError, "pointer' is a Git LFS pointer"),
    ],
)
def test_a_false_shard_fails_before_any_is_read(cpu, tmp_path, file, kind, cause):
    (tmp_path / "pointer").write_bytes(POINTER)
    with pytest.raises(kind, match=cause):
        tw.load(sharded(tmp_path, a=file), progress=pytest.fail)


@pytest.mark.parametrize(("name", "shards"), [("m.safetensors", None), ("m.safetensors", 4), ("m.npz", None)])
@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_checkpoint(cpu, tmp_path, monkeypatch, name, shards, failure):
    from tensorweft.engine.backends import host

    tw.save(tmp_path / name, {"a": tw.ones(1), "b": tw.ones(1)}, max_shard_size=shards)
    before, reads = {each: each.read_bytes() for each in tmp_path.iterdir()}, []

    def fetch(value):
        if reads:
            raise failure
        reads.append(value)
        return value.data

    monkeypatch.setattr(host, "fetch", fetch)
    with pytest.raises(failure):
        tw.save(tmp_path / name, {"a": tw.zeros(1), "b": tw.zeros(1)}, max_shard_size=shards)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


def hold(monkeypatch, paths):
    """As on Windows while a reader has them open, these can be neither replaced nor deleted."""
    held, replace, unlink = set(paths), Path.replace, Path.unlink

    def refuse(path):
        if path in held:
            raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "replace", lambda self, target: refuse(target) or replace(self, target))
    monkeypatch.setattr(Path, "unlink", lambda self, **options: refuse(self) or unlink(self, **options))


@pytest.mark.parametrize(
    ("name", "old_shards", "new_shards"),
    [("m.safetensors", None, None), ("m.safetensors", 4, 4), ("m.safetensors", None, 4), ("m.npz", None, None)],
)
def test_a_save_over_an_open_file_keeps_both_checkpoints(cpu, tmp_path, monkeypatch, name, old_shards, new_shards):
    tw.save(tmp_path / name, {"a": tw.array(1), "b": tw.array(2)}, max_shard_size=old_shards)
    hold(monkeypatch, tmp_path.iterdir())
    with pytest.raises(PermissionError, match=r"^save: .*could not be replaced \(Access is denied\)") as caught:
        tw.save(tmp_path / name, {"a": tw.array(3), "b": tw.array(4)}, max_shard_size=new_shards)
    kept = ast.literal_eval(re.search(r"is kept as ('.*')\. Close", str(caught.value))[1])
    assert [[x.item() for x in tw.load(path).values()] for path in (tmp_path / name, kept)] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("new_shards", [None, 4])
def test_an_open_shard_does_not_fail_a_save(cpu, tmp_path, monkeypatch, new_shards):
    tw.save(path := tmp_path / "m.safetensors", [tw.array(1), tw.array(2)], max_shard_size=4)
    first, second = sorted(tmp_path.glob("m-*"))
    hold(monkeypatch, [first])
    with pytest.warns(RuntimeWarning, match=f"^save: the checkpoint is saved, but .*{first.name}"):
        tw.save(path, [tw.array(3), tw.array(4)], max_shard_size=new_shards)
    assert ([x.item() for x in tw.load(path)], second.exists()) == ([3, 4], False)


@pytest.mark.parametrize(("name", "shards"), [("m.safetensors", None), ("m.safetensors", 4), ("m.npz", None)])
def test_load_leaves_no_file_open(cpu, tmp_path, monkeypatch, name, shards):
    tw.save(tmp_path / name, {"a": tw.ones(1), "b": tw.ones(1)}, max_shard_size=shards)
    files, open_ = [], Path.open
    monkeypatch.setattr(Path, "open", lambda *arguments: files.append(open_(*arguments)) or files[-1])
    loaded = tw.load(tmp_path / name)
    assert files and all(file.closed for file in files) and loaded["b"].tolist() == [1]


@pytest.mark.skipif(IN_PAGE, reason="a browser holds uploads where tracemalloc cannot see")
@pytest.mark.parametrize("name", ["m.safetensors", "m.npz"])
def test_the_host_holds_one_tensor_at_a_time(gpu, tmp_path, name):
    import tracemalloc

    size, tree = 2**22, {str(i): tw.full(2**20, float(i)) for i in range(8)}
    tracemalloc.start()
    try:
        tw.save(tmp_path / name, tree)
        saving = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        loaded = tw.load(tmp_path / name)
        loading = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saving < 2.5 * size
    assert loading < 1.5 * size
    assert loaded["7"][-1].item() == 7


def crafted(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape=(1,), offsets=(0, 4), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


NARROW_FLOATS = {
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn",
}


@pytest.mark.parametrize("code", NARROW_FLOATS)
def test_every_value_of_a_narrow_float(backend, tmp_path, code):
    bits = int(code[1])
    data = sum(i << bits * i for i in range(2**bits)).to_bytes(2**bits * bits // 8, "little")
    header = {"x": entry((2, 2 ** (bits - 1)), (0, len(data)), code), "none": entry((0, 2), (0, 0), code)}
    (tmp_path / "part").write_bytes(crafted(header, data))
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": dict.fromkeys(header, "part")}))
    want, holder = narrow_values(NARROW_FLOATS[code]).reshape(2, -1), "float32" if code == "F8_E8M0" else "float16"
    for source in (tmp_path / "part", tmp_path):
        for dtype in (None, "float32", "bfloat16"):
            x, none = tw.load(source, dtype=dtype).values()
            assert (x.dtype, x.device, none.shape) == (dtype or holder, backend, (0, 2))
            assert repr(x.tolist()) == repr(want.tolist())  # which tells the zeros apart


@on_host
def narrow_values(name):
    import ml_dtypes

    dtype = getattr(ml_dtypes, name)
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype).astype(np.float64)


def outlined(tree, version=1):
    outline = json.dumps({"format": version, "tree": tree})
    return crafted({"__metadata__": {"tensorweft": outline}, "x": entry()}, bytes(4))


def zipped(name, data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, data)
    return file.getvalue()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90868376\n"
HUGE_NPY = numpys(np.save, np.zeros(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")
FALSE_FILES = {
    "is empty": b"",
    "is a Git LFS pointer": POINTER,
    "is a web page": b"\n<!DOCTYPE html><title>Sign in</title>",
    "is not safetensors, .*: it starts with b'GGUF": b"GGUF\3\0\0\0" + bytes(30),
    "is not safetensors.*```json": b"```json\n{}\n```",
    "is JSON, but no index": b'{"error": "Entry not found"}',
    "is a pickle": pickle.dumps(Trap(), 2),
    "is a pickle.": pickle.dumps(Trap(), 5),
    "is a PyTorch checkpoint": zipped("archive/data.pkl", pickle.dumps(Trap())),
    "is a zip archive, but no .npz .*model.pt.* Unpack it": zipped("model.pt", b"PK"),
    "holds pickled Python objects": numpys(np.save, np.array([Trap()])),
    "'x.npy' in .* holds pickled": numpys(np.savez, x=np.array([Trap()])),
    "holds <U1": numpys(np.save, np.array(["a"])),
    "is truncated: the array of shape": HUGE_NPY,
    "'x.npy' in .* is truncated": zipped("x.npy", HUGE_NPY),
    "has bytes after its array": numpys(np.save, np.zeros(2)).replace(b"(2,)", b"(1,)"),
    "is compressed by a method": re.sub(rb"(?s)(PK\x01\x02.{6}).", b"\\1\x0c", numpys(np.savez, x=np.zeros(2))),
    "claims a header of 1,099,511,627,776": (2**40).to_bytes(8, "little") + b"{}",
    "is truncated: the header": (10**7).to_bytes(8, "little") + b"{}",
    "not sound JSON": crafted(b'{"x":'),
    "a name comes twice": crafted(b'{"x":{},"x":{}}'),
    "needs a dtype, a shape and two offsets": crafted({"x": entry((-1,))}, bytes(4)),
    "as 'F6_E2M3', which is no dtype": crafted({"x": entry((4,), (0, 3), "F6_E2M3")}, bytes(3)),
    "takes 1 bytes and 4 bits": crafted({"x": entry((3,), (0, 1), "F4")}, bytes(1)),
    "takes 8 bytes": crafted({"x": entry((2,))}, bytes(4)),
    "no tensor has the shape": crafted({"x": entry((0, 2**70), (0, 0))}),
    "overlaps": crafted({"x": entry(), "y": entry()}, bytes(4)),
    "leaves a gap": crafted({"x": entry(offsets=(4, 8))}, bytes(8)),
    "is truncated": crafted({"x": entry((2**40,), (0, 2**42))}, bytes(4)),
    "has bytes after its last tensor": crafted({"x": entry()}, bytes(5)),
    "has format 3.*Upgrade": outlined(None, 3),
    "there is no 'y'": outlined({"tensor": "y"}),
    "is no node": outlined({"set": []}),
    "does not hold pairs of float64": outlined({"complex128": "x"}),
}


@pytest.mark.parametrize("cause", FALSE_FILES)
def test_false_files(cpu, cause):
    for source in (bytes, Trickle):
        check_mistake(lambda x, source=source: tw.load(source(FALSE_FILES[cause])), ValueError, f"load: .*{cause}")


MISTAKES = [
    (lambda x: tw.save(x, "m.safetensors"), TypeError, r"save: path must .* Write save\(path, tree\)"),
    (lambda x: tw.save(io.StringIO(), x), TypeError, "save: path must"),
    (lambda x: tw.save("absent/m.safetensors", x), FileNotFoundError, "save: there is no folder"),
    (lambda x: tw.save(".", x), IsADirectoryError, "save: "),
    (lambda x: tw.save("m.npy", [x]), TypeError, "save: a .npy holds one tensor"),
    (lambda x: tw.save("m.npz", {"x": x.astype("bfloat16")}), TypeError, "save: .* no bfloat16"),
    (lambda x: saved({"a": [print]}), TypeError, "save: .* 'a.0' is <built-in"),
    (lambda x: saved({print: x}), TypeError, "save: keys must"),
    (lambda x: saved(tw.ones(1, device="meta")), ValueError, "save: .* no elements"),
    (lambda x: tw.load("absent"), FileNotFoundError, "load: there is no file 'absent'"),
    (lambda x: tw.load("."), FileNotFoundError, "load: the folder"),
    (lambda x: tw.load(io.StringIO()), TypeError, "load: the source must"),
    (lambda x: tw.load(saved(x), dtype="int8"), TypeError, "load: dtype"),
]


@pytest.mark.parametrize(("mistake", "kind", "pattern"), MISTAKES)
def test_mistakes(cpu, tmp_path, monkeypatch, mistake, kind, pattern):
    monkeypatch.chdir(tmp_path)
    check_mistake(mistake, kind, pattern)
    assert not os.listdir()


def test_deep_nesting_is_refused_before_it_overflows_a_browsers_stack(cpu):
    header = b'{"\\\\":' + b"[" * 10**5
    with pytest.raises(ValueError, match="nested more than 500 deep"):
        tw.load(len(header).to_bytes(8, "little") + header)
    tree = '\\"' + "[" * 1000
    for _ in range(100):
        tree = Point(tree, 0)
    assert tw.load(saved(tree)) == tree
