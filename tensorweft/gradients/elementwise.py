from tensorweft import kernel_names as names
from tensorweft.engine.registry import Kernel, register_gradient
from tensorweft.engine.tensor import Tensor
from tensorweft.ops.elementwise import conj, from_parts, imag, log, real, where


def _share(dy: Tensor, wins: Tensor, ties: Tensor) -> Tensor:
    return where(wins, dy, where(ties, dy * 0.5, 0))


RULES: dict[str, Kernel] = {
    names.Abs: lambda dy, y, /, x: {"x": lambda: where(x > 0, dy, where(x < 0, -dy, 0))},
    names.Add: lambda dy, y, /, a, b: {"a": lambda: dy, "b": lambda: dy},
    names.Cast: lambda dy, y, /, x, dtype: {"x": lambda: dy},
    names.Complex: lambda dy, y, /, a, b: {"a": lambda: real(dy), "b": lambda: -imag(dy)},
    names.Conjugate: lambda dy, y, /, x: {"x": lambda: conj(dy)},
    names.Imag: lambda dy, y, /, x: {"x": lambda: from_parts(0, -dy)},
    names.Real: lambda dy, y, /, x: {"x": lambda: dy},
    names.Divide: lambda dy, y, /, a, b: {"a": lambda: dy / b, "b": lambda: -dy * y / b},
    names.Exp: lambda dy, y, /, x: {"x": lambda: dy * y},
    names.FloorDivide: lambda dy, y, /, a, b: {},
    names.Log: lambda dy, y, /, x: {"x": lambda: dy / x},
    names.Maximum: lambda dy, y, /, a, b: {
        "a": lambda: _share(dy, a > b, a == b),
        "b": lambda: _share(dy, b > a, a == b),
    },
    names.Minimum: lambda dy, y, /, a, b: {
        "a": lambda: _share(dy, a < b, a == b),
        "b": lambda: _share(dy, b < a, a == b),
    },
    names.Mod: lambda dy, y, /, a, b: {"a": lambda: dy, "b": lambda: -dy * (a // b)},
    names.Multiply: lambda dy, y, /, a, b: {"a": lambda: dy * b, "b": lambda: dy * a},
    names.Negative: lambda dy, y, /, x: {"x": lambda: -dy},
    # A base of 0 is replaced by 1 where the formula would give 0 * inf for a slope of 0.
    names.Power: lambda dy, y, /, a, b: {
        "a": lambda: dy * b * where((a == 0) & (b == 0), 1, a) ** (b - 1),
        "b": lambda: dy * y * log(where(a == 0, 1, a)),
    },
    names.Sigmoid: lambda dy, y, /, x: {"x": lambda: dy * y * (1 - y)},
    names.Sqrt: lambda dy, y, /, x: {"x": lambda: dy / (y + y)},
    names.Subtract: lambda dy, y, /, a, b: {"a": lambda: dy, "b": lambda: -dy},
    names.Tanh: lambda dy, y, /, x: {"x": lambda: dy * (1 - y * y)},
    names.Where: lambda dy, y, /, condition, a, b: {
        "a": lambda: where(condition, dy, 0),
        "b": lambda: where(condition, 0, dy),
    },
}

for name, rule in RULES.items():
    register_gradient(name)(rule)
