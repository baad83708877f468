"""The files of sharded checkpoints in a folder: which to load, and which no index needs any more."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from tensorweft import _json_text
from tensorweft.engine.errors import brief, invalid

INDEX = ".index.json"
_SHARD = re.compile(r"\d-of-(\d+)")
_OWN_SHARD = re.compile(r"-\d{5}-of-\d{5}-([0-9a-f]{8})")
"""Matches the names of the shards that `save` writes. The group is the *save id*, which one call's shards share."""
_FORMATS = {"model.safetensors": (".safetensors",), "pytorch_model.bin": (".bin", ".pt", ".pth", ".pth.tar", ".ckpt")}
"""For each format its usual file name and its suffixes, in the order in which a folder is searched."""
_NO_WEIGHTS = re.compile(r"(training_args|optimizer|scheduler|scaler|sampler|rng_state)(_\d+)?\.(bin|pth?)")
"""What Hugging Face's trainer and Accelerate leave beside a model."""
_LONGEST_INDEX = 100_000_000  # bytes, as for the header of a safetensors file


def shard_names(path: Path, count: int) -> list[str]:
    suffix = os.urandom(4).hex()
    return [f"{path.stem}-{i + 1:05}-of-{count:05}-{suffix}{path.suffix}" for i in range(count)]


class ShardIndex(NamedTuple):
    files: set[str] | None
    """The shards that it names, or None if it is damaged."""
    save_ids: set[str]
    """The save ids that occur in its text, even if it is damaged."""


def read_index(path: Path) -> ShardIndex:
    """Read a file as an index, whatever it has been renamed to. One that is not an index names no shards."""
    text = b""
    if path.is_file() and path.stat().st_size <= _LONGEST_INDEX:
        with path.open("rb") as file:
            start = file.read(128)
            if ".json" in path.name or start.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith(b"{"):
                text = start + file.read()
    save_ids = set(_OWN_SHARD.findall(text.replace(b"\0", b"").decode("latin-1")))  # the zeros are UTF-16's
    try:
        return ShardIndex({*map(str, _json_text.parse(text)["weight_map"].values())}, save_ids)
    except (ValueError, LookupError, TypeError, AttributeError):
        return ShardIndex(None if path.name.endswith(INDEX) else set(), save_ids)


def indexes_beside(path: Path) -> dict[Path, ShardIndex]:
    """`read_index` of each other file in the folder. It raises OSError if a likely index cannot be read."""
    found = {}
    for each in path.parent.iterdir():
        try:
            if each.name != path.name:
                found[each] = read_index(each)
        except OSError:
            if ".json" in each.name and each.exists():
                raise
    return found


def is_from_save(index: ShardIndex) -> bool:
    return index.files is not None and all(map(_OWN_SHARD.search, index.files))


def unused_shards(path: Path, replaced: ShardIndex) -> list[Path]:
    """The shards that `save` wrote for `path` or for the index that it has `replaced`, and that no index names."""
    indexes = indexes_beside(path).values()
    needed = set().union(*(index.save_ids for index in indexes))
    own = re.compile(re.escape(path.stem) + _OWN_SHARD.pattern + re.escape(path.suffix))
    all_readable = all(index.files is not None for index in indexes)  # a damaged index may need any shard
    return [
        each
        for each in sorted(path.parent.iterdir())
        if (save_ids := _OWN_SHARD.findall(each.name)) and save_ids[-1] not in needed
        if each.name in (replaced.files or ()) or (all_readable and own.fullmatch(each.name))
    ]


def checkpoint_at(path: str | os.PathLike[str]) -> Path:
    """The file that a folder or the name of a sharded checkpoint stands for."""
    if (given := Path(path)).is_dir():
        return _checkpoint_in(given)
    index = Path(f"{given}{INDEX}")
    return index if index.exists() and not given.exists() else given


def _checkpoint_in(folder: Path) -> Path:
    found: list[Path] = []
    for usual, suffixes in _FORMATS.items():
        found = [each for name in (usual, f"{usual}{INDEX}") if (each := folder / name).exists()][:1]
        if found := found or _checkpoints(folder, suffixes):
            break
    if len(found) != 1:
        message = f"the folder {str(folder)!r} must hold one checkpoint, but has {brief([x.name for x in found])}"
        known = ", ".join(suffix for suffixes in _FORMATS.values() for suffix in suffixes)
        raise invalid(ValueError if found else FileNotFoundError, f"{message} of {known}. Name the file.")
    return found[0]


def _checkpoints(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    indexes = sorted(x for suffix in suffixes for x in folder.glob(f"*{suffix}{INDEX}"))
    named = set().union(*(read_index(each).files or () for each in indexes))
    files = sorted(x for suffix in suffixes for x in folder.glob(f"*{suffix}") if x.name not in named)
    files = [x for x in files if not _NO_WEIGHTS.fullmatch(x.name)]
    files = [x for x in files if not (indexes and _OWN_SHARD.search(x.name))]  # left by a save that was killed
    if not indexes and files and all(map(_needs_index, files)):
        message = f"the folder {str(folder)!r} has the shards {brief([x.name for x in files])}, but not their index"
        remedy = f"Download all the shards and the *{files[0].suffix}{INDEX}. To read one shard alone, name its file."
        raise invalid(ValueError, f"{message}. {remedy}")
    return indexes + files


def _needs_index(file: Path) -> bool:
    """Whether a file is a shard. Even a single one from `save` is, since the outline is in the index."""
    return bool((match := _SHARD.search(file.name)) and (int(match[1]) != 1 or _OWN_SHARD.search(file.name)))
