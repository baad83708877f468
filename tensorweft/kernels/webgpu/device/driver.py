"""What a WebGPU implementation provides. Buffers, pipelines and bind groups are handles that only it understands."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorweft.engine.errors import invalid

Bytes: TypeAlias = NDArray[np.uint8]

ALIGNMENT = 256
"""Every device accepts bindings, of storage or uniforms, at multiples of this many bytes."""
UNIFORM_BLOCK = 1024
"""The most bytes of uniforms that one dispatch has."""
UNIFORM_ARENA = 256 * 1024
"""The most bytes of uniforms that one batch has."""

MOST_TIMESTAMPS = 4096
"""What WebGPU allows in a query set, and more than twice the dispatches of any batch."""

Dispatch: TypeAlias = tuple[Any, Any, int, int]
"""A pipeline, a bind group, the offset of the uniforms in the batch's arena, and a number of workgroups."""

Timestamps: TypeAlias = Callable[[], Sequence[int] | None]
"""Gives the nanosecond at which each dispatch of a batch began and ended, or None. It waits where it can."""

BindingRange: TypeAlias = tuple[Any, int, int]
"""A buffer, and the offset and size of the bytes to bind."""


NOT_OF_THIS_DEVICE = "which is no GPUBuffer of this GPU device. Make it on to_primitive(x).device."
_STORAGE_AND_COPY_SOURCE = 0x80 | 0x4


class Limits(NamedTuple):
    buffer_size: int
    binding_size: int
    bindings: int
    """Storage buffers in one shader."""
    workgroups: int
    """In one dispatch, along x."""


class MatrixUnit(NamedTuple):
    """The product of matrices that a subgroup computes in one step, with sums in f32."""

    factors: str
    """Their WGSL type."""
    rows: int
    columns: int
    k: int
    widest_subgroup: int


def check_copy_source(size: int, usage: int, map_state: str, needed: int) -> None:
    """For a buffer from outside. Either platform would find these faults too late."""
    if size < needed or ~usage & _STORAGE_AND_COPY_SOURCE or map_state != "unmapped":
        message = f"the buffer must be unmapped, with usage STORAGE | COPY_SRC and at least {needed:,} bytes"
        raise invalid(ValueError, f"{message}, but is {map_state}, with usage {usage:#x} and {size:,}. Make it so.")


class CompilationMessage(NamedTuple):
    """Why a shader does not compile."""

    message: str
    positions: list[tuple[int, int]]
    """Lines and columns, from 1."""


class DroppedWorkError(Exception):
    """Earlier work turns out not to have run. The arguments are the type and message of the error for the user."""


class Readback(Protocol):
    """Bytes on their way to the host. Use one of the two methods, at once, with no lock held.

    Either may raise DroppedWorkError.
    """

    def wait(self) -> Bytes:
        """Block. A platform that cannot raises RuntimeError."""

    async def wait_async(self) -> Bytes: ...


class Driver(Protocol):
    """Calls are made under the GpuContext's lock, so none of them may suspend Python in a page."""

    description: str
    identity: str
    """The adapter, and the versions of what compiles shaders for it."""
    vendor: str
    """Words in lower case, among them the maker's name."""
    is_software: bool
    has_int64: bool
    """Whether shaders may use `u64`, which is an extension of native wgpu."""
    has_timestamps: bool
    narrowest_subgroup: int
    extensions: dict[str, str]
    """Those of "f16", "subgroups" and "matrices" that it has, each with the lines that a shader then starts with."""
    matrix_units: list[MatrixUnit]
    limits: Limits

    @property
    def lost(self) -> bool:
        """Whether the device is known to be gone for good."""

    def create_buffer(self, size: int) -> Any:
        """May raise MemoryError. A browser cannot tell so soon, and drops the work that uses the buffer."""

    def destroy_buffer(self, buffer: Any) -> None:
        """Work that has been submitted still finishes."""

    def write_buffer(self, buffer: Any, data: Bytes) -> None:
        """The write lands after all submitted work, and before the next submission. May raise MemoryError."""

    def read_buffer(self, buffer: Any, offset: int, size: int, *more: BindingRange) -> Readback:
        """The bytes as they are after all submitted work, and after them those of `more`. May raise MemoryError."""

    def acknowledge_failure(self) -> Sequence[Any]:
        """After a DroppedWorkError: the buffers whose contents are in doubt. Later work is judged afresh."""

    def compile(self, source: str, writable: tuple[bool, ...]) -> Any:
        """A pipeline for entry point `main`. Binding 0 is the uniforms; `writable` describes the storage after it."""

    def diagnose(
        self, source: str, writable: tuple[bool, ...], explain: Callable[[CompilationMessage], str]
    ) -> Callable[[], CompilationMessage | None]:
        """Try a shader out. The function returned waits for the answer, and is called with no lock held.

        Where it cannot wait it gives None, and the read that fails because of the shader has the message of `explain`.
        """

    def bind(self, writable: tuple[bool, ...], ranges: Sequence[BindingRange]) -> Any:
        """A bind group for every pipeline with the same `writable`."""

    def submit(self, batch: list[Dispatch], uniforms: bytearray) -> None:
        """Run the dispatches in order. Empty `batch` as it is queued, so that an interrupt cannot make it run twice."""

    def submit_timed(self, batch: list[Dispatch], uniforms: bytearray) -> Timestamps:
        """The same with a pass for each dispatch, if it `has_timestamps`."""

    def drain(self) -> bool:
        """Block until all submitted work has finished. False where there is no way to wait.

        It is called between batches. Work that was dropped raises DroppedWorkError, here or at the next read.
        """

    def expose(self, buffer: Any) -> tuple[Any, Any]:
        """The platform's own objects for a buffer and the device."""

    def copy_from(self, foreign: Any, buffer: Any, size: int) -> None:
        """Copy from the start of one of the platform's buffers, after all submitted work. Raises if that cannot be."""

    def load_tuning(self) -> str | None:
        """The text that `save_tuning` was last given for this identity, in any process, or what has become of it."""

    def save_tuning(self, text: str) -> None:
        """Replace it in one step. This one waits, and is called with no lock held. May raise OSError."""

    def abandon(self) -> None:
        """Called in a forked child, which will make no other call, and must be able to exit."""


class PageDriver(Driver, Protocol):
    """What a driver in a browser adds. Pixels are RGBA bytes, and move after all submitted work."""

    can_draw: bool

    def draw(self, buffer: Any, width: int, height: int, context: Any) -> None:
        """Draw on a canvas's 2D context. May raise DroppedWorkError."""

    def capture(self, source: Any, width: int, height: int, buffer: Any, pitch: int) -> bool:
        """Copy an image to rows `pitch` bytes apart. False if WebGPU does not take this source."""
