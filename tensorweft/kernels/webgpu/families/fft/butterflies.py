"""The WGSL of unrolled transforms of a few terms."""

import cmath
import functools
import math
from typing import NamedTuple

RADICES = (2, 3, 4, 5, 8, 9, 16, 20, 25, 32)
"""Each has an unrolled butterfly. A pass's time goes to its loads and stores, so large radices pay."""


class Butterfly(NamedTuple):
    """The transform of ``term_0``, ``term_1`` and so on."""

    statements: tuple[tuple[str, str], ...]
    """The name and the expression of each intermediate value."""
    outputs: tuple[tuple[int, str], ...]
    """The index and the expression of each output."""


@functools.cache
def butterfly(radix: int) -> Butterfly:
    statements: list[tuple[str, str]] = []
    outputs = _butterfly([f"term_{r}" for r in range(radix)], statements)
    return Butterfly(tuple(statements), tuple(enumerate(outputs)))


def _butterfly(terms: list[str], statements: list[tuple[str, str]]) -> list[str]:
    """Expressions for the Cooley-Tukey transform of `terms`. The values that they share are appended to
    `statements`."""
    size = len(terms)
    if size <= 5:
        statements.append((name := f"stage_{len(statements)}", f"fourier_{size}({', '.join(terms)})"))
        return [f"{name}[{i}]" for i in range(size)]
    ways = next(ways for ways in (4, 5, 3) if size % ways == 0)
    inner = [_butterfly(terms[r::ways], statements) for r in range(ways)]
    outer = [
        _butterfly([_twiddled(inner[r][k], r * k, size) for r in range(ways)], statements) for k in range(size // ways)
    ]
    return [outer[k][q] for q in range(ways) for k in range(size // ways)]


def _twiddled(term: str, steps: int, size: int) -> str:
    """The expression for `term` times the twiddle factor exp(-2 pi i steps / size)."""
    if 4 * steps == size:
        return f"quarter_turn({term})"
    root = cmath.exp(-2j * math.pi * steps / size)
    return f"complex_multiply({term}, complex64({root.real:.10f}, {root.imag:.10f}))" if steps else term


@functools.lru_cache(maxsize=4096)
def factors(length: int, radices: tuple[int, ...]) -> tuple[int, ...] | None:
    """The fewest `radices` whose product is `length`, and among those the most alike. None if there are none."""
    if length == 1:
        return ()
    choices = []
    for radix in radices:
        if length % radix == 0:
            if (rest := factors(length // radix, radices)) is None:
                return None
            choices.append(tuple(sorted((radix, *rest), reverse=True)))
    return min(choices, key=lambda chosen: (len(chosen), sum(chosen)), default=None)
