"""Writing a tree so that a reader, or a crash, finds either the old checkpoint or the new."""

import contextlib
import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensorweft.engine.errors import brief, invalid, user_stacklevel
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor
from tensorweft.io import _numpy, _safetensors
from tensorweft.io._outline import Entry, entry_of, take_apart
from tensorweft.io._shards import INDEX, Index, indexes_beside, is_ours, read_index, shard_names, unused_shards
from tensorweft.ops._shared import check


@op
def save(path: str | os.PathLike[str] | IO[bytes], tree: Any, *, max_shard_size: int | None = None) -> None:
    """Write a tree of tensors, numbers and strings as safetensors. A module or an optimizer counts as its `state_dict`.

    A file is replaced only once the new one is whole; if it cannot be, the error says where the new one is kept.
    A path that ends in .npy takes a tensor, and one in .npz a dict.
    With `max_shard_size`, in bytes, shards and an index are written beside `path`, under whose name `load` finds them.

    >>> import io
    >>> tw.save(file := io.BytesIO(), [tw.ones(2), {"name": "ones"}])
    >>> tw.load(file.getvalue())[1]
    {'name': 'ones'}
    """
    if not isinstance(path, str | os.PathLike):
        if not hasattr(path, "write") or hasattr(path, "encoding") or max_shard_size is not None:
            message = f"path must be a path or, for one shard, a binary file, but got {brief(path)}."
            raise invalid(TypeError, f"{message} Write save(path, tree), and open files with 'wb'.")
        return _write(path, _safetensors.pieces(*take_apart(tree)))
    place = Path(path)
    if place.suffix.lower() in (".npy", ".npz"):
        return _save_for_numpy(place, tree, max_shard_size)
    entries, metadata = take_apart(tree)
    if max_shard_size is not None:
        return _save_shards(place, entries, metadata, check.length(max_shard_size, "max_shard_size"))
    with _replacing(place) as file:
        _write(file, _safetensors.pieces(entries, metadata))
    if (old := _old_index(place)) and (old.saves or is_ours(old)):  # another program's stays, with its shards
        _remove_old(place, old, [Path(f"{place}{INDEX}")])


def _write(file: IO[bytes], pieces: Iterable[Any]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest and (count := file.write(rest)) is not None:  # a raw file may take only a part
            rest = rest[count:]
        del piece, rest


@contextlib.contextmanager
def _creating(path: Path) -> Iterator[IO[bytes]]:
    if not path.parent.is_dir():
        raise invalid(FileNotFoundError, f"there is no folder {str(path.parent)!r}. Make it first.")
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _replacing(path: Path, parts: Iterable[Path] = ()) -> Iterator[IO[bytes]]:
    """`parts` are the new files that this one refers to. They go if it is not written to its end."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        kind = IsADirectoryError if path.is_dir() else ValueError
        raise invalid(kind, f"{str(path)!r} is not a regular file, so it cannot be replaced. Name a file, or open it.")
    draft = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.tmp")
    try:
        with _creating(draft) as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
    except BaseException:
        for each in (draft, *parts):
            with contextlib.suppress(OSError):
                each.unlink()
        raise
    try:
        draft.replace(path)
    except OSError as error:
        raise _held(error, path, draft, "rename the new one") from error


def _held(error: OSError, old: Path, new: Path, remedy: str) -> OSError:
    """Windows neither replaces nor deletes a file that is open."""
    message = f"{str(old)!r} could not be replaced ({error.strerror or error}), so the new checkpoint is kept as"
    return invalid(type(error), f"{message} {str(new)!r}. Close any program that has the old one open, and {remedy}.")


def _save_for_numpy(path: Path, tree: Any, max_shard_size: int | None) -> None:
    is_one, tree = path.suffix.lower() == ".npy", tree.state_dict() if hasattr(tree, "state_dict") else tree
    named = {"the tensor": tree} if is_one else tree
    is_flat = isinstance(named, dict) and all(
        isinstance(name, str) and isinstance(x, Tensor | np.ndarray | np.generic) for name, x in named.items()
    )
    if not is_flat or max_shard_size is not None:
        rule = "a .npy holds one tensor" if is_one else "a .npz holds a dict from names to tensors"
        raise invalid(TypeError, f"{rule}, in one shard, but got {brief(tree)}. Save it as .safetensors.")
    _numpy.check_writable(entries := {name: entry_of(x, name) for name, x in named.items()})
    with _replacing(path) as file:
        _numpy.write_npy(file, *entries.values()) if is_one else _numpy.write_npz(file, entries)


def _save_shards(path: Path, entries: dict[str, Entry], metadata: dict[str, str], limit: int) -> None:
    """Each save's shards have names of their own, so the old index stays true until the new one replaces it."""
    if path.is_dir():
        raise invalid(IsADirectoryError, f"{str(path)!r} is a folder. Name a file in it, such as model.safetensors.")
    shards: list[dict[str, Entry]] = []
    room = 0
    for name, entry in entries.items():
        if not shards or entry.nbytes > room:
            shards.append({})
            room = limit
        shards[-1][name] = entry
        room -= entry.nbytes
    old, files = _old_index(path), shard_names(path, len(shards))
    index = {
        "metadata": {"total_size": sum(entry.nbytes for entry in entries.values()), **metadata},
        "weight_map": {name: file for file, shard in zip(files, shards, strict=True) for name in shard},
    }
    place = Path(f"{path}{INDEX}")
    for other, each in indexes_beside(place).items() if path.exists() else ():
        if path.name in (each.files or ()):
            message = f"shards would take the place of {str(path)!r}, which {other.name!r} names as a shard of its own."
            raise invalid(FileExistsError, f"{message} Save under another name.")
    with _replacing(place, map(path.with_name, files)) as index_file:
        for name, shard in zip(files, shards, strict=True):
            with _creating(path.with_name(name)) as file:
                _write(file, _safetensors.pieces(shard, {}))
        index_file.write(json.dumps(index, indent=1).encode())
    try:
        path.unlink(missing_ok=True)  # `load` would prefer it to the index
    except OSError as error:
        raise _held(error, path, place, "delete the old one") from error
    if old:
        _remove_old(path, old, [])


def _old_index(path: Path) -> Index | None:
    try:
        return read_index(place) if (place := Path(f"{path}{INDEX}")).exists() else None
    except OSError:
        return Index(None, set())


def _remove_old(path: Path, old: Index, first: list[Path]) -> None:
    """Delete `first`, then the unused shards. The new checkpoint is in place, so what stays is no reason to fail."""
    stuck = _delete(first)
    try:
        stuck += _delete(unused_shards(path, old))
    except OSError as error:
        message = f"save: the checkpoint is saved, but the old shards are kept, since an index may name them ({error})."
        warnings.warn(f"{message} Make that file readable.", RuntimeWarning, user_stacklevel())
    if stuck:
        message = f"save: the checkpoint is saved, but {stuck} of the old one could not be deleted."
        warnings.warn(f"{message} Delete them once no program has them open.", RuntimeWarning, user_stacklevel())


def _delete(paths: list[Path]) -> list[str]:
    """It gives those that could not be."""
    stuck = []
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError:
            stuck.append(str(path))
    return stuck
