"""Zip archives, which NumPy and PyTorch both write."""

import contextlib
import os
import zipfile
import zlib
from collections.abc import AsyncIterator, Iterator

from tensorweft.io._streams import ByteStream, FileStream

ZIP_MAGIC = b"PK\x03\x04", b"PK\x05\x06"
_MAX_DEFLATE_RATIO = 1032  # deflate's highest compression ratio


@contextlib.asynccontextmanager
async def open_archive(stream: ByteStream) -> AsyncIterator[zipfile.ZipFile]:
    """Open a zip archive and validate its entries' sizes. Damage that shows within the block becomes a ValueError."""
    file = await stream.seekable()
    try:
        start, size = file.tell(), file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file) as archive:
            _check_entries(archive.infolist(), size)
            # zipfile reads the last of several archives. So does NumPy, but PyTorch does not.
            if is_torch_archive(archive) and min(entry.header_offset for entry in archive.infolist()) > start:
                raise stream.bad_file("has more before its PyTorch checkpoint", "Call torch.save once for each file.")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, UnicodeError) as error:
        if hasattr(error, "_unprefixed"):  # our own error about the elements, so the archive is not at fault
            raise
        raise stream.bad_file(f"is a truncated or damaged zip archive ({error})") from None


def is_torch_archive(archive: zipfile.ZipFile) -> bool:
    return any(name.endswith(".pkl") for name in archive.namelist())


def _check_entries(entries: list[zipfile.ZipInfo], size: int) -> None:
    end = 0
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        if entry.header_offset < end or (end := entry.header_offset + entry.compress_size) > size:
            raise zipfile.BadZipFile(f"{entry.filename!r} overlaps another entry, or lies outside the file")
        if entry.flag_bits & 1:
            raise zipfile.BadZipFile(f"{entry.filename!r} is encrypted")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile(f"{entry.filename!r} is compressed by a method other than deflate")
        if entry.file_size > entry.compress_size * (_MAX_DEFLATE_RATIO if entry.compress_type else 1):
            raise zipfile.BadZipFile(f"{entry.filename!r} claims {entry.file_size:,} bytes in {entry.compress_size:,}")


@contextlib.contextmanager
def open_entry(stream: ByteStream, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[ByteStream]:
    """A stream of one entry's bytes. Reading it advances the progress of `stream`."""
    start = stream.position

    def progress(done: int, _: int | None) -> None:
        stream.advance_to(start + done * entry.compress_size // entry.file_size)

    with archive.open(entry) as member:
        part = FileStream(member, f"{entry.filename!r} in {stream.name}", progress)
        part.size = None if entry.compress_type else entry.file_size  # only inflating shows whether that is true
        yield part
