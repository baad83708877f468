"""The safetensors format: the length of a JSON header in 8 bytes, the header, and the elements with no gaps."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tensorweft import _json_text
from tensorweft.engine import dtypes, small_dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import brief
from tensorweft.engine.small_dtypes import SmallDType
from tensorweft.io._outline import LazyTensor
from tensorweft.io._streams import ByteStream
from tensorweft.ops._shared.check import MAX_RANK

_LONGEST_HEADER = 100_000_000  # the format's own limit
_METADATA = "__metadata__"
_CODES = {
    **{each: f"{each.kind.upper()}{8 * each.itemsize}" for each in dtypes.ALL if each is not dtypes.complex128},
    dtypes.bool_: "BOOL",
    dtypes.bfloat16: "BF16",
}
_DTYPES: dict[str, DType | SmallDType] = {
    **{code: dtype for dtype, code in _CODES.items()},
    "F8_E4M3": small_dtypes.E4M3,
    "F8_E4M3FNUZ": small_dtypes.E4M3_UZ,
    "F8_E5M2": small_dtypes.E5M2,
    "F8_E5M2FNUZ": small_dtypes.E5M2_UZ,
    "F8_E8M0": small_dtypes.E8M0,
    "F4": small_dtypes.E2M1,  # packed as PyTorch does. The format does not say how its 6-bit floats are.
}


class TensorInfo(NamedTuple):
    """One tensor in the header. `start` and `stop` are its byte offsets in the data that follows."""

    start: int
    stop: int
    name: str
    dtype: DType | SmallDType
    shape: tuple[int, ...]


def chunks(entries: Mapping[str, LazyTensor], metadata: Mapping[str, str]) -> Iterator[Any]:
    """The file's bytes, a tensor at a time. The widest elements come first, so that all are aligned."""
    order = sorted(entries, key=lambda name: -entries[name].dtype.itemsize)
    header: dict[str, Any] = {**({_METADATA: metadata} if metadata else {}), **dict.fromkeys(entries)}
    end = 0
    for name in order:
        entry, start = entries[name], end
        end += entry.nbytes
        header[name] = {"dtype": _CODES[entry.dtype], "shape": entry.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in order:
        yield np.ascontiguousarray(entries[name].fetch()).reshape(-1).view(np.uint8).data


def parse_json(stream: ByteStream, text: bytes | str, what: str) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a name comes twice")
        return found

    try:
        parsed = _json_text.parse(text, object_pairs_hook=without_repeats)
    except ValueError as error:
        raise stream.bad_file(f"has {what} that is not sound JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise stream.bad_file(f"has {what} that is no JSON object, but {brief(parsed)}")
    return parsed


async def read_header(stream: ByteStream) -> tuple[list[TensorInfo], dict[str, Any]]:
    """The tensors, in the header's order, and the metadata. Offsets are checked against each other and the file."""
    length = int.from_bytes((await stream.read(8, "the header's length")).tobytes(), "little")
    if length > _LONGEST_HEADER:
        raise stream.bad_file(f"claims a header of {length:,} bytes, but safetensors allows {_LONGEST_HEADER:,}")
    header = parse_json(stream, (await stream.read(length, "the header")).tobytes(), "a header")
    metadata = header.pop(_METADATA, None)
    infos = [_tensor_info(stream, name, fields) for name, fields in header.items()]
    end = 0
    for info in sorted(infos):
        if info.start != end:
            problem = "overlaps the tensor before it" if info.start < end else "leaves a gap"
            raise stream.bad_file(f"has a false header: {info.name!r} starts at byte {info.start:,}, which {problem}")
        end = info.stop
    if stream.size is not None and (end := stream.position + end) != stream.size:
        problem = "is truncated" if stream.size < end else "has bytes after its last tensor"
        raise stream.bad_file(f"{problem}: its header describes {end:,} bytes, but there are {stream.size:,}")
    return infos, metadata if isinstance(metadata, dict) else {}


def _are_counts(values: Any) -> TypeGuard[list[int]]:
    return isinstance(values, list) and all(type(each) is int and each >= 0 for each in values)


def _tensor_info(stream: ByteStream, name: str, fields: Any) -> TensorInfo:
    code, shape, offsets = map((fields if isinstance(fields, dict) else {}).get, ("dtype", "shape", "data_offsets"))
    if not (isinstance(code, str) and _are_counts(shape) and _are_counts(offsets) and len(offsets) == 2):
        raise stream.bad_file(
            f"has a false header: {name!r} needs a dtype, a shape and two offsets, not {brief(fields)}"
        )
    if code not in _DTYPES:
        remedy = f"Convert it to one of {', '.join(_DTYPES)}."
        raise stream.bad_file(f"holds {name!r} as {brief(code)}, which is no dtype of tensorweft", remedy)
    dtype = _DTYPES[code]
    holder, bits = (dtype.holder, dtype.bits) if isinstance(dtype, SmallDType) else (dtype, 8 * dtype.itemsize)
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) * holder.itemsize >= 2**63:
        raise stream.bad_file(f"has a false header: no tensor has the shape {brief(shape)} of {name!r}")
    expected, odd = divmod(math.prod(shape) * bits, 8)
    if odd or expected != offsets[1] - offsets[0]:
        size = f"{expected:,} bytes and {odd} bits" if odd else f"{expected:,} bytes"
        problem = f"{name!r} (shape {tuple(shape)} of {code}) takes {size}, but its offsets are {offsets}"
        raise stream.bad_file(f"has a false header: {problem}")
    return TensorInfo(offsets[0], offsets[1], name, dtype, tuple(shape))


async def read_array(stream: ByteStream, info: TensorInfo) -> NDArray[Any]:
    data = await stream.read(info.stop - info.start, f"the tensor {info.name!r}")
    if isinstance(info.dtype, SmallDType):
        return info.dtype.decode(data, math.prod(info.shape)).reshape(info.shape)
    return (data != 0 if info.dtype is dtypes.bool_ else data.view(info.dtype._stored)).reshape(info.shape)
