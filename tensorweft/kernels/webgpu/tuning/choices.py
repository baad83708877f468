"""What `tw.tune` chooses among, and the table that it keeps.

A table holds the names of options and none of their numbers, so whatever happens to it, only tested variants run.
"""

import json
import os
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

from tensorweft import _json_text
from tensorweft.kernels.webgpu.device.driver import Driver
from tensorweft.kernels.webgpu.tuning.defaults import (
    VERSION,
    Tile,
    Tuning,
    chosen_class,
    crew_for,
    default_tuning,
    own_class,
    vector_tiles_in,
)

DEFAULT, ROUNDING = "default", "f16 arithmetic"

Options: TypeAlias = dict[str, dict[str, Any]]
"""By name, the fields of a Tuning that each sets."""


def choices_for(driver: Driver) -> dict[str, Options]:
    units = {unit.factors: Tile(4, 4, shared=True, unit=unit) for unit in driver.matrix_units}
    sides = (4, 8, 16) if driver.is_software else (4, 8)  # a GPU has too few registers for more
    tiles = {f"{side}x{side} in registers": Tile(side, side) for side in sides}
    tiles |= {f"{side}x{side} shared": Tile(side, side, shared=True) for side in (4, 8)}
    halves = {}
    if "f32" in units:
        tiles["matrix units"] = units["f32"]
    if "f16" in driver.extensions:
        halves[ROUNDING] = Tile(8, 8, shared=True, in_halves=True)
        halves |= {"matrix units": units["f16"]} if "f16" in units else {}
    teams: Options = {"no teams": {"team": 1, "team_chunk": 1024}}
    for team in (64, 256):
        for name in ("barriers", "subgroups")[: 1 + ("subgroups" in driver.extensions)]:
            teams[f"{team} with {name}"] = {"team": team, "team_chunk": 32 * team, "subgroups": name == "subgroups"}
    large: Options = {name: {"large_tile": tile, "crews": ()} for name, tile in tiles.items()}
    vectors = {"whole lines": (Tile(1, 32), Tile(1, 4, steps=4)), "single quads": (Tile(1, 4), Tile(1, 4))}
    if "subgroups" in driver.extensions:
        crew = crew_for(driver)
        large["8x8 in crews"] = {"crews": ((2**21, Tile(8, 8, crew=crew)),)}
        vectors["crews"] = vector_tiles_in(crew)
    return {
        "large matmul": large,
        "small matmul": {name: {"small_tile": tile} for name, tile in tiles.items() if tile.rows < 16},
        "float16 matmul": {name: {"half_tile": tile} for name, tile in halves.items()},
        "matrix-vector": {name: {"vector_tiles": pair} for name, pair in vectors.items()},
        "split products": {
            f"parts of {length}": {"busy": busy, "shortest_part": length}
            for busy, length in ((1024, 512), (16384, 256), (65536, 128), (262144, 64))
        },
        "reductions": teams,
        "elementwise": {f"spans of {span}": {"spans": ((2**18, span), (0, 4))} for span in (4, 16, 1024)},
        "attention": {f"{rows} at a time": {"attention": ((512, rows),)} for rows in (1, 2, 4)},
        "sort": {f"chunks of {chunk}": {"sort_chunk": chunk} for chunk in (32, 64, 250, 500)},
    }


def tuning_with(driver: Driver, chosen: Mapping[str, object]) -> Tuning:
    """The defaults, but for those of the chosen options that exist."""
    tuning = default_tuning(driver)
    for name, options in choices_for(driver).items():
        tuning = tuning._replace(**options.get(str(chosen.get(name)), {}))
    return tuning


def as_table(driver: Driver, chosen: Mapping[str, str]) -> str:
    return json.dumps({"adapter": _subject(driver), "version": VERSION, "choices": chosen}, indent=1)


def _subject(driver: Driver) -> str:
    """What a table was timed on. Its choices beat the defaults of one class, and say nothing of another's."""
    name = chosen_class(driver)
    return driver.identity if name == own_class(driver) else f"{driver.identity}; as {name}"


def tuning_for(driver: Driver) -> Tuning:
    """What a device starts with."""
    is_off = os.environ.get("TENSORWEFT_TUNING", "").strip().lower() in ("0", "off", "false", "no")
    subject = _subject(driver)
    if text := None if is_off else driver.kept_tuning():
        try:
            table = _json_text.parse(text)
            if (table["adapter"], table["version"]) == (subject, VERSION):
                return tuning_with(driver, table["choices"])
        except (AttributeError, KeyError, TypeError, ValueError):
            message = "the tuning table of this GPU is damaged, so the defaults are used. Run tw.tune() to replace it."
            warnings.warn(f"webgpu: {message}", RuntimeWarning, stacklevel=2)
    return default_tuning(driver)
