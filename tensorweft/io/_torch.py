"""What `torch.save` writes: a pickle of a pytree whose tensors are views of storages, and the bytes of each storage.

Since PyTorch 1.6 those are the entries of a zip archive. In the legacy format they follow each other in one file.
All of the pickle is checked before the first storage is read.
"""

import io
import os
import pickle
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.errors import brief
from tensorweft.engine.tensor import Tensor
from tensorweft.io._archives import open_entry
from tensorweft.io._streams import ByteStream, FileStream
from tensorweft.io._torch_objects import GLOBALS, NumpyArray, SparseRecord, StorageRecord, View, storage_of
from tensorweft.io._unpickling import (
    DAMAGE_ERRORS,
    Global,
    RefusedError,
    Unpickler,
    leaves_of,
    not_allowed,
    with_leaves,
)

_MAGIC, _VERSION = 0x1950A86A20F9469CFC6C, 1001

# A small file can describe a huge result. So each limit is a fixed allowance, plus a part that grows with the file.
_SPARE_NODES = 2**24  # nodes of the pytree, plus one for each byte of the pickle
_SPARE_BYTES, _COPIES = 2**28, 8  # bytes of tensors, plus this many times their storages' size in the file
_SPARE_PICKLE, _PICKLE_RATIO = 2**18, 32  # bytes of an inflated pickle, plus this many times its compressed size


def is_pickle(start: bytes) -> bool:
    """Whether a file starts like a pickle. Protocol 1 has no header, so it is recognized by PyTorch's magic number."""
    return bool(re.match(rb"\x80[\2-\5]", start) and any(start[2:8])) or start.startswith(pickle.dumps(_MAGIC, 1)[:9])


