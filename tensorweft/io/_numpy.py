"""NumPy's .npy and .npz formats. Pickled objects in them are refused."""

import io
import math
import zipfile
from collections.abc import Callable, Mapping
from tokenize import TokenError
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from tensorweft.engine import dtypes
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.io._archives import open_entry
from tensorweft.io._outline import LazyTensor
from tensorweft.io._streams import ByteStream

NPY_MAGIC = b"\x93NUMPY"


async def read_npy(stream: ByteStream) -> NDArray[Any]:
    start = (await stream.read(8, "the magic number")).tobytes()
    if not start.startswith(NPY_MAGIC) or start[6] not in (1, 2, 3):
        raise stream.bad_file(f"is no .npy of version 1 to 3: it starts with {start!r}")
    length = (await stream.read(2 if start[6] == 1 else 4, "the header's length")).tobytes()
    header = io.BytesIO(length + (await stream.read(int.from_bytes(length, "little"), "the header")).tobytes())
    try:
        shape, is_fortran, dtype = (npy.read_array_header_1_0 if start[6] == 1 else npy.read_array_header_2_0)(header)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError) as error:
        raise stream.bad_file(f"has a false header ({str(error)[:200]})") from None
    if dtype.hasobject:
        raise stream.bad_file("holds pickled Python objects, which could run code", "Save it as arrays of numbers.")
    if dtype.names or (native := dtype.newbyteorder("=")) not in dtypes.BY_STORED:
        raise stream.bad_file(f"holds {dtype}, which is no dtype of tensorweft", "Read it with NumPy, and convert it.")
    if min(shape, default=0) < 0:
        raise stream.bad_file(f"has a false header, with the shape {shape}")
    data = await stream.read(math.prod(shape) * dtype.itemsize, f"the array of shape {shape}")
    if not await stream.is_at_end():
        raise stream.bad_file(
            f"has bytes after its array of shape {shape}", "If it holds several, read them with NumPy."
        )
    array = data != 0 if dtype.kind == "b" else data.view(dtype).astype(native, copy=False)
    return array.reshape(shape, order="F" if is_fortran else "C")


async def read_npz(
    stream: ByteStream, archive: zipfile.ZipFile, to_tensor: Callable[[NDArray[Any]], Tensor]
) -> dict[str, Tensor]:
    tensors, names = {}, archive.namelist()
    if names and not any(name.endswith(".npy") for name in names):
        problem = f"is a zip archive, but no .npz or file of torch.save: it has {brief(names)}"
        raise stream.bad_file(problem, "Unpack it, or in PyTorch save the model's state_dict().")
    for entry in archive.infolist():
        with open_entry(stream, archive, entry) as part:
            tensors[entry.filename.removesuffix(".npy")] = to_tensor(await read_npy(part))
    stream.advance_to(stream.size or 0)
    return tensors


def check_writable(entries: Mapping[str, LazyTensor]) -> None:
    for name, entry in entries.items():
        if entry.dtype is dtypes.bfloat16:
            raise invalid(TypeError, f"NumPy's files have no bfloat16, which {name!r} is. Save it as safetensors.")


def write_npy(file: IO[bytes], entry: LazyTensor) -> None:
    npy.write_array(file, entry.fetch(), allow_pickle=False)


def write_npz(file: IO[bytes], entries: Mapping[str, LazyTensor]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, entry in entries.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_npy(member, entry)
