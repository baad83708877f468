"""Which variant of a kernel suits which class of adapter.

The defaults are a fixed table, so a cold start is quick and results repeat. Software adapters punish barriers and
workgroup memory, and have registers to spare; real GPUs are the other way round.
"""

import os
import sys
from typing import NamedTuple

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.engine.errors import invalid
from tensorweft.kernels.webgpu.device.driver import Driver, MatrixUnit

VERSION = sys.modules["tensorweft"].__version__


class Tile(NamedTuple):
    """The outputs of a matmul that one invocation computes."""

    rows: int
    columns: int
    shared: bool = False
    """Whether 16 by 16 invocations load their operands together, through workgroup memory."""
    in_halves: bool = False
    """Whether a shared tile multiplies and adds each slab in f16, which rounds more and can overflow."""
    unit: MatrixUnit | None = None
    """What multiplies in the place of a shared tile of 4 by 4."""
    crew: int = 1
    """So many invocations of one subgroup have the same rows. Each loads a share of them, and they swap by shuffles."""
    steps: int = 1
    """The quads along the contraction that a tile in registers takes in each turn."""

    def suits(self, a: DType, b: DType) -> bool:
        if self.crew > 1:
            return a.kind != "b"
        if self.in_halves or (self.unit and self.unit.factors == "f16"):
            return a is b is dtypes.float16
        if self.shared and self.rows > 4:
            return a.kind != "b"  # for so many booleans, Mesa's compiler for AMD takes all of the machine's memory
        return self.unit is None or a.kind == "f"

    @property
    def is_large(self) -> bool:
        return self.shared or self.rows > 4

    def is_filled_by(self, rows: int, columns: int) -> bool:
        """Whether a product has most of the rows and columns that a crew computes."""
        return min(rows / self.rows, columns / (self.columns * self.crew)) >= 0.75


class Tuning(NamedTuple):
    large_tile: Tile
    large_from: tuple[int, int]
    """The rows and columns, and the multiply-adds, that a product needs to get that tile."""
    small_tile: Tile
    small_from: tuple[int, int]
    vector_tiles: tuple[Tile, Tile]
    """For a vector times a large matrix whose quads run across its lines, and along them."""
    attention: tuple[tuple[int, int], ...]
    """From so many queries on, over all heads, an invocation of an attention takes so many. Else it takes one."""
    busy: int
    """Invocations that keep the adapter busy. A matmul with fewer splits its contraction."""
    shortest_part: int
    """It splits it into parts no shorter than this."""
    spans: tuple[tuple[int, int], ...]
    """From so many elements on, an invocation of an elementwise kernel computes so many in a row."""
    indexed_span: int
    """The elements that an invocation of a gather or a scatter moves."""
    team: int
    """Invocations that reduce a long contiguous run together: one, or a workgroup."""
    team_chunk: int
    """The elements of that run that a team takes."""
    columns: int
    """The neighbouring columns of a large array that one invocation reduces."""
    sort_chunk: int
    """The elements that one invocation counts and moves in a pass of a radix sort."""
    ranked_row: int
    """Rows up to this length are sorted in one pass, by comparing each element with all the others."""
    segment_chunk: int
    """The entries of a sparse or ragged tensor that one invocation reduces."""
    segment_tiles: tuple[int, ...]
    """The columns that it takes at once: the first that suits their number, else one."""
    half_tile: Tile | None = None
    """If so, it takes the place of both tiles for float16."""
    crews: tuple[tuple[int, Tile], ...] = ()
    """From so many multiply-adds on, the first of these that a product fills takes the place of both."""
    attention_crew: int = 1
    attention_quads: int = 64
    """The most quads of queries and sums in an invocation. More would spill, and take FXC long to compile."""
    subgroups: bool = False
    """Whether a team combines within its subgroups first, with no barriers."""
    widest_word: int = 4
    """The bytes in each word of a quad."""

    def tile_for(self, rows: int, columns: int, work: int, a: DType, b: DType) -> Tile | None:
        """None for a product that is too small for any."""
        fitting = [tile for least, tile in self.crews if work >= least and tile.is_filled_by(rows, columns)]
        fitting += [
            tile
            for tile, (fewest, least) in ((self.large_tile, self.large_from), (self.small_tile, self.small_from))
            if min(rows, columns) >= fewest and work >= least
        ]
        if fitting and self.half_tile:
            fitting.insert(0, self.half_tile)
        return next((tile for tile in fitting if tile.suits(a, b)), None)


SOFTWARE = Tuning(
    large_tile=Tile(16, 16),
    large_from=(64, 2**27),
    small_tile=Tile(8, 8),
    small_from=(32, 2**18),
    vector_tiles=(Tile(1, 32), Tile(1, 4, steps=4)),
    attention=((8192, 12), (512, 4)),
    busy=1024,
    shortest_part=512,
    spans=((2**18, 1024), (2**12, 16), (0, 4)),
    indexed_span=32,
    team=1,
    team_chunk=4112,  # no powers of two: neighbouring invocations would meet in one set of the cache
    columns=16,
    sort_chunk=500,
    ranked_row=128,
    segment_chunk=250,
    segment_tiles=(64, 16, 4),
    attention_quads=768,
)
DISCRETE = Tuning(
    large_tile=Tile(8, 8, shared=True),
    large_from=(1024, 0),
    small_tile=Tile(4, 4, shared=True),
    small_from=(32, 0),
    vector_tiles=(Tile(1, 4), Tile(1, 2, steps=8)),
    attention=(),
    busy=65536,
    shortest_part=128,
    spans=((0, 4),),
    indexed_span=1,
    team=64,
    team_chunk=2048,
    columns=4,
    sort_chunk=64,
    ranked_row=256,
    segment_chunk=32,
    segment_tiles=(4,),
)
"""The GPUs of NVIDIA, AMD and Intel, integrated ones too."""
TILE_BASED = DISCRETE._replace(large_tile=Tile(4, 4), small_tile=Tile(4, 4), busy=16384)
"""The GPUs of Apple and of phones, which have few cores, and caches about as quick as their workgroup memory."""

CLASSES = {"discrete": DISCRETE, "tile-based": TILE_BASED, "software": SOFTWARE}
_TILE_BASED_VENDORS = {"apple", "arm", "img", "img-tec", "qualcomm"}


def crew_for(driver: Driver) -> int:
    return min(driver.narrowest_subgroup, 8)


def vector_tiles_in(crew: int) -> tuple[Tile, Tile]:
    return Tile(1, 32), Tile(1, 2, crew=crew, steps=8)


def own_class(driver: Driver) -> str:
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
    """The table of a class, by default the chosen one, with the extensions that the driver has."""
    tuning, has_subgroups = CLASSES[adapter_class or chosen_class(driver)], "subgroups" in driver.extensions
    if tuning is not SOFTWARE:
        return tuning._replace(subgroups=has_subgroups)
    # lavapipe loads and stores word by word, at one price for either size.
    tuning = tuning._replace(widest_word=8 if driver.has_int64 else 4)
    if not has_subgroups:
        return tuning
    crew = crew_for(driver)
    return tuning._replace(
        crews=((2**25, Tile(16, 16, crew=crew)), (2**21, Tile(16, 8, crew=crew))),
        vector_tiles=vector_tiles_in(crew),
        attention=((512, 4),),
        attention_crew=crew,
    )