class TorchCheckpoint(ABC):
    """A validated pickle. Each subclass knows where its format keeps the storages."""

    tree: Any
    """The unpickled pytree, with records in place of the tensors."""

    def __init__(self, stream: ByteStream) -> None:
        self._stream, self._kind, self._is_big_endian = stream, "a PyTorch checkpoint", False
        self._storages: dict[str, StorageRecord] = {}
        self._views: dict[str, dict[View, None]] = {}
        self._leaves: list[Any] = []

    def _damaged(self, problem: object) -> ValueError:
        return self._stream.bad_file(f"is {self._kind} that is damaged ({str(problem)[:300]})")

    def _refused(self, error: RefusedError) -> ValueError:
        return self._stream.bad_file(f"is {self._kind} that holds {error.args[0]}", error.args[1])

    def _storage(self, pid: Any) -> StorageRecord:
        storage = storage_of(pid)
        if self._storages.setdefault(storage.key, storage).nbytes != storage.nbytes:
            raise ValueError(f"the storage {brief(storage.key)} has two sizes")
        return storage

    def _unpickle(self, file: IO[bytes]) -> Any:
        try:
            return Unpickler(file, GLOBALS, self._storage).load()
        except RefusedError as error:
            raise self._refused(error) from None
        except EOFError:
            raise self._stream.bad_file("is truncated or damaged: its pickle goes on past the end") from None
        except DAMAGE_ERRORS as error:
            raise self._damaged(error) from None

    def _read_tree(self, file: IO[bytes], compressed: int | None = None) -> None:
        """Unpickle and validate the pytree. `compressed` is the total size of an archive's entries."""
        start, self.tree = file.tell(), self._unpickle(file)
        try:
            self._leaves = leaves_of(self.tree, _SPARE_NODES + file.tell() - start)
        except RefusedError as error:
            raise self._refused(error) from None
        for leaf in self._leaves:
            for view in self._views_of(leaf):
                self._views.setdefault(view.key, {})[view] = None
        stored = sum(storage.nbytes for storage in self._storages.values()) if compressed is None else compressed
        wanted = sum(view.nbytes for views in self._views.values() for view in views)
        wanted += sum(view.nbytes for leaf in self._leaves if isinstance(leaf, SparseRecord) for view in leaf.parts)
        if wanted > _SPARE_BYTES + _COPIES * stored:
            problem = f"has expanded, overlapping or compressed tensors that would take {wanted:,} bytes"
            raise self._stream.bad_file(
                f"{problem}, for {stored:,} in the file", "If that is meant, save the clone() of each in PyTorch."
            )

    def _views_of(self, leaf: Any) -> tuple[View, ...]:
        match leaf:
            case View():
                return (leaf,)
            case StorageRecord():
                return (leaf.whole(),)
            case SparseRecord():
                return leaf.parts
            case NumpyArray(array=np.ndarray()):
                return ()
            case NumpyArray():
                raise self._damaged("an array has no elements")
        raise self._refused(not_allowed(leaf.name if isinstance(leaf, Global) else "numpy.dtype"))

    @abstractmethod
    async def _read_storage(self, key: str) -> NDArray[np.uint8]: ...

    async def read(self, to_tensor: Callable[[NDArray[Any]], Tensor]) -> Any:
        """Load the pytree. Tensors that are the same view of one storage, as tied weights are, become one tensor."""
        tensors: dict[View, Tensor] = {}
        arrays: dict[View, NDArray[Any]] = {}
        parts = {view for leaf in self._leaves if isinstance(leaf, SparseRecord) for view in leaf.parts}
        dense = {view for leaf in self._leaves if not isinstance(leaf, SparseRecord) for view in self._views_of(leaf)}
        for key in self._storages:
            if views := self._views.get(key):
                data = await self._read_storage(key)
                for view in views:
                    if view in parts:
                        arrays[view] = view.array(data, self._is_big_endian, False)
                    if view in dense:
                        tensors[view] = to_tensor(view.array(data, self._is_big_endian, len(views) == 1))
                del data  # before the next is read
        self._stream.advance_to(self._stream.size or 0)

        def loaded(leaf: Any) -> Any:
            if isinstance(leaf, SparseRecord):
                return self._sparse(leaf, [arrays[view] for view in leaf.parts], to_tensor)
            if isinstance(leaf, NumpyArray) and leaf.array is not None:
                return leaf.array.tolist() if leaf.array.dtype.kind == "U" else to_tensor(leaf.array)
            return tensors[self._views_of(leaf)[0]]

        return with_leaves(self.tree, {id(leaf): loaded(leaf) for leaf in self._leaves})

    def _sparse(
        self, leaf: SparseRecord, arrays: list[NDArray[Any]], to_tensor: Callable[[NDArray[Any]], Tensor]
    ) -> Any:
        from tensorweft.sparse import IndexedSlices, SparseTensor

        try:
            coordinates, values = leaf.entries(*arrays)
            if values.ndim > 1:
                return IndexedSlices(to_tensor(values.copy()), coordinates[:, 0], leaf.shape)
            return SparseTensor(coordinates, to_tensor(values.copy()), leaf.shape)
        except (ValueError, TypeError, OverflowError) as error:
            problem = f"has a sparse tensor of shape {brief(leaf.shape)} that cannot be made ({error})"
            raise self._stream.bad_file(problem, "Check it in PyTorch.") from None


