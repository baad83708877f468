"""Every kernel: its name, its inputs and its attrs.

A kernel is handed operands that its op has already validated: axes are in range and not negative,
and operands that are combined have one dtype.
"""

SIGNATURES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {}
"""Kernel name -> (input names, attr names)."""


def _kernel(name: str, inputs: str = "", attrs: str = "") -> str:
    SIGNATURES[name] = (tuple(inputs.split()), tuple(attrs.split()))
    return name


# creation
Arange = _kernel("Arange", attrs="start step size dtype")
Fill = _kernel("Fill", "x", "shape")  # x broadcast to shape, in memory of its own
Transfer = _kernel("Transfer", "x", "target")

# elementwise: operands broadcast
Abs = _kernel("Abs", "x")
Add = _kernel("Add", "a b")
BitwiseAnd = _kernel("BitwiseAnd", "a b")
BitwiseInvert = _kernel("BitwiseInvert", "x")
BitwiseOr = _kernel("BitwiseOr", "a b")
BitwiseXor = _kernel("BitwiseXor", "a b")
Cast = _kernel("Cast", "x", "dtype")
Divide = _kernel("Divide", "a b")
Equal = _kernel("Equal", "a b")
Exp = _kernel("Exp", "x")
FloorDivide = _kernel("FloorDivide", "a b")
Greater = _kernel("Greater", "a b")
GreaterEqual = _kernel("GreaterEqual", "a b")
LeftShift = _kernel("LeftShift", "a b")
Less = _kernel("Less", "a b")
LessEqual = _kernel("LessEqual", "a b")
Log = _kernel("Log", "x")
Maximum = _kernel("Maximum", "a b")
Minimum = _kernel("Minimum", "a b")
Mod = _kernel("Mod", "a b")
Multiply = _kernel("Multiply", "a b")
Negative = _kernel("Negative", "x")
NotEqual = _kernel("NotEqual", "a b")
Power = _kernel("Power", "a b")
RightShift = _kernel("RightShift", "a b")
Sigmoid = _kernel("Sigmoid", "x")
Sqrt = _kernel("Sqrt", "x")
Subtract = _kernel("Subtract", "a b")
Tanh = _kernel("Tanh", "x")
Where = _kernel("Where", "condition a b")

# manipulation
BroadcastTo = _kernel("BroadcastTo", "x", "shape")
Concatenate = _kernel("Concatenate", "xs", "axis")
Reshape = _kernel("Reshape", "x", "shape")
StopGradient = _kernel("StopGradient", "x")
Transpose = _kernel("Transpose", "x", "axes")

# indexing: `index` holds an int or a range for each axis of x, and None for each new axis.
# `indices` is 1-D and may count from the end; one that is out of range reads zero and adds nothing.
Assign = _kernel("Assign", "x update", "index")
ScatterAdd = _kernel("ScatterAdd", "updates indices", "axis size")
Slice = _kernel("Slice", "x", "index")
Take = _kernel("Take", "x indices", "axis")

# reduction: the reduced axes are dropped
ArgMax = _kernel("ArgMax", "x", "axis")
ArgMin = _kernel("ArgMin", "x", "axis")
Max = _kernel("Max", "x", "axes")
Min = _kernel("Min", "x", "axes")
Prod = _kernel("Prod", "x", "axes dtype")
Sum = _kernel("Sum", "x", "axes dtype")

# scan
CumSum = _kernel("CumSum", "x", "axis")

# linalg: both operands have two axes or more, and the leading ones broadcast
MatMul = _kernel("MatMul", "a b", "dtype")

# counting
DenseBincount = _kernel("DenseBincount", "x weights", "size binary_output")

# random: `key` is two uint32 words
NormalFromBits = _kernel("NormalFromBits", "bits")
RandomBits = _kernel("RandomBits", "key", "shape")

# activation
LogSoftmax = _kernel("LogSoftmax", "x", "axes")
Relu = _kernel("Relu", "x")
Softmax = _kernel("Softmax", "x", "axes")

VIEWS = frozenset({BroadcastTo, Reshape, Slice, Transpose})
"""Kernels that only relabel their input's elements."""

MOVES = VIEWS | {Assign, Concatenate, Fill, Take}
"""Kernels that move elements without looking at them."""

PREDICATES = frozenset({Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual})
"""Elementwise kernels whose result is bool."""
