"""Reading an optimizer's stored state. Both formats are promised to load for ever, and tests/data has files of each.

A *slot* is one kind of state, such as ``exp_avg``. Both formats have the rate as ``lr``, and each slot of each
parameter that has taken a step as ``<slot>.<name>``.

In format 2 ``steps`` counts the optimizer's steps, ``step.<name>`` a parameter's, and ``master.<name>`` is the float32
copy of a 16-bit one. In format 1 ``steps`` is a vector: a count for each float tensor in order, then the optimizer's.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import shape_of

STEP, MASTER = "step", "master"
_MOST_LISTED = 8


class LoadedState(NamedTuple):
    counts: list[int]
    entries: dict[tuple[int, str], Any]
    """The tensors by parameter position and slot, in the order in which they were stored."""


def read(state: Mapping[str, Any], names: list[list[str]], params: dict[int, Tensor], slots: list[str]) -> LoadedState:
    """Validate `state` against `params`. `names` has the names at each position, those of buffers included."""
    if not isinstance(state, Mapping):
        raise invalid(TypeError, f"the state must map names to tensors, but got {brief(state)}. Pass tw.load(path).")
    if "param_groups" in state:
        message = "the state is a PyTorch optimizer's, which has positions and no names for its parameters."
        raise invalid(ValueError, f"{message} Load only the model's weights, and start a new optimizer.")
    is_first_format = "steps" in state and len(shape_of(state["steps"], "steps")) == 1
    kinds = slots if is_first_format else [STEP, *slots, MASTER]
    keys = {f"{kind}.{name}": (i, kind) for i, each in enumerate(names) for name in each for kind in kinds}
    shapes: dict[str, tuple[int, ...]] = {"steps": (len(names) + 1,) if is_first_format else (), "lr": ()}
    problems, entries = [f"{key!r} is missing" for key in shapes if key not in state], {}
    for key, x in state.items():
        if key in keys and keys[key] not in entries:
            (i, kind), entries[keys[key]] = keys[key], x
            shapes[key] = () if kind == STEP else params[i].shape if i in params else shape_of(x, key)
        if key not in shapes:
            problems.append(f"{key!r} is unexpected")
        elif (shape := shape_of(x, key)) != shapes[key]:
            problems.append(f"{key!r} has shape {shape} for {shapes[key]}")
        elif isinstance(x, Tensor | np.ndarray) and x.dtype.itemsize < 4:
            problems.append(f"{key!r} has been narrowed to {x.dtype}")
    stepped = list(dict.fromkeys(i for i, kind in entries if kind in slots))
    expected = [(i, slot) for i in stepped for slot in slots]
    counted = [] if is_first_format else [(i, STEP) for i in params]
    missing = [f"'{kind}.{names[i][0]}' is missing" for i, kind in counted + expected if (i, kind) not in entries]
    _refuse(problems + missing)

    total = np.asarray(state["steps"]).tolist()
    counts = total if is_first_format else [*(int(entries.pop((i, STEP), 0)) for i in range(len(names))), total]
    if slots and sum(map(bool, counts[:-1])) > sum(is_first_format or bool(counts[i]) for i in stepped):
        _refuse([f"it took steps without {slots[0]!r}"])
    if is_first_format and slots:
        is_in_order = list(state)[:2] == ["steps", "lr"] and list(entries) == expected
        counts = _by_name(counts, stepped, is_in_order)
    return LoadedState(counts, {(i, kind): x for (i, kind), x in entries.items() if i in params})


def _refuse(problems: list[str]) -> None:
    if problems:
        message = f"the state must be that of such an optimizer, but {', '.join(problems[:_MOST_LISTED])}."
        raise invalid(
            ValueError, f"{message} Make it with the same model and options, and load the file with no dtype."
        )


def _by_name(counts: list[int], stepped: list[int], is_in_order: bool) -> list[int]:
    """Move format 1's step counts to this optimizer's positions.

    The slots were written in the same order as the counts, so their names tell whose each count is. `stepped` has the
    positions of those names here. It is too long if an earlier state had been loaded, which left slots of zeros.
    """
    *own, total = counts
    taken = own if len(stepped) == len(own) else [count for count in own if count]
    if len(taken) == len(stepped):
        found = dict(zip(stepped, taken, strict=True))
        named = [*(found.get(i, 0) for i in range(len(own))), total]
        if is_in_order or len(set(taken)) == 1 or named == counts:
            return named
    if not any(own) or (stepped == sorted(stepped) and {i for i, count in enumerate(own) if count} <= set(stepped)):
        return counts
    message = (
        f"this state, of an earlier release, counts steps by position ({brief(own)}), and the order of its entries "
        "does not tell whose each count is. Give the optimizer its parameters, and the state its entries, in the "
        "order that they had when it was saved."
    )
    raise invalid(ValueError, message)
