"""ONNX's operators, each a function marked `@operator` in the file of its family."""

from tensorweft._submodules import import_submodules

import_submodules(__name__)
