"""The geometry of a window that slides over the last axes of a tensor."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.shapes import Pairs, Shape
from tensorweft.ops._shared import check

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int | Sequence[int]]


def per_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    numbers = check.whole_numbers(value, name)
    if len(numbers) not in (1, rank) or min(numbers) < least:
        message = f"{name} must be one integer or {rank}, of at least {least}, but got {brief(value)}."
        raise invalid(ValueError, f"{message} Give one for all the spatial axes, or one for each.")
    return numbers * (rank // len(numbers))


def paddings(padding: Any, lengths: Shape, spans: Shape, stride: Shape) -> Pairs:
    """The padding before and after each axis. "same" gives ``ceil(length / stride)`` windows, and puts any odd unit
    after.
    """
    rank = len(lengths)
    if isinstance(padding, str):
        check.one_of(padding, ("same", "valid"), "padding")
        lacking = [
            max((n - 1) // step * step + span - n, 0) for n, span, step in zip(lengths, spans, stride, strict=True)
        ]
        return tuple((each // 2, each - each // 2) if padding == "same" else (0, 0) for each in lacking)
    sides = [check.whole_numbers(each, "padding") for each in (padding if check.holds_several(padding) else [padding])]
    if len(sides) not in (1, rank) or any(len(each) not in (1, 2) or min(each) < 0 for each in sides):
        message = f"padding must be 'same', 'valid', a count, or a count or a pair for each of {rank} spatial axes"
        raise invalid(ValueError, f"{message}, but got {brief(padding)}. Use counts from 0 up.")
    return tuple((each[0], each[-1]) for each in sides) * (rank // len(sides))


def check_room(lengths: Shape, spans: Shape, padding: Pairs) -> None:
    padded = tuple(length + sum(sides) for length, sides in zip(lengths, padding, strict=True))
    if any(span > length for span, length in zip(spans, padded, strict=True)):
        message = f"the window spans {spans}, which must fit into the spatial axes, {padded} with their padding."
        raise invalid(ValueError, f"{message} Pad more, or use a smaller window.")
