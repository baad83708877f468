"""Values that a model declares as 16-bit floats stay in float32 between operators, as on onnxruntime's CPU provider.

So a square or a sum may exceed 65,504 on its way to a result that does not. Weights, inputs and outputs keep 16 bits.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweft.engine.dtypes import HALVES, DType, float32
from tensorweft.engine.promotion import working_dtype
from tensorweft.engine.tensor import Tensor
from tensorweft.onnx._parse.messages import OnnxGraph
from tensorweft.onnx._registry import Operator, Upcast, array_dtype, as_type, widened
from tensorweft.onnx._types import DTYPES
from tensorweft.ops._shared.convert import cast

_UPDATES = {"Concat", "Scatter", "ScatterElements", "ScatterND"}
_VIEWS = {"Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_MOVES = {*_UPDATES, *_VIEWS, "Cast", "Gather"}


def declared_dtype(value: Any) -> DType | None:
    if type(value) is Upcast:
        return value.dtype
    return array_dtype(value) if isinstance(value, Tensor | np.ndarray) else None


def unwrapped(value: Any) -> Any:
    return value.array if type(value) is Upcast else value


def rounded(value: Any) -> Any:
    return as_type(value.array, value.dtype) if type(value) is Upcast else value


def rounded_at_once(graph: OnnxGraph) -> set[str]:
    """The values that are rounded to 16 bits at once, unless their node's first input is `Upcast`.

    One kind is an update of a cache that becomes an output, since otherwise the whole cache would be upcast. The other
    is a cast that is cast again, whose purpose is to round.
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


def upcast_operands(entry: Operator, arguments: Sequence[Any]) -> list[Any]:
    """The arguments in float32, except the operator's `keep_dtype` inputs."""
    return [
        widened(x) if isinstance(x, Tensor) and entry.parameter(i) not in entry.keep_dtype else x
        for i, x in enumerate(arguments)
    ]


def with_declared_dtypes(entry: Operator, results: Sequence[Any], dtypes: Sequence[DType | None]) -> list[Any]:
    """Mark the results for upcast operands with the dtypes that inputs of these `dtypes` would have given."""
    by_name = {entry.parameter(i): dtype for i, dtype in enumerate(dtypes)}
    first = next(dtype for dtype in dtypes if dtype and dtype.kind == "f")
    wanted = [by_name.get(name) for name in entry.result_types] or [first] * len(results)
    return [_with_declared_dtype(*pair) for pair in zip(results, wanted, strict=False)]


def _with_declared_dtype(result: Any, dtype: DType | None) -> Any:
    made = None if type(result) is Upcast else declared_dtype(result)
    if not (made and dtype) or made is dtype or (made.kind, dtype.kind) != ("f", "f"):
        return result
    if isinstance(result, Tensor):
        result = cast(result, working_dtype(dtype))
    return Upcast(result, dtype) if dtype in HALVES and array_dtype(result) is float32 else result
