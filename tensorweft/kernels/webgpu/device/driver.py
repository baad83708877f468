"""The interface of a driver. Buffers, pipelines and bind groups are handles that only their driver understands."""

import enum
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
"""Returns the nanoseconds at which each dispatch of a batch began and ended, or None. It waits if it can."""

BindingRange: TypeAlias = tuple[Any, int, int]
"""A buffer, and the offset and size of the bytes to bind."""


NOT_OF_THIS_DEVICE = "which is no GPUBuffer of this GPU device. Make it on to_primitive(x).device."
_STORAGE_AND_COPY_SOURCE = 0x80 | 0x4


class Limits(NamedTuple):
    buffer_size: int
    binding_size: int
    bindings: int
    """The most storage buffers in one shader."""
    workgroups: int
    """The most workgroups in one dispatch, along x."""
    workgroup_bytes: int = 16384
    """The most workgroup memory in one shader. The default is what WebGPU promises."""


class Float16Support(enum.IntEnum):
    """The float16 conversions that an adapter does exactly. Each level includes those before it."""

    NONE = 0
    UNPACKS = 1
    """`unpack2x16float`, which needs no extension."""
    STORES = 2
    """Loading an `f16`, and storing one from an `f32` that needs no rounding."""
    ROUNDS = 3
    """Rounding any `f32` to an `f16`."""


class MatrixUnit(NamedTuple):
    """A size of matrix product that a subgroup computes in one instruction, with sums in f32."""

    factors: str
    """The WGSL type of the factors' elements."""
    rows: int
    columns: int
    k: int
    widest_subgroup: int


def check_copy_source(size: int, usage: int, map_state: str, needed: int) -> None:
    """Raise if a user's buffer cannot be copied from. Both wgpu and browsers would report that too late."""
    if size < needed or ~usage & _STORAGE_AND_COPY_SOURCE or map_state != "unmapped":
        message = f"the buffer must be unmapped, with usage STORAGE | COPY_SRC and at least {needed:,} bytes"
        raise invalid(ValueError, f"{message}, but is {map_state}, with usage {usage:#x} and {size:,}. Make it so.")


class CompilationMessage(NamedTuple):
    """Why a shader does not compile."""

    message: str
    positions: list[tuple[int, int]]
    """The line and column, from 1, of each position that it points at."""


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
    """A WebGPU device. Its methods are called under the GpuContext's lock, so none may suspend Python in a page."""

    description: str
    identity: str
    """The adapter, and the versions of what compiles shaders for it."""
    vendor: str
    """Words in lower case, among them the maker's name."""
    is_software: bool
    has_int64: bool
    """Whether shaders may use `u64`, which is an extension of native wgpu."""
    has_packed_dot: bool
    """Whether shaders may use `dot4I8Packed`."""
    has_timestamps: bool
    narrowest_subgroup: int
    extensions: dict[str, str]
    """Maps each of "f16", "subgroups" and "matrices" that it has to the directives that enable it in a shader."""
    float16: Float16Support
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
        """Clear the failure behind a DroppedWorkError, and return the buffers that have been written since it."""

    def compile(self, source: str, writable: tuple[bool, ...]) -> Any:
        """A pipeline for entry point `main`. Binding 0 is the uniforms; `writable` describes the storage after it."""

    def diagnose(
        self, source: str, writable: tuple[bool, ...], explain: Callable[[CompilationMessage], str]
    ) -> Callable[[], CompilationMessage | None]:
        """Try to compile a shader, and return a function that waits for the error, if any. Call that with no lock.

        If the function cannot wait it returns None. A read that later fails because of the shader then has the message
        from `explain`.
        """

    def bind(self, writable: tuple[bool, ...], ranges: Sequence[BindingRange]) -> Any:
        """A bind group for every pipeline with the same `writable`."""

    def submit(self, batch: list[Dispatch], uniforms: bytearray) -> None:
        """Run the dispatches in order. Empty `batch` as it is queued, so that an interrupt cannot make it run twice."""

    def submit_timed(self, batch: list[Dispatch], uniforms: bytearray) -> Timestamps:
        """Like `submit`, with a timed compute pass for each dispatch. It needs `has_timestamps`."""

    def drain(self) -> bool:
        """Block until all submitted work has finished. False where there is no way to wait.

        It is called between batches. Work that was dropped raises DroppedWorkError, here or at the next read.
        """

    def expose(self, buffer: Any) -> tuple[Any, Any]:
        """The platform's own objects for a buffer and the device."""

    def copy_from(self, foreign: Any, buffer: Any, size: int) -> None:
        """Copy the start of a user's GPUBuffer, after all submitted work. Raises if it cannot be copied from."""

    def load_tuning(self) -> str | None:
        """The text that `save_tuning` last stored for this identity, in any process. It may have been damaged since."""

    def save_tuning(self, text: str) -> None:
        """Replace the stored text atomically. This waits, so call it with no lock held. May raise OSError."""

    def abandon(self) -> None:
        """Called in a forked child, which will make no other call, and must be able to exit."""


class PageDriver(Driver, Protocol):
    """What a driver in a browser adds. Pixels are RGBA bytes, and move after all submitted work."""

    can_draw: bool

    def draw(self, buffer: Any, width: int, height: int, context: Any) -> None:
        """Draw on a canvas's 2D context. May raise DroppedWorkError."""

    def capture(self, source: Any, width: int, height: int, buffer: Any, pitch: int) -> bool:
        """Copy an image to rows `pitch` bytes apart. False if WebGPU does not take this source."""
