"""The options that `tw.tune` chooses among, and the table of winners that it stores.

A table holds only the names of options and none of their numbers, so even a damaged one can select only tested
variants. Users' stored tables hold these names, so they must not change.
"""

import json
import os
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

from tensorweft import _json_text
from tensorweft.kernels.webgpu.device.driver import Driver
from tensorweft.kernels.webgpu.tuning.defaults import (
    SOFTWARE,
    VERSION,
    Tile,
    Tuning,
    chosen_class,
    default_tuning,
    matrix_tiles,
    own_class,
    sharing_lanes,
    vector_tiles_in,
)

DEFAULT, ROUNDING = "default", "f16 arithmetic"

Options: TypeAlias = dict[str, dict[str, Any]]
"""For each option's name, the fields of a Tuning that it sets."""


def choices_for(driver: Driver) -> dict[str, Options]:
    """For each choice, the options that this driver can run.

    In the stored names, a team is a workgroup that reduces together, a crew is the lanes of a subgroup that share
    loads, a line is a cache line, and a part is a split-K slice.
    """
    units = matrix_tiles(driver)
    sides = (4, 8, 16) if driver.is_software else (4, 8)  # a GPU has too few registers for more
    tiles = {f"{side}x{side} in registers": Tile(side, side) for side in sides}
    tiles |= {f"{side}x{side} shared": Tile(side, side, shared=True) for side in (4, 8)}
    f16_tiles: dict[str, Tile | None] = {}
    if "f32" in units:
        tiles["matrix units"] = units["f32"]
    if "f16" in driver.extensions:
        f16_tiles[ROUNDING] = Tile(8, 8, shared=True, in_f16=True)
        f16_tiles |= {"matrix units": units["f16"], "no matrix units": None} if "f16" in units else {}
    reductions: Options = {"no teams": {"reduction_invocations": 1, "reduction_chunk": 1024}}
    for size in (64, 256):
        for name in ("barriers", "subgroups")[: 1 + ("subgroups" in driver.extensions)]:
            reductions[f"{size} with {name}"] = {
                "reduction_invocations": size,
                "reduction_chunk": 32 * size,
                "subgroups": name == "subgroups",
            }
    large: Options = {
        name: {"large_tile": tile, "subgroup_tiles": (), "filling_tiles": ()} for name, tile in tiles.items()
    }
    vectors: dict[str, tuple[Tile, Tile] | None] = {"shared K": None, "whole lines": SOFTWARE.vector_tiles}
    if "subgroups" in driver.extensions:
        lanes = sharing_lanes(driver)
        large["8x8 in crews"] = {"subgroup_tiles": ((2**21, Tile(8, 8, lanes=lanes)),)}
        vectors["crews"] = vector_tiles_in(lanes)
    attention: Options = {f"4x{columns} shared": {"attention_columns": columns} for columns in (4, 8)}
    for rows in (1, 2, 4) if driver.is_software else ():
        attention[f"{rows} at a time"] = {"attention_queries": ((512, rows),), "attention_columns": 0}
    return {
        "large matmul": large,
        "small matmul": {name: {"small_tile": tile} for name, tile in tiles.items() if tile.rows < 16},
        "float16 matmul": {name: {"f16_tile": tile} for name, tile in f16_tiles.items()},
        "matrix-vector": {name: {"vector_tiles": pair} for name, pair in vectors.items()},
        "split products": {
            f"parts of {length}": {"full_occupancy": invocations, "min_slice_k": length}
            for invocations, length in ((1024, 512), (16384, 256), (65536, 128), (262144, 64))
        },
        "reductions": reductions,
        "elementwise": {f"spans of {span}": {"spans": ((2**18, span), (0, 4))} for span in (4, 16, 1024)},
        "attention": attention,
        "sort": {
            f"chunks of {chunk}" if chunk else "in workgroups": {"sort_chunk": chunk} for chunk in (None, 32, 250, 500)
        },
    }


def tuning_with(driver: Driver, chosen: Mapping[str, object]) -> Tuning:
    """The defaults, with the chosen options applied. Names that this driver does not offer are ignored."""
    tuning = default_tuning(driver)
    for name, options in choices_for(driver).items():
        tuning = tuning._replace(**options.get(str(chosen.get(name)), {}))
    return tuning


def as_table(driver: Driver, chosen: Mapping[str, str]) -> str:
    return json.dumps({"adapter": _subject(driver), "version": VERSION, "choices": chosen}, indent=1)


def _subject(driver: Driver) -> str:
    """The adapter and class that a table was timed on. Its winners beat one class's defaults, and may not beat
    another's."""
    name = chosen_class(driver)
    return driver.identity if name == own_class(driver) else f"{driver.identity}; as {name}"


def tuning_for(driver: Driver) -> Tuning:
    """The tuning that a GPU starts with: the stored table's, if there is one for this adapter and version."""
    is_off = os.environ.get("TENSORWEFT_TUNING", "").strip().lower() in ("0", "off", "false", "no")
    subject = _subject(driver)
    if text := None if is_off else driver.load_tuning():
        try:
            table = _json_text.parse(text)
            if (table["adapter"], table["version"]) == (subject, VERSION):
                return tuning_with(driver, table["choices"])
        except (AttributeError, KeyError, TypeError, ValueError):
            message = "the tuning table of this GPU is damaged, so the defaults are used. Run tw.tune() to replace it."
            warnings.warn(f"webgpu: {message}", RuntimeWarning, stacklevel=2)
    return default_tuning(driver)
