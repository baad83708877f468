"""Applying a function to each element, or to each block, of broadcast arguments."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from tensorweft.engine.dtypes import DType, DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.convert import convert_to_tensor, convert_together
from tensorweft.ops.creation import zeros
from tensorweft.ops.joining import stack
from tensorweft.ops.manipulation import broadcast_to, sliced
from tensorweft.ops.shapes import broadcast_shapes

__all__ = ["vectorize"]

Core = list[str]
"""The names of the last axes of an argument or a result, which the function sees whole."""

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = rf"{_CORE}(,{_CORE})*->{_CORE}(,{_CORE})*"


@op
def vectorize(
    pyfunc: Callable[..., Any],
    /,
    otypes: Iterable[DTypeLike] | None = None,
    *,
    excluded: Collection[int | str] | None = None,
    signature: str | None = None,
) -> Callable[..., Any]:
    """Turn a function of single elements into one of tensors that broadcast. It is called once for each element.

    With a `signature` such as ``"(m,n),(n)->(m)"`` it gets whole last axes. The arguments whose positions or names are
    `excluded` reach it as they are. `otypes` has a dtype for each result.

    >>> tw.vectorize(lambda row, k: row.sum() * k, signature="(n),()->()")([[1, 2], [3, 4]], 10).tolist()
    [30, 70]
    """
    if not callable(pyfunc):
        raise invalid(TypeError, f"pyfunc must be a function, but got {brief(pyfunc)}. Write vectorize(f)(x).")
    skipped, (inputs, outputs) = frozenset(excluded or ()), _parse(signature)
    wanted = (
        None if otypes is None else [as_dtype(np.dtype(each) if isinstance(otypes, str) else each) for each in otypes]
    )

    @op
    @functools.wraps(pyfunc, updated=())
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key in given if key not in skipped]

        def call(*blocks: Tensor) -> Any:
            filled = given | dict(zip(keys, blocks, strict=True))
            return pyfunc(*(filled[i] for i in range(len(args))), **{key: filled[key] for key in kwargs})

        return _map(call, convert_together(given[key] for key in keys), inputs, outputs, wanted) if keys else call()

    return vectorized


def _parse(signature: str | None) -> tuple[list[Core] | None, list[Core] | None]:
    if signature is None:
        return None, None
    text = re.sub(r"\s", "", str(signature))
    if not re.fullmatch(_SIGNATURE, text):
        raise invalid(ValueError, f"{brief(signature)} is not a signature. Write one such as '(m,n),(n)->(m)'.")
    inputs, outputs = ([re.findall(r"\w+", core) for core in re.findall(_CORE, side)] for side in text.split("->"))
    return inputs, outputs


def _outer_shape(x: Tensor, core: Core, lengths: dict[str, int]) -> Shape:
    """The axes before the core. The core's lengths are noted, and must agree with those noted before."""
    outer = x.ndim - len(core)
    if outer < 0 or any(lengths.setdefault(name, n) != n for name, n in zip(core, x.shape[outer:], strict=True)):
        message = f"shape {x.shape} does not end in the axes ({','.join(core)}), with the lengths {lengths}."
        raise invalid(ValueError, f"{message} Correct the signature or the tensor.")
    return x.shape[:outer]


def _cores(declared: list[Core] | None, count: int, what: str) -> list[Core]:
    if declared is not None and len(declared) != count:
        kind = TypeError if what == "arguments" else ValueError
        raise invalid(kind, f"the signature has {len(declared)} {what}, but there are {count}. Correct it.")
    return declared or [[]] * count


def _map(
    call: Callable[..., Any],
    xs: list[Tensor],
    inputs: list[Core] | None,
    outputs: list[Core] | None,
    otypes: list[DType] | None,
) -> Any:
    lengths: dict[str, int] = {}
    outers = [_outer_shape(x, core, lengths) for x, core in zip(xs, _cores(inputs, len(xs), "arguments"), strict=True)]
    batch, blocks = broadcast_shapes(*outers), [x.shape[len(outer) :] for x, outer in zip(xs, outers, strict=True)]
    if math.prod(batch):
        xs = [broadcast_to(x, (*batch, *block)) for x, block in zip(xs, blocks, strict=True)]
        places = itertools.product(*map(range, batch))
        results = [call(*(sliced(x, (*at, *map(range, x.shape[len(at) :]))) for x in xs)) for at in places]
    else:  # one call, to learn the results' dtypes
        results = [call(*(zeros(block, x.dtype, device=x.device) for x, block in zip(xs, blocks, strict=True)))]
    several = isinstance(results[0], tuple)
    columns: list[Any] = list(zip(*results, strict=True)) if several else [results]
    if otypes is not None and len(otypes) != len(columns):
        raise invalid(ValueError, f"otypes has {len(otypes)} dtypes, but there are {len(columns)} results. Correct it.")
    gathered, backend = [], xs[0]._value.backend
    for i, (column, core) in enumerate(zip(columns, _cores(outputs, len(columns), "results"), strict=True)):
        dtype = otypes[i] if otypes else None
        joined = stack([convert_to_tensor(each, "a result", dtype=dtype, backend=backend) for each in column])
        if len(_outer_shape(joined, core, lengths)) != 1:
            message = f"each result must have the axes ({','.join(core)}), but has shape {joined.shape[1:]}."
            raise invalid(ValueError, f"{message} Name them in signature=.")
        gathered.append(joined[: math.prod(batch)].reshape((*batch, *joined.shape[1:])))
    return tuple(gathered) if several else gathered[0]
