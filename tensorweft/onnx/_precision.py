"""What a model declares as a 16-bit float stays in float32 from one operator to the next, as on onnxruntime's CPU.

So a square or a sum may pass 65,504 on its way to a result that does not. Weights, inputs and outputs keep 16 bits.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine.dtypes import HALVES, DType, float32
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._parse.messages import Graph
from tensorweft.onnx._registry import Operator, Wide, as_type, dtype_in, widened
from tensorweft.onnx._types import DTYPES
from tensorweft.ops._shared.convert import cast

_UPDATES = {"Concat", "Scatter", "ScatterElements", "ScatterND"}
_VIEWS = {"Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_MOVES = {*_UPDATES, *_VIEWS, "Cast", "Gather"}


def declared(value: Any) -> DType | None:
    if type(value) is Wide:
        return value.dtype
    return dtype_in(value) if isinstance(value, Tensor | np.ndarray) else None


def held(value: Any) -> Any:
    return value.array if type(value) is Wide else value


def rounded(value: Any) -> Any:
    return as_type(value.array, value.dtype) if type(value) is Wide else value


def rounded_at_once(graph: Graph) -> set[str]:
    """The results that are not wide if their first operand is not.

    One kind is an update of a cache that is moved to an output, since all of the cache would else be widened.
    The other is a cast that is cast again, whose purpose is to round.
    """
    returned, cast_again, found = set(graph.outputs), set[str](), set[str]()
    for node in reversed(graph.nodes):
        if node.operator in _UPDATES:
            found |= returned.intersection(node.outputs)
        if node.operator in ("Cast", "CastLike"):
            if DTYPES.get(node.attributes.get("to", 0)) in HALVES:
                found |= cast_again.intersection(node.outputs)
            cast_again.update(node.inputs[:1])
        if node.operator in _MOVES:
            for names in (returned, cast_again):
                if not names.isdisjoint(node.outputs):
                    names.update(filter(None, node.inputs))
    return found


def operands(entry: Operator, arguments: Sequence[Any]) -> list[Any]:
    """In float32, but for those that the operator reads as they are stored."""
    return [
        widened(x) if isinstance(x, Tensor) and entry.parameter(i) not in entry.stored else x
        for i, x in enumerate(arguments)
    ]


def typed(entry: Operator, results: Sequence[Any], dtypes: Sequence[DType | None]) -> list[Any]:
    """The results for widened operands, marked with the types that they have for inputs of these `dtypes`."""
    by_name = {entry.parameter(i): dtype for i, dtype in enumerate(dtypes)}
    first = next(dtype for dtype in dtypes if dtype and dtype.kind == "f")
    wanted = [by_name.get(name) for name in entry.types] or [first] * len(results)
    return [_typed(*pair) for pair in zip(results, wanted, strict=False)]


def _typed(result: Any, dtype: DType | None) -> Any:
    made = None if type(result) is Wide else declared(result)
    if not (made and dtype) or made is dtype or (made.kind, dtype.kind) != ("f", "f"):
        return result
    if isinstance(result, Tensor):
        result = cast(result, working_dtype(dtype))
    return Wide(result, dtype) if dtype in HALVES and dtype_in(result) is float32 else result
