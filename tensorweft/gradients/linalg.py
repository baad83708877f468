from tensorweft.engine.registry import register_gradient
from tensorweft.kernel_names import MatMul

register_gradient(MatMul)(lambda dy, y, /, a, b, dtype: {"a": lambda: dy @ b.mT, "b": lambda: a.mT @ dy})
