"""ONNX models as functions made of ordinary ops, which `jit`, `grad` and `vmap` take as they are."""

from tensorweft.onnx._loading import load, load_async
from tensorweft.onnx._model import Model
from tensorweft.onnx._parse.messages import ValueInfo

__all__ = ["Model", "ValueInfo", "load", "load_async"]
