"""Checks and printing, public as `tw.debug`. A check that passes reads back one number.

Under jit they act on every call, and under vmap for each example.
"""

import builtins
from typing import Any

from tensorweft.engine.errors import invalid
from tensorweft.engine.op import op
from tensorweft.engine.tensor import Tensor, TensorLike
from tensorweft.ops._shared import check
from tensorweft.ops._shared.callbacks import call_back
from tensorweft.ops._shared.convert import convert_to_tensor, convert_together
from tensorweft.ops.elementwise import isfinite, isnan, not_equal
from tensorweft.ops.indexing.nonzero import argwhere
from tensorweft.ops.manipulation.reshaping import broadcast_to


def _places(mask: Tensor, most: int) -> list[tuple[int, ...]]:
    return [tuple(row) for row in argwhere(mask)[:most].tolist()]


def _listed(data: Any) -> list[Any]:
    return [] if data is None else list(data) if isinstance(data, list | tuple) else [data]


@op
def assert_equal(
    x: TensorLike, y: TensorLike, /, data: Any = None, summarize: int | None = None, message: str | None = None
) -> None:
    """Raise AssertionError unless ``x == y`` everywhere.

    It shows `message`, the first `summarize` differences (by default 3), and `data`.

    >>> tw.debug.assert_equal([2, 2], 2)
    """
    differs, most = not_equal(x, y), 3 if summarize is None else check.length(summarize, "summarize")

    def fail(differs: Tensor, x: Any, y: Any, message: Any, data: Any) -> None:
        a, b = (broadcast_to(each, differs.shape) for each in convert_together([x, y]))
        shown = [f"at {place} {a[place]} != {b[place]}" for place in _places(differs, most)]
        count = f"x and y differ at {differs.sum()} of {differs.size} elements"
        raise invalid(AssertionError, "; ".join(map(str, [*_listed(message), count, *shown, *_listed(data)])) + ".")

    call_back("assert_equal", fail, differs, x, y, message, data, when=differs.any())


@op
def check_numerics(x: TensorLike, /, message: str = "x") -> Tensor:
    """`x`, unless it holds NaN or an infinity: that raises FloatingPointError, which begins with `message`.

    >>> tw.debug.check_numerics([1.0, 2.0], "the loss").tolist()
    [1.0, 2.0]
    """
    x = convert_to_tensor(x, "x")

    def fail(x: Tensor) -> None:
        bad, nans = ~isfinite(x), isnan(x).sum().item()
        counts = f"{nans} NaN and {bad.sum().item() - nans} infinite among {x.size} elements"
        where = f"the first at {_places(bad, 1)[0]}. Check the ops that made it."
        raise invalid(FloatingPointError, f"{message}: values must be finite, but there are {counts}, {where}")

    call_back("check_numerics", fail, x, when=(~isfinite(x)).any())
    return x._snapshot()


@op
def print(x: TensorLike, /, data: Any = None, message: str | None = None) -> Tensor:
    """Print `message` and then `data`, which is one thing or a list and by default `x`. Return `x`.

    >>> y = tw.debug.print(tw.arange(3), message="step:") * 2
    step: [0 1 2]
    """
    x = convert_to_tensor(x, "x")
    call_back("print", builtins.print, *_listed(message), *_listed(x if data is None else data))
    return x._snapshot()
