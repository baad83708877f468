"""What `torch.save` writes loads as it does in PyTorch, but without it. All else is refused at little cost."""

import argparse
import collections
import copyreg
import io
import json
import pickle
import re
import sys
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest

import tensorweft as tw
from tests.io.test_files import Trap, Trickle, saved
from tests.support.helpers import DATA, IN_PAGE, check, check_damage_is_read_or_reported, check_mistake, on_host

FORMATS = ["zip", "legacy"]


def plain(tree, library=tw):
    """Equal for trees with the same containers, types and values, be they of PyTorch's tensors or of ours."""
    if isinstance(tree, tw.sparse.SparseTensor | tw.sparse.IndexedSlices):
        return "sparse", plain(tree.to_dense())
    if isinstance(tree, library.Tensor | np.ndarray):
        if library is not tw and isinstance(tree, library.Tensor) and tree.layout != library.strided:
            return "sparse", plain(tree.to_dense(), library)
        return str(tree.dtype).removeprefix("torch."), tuple(tree.shape), repr(tree.tolist())
    if isinstance(tree, dict):
        return type(tree).__name__, [(plain(key, library), plain(each, library)) for key, each in tree.items()]
    if isinstance(tree, list | tuple):
        return isinstance(tree, list), [plain(each, library) for each in tree]
    if isinstance(tree, set | frozenset):
        return type(tree).__name__, sorted(map(repr, tree))
    return repr(tree).removeprefix("torch.")


def twice(tree):
    return tree, tree


def training(torch):
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 3, 7])
    model(torch.randn(4, 3)).square().sum().backward()
    optimizer.step()
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    return twice({"epoch": 3, **{name: each.state_dict() for name, each in parts.items()}})