class ZipCheckpoint(TorchCheckpoint):
    """One folder of any name, with the pytree in data.pkl and each storage in data/<key>."""

    def __init__(self, stream: ByteStream, archive: zipfile.ZipFile) -> None:
        super().__init__(stream)
        self._archive = archive
        entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
        if len(entries) < len(archive.infolist()):
            raise self._damaged("two entries have one name")
        folders = [name.removesuffix("data.pkl") for name in entries if name.rpartition("/")[2] == "data.pkl"]
        if len(folders) != 1:
            problem = f"is a zip archive that has {len(folders)} entries named data.pkl, where torch.save writes one"
            raise stream.bad_file(problem, "Unpack it, or in PyTorch save the model's state_dict().")
        self._entries = {name.removeprefix(folders[0]): x for name, x in entries.items() if name.startswith(folders[0])}
        if "constants.pkl" in self._entries:
            remedy = "In PyTorch, save torch.jit.load(path).state_dict(), or export the model to ONNX."
            raise stream.bad_file("is a TorchScript archive, which is a program", remedy)
        for entry in entries.values():
            archive.open(entry).close()  # which compares the two copies of its name, as no checksum covers those
        if not any(entry.CRC for entry in entries.values()):  # after torch.serialization.set_crc32_options(False)
            for entry in entries.values():
                del entry.CRC
        if "byteorder" in self._entries:
            if (order := self._read_entry("byteorder")) not in (b"little", b"big"):
                raise self._damaged(f"its byte order is {brief(order)}")
            self._is_big_endian = order == b"big"
        self._read_tree(io.BytesIO(self._read_entry("data.pkl")), sum(x.compress_size for x in entries.values()))
        for key, storage in self._storages.items():
            if (found := self._entries.get(f"data/{key}")) is None:
                raise self._damaged(f"the storage {brief(key)} is missing")
            if found.file_size != storage.nbytes:
                raise self._damaged(f"the storage {brief(key)} has {found.file_size:,} bytes for {storage.nbytes:,}")

    def _read_entry(self, name: str) -> bytes:
        entry = self._entries[name]
        if entry.file_size > _SPARE_PICKLE + _PICKLE_RATIO * entry.compress_size:
            problem = f"has a {name} that inflates from {entry.compress_size:,} bytes to {entry.file_size:,}"
            raise self._stream.bad_file(problem, "If that is meant, store it without compression.")
        with self._archive.open(entry) as member:
            return member.read(entry.file_size)  # with no size, it would inflate all that there is

    async def _read_storage(self, key: str) -> NDArray[np.uint8]:
        with open_entry(self._stream, self._archive, self._entries[f"data/{key}"]) as part:
            return await part.read(self._storages[key].nbytes, "the storage")


class LegacyCheckpoint(TorchCheckpoint):
    """Five pickles: a magic number, a version, facts about the machine, the pytree, and the order of the storages.

    Each storage follows, after its number of elements in 8 bytes. All is little-endian, with no checksum.
    """

    def __init__(self, stream: ByteStream, file: IO[bytes]) -> None:
        super().__init__(stream)
        self._file, kind, self._kind, start = file, self._kind, "a pickle", file.tell()
        if self._unpickle(file) != _MAGIC:
            raise stream.bad_file("is a pickle that torch.save did not write", "Save it with torch.save or tw.save.")
        self._kind = kind
        if self._unpickle(file) != _VERSION:
            raise self._damaged(f"its version is not {_VERSION}")
        self._unpickle(file)
        self._read_tree(file)
        keys = self._unpickle(file)
        if not (
            type(keys) is list and all(type(key) is str for key in keys) and sorted(keys) == sorted(self._storages)
        ):
            raise self._damaged("its list of storages is not that of its tensors")
        self._storages = {key: self._storages[key] for key in keys}
        self._starts, end, size = {}, file.tell(), file.seek(0, os.SEEK_END)
        for key in keys:
            self._starts[key], end = end + 8, end + 8 + self._storages[key].nbytes
        if end != size:
            problem = "is truncated" if size < end else "has bytes after its last tensor"
            raise stream.bad_file(
                f"{problem}: its pickle describes {end - start:,} bytes, but there are {size - start:,}"
            )
        for key, storage in self._storages.items():
            file.seek(self._starts[key] - 8)
            if (count := int.from_bytes(file.read(8), "little")) * storage.itemsize != storage.nbytes:
                raise self._damaged(f"the storage {brief(key)} has {count:,} elements in {storage.nbytes:,} bytes")

    async def _read_storage(self, key: str) -> NDArray[np.uint8]:
        stream, start = self._stream, self._stream.position
        self._file.seek(self._starts[key])
        part = FileStream(self._file, stream.name, lambda done, _: stream.advance_to(start + done))
        return await part.read(self._storages[key].nbytes, "a storage")
