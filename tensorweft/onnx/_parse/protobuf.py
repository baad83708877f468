"""A reader of Protocol Buffers' wire format. The `protobuf` package is missing in a page, and would copy weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.errors import invalid

_FIXED_SIZES = {1: 8, 5: 4}


def damaged(reason: str) -> ValueError:
    return invalid(ValueError, f"this is no valid ONNX model: {reason}. Download or export it again.")


class Message:
    """The fields of one message by field number: varints in `numbers`, and others as views of `data` in `payloads`."""

    __slots__ = ("numbers", "payloads")

    def __init__(self, data: memoryview) -> None:
        self.numbers: dict[int, list[int]] = {}
        self.payloads: dict[int, list[memoryview]] = {}
        at, end = 0, len(data)
        while at < end:
            key, at = _varint(data, at)
            if key < 8 or key & 7 not in (0, 1, 2, 5):
                raise damaged("its bytes are not Protocol Buffers")
            size, at = (_FIXED_SIZES[key & 7], at) if key & 1 else _varint(data, at)
            if not key & 7:
                self.numbers.setdefault(key >> 3, []).append(size)
            elif 0 <= size <= end - at:
                self.payloads.setdefault(key >> 3, []).append(data[at : at + size])
                at += size
            else:
                raise damaged(f"it is truncated, for a field takes {size:,} bytes where {end - at:,} are left")

    def number(self, field: int) -> int:
        return self.numbers.get(field, [0])[-1]

    def texts(self, field: int) -> list[str]:
        return [str(each, "utf-8", "replace") for each in self.payloads.get(field, ())]

    def text(self, field: int) -> str:
        return self.texts(field)[-1] if field in self.payloads else ""

    def children(self, field: int) -> list["Message"]:
        return list(map(Message, self.payloads.get(field, ())))

    def child(self, field: int) -> "Message":
        return Message(self.payloads.get(field, [memoryview(b"")])[-1])

    def pairs(self, field: int) -> dict[str, str]:
        return {each.text(1): each.text(2) for each in self.children(field)}

    def joined(self, field: int) -> memoryview:
        """The bytes of a repeated field, which may be packed or not."""
        parts = self.payloads.get(field, [])
        return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))

    def floats(self, field: int) -> list[Any]:
        if len(data := self.joined(field)) % 4:
            raise damaged("a list of floats is cut short")
        return list(np.frombuffer(data, np.float32).tolist())

    def integers(self, field: int) -> NDArray[np.int64]:
        if not len(data := np.frombuffer(self.joined(field), np.uint8)):
            return np.array(self.numbers.get(field, ()), np.int64)
        starts = np.flatnonzero(np.concatenate([[True], data[:-1] < 128]))
        places = np.arange(len(data)) - np.repeat(starts, np.diff(starts, append=len(data)))
        return np.bitwise_or.reduceat((data & 127).astype(np.int64) << 7 * places, starts)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """The varint at `at`, as a signed 64-bit number, and the position after it."""
    number = shift = 0
    while at < len(data) and shift < 70:
        byte, at = data[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return (number + 2**63) % 2**64 - 2**63 if shift > 56 else number, at
        shift += 7
    raise damaged("it is truncated in the middle of a number")