def every_dtype(torch):
    x = torch.randn(2, 3, dtype=torch.complex128) * 50
    tree = {name: x.real.abs().to(getattr(torch, name)) for name in ["uint8", "uint16", "uint32", "uint64"]}
    names = ["int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    tree |= {name: x.real.to(getattr(torch, name), copy=True) for name in names}
    tree |= {"bool": x.real > 0, "complex64": x.cfloat(), "complex128": x, "complex32": x.cfloat().chalf()}
    return tree, {**tree, "complex32": tree["complex32"].cfloat()}


def narrow_floats(torch):
    import ml_dtypes

    codes = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
    names = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
    tree = {name: codes.clone().view(getattr(torch, name)).T for name in names}
    want = {name: x.float() if "e8m0" in name else x.float().half() for name, x in tree.items()}
    pairs = torch.stack([codes % 16, codes // 16], -1).reshape(16, 32).numpy().view(ml_dtypes.float4_e2m1fn)
    return {**tree, "float4": codes.view(torch.float4_e2m1fn_x2)}, {**want, "float4": pairs.astype(np.float16)}


def views(torch):
    x, z = torch.randn(3, 4), torch.randn(3, dtype=torch.complex64)
    tree = [x, x.T, x[1], x[1:, ::2], x[2, 3], x[:0], x[3:, 4:], x[1].expand(2, 1, 4), x.flatten().unfold(0, 5, 3)]
    tree += [torch.randn(9)[2:5], torch.randn(2, 3).T, torch.randn(1, 2, 2, 3).to(memory_format=torch.channels_last)]
    tree += [torch.tensor(1.5), torch.empty(0, 3), torch.randn(2, 1).as_strided((2, 1), (1, 2**60))]
    signed = [z, z.conj(), z.clone().conj().imag, torch._neg_view(x.bfloat16()), torch._neg_view(x.int())]
    return tree + signed, tree + [each.resolve_conj().resolve_neg() for each in signed]


def wrapped_tensors(torch):
    tree = [torch.nn.Parameter(torch.randn(2)), torch.nn.Parameter(torch.randn(2)), torch.nn.Buffer(torch.randn(2))]
    tree[1].note = "attributes are dropped"
    return [*tree, torch.arange(3, dtype=torch.uint8).untyped_storage()], [*tree, torch.arange(3, dtype=torch.uint8)]


def plain_data(torch):
    tree = [None, True, -(2**70), 0.1, -0.0, float("inf"), 1 - 2j, "naïve\n\ud800", (), [], {}, b"", b"\0\xff"]
    tree += [bytearray(), bytearray(b"\xfe"), {1, "a", (2, 3)}, set(), frozenset([1.5]), {(1, ("a",)): 2, None: b"x"}]
    tree += [torch.Size([2, 3]), torch.bfloat16, {torch.bool: 1}, list(range(2000))]
    named = [torch.device("cuda", 1), torch.device("cpu"), torch.float8_e5m2, torch.strided]
    return tree + named, [*tree, "cuda:1", "cpu", "float8_e5m2", "torch.strided"]


def numpys_data(torch):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    scalars = [np.float64(0.1), np.float32(0.1), np.int64(-3), np.bool_(True), np.complex64(1j), *np.array(["é", ""])]
    arrays = [x, x.T, x.transpose(1, 0, 2), x[:, ::2], x[:0], x > 3, np.array(2.5), np.broadcast_to(x, x.shape)]
    texts = [np.array([["cat"], ["naïve"]]), np.array(["a"], ">U2"), np.array([], str)]
    tree = [*scalars, *arrays, *texts, x.astype(">i2")]
    return tree, [*(each.item() for each in scalars), *arrays, *(each.tolist() for each in texts), x.astype("i2")]


def sparse_tensors(torch):
    x = torch.tensor([[0, 1.5, 0], [0, 0, 0], [2, 0, 3], [0, 0, 0]])
    repeated = torch.sparse_coo_tensor([[1, 0, 1], [2, 0, 2]], [1.0, 2.0, 4.0], (2, 3), check_invariants=True)
    tree = [x.to_sparse(), repeated, x.to_sparse_csr(), x.to_sparse_csc(), x.to_sparse(1), (0 * x).to_sparse()]
    return twice([*tree, tree[0]._values()])


TREES = {
    each.__name__: each
    for each in (training, every_dtype, narrow_floats, views, wrapped_tensors, plain_data, numpys_data, sparse_tensors)
}
TREES["bare"] = lambda torch: twice(torch.randn(2, 3))


def torch_save(tree, form="zip", protocol=2):
    import torch

    torch.save(tree, file := io.BytesIO(), pickle_protocol=protocol, _use_new_zipfile_serialization=form == "zip")
    return file.getvalue()


@on_host
def written(name, form="zip", protocols=(2,)):
    """What a tree is to load as, then its file in each protocol."""
    import torch

    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):  # of what is in beta
        tree, want = TREES[name](torch)
        return plain(want, torch), *(torch_save(tree, form, protocol) for protocol in protocols)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", TREES)
def test_trees_load_as_in_pytorch(backend, name, form):
    want, *files = written(name, form, range(1, 6) if backend == "cpu" else [2])
    for data in files:
        assert plain(tw.load(data)) == want


@on_host
def stored_file(name):
    return (DATA / name).read_bytes()


@pytest.mark.parametrize("name", ["torch_zip.pt", "torch_legacy.pt"])
def test_files_of_pytorch_2_13(cpu, name):
    """They have a little of everything, and are also the fuzzer's seeds."""
    tree = tw.load(stored_file(name))
    assert tree["model"]["weight"].tolist() == [[0, 3], [1, 4], [2, 5]]
    tensors = [[1.5], [1.0, -2.0], [-1j], [True], [[0, 2.0]], [[0, 2.0]], [[1, 2]], [3.0]]
    assert [x.tolist() for x in tree["tensors"]] == tensors
    others = [{1}, frozenset([2]), b"\xff", bytearray(b"a"), 1j, {3: 1}, (2,), tw.int8, "cuda:0", 0.5, ["a"]]
    assert tree["plain"] == others
    assert tree["version"] == "2.13.0+cpu"


@pytest.mark.parametrize("name", [name for name in TREES if name != "plain_data"])  # safetensors has no sets or bytes
def test_a_checkpoint_converts_to_safetensors(cpu, name):
    tree = tw.load(written(name)[1])
    assert repr(plain(tw.load(saved(tree)))) == re.sub("OrderedDict|Counter", "dict", repr(plain(tree)))


@on_host
def tied_model(form):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 5))
    model[2].weight = model[0].weight
    model(torch.arange(5))
    return torch_save(model.state_dict(), form), model.eval()(torch.tensor([3, 1])).detach().numpy()


