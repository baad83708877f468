"""The files of sharded checkpoints in a folder: which to load, and which no index needs any more."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from tensorweft import _json_text
from tensorweft.engine.errors import brief, invalid

INDEX = ".index.json"
_SHARD = re.compile(r"\d-of-(\d+)")
_OURS = re.compile(r"-\d{5}-of-\d{5}-([0-9a-f]{8})")
"""The group is the suffix that the shards of one save share."""
_FORMATS = {"model.safetensors": (".safetensors",), "pytorch_model.bin": (".bin", ".pt", ".pth", ".pth.tar", ".ckpt")}
"""The usual name and the suffixes of each, in the order in which a folder is searched."""
_NO_WEIGHTS = re.compile(r"(training_args|optimizer|scheduler|scaler|sampler|rng_state)(_\d+)?\.(bin|pth?)")
"""What Hugging Face's trainer and Accelerate leave beside a model."""
_LONGEST_INDEX = 100_000_000  # bytes, as for the header of a safetensors file


def shard_names(path: Path, count: int) -> list[str]:
    suffix = os.urandom(4).hex()
    return [f"{path.stem}-{i + 1:05}-of-{count:05}-{suffix}{path.suffix}" for i in range(count)]


class Index(NamedTuple):
    files: set[str] | None
    """None if it is damaged."""
    saves: set[str]
    """The suffixes of our shards in its text, which also a damaged one may have."""


def read_index(path: Path) -> Index:
    """What a file names, if it is an index. As for `load`, its contents tell, whatever it has been renamed to."""
    text = b""
    if path.is_file() and path.stat().st_size <= _LONGEST_INDEX:
        with path.open("rb") as file:
            start = file.read(128)
            if ".json" in path.name or start.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith(b"{"):
                text = start + file.read()
    saves = set(_OURS.findall(text.replace(b"\0", b"").decode("latin-1")))  # the zeros are UTF-16's
    try:
        return Index({*map(str, _json_text.parse(text)["weight_map"].values())}, saves)
    except (ValueError, LookupError, TypeError, AttributeError):
        return Index(None if path.name.endswith(INDEX) else set(), saves)


def indexes_beside(path: Path) -> dict[Path, Index]:
    """Of each other file in the folder. It is an OSError if one that looks like an index cannot be read."""
    found = {}
    for each in path.parent.iterdir():
        try:
            if each.name != path.name:
                found[each] = read_index(each)
        except OSError:
            if ".json" in each.name and each.exists():
                raise
    return found


def is_ours(index: Index) -> bool:
    return index.files is not None and all(map(_OURS.search, index.files))


def unused_shards(path: Path, replaced: Index) -> list[Path]:
    """The shards that `save` wrote for `path` or for the index that it has `replaced`, and that no index names."""
    indexes = indexes_beside(path).values()
    needed = set().union(*(index.saves for index in indexes))
    own = re.compile(re.escape(path.stem) + _OURS.pattern + re.escape(path.suffix))
    sweeps = all(index.files is not None for index in indexes)  # else the strays may be a damaged index's
    return [
        each
        for each in sorted(path.parent.iterdir())
        if (saves := _OURS.findall(each.name)) and saves[-1] not in needed
        if each.name in (replaced.files or ()) or (sweeps and own.fullmatch(each.name))
    ]


def checkpoint_at(path: str | os.PathLike[str]) -> Path:
    """The file that a folder or the name of a sharded checkpoint stands for."""
    if (place := Path(path)).is_dir():
        return _checkpoint_in(place)
    index = Path(f"{place}{INDEX}")
    return index if index.exists() and not place.exists() else place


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
    files = [x for x in files if not (indexes and _OURS.search(x.name))]  # left by a save that was killed
    if not indexes and files and all(map(_is_part, files)):
        message = f"the folder {str(folder)!r} has the shards {brief([x.name for x in files])}, but not their index"
        remedy = f"Download all the shards and the *{files[0].suffix}{INDEX}. To read one shard alone, name its file."
        raise invalid(ValueError, f"{message}. {remedy}")
    return indexes + files


def _is_part(file: Path) -> bool:
    """Even the only shard of one of our saves is, since the outline of the tree is in the index."""
    return bool((match := _SHARD.search(file.name)) and (int(match[1]) != 1 or _OURS.search(file.name)))
