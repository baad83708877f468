"""`save`. Files are replaced atomically, so a reader finds the old checkpoint or the new one, even after a crash."""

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
from tensorweft.io._outline import LazyTensor, lazy_tensor, to_outline
from tensorweft.io._shards import (
    INDEX,
    ShardIndex,
    indexes_beside,
    is_from_save,
    read_index,
    shard_names,
    unused_shards,
)
from tensorweft.ops._shared import check


@op
def save(path: str | os.PathLike[str] | IO[bytes], tree: Any, *, max_shard_size: int | None = None) -> None:
    """Write a pytree of tensors, numbers and strings as safetensors. A module or optimizer counts as its `state_dict`.

    A file is replaced only once the new one is complete. If that fails, the error says where the new one is.
    A path that ends in .npy takes a tensor, and one in .npz a dict.
    With `max_shard_size`, in bytes, shards and an index are written beside `path`. ``load(path)`` finds them.

    >>> import io
    >>> tw.save(file := io.BytesIO(), [tw.ones(2), {"name": "ones"}])
    >>> tw.load(file.getvalue())[1]
    {'name': 'ones'}
    """
    if not isinstance(path, str | os.PathLike):
        if not hasattr(path, "write") or hasattr(path, "encoding") or max_shard_size is not None:
            message = f"path must be a path or, for one shard, a binary file, but got {brief(path)}."
            raise invalid(TypeError, f"{message} Write save(path, tree), and open files with 'wb'.")
        return _write(path, _safetensors.chunks(*to_outline(tree)))
    target = Path(path)
    if target.suffix.lower() in (".npy", ".npz"):
        return _save_for_numpy(target, tree, max_shard_size)
    entries, metadata = to_outline(tree)
    if max_shard_size is not None:
        return _save_shards(target, entries, metadata, check.length(max_shard_size, "max_shard_size"))
    with _replacing(target) as file:
        _write(file, _safetensors.chunks(entries, metadata))
    if (old := _old_index(target)) and (old.save_ids or is_from_save(old)):  # another program's index and shards stay
        _remove_old(target, old, [Path(f"{target}{INDEX}")])


def _write(file: IO[bytes], chunks: Iterable[Any]) -> None:
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest and (count := file.write(rest)) is not None:  # a raw file may take only a part
            rest = rest[count:]
        del chunk, rest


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
    """Yield a temporary file that then replaces `path`. If writing fails, it and the new files `parts` are deleted."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        kind = IsADirectoryError if path.is_dir() else ValueError
        raise invalid(kind, f"{str(path)!r} is not a regular file, so it cannot be replaced. Name a file, or open it.")
    temporary = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.tmp")
    try:
        with _creating(temporary) as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
    except BaseException:
        for each in (temporary, *parts):
            with contextlib.suppress(OSError):
                each.unlink()
        raise
    try:
        temporary.replace(path)
    except OSError as error:
        raise _replace_error(error, path, temporary, "rename the new one") from error


def _replace_error(error: OSError, old: Path, new: Path, remedy: str) -> OSError:
    """The error for a file that cannot be replaced, as happens on Windows while it is open."""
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
    _numpy.check_writable(entries := {name: lazy_tensor(x, name) for name, x in named.items()})
    with _replacing(path) as file:
        _numpy.write_npy(file, *entries.values()) if is_one else _numpy.write_npz(file, entries)


def _save_shards(path: Path, entries: dict[str, LazyTensor], metadata: dict[str, str], limit: int) -> None:
    """Each save gives its shards new names, so the old index stays valid until the new one replaces it."""
    if path.is_dir():
        raise invalid(IsADirectoryError, f"{str(path)!r} is a folder. Name a file in it, such as model.safetensors.")
    shards: list[dict[str, LazyTensor]] = []
    free_bytes = 0
    for name, entry in entries.items():
        if not shards or entry.nbytes > free_bytes:
            shards.append({})
            free_bytes = limit
        shards[-1][name] = entry
        free_bytes -= entry.nbytes
    old, files = _old_index(path), shard_names(path, len(shards))
    index = {
        "metadata": {"total_size": sum(entry.nbytes for entry in entries.values()), **metadata},
        "weight_map": {name: file for file, shard in zip(files, shards, strict=True) for name in shard},
    }
    target = Path(f"{path}{INDEX}")
    for other, each in indexes_beside(target).items() if path.exists() else ():
        if path.name in (each.files or ()):
            message = f"shards would take the place of {str(path)!r}, which {other.name!r} names as a shard of its own."
            raise invalid(FileExistsError, f"{message} Save under another name.")
    with _replacing(target, map(path.with_name, files)) as index_file:
        for name, shard in zip(files, shards, strict=True):
            with _creating(path.with_name(name)) as file:
                _write(file, _safetensors.chunks(shard, {}))
        index_file.write(json.dumps(index, indent=1).encode())
    try:
        path.unlink(missing_ok=True)  # `load` would prefer it to the index
    except OSError as error:
        raise _replace_error(error, path, target, "delete the old one") from error
    if old:
        _remove_old(path, old, [])


def _old_index(path: Path) -> ShardIndex | None:
    try:
        return read_index(target) if (target := Path(f"{path}{INDEX}")).exists() else None
    except OSError:
        return ShardIndex(None, set())


def _remove_old(path: Path, old: ShardIndex, first: list[Path]) -> None:
    """Delete `first`, then the unused shards. The new checkpoint is in place, so a failure is only a warning."""
    undeleted = _delete(first)
    try:
        undeleted += _delete(unused_shards(path, old))
    except OSError as error:
        message = f"save: the checkpoint is saved, but the old shards are kept, since an index may name them ({error})."
        warnings.warn(f"{message} Make that file readable.", RuntimeWarning, user_stacklevel())
    if undeleted:
        message = f"save: the checkpoint is saved, but {undeleted} of the old one could not be deleted."
        warnings.warn(f"{message} Delete them once no program has them open.", RuntimeWarning, user_stacklevel())


def _delete(paths: list[Path]) -> list[str]:
    """Delete the files, and return those that could not be deleted."""
    undeleted = []
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError:
            undeleted.append(str(path))
    return undeleted