@pytest.mark.parametrize("form", FORMATS)
def test_a_state_dict_goes_into_a_module(backend, form):
    data, want = tied_model(form)
    state = tw.load(data)
    assert state["0.weight"] is state["2.weight"]
    assert {x.device for x in state.values()} == {backend}
    model = tw.nn.Sequential(tw.nn.Embedding(5, 4), tw.nn.BatchNorm1d(4), tw.nn.Linear(4, 5))
    model.load_state_dict(state)
    np.testing.assert_allclose(model.eval()([3, 1]).numpy(), want, atol=1e-5)
    assert list(tw.jit(lambda state: state)(state)) == list(state)


def test_views_of_one_storage_get_memory_of_their_own(cpu):
    want, data = written("views")
    tree = tw.load(data)
    for i, x in enumerate(tree):
        assert plain(x) == want[1][i]
        x[...] = 7


def test_dtype_and_device(gpu):
    data = written("every_dtype")[1]
    for (name, x), given in zip(
        tw.load(data, dtype="float16", device="cpu").items(), tw.load(data).values(), strict=True
    ):
        assert (x.dtype, x.device) == ("float16" if "float" in name else given.dtype, "cpu")
        assert x.tolist() == given.to_device("cpu").astype(x.dtype).tolist()


@pytest.mark.parametrize("form", FORMATS)
def test_sources(cpu, tmp_path, form):
    want, data = written("training", form)
    (path := tmp_path / "last.pt").write_bytes(data)
    (later := io.BytesIO(b"abc" + data)).seek(3)
    with path.open("rb") as file, path.open("rb", buffering=0) as raw:
        for source in (path, tmp_path, data, file, raw, later, Trickle(data)):
            calls = []
            assert plain(tw.load(source, progress=lambda *call, calls=calls: calls.append(call))) == want
            assert len(calls) > 5 and calls == sorted(calls)
            assert calls[-1] in [(len(data), len(data)), (len(data), None)]


def rezipped(data, change=lambda name, content: (name, content), compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file := io.BytesIO(), "w", compression) as new:
        for name in reversed(old.namelist()):
            if changed := change(name, old.read(name)):
                new.writestr(*changed)
    return file.getvalue()


@pytest.mark.parametrize("folder", ["", "a/b/", "modèle/", "a\\"])
def test_an_archive_that_was_packed_again(cpu, monkeypatch, folder):
    want, data = written("training")
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 16)
        data = rezipped(data, lambda name, x: (name.replace("archive/", folder), x), zipfile.ZIP_DEFLATED)
    assert plain(tw.load(data)) == want


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("device", [b"cuda:1", b"mps"])
def test_tensors_of_other_devices(cpu, form, device):
    want, data = written("training", form)
    moved = lambda x: x.replace(b"X\3\0\0\0cpu", b"X%c\0\0\0%s" % (len(device), device))  # noqa: E731
    assert device in (data := moved(data) if form == "legacy" else rezipped(data, lambda name, x: (name, moved(x))))
    assert plain(tw.load(data)) == want


