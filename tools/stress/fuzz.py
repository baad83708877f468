"""Fuzz one of our parsers with atheris. Any input must be accepted, or refused with one of our errors.

Usage: fuzz.py checkpoint|torch|einsum|onnx FOLDER [libFuzzer's options]. The folder keeps the corpus and what fails.
"""

import collections
import functools
import io
import os
import pickle
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import atheris
import numpy as np
from onnx import TensorProto, helper, numpy_helper

with atheris.instrument_imports(include=["tensorweft"], enable_loader_override=False):
    import tensorweft as tw
    import tensorweft.io
    import tensorweft.onnx
    import tensorweft.ops.linalg.einsum
    import tensorweft.sparse

TARGET, FOLDER = sys.argv[1], Path(sys.argv[2]).resolve()
MODEL, OUTSIDE = FOLDER / "model" / "model.onnx", FOLDER / "outside"
SAMPLES = Path(__file__).parents[2] / "tests" / "data"
REFUSALS = ValueError, TypeError, NotImplementedError, MemoryError, FileNotFoundError


def checkpoint_seeds() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in SAMPLES.glob("*.safetensors"))
    for write in (np.save, np.savez, np.savez_compressed):
        write(file := io.BytesIO(), np.eye(2))
        yield file.getvalue()


def checkpoint(data: bytes) -> None:
    tw.load(data)
    tw.load(len(data).to_bytes(8, "little") + data + bytes(8))


@functools.cache
def torch_entries() -> dict[str, bytes]:
    with zipfile.ZipFile(SAMPLES / "torch_zip.pt") as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def torch_seeds() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in SAMPLES.glob("*.pt"))
    yield torch_entries()["data.pkl"]
    shared = [(1, "a"), {2.5: None}, {b"b"}, frozenset([2**70]), bytearray(1), collections.OrderedDict(a=True)]
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        yield pickle.dumps([shared, shared], protocol)
        yield pickle.dumps([np.ones((2, 1, 2), ">f2").transpose(1, 2, 0), np.int8(1)], protocol)


def torch(data: bytes) -> None:
    """Load `data` as a file, and as the pickle in a valid archive, since checksums would reject a mutated archive."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in {**torch_entries(), "data.pkl": data}.items():
            archive.writestr(f"archive/{name}", content)
    for source in (data, file.getvalue()):
        try:
            tw.load(source)
        except ValueError as error:
            if not str(error).startswith("load: "):
                raise
        except REFUSALS as error:
            raise AssertionError("damage must be a ValueError") from error


def einsum_seeds() -> Iterator[bytes]:
    yield from (b"ij,jk->ik", b"ii", b"...i,...i->...", b"a b, Bc ,c...", b"ij->")


def einsum(data: bytes) -> None:
    """Any subscripts that NumPy accepts, we must accept with the same result."""
    text = data.decode("utf-8", "replace").replace("\0", "?")  # at which NumPy stops reading
    arrays = [np.arange(4.0).reshape(2, 2) + i for i in range(min(text.count(",") + 1, 6))]
    try:
        want = np.einsum(text, *arrays)
    except ValueError:
        tw.einsum(text, *arrays)
        return
    try:
        np.testing.assert_array_equal(tw.einsum(text, *arrays), want)
    except REFUSALS as error:
        raise AssertionError(f"NumPy takes {text!r}") from error


def onnx_seeds() -> Iterator[bytes]:
    MODEL.parent.mkdir(exist_ok=True)
    for path in (MODEL.with_name("w"), OUTSIDE):
        path.write_bytes(bytes(16))
    if not (link := MODEL.with_name("link")).is_symlink():
        link.symlink_to(OUTSIDE)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 2]) for name in "xy")
    branch = helper.make_graph([helper.make_node("Relu", ["h"], ["y"])], "branch", [], [y])
    nodes = [
        helper.make_node("Gemm", ["x", "w"], ["h"], alpha=2.0, transB=1),
        helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.array(True))),
        helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch),
    ]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("my", 1)]
    function = helper.make_function("my", "F", ["x", "w"], ["y"], nodes, opsets)
    for indices in ([0, 3], [[0, 0], [1, 1]]):
        values, at = numpy_helper.from_array(np.ones(2, "f4"), "w"), numpy_helper.from_array(np.array(indices))
        graph = helper.make_graph([helper.make_node("F", ["x", "w"], ["y"], domain="my")], "seed", [x], [y])
        graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, (2, 2)))
        yield helper.make_model(graph, opset_imports=opsets, functions=[function]).SerializeToString()
    for location in (None, "w", "link", "../outside", str(OUTSIDE)):
        w = (
            helper.make_tensor("w", TensorProto.FLOAT, (2, 2), [] if location else [1, 2, 3, 4])
            if not location
            else TensorProto(name="w", data_type=TensorProto.FLOAT, dims=(2, 2), data_location=TensorProto.EXTERNAL)
        )
        for key, value in {"location": location, "offset": "0", "length": "16"}.items() if location else ():
            w.external_data.add(key=key, value=value)
        graph = helper.make_graph(nodes, "seed", [x], [y], [w])
        yield helper.make_model(graph, opset_imports=opsets).SerializeToString()


def onnx(data: bytes) -> None:
    MODEL.write_bytes(data)
    tw.onnx.load(MODEL)


def forbid_the_outside(event: str, arguments: tuple) -> None:
    if event == "open" and isinstance(arguments[0], str | os.PathLike) and Path(arguments[0]).resolve() == OUTSIDE:
        raise AssertionError("a file outside the model's folder was opened")
    if event == "pickle.find_class":
        raise AssertionError(f"{arguments} was imported for a pickle")


def strictly(target: Callable[[bytes], None]) -> Callable[[bytes], None]:
    def run(data: bytes) -> None:
        try:
            target(data)
        except REFUSALS as error:
            if not str(error).startswith(("load: ", "einsum: ", "onnx.load: ")):
                raise

    return run


def main() -> None:
    target, seeds = {
        "checkpoint": (checkpoint, checkpoint_seeds),
        "torch": (torch, torch_seeds),
        "einsum": (einsum, einsum_seeds),
        "onnx": (onnx, onnx_seeds),
    }[TARGET]
    (corpus := FOLDER / TARGET).mkdir(parents=True, exist_ok=True)
    for i, seed in enumerate(seeds()):
        (corpus / f"seed-{i}").write_bytes(seed)
    tw.set_backend("cpu")
    warnings.simplefilter("ignore")
    sys.addaudithook(forbid_the_outside)
    options = [f"-artifact_prefix={FOLDER}/", "-timeout=5", "-rss_limit_mb=2048", *sys.argv[3:]]
    atheris.Setup([sys.argv[0], str(corpus), *options], strictly(target))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
