"""ONNX models as functions made of ordinary ops, so that `jit`, `grad` and `vmap` work on them.

`_loading` gets the bytes, `_parse/` makes graphs of them, and `_analysis` and `_fusion` prepare those. `_model` checks
a call's inputs, and `_interpreter` runs the nodes. `_operators/` implements them, declared as `_registry` describes.
`_types` has the element types, and `_precision` the handling of 16-bit floats.
"""

from tensorweft.onnx._loading import load, load_async
from tensorweft.onnx._model import Model
from tensorweft.onnx._parse.messages import ValueInfo

__all__ = ["Model", "ValueInfo", "load", "load_async"]