def test_big_endian(cpu):
    want, data = written("every_dtype")
    widths = [x.dtype.itemsize // (1 + (x.dtype.kind == "c")) for x in tw.load(data).values()]
    widths[-1] = 2  # complex32's halves

    def swapped(name, content):
        if "/data/" in name:
            return name, np.frombuffer(content, f"u{widths[int(name.rpartition('/')[2])]}").byteswap().tobytes()
        return name, b"big" if name.endswith("byteorder") else content

    assert plain(tw.load(rezipped(data, swapped))) == want


@on_host
def without_checksums():
    import torch

    torch.serialization.set_crc32_options(False)
    try:
        return torch_save(torch.arange(3.0))
    finally:
        torch.serialization.set_crc32_options(True)


def test_an_archive_without_checksums(cpu):
    assert tw.load(without_checksums()).tolist() == [0, 1, 2]


@on_host
def shards(form):
    import torch

    return [torch_save({name: torch.full((300,), float(ord(name)))}, form) for name in "ab"]


def sharded(folder, form="zip", **files):
    names = [f"pytorch_model-0000{i}-of-00002.bin" for i in (1, 2)]
    for name, data in zip(names, shards(form), strict=True):
        (folder / name).write_bytes(data)
    index = {"metadata": {"total_size": 2400}, "weight_map": {"b": names[1], "a": names[0], **files}}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    (folder / "training_args.bin").write_bytes(pickle.dumps(Trap()))
    return folder


@pytest.mark.parametrize("form", FORMATS)
def test_shards(backend, tmp_path, form):
    for source in (sharded(tmp_path, form), tmp_path / "pytorch_model.bin", tmp_path / "pytorch_model.bin.index.json"):
        calls = []
        state = tw.load(source, dtype="float16", progress=lambda *call, calls=calls: calls.append(call))
        assert list(state) == ["b", "a"]
        check(state["a"], np.full(300, 97, np.float16))
        assert calls == sorted(calls) and calls[-1] == (2400, 2400)


@pytest.mark.parametrize(
    ("file", "cause"),
    [("pytorch_model-00002-of-00002.bin", "says that 'a' is in"), ("training_args.bin", "holds _pytest")],
)
def test_a_false_shard_fails_before_any_is_read(cpu, tmp_path, file, cause):
    with pytest.raises(ValueError, match=cause):
        tw.load(sharded(tmp_path, a=file), progress=pytest.fail)


def test_what_a_folder_stands_for(cpu, tmp_path):
    (sharded(tmp_path) / "pytorch_model.bin.index.json").unlink()
    check_mistake(lambda _: tw.load(tmp_path), ValueError, r"load: .* but not their index.*\*\.bin\.index")
    (tmp_path / "best.pth").write_bytes(shards("zip")[1])
    check_mistake(lambda _: tw.load(tmp_path), ValueError, "load: .* one checkpoint")
    (tmp_path / "pytorch_model.bin").write_bytes(shards("zip")[0])
    assert list(tw.load(tmp_path)) == ["a"]
    tw.save(tmp_path / "weights.safetensors", {"c": tw.ones(1)})
    assert list(tw.load(tmp_path)) == ["c"]


def test_a_trainers_other_files_are_no_checkpoints(cpu, tmp_path):
    for name in ("optimizer.bin", "scheduler.bin", "rng_state_0.pth", "rng_state_1.pth"):
        (tmp_path / name).write_bytes(shards("zip")[0])
    check_mistake(lambda _: tw.load(tmp_path), FileNotFoundError, r"load: .* but has \[\] of .safetensors, .bin")
    (tmp_path / "model_best.pth.tar").write_bytes(shards("zip")[1])
    assert list(tw.load(tmp_path)) == ["b"]


def test_an_optimizer_refuses_pytorchs_state(cpu):
    state, optimizer = tw.load(written("training")[1])["optimizer"], tw.optim.Adam(tw.nn.Linear(3, 2))
    with pytest.raises(ValueError, match="a PyTorch optimizer's"):
        optimizer.load_state_dict(state)


@pytest.mark.skipif(IN_PAGE, reason="a browser holds uploads where tracemalloc cannot see")
@pytest.mark.parametrize("form", FORMATS)
def test_the_host_holds_one_storage_at_a_time(gpu, tmp_path, form):
    import torch

    (path := tmp_path / "m.pt").write_bytes(torch_save([torch.full((2**20,), float(i)) for i in range(8)], form))
    tw.load(shards(form)[0])
    loaded, peak = with_peak(lambda: tw.load(path))
    assert peak < 1.5 * 2**22
    assert loaded[7][-1].item() == 7


def with_peak(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMATS)
def test_every_truncation_is_an_error(cpu, form):
    data = written("bare", form)[1]
    for length in range(1, len(data)):
        with pytest.raises(ValueError, match=r"load: .* is (a )?truncated"):
            tw.load(data[:length])


def test_damage_to_an_archive_never_changes_a_tensor(cpu):
    want, data = written("bare")
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        try:
            assert plain(tw.load(damaged)) == want
        except ValueError as error:
            assert str(error).startswith("load: ")


@pytest.mark.parametrize("name", ["views", "numpys_data", "sparse_tensors"])
def test_a_damaged_byte_is_read_or_reported(cpu, name):
    check_damage_is_read_or_reported(written(name, "legacy")[1], places=150)


REFUSED = {
    r"torch.nn.modules.linear.Linear, .* its state_dict\(\)": lambda torch: torch.nn.Linear(1, 1),
    "argparse.Namespace": lambda torch: {"args": argparse.Namespace()},
    "_pytest.outcomes.": lambda torch: [torch.ones(1), Trap()],
    "builtins.set, but": lambda torch: set,
    "torch.bits8": lambda torch: torch.zeros(1, dtype=torch.uint8).view(torch.bits8),
    "a quantized tensor .*dequantize": lambda torch: torch.quantize_per_tensor(torch.ones(1), 1, 0, torch.qint8),
    "a tensor with no elements": lambda torch: torch.ones(1, device="meta"),
    "a sparse tensor of layout 'torch.sparse_bsr'": lambda torch: torch.eye(2).to_sparse_bsr(1),
    "NumPy's data of dtype 'O": lambda torch: np.array([None]),
    "a key or a member": lambda torch: {torch.ones(1): 1},
}


@on_host
def refused(cause):
    import torch

    with warnings.catch_warnings(action="ignore"):
        return [torch_save(REFUSED[cause](torch), form, protocol) for form in FORMATS for protocol in (2, 5)]


@pytest.mark.parametrize("cause", REFUSED)
def test_other_objects_are_refused_by_name(cpu, cause):
    for data in refused(cause):
        pattern = f"load: the data is a PyTorch checkpoint that holds {cause}"
        check_mistake(lambda _, data=data: tw.load(data), ValueError, pattern)


@on_host
def torchscript():
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.jit.save(torch.jit.trace(torch.nn.Identity(), torch.ones(1)), file := io.BytesIO())
    return file.getvalue()


def test_torchscript_is_refused(cpu):
    check_mistake(lambda _: tw.load(torchscript()), ValueError, "load: .* TorchScript archive.*state_dict")


def value(thing):
    """The opcodes that push it."""
    pickler = pickle.Pickler(file := io.BytesIO(), 2)
    pickler.fast = True  # no memo
    pickler.dump(thing)
    return file.getvalue()[2:-1]


def named(name):
    return "c{}\n{}\n".format(*name.rsplit(".", 1)).encode()


def call(name, *arguments):
    return named(name) + b"(" + b"".join(arguments) + b"tR"


def storage(length=4, key="0", rest=b""):
    return (
        b"("
        + value("storage")
        + named("torch.FloatStorage")
        + b"".join(map(value, (key, "cpu", length)))
        + rest
        + b"tQ"
    )


def tensor(shape=(4,), strides=(1,), offset=0, of=None, *more):
    return call(
        "torch._utils._rebuild_tensor_v2", of or storage(), *map(value, (offset, shape, strides, False, None, *more))
    )


def archive(opcodes, compression=zipfile.ZIP_STORED, **entries):
    entries = {"data.pkl": b"\x80\2" + opcodes + b".", "data/0": np.arange(4, dtype="f4").tobytes(), **entries}
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as zipped:
        for name, content in entries.items():
            zipped.writestr(f"m/{name}", content)
    return file.getvalue()


def legacy(opcodes, keys=("0",), count=4):
    parts = [value(0x1950A86A20F9469CFC6C), value(1001), value({}), opcodes, value(list(keys))]
    return (
        b"".join(b"\x80\2" + x + b"." for x in parts) + count.to_bytes(8, "little") + np.arange(4, dtype="f4").tobytes()
    )


def test_the_forms_of_python_2_and_early_pytorch(cpu):
    part = storage(rest=value(("1", 1, 3)))
    old = call("torch._utils._rebuild_tensor", part, value(1), value((2,)), value((1,)))
    parameter = call("torch.nn.parameter.Parameter", old, value(True))
    state = tw.load(legacy(call("collections.OrderedDict", b"((U\2\xc3\xa9" + parameter + b"ll")))
    assert type(state) is collections.OrderedDict and state["é"].tolist() == [2, 3]


DOUBLED = b"2\x86" * 80  # each tuple holds the one before it twice
LONG_LIST = value(list(range(5000))) + b"q\0"
FALSE_FILES = {
    "holds this.s, but": archive(named("this.s")),
    "holds builtins.eval": archive(b"\x8c\x08builtins\x8c\4eval\x93"),
    "holds torch.Size.__class__": archive(b"\x8c\5torch\x8c\x0eSize.__class__\x93"),
    "holds torch.FloatStorage": archive(call("torch.FloatStorage", value(2**40))),
    "holds torch.Tensor": archive(call("torch.Tensor", value(2**40))),
    "holds numpy.ndarray": archive(call("numpy.ndarray", value(2**40))),
    "opcode b'i'": archive(b"(ithis\ns\n"),
    "another encoding": archive(call("_codecs.encode", value("a"), value("idna"))),
    "binary data is of type int": archive(call("builtins.bytearray", value(2**40))),
    "given a state is of type Global": archive(named("torch.Size") + value((None, {"function": None})) + b"b"),
    "given a state is of type DType": archive(named("torch.float32") + value((None, {"name": "x"})) + b"b"),
    "given a state is of type View": archive(tensor() + value([0] * 7) + b"b"),
    "is called is of type str": archive(value("print") + b")R"),
    "is appended to is of type dict": archive(b"}Na"),
    "is given items is of type list": archive(b"]NaK\0Ns"),
    "goes on past the end": archive(b"B\xff\xff\xff\x7f"),
    "goes on past the end.": legacy(b"\x96" + (2**40).to_bytes(8, "little")),
    "goes on past the end..": legacy(b"\x95" + (2**30).to_bytes(8, "little")),
    "Memo value not found": archive(b"Nr\xff\xff\xff\x7fj\xfe\xff\xff\x7f"),
    "shared parts repeat": archive(b")" + DOUBLED),
    "repeats its own parts": archive(b"})" + DOUBLED + b"Ns"),
    "repeats its own parts.": archive(b"\x8f()" + DOUBLED + b"\x90"),
    "repeats its own parts..": archive(LONG_LIST + (call("builtins.frozenset", b"h\0") + b"0") * 500),
    "repeats its own parts...": archive(
        b"}(" + b"".join(value(i * sys.hash_info.modulus) + b"N" for i in range(2000)) + b"u"
    ),
    "repeats its own parts....": archive(b"}(" + value("a" * 10**5) + b"q\0N" + b"h\0N" * 10**4 + b"u"),
    "a shape is of type tuple": archive(call("torch.Size", b")" + DOUBLED)),
    "more than 100 deep": archive(b")" + b"\x85" * 5000),
    "more than 100 deep.": archive(b"()" + b"\x85" * 60 + b"2" + b"\x85" * 60 + b"t"),
    "holds itself": archive(b"]2a"),
    "at most 100 levels": archive(b"})" + b"\x85" * 5000 + b"Ns"),
    "ends at byte 20 of a storage of 16": archive(tensor((5,))),
    "ends at byte 20 of a storage of 16.": archive(tensor(offset=1)),
    "ends at byte 20 of a storage of 16..": archive(tensor((2, 2), (3, 1))),
    "a stride is negative": archive(tensor(strides=(-1,), offset=3)),
    "an offset is negative": archive(tensor(offset=-1)),
    "has the strides": archive(tensor((2, 2))),
    "more than 64 axes": archive(tensor((1,) * 65, (1,) * 65)),
    "no tensor has the shape": archive(tensor((0, 2**62), (1, 1))),
    "would take 4,398,046,511,104 bytes": archive(tensor((2**20, 2**20), (0, 0))),
    "expanded, overlapping": archive(b"(" + b"".join(tensor((2**24 + i,), (0,)) for i in range(50)) + b"t"),
    "would take 1,073,741,824 bytes": archive(
        call("torch._utils._rebuild_tensor_v3", storage(), *map(value, (0, (2**28,), (0,), 0, 0, "float8_e8m0fnu")))
    ),
    "or compressed tensors": archive(
        tensor((2**26 + 2**18,), (0,), of=storage(2**18)), zipfile.ZIP_DEFLATED, **{"data/0": bytes(2**20)}
    ),
    "protocol 0": archive(b"P0\n"),
    "unknown metadata": archive(tensor((4,), (1,), 0, None, {"zero": True})),
    "'0' has 16 bytes for 4,398,046,511,104": archive(tensor(of=storage(2**40))),
    "'1' is missing": archive(tensor(of=storage(key="1"))),
    "has two sizes": archive(storage() + storage(5)),
    "names no storage": archive(b"NQ"),
    "lies outside it": legacy(storage(rest=value(("1", 2, 3)))),
    "is truncated: its pickle describes 4,398": legacy(tensor(of=storage(2**40))),
    "has bytes after its last tensor": legacy(tensor()) * 2,
    "has more before its PyTorch checkpoint": archive(tensor()) + archive(b"N"),
    "has 5 elements in 16 bytes": legacy(tensor(), count=5),
    "its list of storages": legacy(tensor(), keys=()),
    "its byte order is b'middle'": archive(b"N", byteorder=b"middle"),
    "inflates from": archive(b"(" * 2**23, zipfile.ZIP_DEFLATED),
    "two entries have one name": archive(b"N", **{"data\\0": bytes(16)}),
    "has 2 entries named data.pkl": archive(b"N", **{"other/data.pkl": b"N."}),
    "claims 2,147,483,647 bytes": re.sub(rb"(?s)(PK\x01\x02.{20}).{4}", b"\\1\xff\xff\xff\x7f", archive(b"N")),
    "overlaps another entry": re.sub(rb"(?s)(PK\x01\x02.{38}).{4}", b"\\g<1>\0\0\0\0", archive(b"N")),
    "Bad CRC-32": archive(tensor()).replace(np.float32(3).tobytes(), np.float32(4).tobytes()),
    "is a tar archive": b"././@PaxHeader".ljust(1024, b"\0"),
}


@pytest.mark.parametrize("cause", FALSE_FILES)
def test_false_files(cpu, cause):
    data = FALSE_FILES[cause]
    check_mistake(lambda _: tw.load(archive(b"")), ValueError, "load: .* damaged")  # which imports all that we need
    modules = set(sys.modules)
    _, peak = with_peak(lambda: check_mistake(lambda _: tw.load(data), ValueError, f"load: .*{cause}"))
    assert peak < 2**22
    assert set(sys.modules) <= modules


def test_a_registered_extension_is_out_of_reach(cpu):
    copyreg.add_extension("builtins", "print", 240)
    try:
        assert pickle.loads(b"\x82\xf0.") is print  # which puts it in a cache that needs no `find_class`
        check_mistake(lambda _: tw.load(archive(b"\x82\xf0)R")), ValueError, "load: .* opcode")
    finally:
        copyreg.remove_extension("builtins", "print", 240)
