"""Which variant of a kernel suits which class of adapter.

The defaults are a fixed table, so a cold start is quick and results repeat. On software adapters barriers and workgroup
memory are slow and registers are plentiful. On real GPUs it is the other way round.
"""

import os
import sys
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.device.driver import Driver, Float16Support, MatrixUnit

VERSION = sys.modules["tensorweft"].__version__

SIDE = 16
"""Tiles along each side of the block that a workgroup computes when it shares its loads."""


class Tile(NamedTuple):
    """The block of a matmul's output that one invocation computes, and how it does so."""

    rows: int
    columns: int
    shared: bool = False
    """Whether 16 by 16 invocations load their operands together, through workgroup memory."""
    in_f16: bool = False
    """Whether a shared tile multiplies and sums each K step in f16, which rounds more and can overflow."""
    unit: MatrixUnit | None = None
    """The matrix unit that does the arithmetic, if any. The tile is then shared, and 4 by 4."""
    lanes: int = 1
    """The lanes of a subgroup whose tiles have the same rows. Each loads a share of a, and gets the rest by shuffles. A
    software adapter pays for every lane's load and little for a shuffle, so this doubles lavapipe's rate."""
    k_vec4s: int = 1
    """The length of a K step, in vec4s, for a tile in registers."""

    def suits(self, a: DType, b: DType) -> bool:
        """Whether this tile may multiply factors of these dtypes. int8 means four of those in a word."""
        if self.lanes > 1:
            return a.kind != "b"
        if self.in_f16 or (self.unit and self.unit.factors == "f16"):
            return a is b is dtypes.float16
        if self.shared and self.rows * self.columns > 16:
            # So many integers spill registers, and with booleans Mesa's compiler for AMD runs out of memory.
            return a.kind == "f" or a is dtypes.int8
        return self.unit is None or a.kind == "f"

    @property
    def is_large(self) -> bool:
        return self.shared or self.rows > 4

    def is_filled_by(self, rows: int, columns: int) -> bool:
        """Whether a matmul has most of the rows and columns that one subgroup of these tiles computes."""
        return min(rows / self.rows, columns / (self.columns * self.lanes)) >= 0.75

    def pads_little(self, rows: int, columns: int) -> bool:
        """Whether whole workgroups of these shared tiles add at most a quarter to a matmul's rows times columns."""
        return (
            4 * (rows + -rows % (SIDE * self.rows)) * (columns + -columns % (SIDE * self.columns)) <= 5 * rows * columns
        )


