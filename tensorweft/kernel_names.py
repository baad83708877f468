"""Every kernel: its name, its inputs and its attrs.

A kernel is handed operands that its op has already validated: axes are in range and not negative,
and operands that are combined have one dtype.
"""

SIGNATURES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {}
"""Kernel name -> (input names, attr names)."""


def _kernel(name: str, inputs: str = "", attrs: str = "") -> str:
    SIGNATURES[name] = (tuple(inputs.split()), tuple(attrs.split()))
    return name


# assertions: raise `failure.error(element)`, now or at the next read, for an element of x outside `bounds`, the least
# and greatest integer allowed. With None for bounds, x has any dtype and no element is allowed. A `mask`, which may be
# left out, broadcasts with x, and only the elements under it count. The result is a 0-d False.
Assert = _kernel("Assert", "x mask", "bounds failure")

# creation
Arange = _kernel("Arange", attrs="start step size dtype")
Fill = _kernel("Fill", "x", "shape")  # x broadcast to shape, in memory of its own
Transfer = _kernel("Transfer", "x", "target")

# elementwise: operands broadcast
Abs = _kernel("Abs", "x")
Acos = _kernel("Acos", "x")
Acosh = _kernel("Acosh", "x")
Add = _kernel("Add", "a b")
Asin = _kernel("Asin", "x")
Asinh = _kernel("Asinh", "x")
Atan = _kernel("Atan", "x")
Atan2 = _kernel("Atan2", "a b")
Atanh = _kernel("Atanh", "x")
BitwiseAnd = _kernel("BitwiseAnd", "a b")
BitwiseInvert = _kernel("BitwiseInvert", "x")
BitwiseOr = _kernel("BitwiseOr", "a b")
BitwiseXor = _kernel("BitwiseXor", "a b")
Cast = _kernel("Cast", "x", "dtype")
Cbrt = _kernel("Cbrt", "x")
Ceil = _kernel("Ceil", "x")
Clip = _kernel("Clip", "x low high")
Complex = _kernel("Complex", "a b")  # from the real part and the imaginary
Conjugate = _kernel("Conjugate", "x")
CopySign = _kernel("CopySign", "a b")
Cos = _kernel("Cos", "x")
Cosh = _kernel("Cosh", "x")
Divide = _kernel("Divide", "a b")
Equal = _kernel("Equal", "a b")
Erf = _kernel("Erf", "x")
Exp = _kernel("Exp", "x")
Exp2 = _kernel("Exp2", "x")
Expm1 = _kernel("Expm1", "x")
Floor = _kernel("Floor", "x")
FloorDivide = _kernel("FloorDivide", "a b")
Fmod = _kernel("Fmod", "a b")
Gcd = _kernel("Gcd", "a b")
Greater = _kernel("Greater", "a b")
GreaterEqual = _kernel("GreaterEqual", "a b")
Hypot = _kernel("Hypot", "a b")
Imag = _kernel("Imag", "x")
IsFinite = _kernel("IsFinite", "x")
IsInf = _kernel("IsInf", "x")
Ldexp = _kernel("Ldexp", "a b")  # b holds whole numbers, as floats
LeftShift = _kernel("LeftShift", "a b")
Less = _kernel("Less", "a b")
LessEqual = _kernel("LessEqual", "a b")
Log = _kernel("Log", "x")
Log10 = _kernel("Log10", "x")
Log1p = _kernel("Log1p", "x")
Log2 = _kernel("Log2", "x")
LogAddExp = _kernel("LogAddExp", "a b")
LogAddExp2 = _kernel("LogAddExp2", "a b")
Maximum = _kernel("Maximum", "a b")
Minimum = _kernel("Minimum", "a b")
Mod = _kernel("Mod", "a b")
Multiply = _kernel("Multiply", "a b")
Negative = _kernel("Negative", "x")
NextAfter = _kernel("NextAfter", "a b", "among")  # their dtype, since the cpu is handed bfloat16 as float32
NotEqual = _kernel("NotEqual", "a b")
Power = _kernel("Power", "a b")
Real = _kernel("Real", "x")
RightShift = _kernel("RightShift", "a b")
Rint = _kernel("Rint", "x")
Sigmoid = _kernel("Sigmoid", "x")
Sign = _kernel("Sign", "x")
SignBit = _kernel("SignBit", "x")
Sin = _kernel("Sin", "x")
Sinc = _kernel("Sinc", "x")
Sinh = _kernel("Sinh", "x")
Sqrt = _kernel("Sqrt", "x")
Subtract = _kernel("Subtract", "a b")
Tan = _kernel("Tan", "x")
Tanh = _kernel("Tanh", "x")
Trunc = _kernel("Trunc", "x")
Where = _kernel("Where", "condition a b")

ELEMENTWISE = frozenset(name for name, signature in SIGNATURES.items() if signature in ((("x",), ()), (("a", "b"), ())))
"""The kernels above that have one operand or two, and no attrs."""

# manipulation
Bitcast = _kernel("Bitcast", "x", "dtype")  # the same bytes; the last axis takes up a change of size
BroadcastTo = _kernel("BroadcastTo", "x", "shape")
Concatenate = _kernel("Concatenate", "xs", "axis")
Reshape = _kernel("Reshape", "x", "shape")
StopGradient = _kernel("StopGradient", "x")
Transpose = _kernel("Transpose", "x", "axes")

