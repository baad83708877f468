"""`vectorize`: applying a function to each element, or to each block, of arguments that broadcast."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from tensorweft.engine.backends.graph import Var
from tensorweft.engine.backends.protocol import Backend
from tensorweft.engine.dtypes import DTypeLike, as_dtype
from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.op import op
from tensorweft.engine.shapes import Shape
from tensorweft.engine.tensor import Tensor
from tensorweft.ops._shared.convert import classify, convert_to_tensor, convert_together
from tensorweft.ops.creation.basic import zeros
from tensorweft.ops.manipulation.joining import stack
from tensorweft.ops.manipulation.reshaping import broadcast_to, reshaped, sliced
from tensorweft.ops.manipulation.shapes import broadcast_shapes
from tensorweft.transforms.guards.reachable import ReachableState
from tensorweft.transforms.pytree.tree import leaves
from tensorweft.transforms.staging.graphs import evaluate
from tensorweft.transforms.staging.tracing import trace_to_graph
from tensorweft.transforms.vmap.api import vmap

Core = list[str]
"""The names of the core axes of an argument or a result: the last ones, which the function sees whole."""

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
    """Turn a function of single elements into one of tensors that broadcast.

    It goes through `vmap`. If it reads its arguments, as a Python branch does, or returns no tensor, or has state, it
    is called again for each element. State is a tensor or a number that it changes, an iterator, or a random stream.

    With a `signature` such as ``"(m,n),(n)->(m)"`` it gets whole last axes. The arguments whose positions or names are
    `excluded` reach it as they are. `otypes` has a dtype for each result.

    >>> tw.vectorize(lambda row, k: row.sum() * k, signature="(n),()->()")([[1, 2], [3, 4]], 10).tolist()
    [30, 70]
    """
    if not callable(pyfunc):
        raise invalid(TypeError, f"pyfunc must be a function, but got {brief(pyfunc)}. Write vectorize(f)(x).")
    skipped, (inputs, outputs) = frozenset(excluded or ()), _parse(signature)
    wanted = None if otypes is None else [np.dtype(each) if isinstance(otypes, str) else each for each in otypes]
    for each in wanted or ():
        as_dtype(each)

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
    """The shape of `x` before its core axes. Their lengths go into `lengths`, and must agree with those there."""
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
    otypes: list[DTypeLike] | None,
) -> Any:
    lengths: dict[str, int] = {}
    outers = [_outer_shape(x, core, lengths) for x, core in zip(xs, _cores(inputs, len(xs), "arguments"), strict=True)]
    batch, blocks = broadcast_shapes(*outers), [x.shape[len(outer) :] for x, outer in zip(xs, outers, strict=True)]
    function = _FlatFunction(call, otypes, xs[0]._value.backend)
    if traced := _trace_if_pure(function, xs, blocks):
        results = _all_at_once(traced, xs, outers, batch)
    else:
        results = _one_by_one(function, xs, blocks, batch)
    for result, core in zip(results, _cores(outputs, len(results), "results"), strict=True):
        if len(_outer_shape(result, core, lengths)) != len(batch):
            message = f"each result must have the axes ({','.join(core)}), but has shape {result.shape[len(batch) :]}."
            raise invalid(ValueError, f"{message} Name them in signature=.")
    return tuple(results) if function.several else results[0]


class _FlatFunction:
    """The user's function on flat lists. It records whether the result was a tuple, and whether it held tensors."""

    several = has_tensors = False

    def __init__(self, call: Callable[..., Any], otypes: list[DTypeLike] | None, backend: Backend) -> None:
        self.call, self._otypes, self._backend = call, otypes, backend

    def __call__(self, blocks: list[Tensor]) -> list[Tensor]:
        result = self.call(*blocks)
        self.several, self.has_tensors = isinstance(result, tuple), any(isinstance(y, Tensor) for y in leaves(result))
        results = result if self.several else (result,)
        otypes = [None] * len(results) if self._otypes is None else self._otypes
        if len(otypes) != len(results):
            message = f"otypes has {len(otypes)} dtypes, but there are {len(results)} results. Correct it."
            raise invalid(ValueError, message)
        pairs = zip(results, otypes, strict=True)
        return [self._converted(y, otype) for y, otype in pairs]

    def _converted(self, y: Any, otype: DTypeLike | None) -> Tensor:
        dtype = None if otype is None else as_dtype(otype, classify(y, "a result").dtype)
        return convert_to_tensor(y, "a result", dtype=dtype, backend=self._backend)


def _trace_if_pure(function: _FlatFunction, xs: list[Tensor], blocks: list[Shape]) -> Callable[..., Any] | None:
    """The function as a graph for `vmap`, or None if it has to be called for each element.

    A trace finds that out without changing any tensor.
    """
    likes = [Var(block, x.dtype, x._value.backend) for x, block in zip(xs, blocks, strict=True)]
    state = ReachableState(function.call)
    try:
        graph, captured, written = state.unguarded.watch(trace_to_graph, function, likes, "vectorize")
    except Exception:  # a real error is raised again by the loop
        return None
    finally:
        edits = state.mutations.undo()
        # Redo the edits that involve no tensor: NumPy also makes an extra call, which a counter would show.
        for at, (edit, arguments) in edits:
            if not any(isinstance(each, Tensor) for each in leaves(arguments)):
                edit(state.sources.objects[at], *arguments)
    if edits or state.unguarded.violation or state.unguarded.unguardable or written or not function.has_tensors:
        return None
    return lambda examples: evaluate(graph, [*examples, *captured])


def _all_at_once(function: Callable[..., Any], xs: list[Tensor], outers: list[Shape], batch: Shape) -> list[Tensor]:
    """Nest one `vmap` for each batch axis. An argument that broadcasts along an axis is not mapped over it."""
    for axis in range(-1, -len(batch) - 1, -1):
        axes = [0 if len(outer) >= -axis and outer[axis] != 1 else None for outer in outers]
        function = vmap(function, (axes,), axis_size=batch[axis])
    shapes = [(*(n for n in outer if n != 1), *x.shape[len(outer) :]) for x, outer in zip(xs, outers, strict=True)]
    results = function([reshaped(x, shape)._snapshot() for x, shape in zip(xs, shapes, strict=True)])
    return [y._snapshot() for y in results]


def _one_by_one(function: _FlatFunction, xs: list[Tensor], blocks: list[Shape], batch: Shape) -> list[Tensor]:
    if math.prod(batch):
        xs = [broadcast_to(x, (*batch, *block)) for x, block in zip(xs, blocks, strict=True)]
        places = itertools.product(*map(range, batch))
        results = [function([sliced(x, (*at, *map(range, x.shape[len(at) :]))) for x in xs]) for at in places]
    else:  # one call, to learn the results' dtypes
        results = [function([zeros(block, x.dtype, device=x.device) for x, block in zip(xs, blocks, strict=True)])]
    columns = map(stack, zip(*results, strict=True))
    return [column[: math.prod(batch)].reshape((*batch, *column.shape[1:])) for column in columns]