class Tuning(NamedTuple):
    """The sizes and variants that the kernels use on one adapter."""

    large_tile: Tile
    large_from: tuple[int, int]
    """The least M and N, and the fewest multiply-adds, with which a matmul gets that tile."""
    small_tile: Tile
    small_from: tuple[int, int]
    vector_tiles: tuple[Tile, Tile] | None
    """For a vector times a large matrix: one for a matrix that is contiguous along N, and one for along K. With None,
    such products have a kernel of their own, whose lanes share K."""
    attention_queries: tuple[tuple[int, int], ...]
    """Pairs of a number of queries over all heads, and the queries that each invocation takes from that number on. The
    first pair that applies counts. If none does, an invocation takes one query."""
    full_occupancy: int
    """The invocations that keep the whole adapter busy. A matmul with fewer uses split-K."""
    min_slice_k: int
    """The shortest split-K slice."""
    spans: tuple[tuple[int, int], ...]
    """Pairs of a size, and the consecutive elements that an invocation of an elementwise kernel computes from that size
    on. The first pair that applies counts."""
    elementwise_invocations: int
    """The size of such a kernel's workgroups."""
    transposes_in_tiles: bool
    """Whether its transposed operands go through workgroup memory."""
    indexed_span: int
    """The elements that an invocation of a gather or a scatter moves."""
    reduction_invocations: int
    """The invocations that together reduce a long contiguous axis: one, or a whole workgroup."""
    reduction_chunk: int
    """The elements of that axis that they take in one pass."""
    reduction_columns: int
    """The neighbouring columns of a large array that one invocation reduces."""
    sort_chunk: int | None
    """The elements that one invocation counts and moves in a pass of a radix sort. With None, whole workgroups sort and
    select, in workgroup memory."""
    fft_tile: int
    """The most terms that a workgroup transforms in its memory. With 0 each butterfly takes a pass over the array."""
    segment_chunk: int
    """The entries of a sparse or ragged tensor that one invocation reduces."""
    segment_tiles: tuple[int, ...]
    """The columns that it takes at once: the first of these numbers that suits the operand's width, else one."""
    f16_tile: Tile | None = None
    """If set, float16 matmuls use this in place of the large and the small tile."""
    filling_tiles: tuple[Tile, ...] = ()
    """Shared tiles, the largest first. Of those with few idle rows and columns, a matmul takes the first that keeps the
    whole adapter busy, else half of it, else half with split-K. That is then used in place of the large and the small
    tile."""
    quantized_tile: Tile | None = None
    """The tile for quantized weights in place of one in registers, which dequantizes them again for every few rows."""
    longest_unsplit_k: int = 1024
    """Under jit a K of up to this length is not split, since that takes another dispatch."""
    subgroup_tiles: tuple[tuple[int, Tile], ...] = ()
    """Tiles that share loads within a subgroup, each with the fewest multiply-adds that it needs. The first that a
    matmul fills is used in place of the large and the small tile."""
    direct_filters: int = 31
    """A convolution with up to this many filters in a group has a kernel of its own, in place of the matmul."""
    pads_convolutions: bool = False
    """Whether copying the input into its padding is quicker than checking each element that a matmul loads."""
    attention_lanes: int = 1
    """The lanes of a subgroup that share the loads of an attention's keys and values."""
    attention_columns: int = 8
    """The columns of an invocation's tile of attention scores, 4 or 8. With 0 there are no tiles, but
    `attention_queries`."""
    panel_invocations: int = 256
    """The size of the workgroup that factors a panel of a matrix. Barriers cost a software adapter little if the whole
    workgroup fits in one of its vectors."""
    panel_columns: int = 32
    """The most columns of such a panel."""
    unblocked_qr_columns: int = 0
    """Up to this size, the QR of a large batch goes column by column, which takes more dispatches but fewer loads."""
    merges_dispatches: bool = True
    """Whether jit merges small independent dispatches. A software adapter would only take longer to compile them."""
    subgroups: bool = False
    """Whether a workgroup reduces within its subgroups first, which needs no barriers."""
    packed_dot: bool = False
    """Whether a matmul multiplies int8s four at a time."""
    workgroup_bytes: int = 16384
    """The most workgroup memory that a shader may have."""
    widest_word: int = 4
    """The bytes in each word of a vector load: 4, or 8 to load through `u64`."""
    float16: Float16Support = Float16Support.NONE
    """The float16 conversions that are left to the adapter. The others are done on the bits, with the same results."""

    def tile_for(self, rows: int, columns: int, size_k: int, outputs: int, a: DType, b: DType) -> Tile | None:
        """The tile for a batch of matmuls with so many `outputs` in all, or None if it is too small for any."""
        work, slices = outputs * size_k, max(size_k // self.longest_unsplit_k, 1)
        fitting = [tile for least, tile in self.subgroup_tiles if work >= least and tile.is_filled_by(rows, columns)]
        fitting += [
            tile
            for slack in (1, 2, 2 * slices)
            for tile in self.filling_tiles
            if slack * outputs >= self.full_occupancy * tile.rows * tile.columns and tile.pads_little(rows, columns)
        ]
        fitting += [
            tile
            for tile, (fewest, least) in ((self.large_tile, self.large_from), (self.small_tile, self.small_from))
            if min(rows, columns) >= fewest and work >= least
        ]
        if fitting and self.f16_tile:
            fitting.insert(0, self.f16_tile)
        return next((tile for tile in fitting if tile.suits(a, b)), None)


SOFTWARE = Tuning(
    large_tile=Tile(16, 16),
    large_from=(64, 2**27),
    small_tile=Tile(8, 8),
    small_from=(32, 2**18),
    vector_tiles=(Tile(1, 32), Tile(1, 4, k_vec4s=4)),
    attention_queries=((8192, 12), (512, 4)),
    full_occupancy=1024,
    min_slice_k=512,
    spans=((2**18, 1024), (2**12, 16), (0, 4)),
    elementwise_invocations=64,
    transposes_in_tiles=False,
    indexed_span=32,
    reduction_invocations=1,
    reduction_chunk=4112,  # no power of two, or neighbouring invocations would compete for one cache set
    reduction_columns=16,
    sort_chunk=500,
    fft_tile=0,
    segment_chunk=250,
    segment_tiles=(64, 16, 4),
    attention_columns=0,
    panel_invocations=8,
    panel_columns=16,
    unblocked_qr_columns=48,
    direct_filters=3,
    pads_convolutions=True,
    merges_dispatches=False,
    longest_unsplit_k=2048,
)
DISCRETE = Tuning(
    large_tile=Tile(8, 8, shared=True),
    large_from=(1024, 0),
    small_tile=Tile(4, 4, shared=True),
    small_from=(32, 0),
    vector_tiles=None,
    attention_queries=(),
    full_occupancy=65536,
    min_slice_k=128,
    spans=((0, 4),),
    elementwise_invocations=256,
    transposes_in_tiles=True,
    indexed_span=1,
    reduction_invocations=64,
    reduction_chunk=2048,
    reduction_columns=4,
    sort_chunk=None,
    fft_tile=4096,
    segment_chunk=32,
    segment_tiles=(4,),
    filling_tiles=(Tile(8, 8, shared=True), Tile(8, 4, shared=True), Tile(4, 8, shared=True)),
    quantized_tile=Tile(4, 4, shared=True),
)
"""The GPUs of NVIDIA, AMD and Intel, integrated ones too."""
TILE_BASED = DISCRETE._replace(large_tile=Tile(4, 4), small_tile=Tile(4, 4), filling_tiles=(), full_occupancy=16384)
"""The GPUs of Apple and of phones, which have few cores, and caches about as quick as their workgroup memory."""

CLASSES = {"discrete": DISCRETE, "tile-based": TILE_BASED, "software": SOFTWARE}
_TILE_BASED_VENDORS = {"apple", "arm", "img", "img-tec", "qualcomm"}


def sharing_lanes(driver: Driver) -> int:
    """The lanes that can share loads by shuffles. They are a workgroup, which must fit in the narrowest subgroup."""
    return min(driver.narrowest_subgroup, 8)


def vector_tiles_in(lanes: int) -> tuple[Tile, Tile]:
    return Tile(1, 32), Tile(1, 2, lanes=lanes, k_vec4s=8)


def matrix_tiles(driver: Driver) -> dict[str, Tile]:
    """A tile on the adapter's largest matrix unit, for each WGSL type of factors that it has one for."""
    units = sorted(driver.matrix_units, key=lambda unit: unit.rows * unit.columns * unit.k)
    return {unit.factors: Tile(4, 4, shared=True, unit=unit) for unit in units}


def own_class(driver: Driver) -> str:
    """The class that the adapter belongs to."""
    if driver.is_software:
        return "software"
    return "discrete" if _TILE_BASED_VENDORS.isdisjoint(driver.vendor.split()) else "tile-based"


def chosen_class(driver: Driver) -> str:
    """The class of adapter whose kernels this one runs."""
    asked = os.environ.get("TENSORWEFT_ADAPTER_CLASS", "")
    name = asked.strip().lower().replace("_", "-")
    if name and name not in CLASSES:
        message = f"TENSORWEFT_ADAPTER_CLASS must be one of {', '.join(CLASSES)}, but is {asked!r}."
        raise invalid(ValueError, f"{message} Unset it to get the adapter's own class.")
    return name or own_class(driver)


def default_tuning(driver: Driver, adapter_class: str | None = None) -> Tuning:
    """The defaults of a class, by default the chosen one, adjusted to the extensions that the driver has."""
    tuning, has_subgroups = CLASSES[adapter_class or chosen_class(driver)], "subgroups" in driver.extensions
    is_software, tuning = tuning is SOFTWARE, tuning._replace(workgroup_bytes=driver.limits.workgroup_bytes)
    if not is_software:
        # A product of float16s is exact in the units' float32 sums, if subnormals survive the way there.
        units = matrix_tiles(driver) if driver.float16 >= Float16Support.STORES else {}
        return tuning._replace(
            subgroups=has_subgroups, float16=driver.float16, packed_dot=driver.has_packed_dot, f16_tile=units.get("f16")
        )
    # lavapipe rounds to f16 more slowly than our own code does.
    tuning = tuning._replace(float16=min(driver.float16, Float16Support.UNPACKS))
    # lavapipe loads and stores word by word, at one price for either size.
    tuning = tuning._replace(widest_word=8 if driver.has_int64 else 4)
    if not has_subgroups:
        return tuning
    lanes = sharing_lanes(driver)
    return tuning._replace(
        subgroup_tiles=((2**25, Tile(16, 16, lanes=lanes)), (2**21, Tile(16, 8, lanes=lanes))),
        vector_tiles=vector_tiles_in(lanes),
        attention_queries=((512, 4),),
        attention_lanes=lanes,
    )