# indexing: `index` holds an int or a range for each axis of x, and None for each new axis.
# `indices` is 1-D and may count from the end; one that is out of range reads zero and adds nothing.
Assign = _kernel("Assign", "x update", "index")
NonZero = _kernel("NonZero", "x", "size")  # the positions of the `size` true elements of a vector
Scatter = _kernel("Scatter", "x updates indices", "shape axis")  # into x seen with `shape`; the last update wins
ScatterAdd = _kernel("ScatterAdd", "updates indices", "axis size")
ScatterMax = _kernel("ScatterMax", "x updates indices")  # all vectors
ScatterMin = _kernel("ScatterMin", "x updates indices")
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
CumProd = _kernel("CumProd", "x", "axis")
CumSum = _kernel("CumSum", "x", "axis")

# sorting: stable, along the last axis, with NaN as the largest value
ArgSort = _kernel("ArgSort", "x", "descending")
Partition = _kernel("Partition", "x", "places")  # as if sorted at those places
SearchSorted = _kernel("SearchSorted", "table values", "side")
Sort = _kernel("Sort", "x", "descending")

# linalg: both operands have two axes or more, and the leading ones broadcast
MatMul = _kernel("MatMul", "a b", "dtype")

# factorization: of the matrices in the last two axes. Cholesky and Solve also give a 0-d flag of failure.
Adjugate = _kernel("Adjugate", "x")
Cholesky = _kernel("Cholesky", "x")
Det = _kernel("Det", "x")
Eig = _kernel("Eig", "x", "vectors")
Eigh = _kernel("Eigh", "x", "vectors upper")
PseudoInverse = _kernel("PseudoInverse", "x tolerance", "hermitian")
QR = _kernel("QR", "x", "mode")
SlogDet = _kernel("SlogDet", "x")
Solve = _kernel("Solve", "a b")
SVD = _kernel("SVD", "x", "vectors full_matrices hermitian")

# fft
FFT = _kernel("FFT", "x", "axis norm inverse")
IRFFT = _kernel("IRFFT", "x", "axis norm length")
RFFT = _kernel("RFFT", "x", "axis norm")

# signal
Correlate = _kernel("Correlate", "a b", "start size")  # a run of the full correlation, with every whole overlap

# attention: all inputs have one rank, and broadcast before the last two axes: q (L, D), k (S, D), v (S, E), a boolean
# or added mask (L or 1, S or 1), and int32 lengths (L or 1, 1) that say how many keys a query sees
Attention = _kernel("Attention", "q k v mask lengths", "scale")

# convolution: x is (images, channels, ...) and weight (filters, channels / groups, ...). The elements of x lie `spread`
# apart, with zeros between them and a pair of `padding` around each axis, which cuts where it is negative.
Conv = _kernel("Conv", "x weight", "stride padding dilation spread groups")

# pooling: over as many last axes as `window` has, which are not empty. Padding is no part of a window, but an average
# counts the `counted` pair of it as zeros. With `positions` the result is where the first maximum is in the flattened
# axes, in int32, and their size for a window that holds nothing.
AvgPool = _kernel("AvgPool", "x", "window stride padding dilation counted")
MaxPool = _kernel("MaxPool", "x", "window stride padding dilation positions")
LARGEST_WINDOW = 4096
"""In elements. Beyond it the ops gather and reduce."""

# normalization: ``(x - mean) / sqrt(variance + eps) * weight + bias`` along the last axis, in x's dtype. The mean is 0
# unless `centered`. The weight and the bias are float vectors no wider than x, or None.
LayerNorm = _kernel("LayerNorm", "x weight bias", "eps centered")
LONGEST_ROW = 16384
"""In elements. Beyond it the ops use reductions."""

# weights: ``x @ weight.T`` in x's dtype. The weight has 16-bit floats, or all three make a QuantizedWeight.
Linear = _kernel("Linear", "x weight scales offsets")

# segments: `x` and `b` are matrices of 32 bits or more. `segments` and `rows` are int32 that never fall and are never
# negative. From `size` on they mark entries to skip, whose columns lie past b's rows.
SegmentReduce = _kernel("SegmentReduce", "x segments", "size combiner")  # Add, or of real numbers Maximum or Minimum
SparseMatMul = _kernel("SparseMatMul", "values rows columns b", "size")  # the matrix with these entries, times b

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

MOVES = VIEWS | {Assign, Bitcast, Concatenate, Fill, Scatter, Take}
"""Kernels that move elements without looking at them."""

PREDICATES = frozenset({Equal, Greater, GreaterEqual, IsFinite, IsInf, Less, LessEqual, NotEqual, SignBit})
"""Elementwise kernels whose result is bool."""

PROJECTIONS = frozenset({Abs, Imag, Real})
"""Elementwise kernels whose result is real for a complex operand."""

RETYPING = PREDICATES | PROJECTIONS | {Complex}
"""Elementwise kernels whose result may not have the dtype of their first operand."""

REQUIRED = frozenset(
    {Arange, Bitcast, BroadcastTo, Cast, Concatenate, Reshape, Scatter, ScatterAdd, Slice, Take, Transpose}
    | {Add, Atan2, Cos, Divide, Exp, Floor, FloorDivide, Fmod, Log, Multiply, Power, Sin, Sqrt, Subtract}
    | {BitwiseAnd, BitwiseXor, Equal, LeftShift, Less, RightShift, Where}
    | {ArgSort, MatMul, Max, Sum}
)
"""The kernels that a backend must have. Within a version of the plugin API none is ever added."""

HOST_ONLY = frozenset({Eig, Eigh, PseudoInverse, SVD})
"""Kernels that have no decomposition, though they are not required. Where a backend lacks one, it falls back."""

PORTABLE = frozenset(SIGNATURES) - HOST_ONLY
"""The kernels that every backend can serve, by itself or through a decomposition."""
