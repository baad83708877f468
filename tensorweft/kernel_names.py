"""Every kernel: its name, its family, its inputs and its attrs.

The family names the file or folder that holds the kernel in every layer: `ops/`, `gradients/`, `batching/`,
`decompositions/`, each backend of `kernels/`, `testing/_cases/` and `tests/ops/`.

A kernel is handed operands that its op has already validated: axes are in range and not negative,
and operands that are combined have one dtype.
"""

SIGNATURES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {}
"""Kernel name -> (input names, attr names)."""
FAMILIES: dict[str, str] = {}
"""Kernel name -> family."""


class _Family:
    """Calling a family declares one of its kernels, and returns the kernel's name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, kernel: str, inputs: str = "", attrs: str = "") -> str:
        SIGNATURES[kernel] = (tuple(inputs.split()), tuple(attrs.split()))
        FAMILIES[kernel] = self.name
        return kernel


_assertions = _Family("assertions")
# Raises `failure.error(element)`, at once or at the next read, if an element of x lies outside `bounds`: the least and
# the greatest integer allowed. If `bounds` is None, x may have any dtype and every element fails. The optional `mask`
# broadcasts with x, and only the elements where it is true are checked. The result is a 0-d False.
Assert = _assertions("Assert", "x mask", "bounds failure")

_creation = _Family("creation")
Arange = _creation("Arange", attrs="start step size dtype")
Fill = _creation("Fill", "x", "shape")  # x broadcast to shape, in memory of its own
Transfer = _creation("Transfer", "x", "target")

_elementwise = _Family("elementwise")
# Operands broadcast.
Abs = _elementwise("Abs", "x")
Acos = _elementwise("Acos", "x")
Acosh = _elementwise("Acosh", "x")
Add = _elementwise("Add", "a b")
Asin = _elementwise("Asin", "x")
Asinh = _elementwise("Asinh", "x")
Atan = _elementwise("Atan", "x")
Atan2 = _elementwise("Atan2", "a b")
Atanh = _elementwise("Atanh", "x")
BitwiseAnd = _elementwise("BitwiseAnd", "a b")
BitwiseInvert = _elementwise("BitwiseInvert", "x")
BitwiseOr = _elementwise("BitwiseOr", "a b")
BitwiseXor = _elementwise("BitwiseXor", "a b")
Cast = _elementwise("Cast", "x", "dtype")
Cbrt = _elementwise("Cbrt", "x")
Ceil = _elementwise("Ceil", "x")
Clip = _elementwise("Clip", "x low high")
Complex = _elementwise("Complex", "a b")  # from the real part and the imaginary
Conjugate = _elementwise("Conjugate", "x")
CopySign = _elementwise("CopySign", "a b")
Cos = _elementwise("Cos", "x")
Cosh = _elementwise("Cosh", "x")
Divide = _elementwise("Divide", "a b")
Equal = _elementwise("Equal", "a b")
Erf = _elementwise("Erf", "x")
Exp = _elementwise("Exp", "x")
Exp2 = _elementwise("Exp2", "x")
Expm1 = _elementwise("Expm1", "x")
Floor = _elementwise("Floor", "x")
FloorDivide = _elementwise("FloorDivide", "a b")
Fmod = _elementwise("Fmod", "a b")
Gcd = _elementwise("Gcd", "a b")
Greater = _elementwise("Greater", "a b")
GreaterEqual = _elementwise("GreaterEqual", "a b")
Hypot = _elementwise("Hypot", "a b")
Imag = _elementwise("Imag", "x")
IsFinite = _elementwise("IsFinite", "x")
IsInf = _elementwise("IsInf", "x")
Ldexp = _elementwise("Ldexp", "a b")  # b holds whole numbers, as floats
LeftShift = _elementwise("LeftShift", "a b")
Less = _elementwise("Less", "a b")
LessEqual = _elementwise("LessEqual", "a b")
Log = _elementwise("Log", "x")
Log10 = _elementwise("Log10", "x")
Log1p = _elementwise("Log1p", "x")
Log2 = _elementwise("Log2", "x")
LogAddExp = _elementwise("LogAddExp", "a b")
LogAddExp2 = _elementwise("LogAddExp2", "a b")
Maximum = _elementwise("Maximum", "a b")
Minimum = _elementwise("Minimum", "a b")
Mod = _elementwise("Mod", "a b")
Multiply = _elementwise("Multiply", "a b")
Negative = _elementwise("Negative", "x")
NextAfter = _elementwise("NextAfter", "a b", "among")  # their dtype, since cpu gets bfloat16 as float32
NotEqual = _elementwise("NotEqual", "a b")
Power = _elementwise("Power", "a b")
Real = _elementwise("Real", "x")
RightShift = _elementwise("RightShift", "a b")
Rint = _elementwise("Rint", "x")
Sigmoid = _elementwise("Sigmoid", "x")
Sign = _elementwise("Sign", "x")
SignBit = _elementwise("SignBit", "x")
Sin = _elementwise("Sin", "x")
Sinc = _elementwise("Sinc", "x")
Sinh = _elementwise("Sinh", "x")
Sqrt = _elementwise("Sqrt", "x")
Subtract = _elementwise("Subtract", "a b")
Tan = _elementwise("Tan", "x")
Tanh = _elementwise("Tanh", "x")
Trunc = _elementwise("Trunc", "x")
Where = _elementwise("Where", "condition a b")

ELEMENTWISE = frozenset(name for name, signature in SIGNATURES.items() if signature in ((("x",), ()), (("a", "b"), ())))
"""The kernels above that have one operand or two, and no attrs."""

_manipulation = _Family("manipulation")
Bitcast = _manipulation("Bitcast", "x", "dtype")  # the same bytes; the last axis takes up a change of size
BroadcastTo = _manipulation("BroadcastTo", "x", "shape")
Concatenate = _manipulation("Concatenate", "xs", "axis")
Reshape = _manipulation("Reshape", "x", "shape")
StopGradient = _manipulation("StopGradient", "x")
Transpose = _manipulation("Transpose", "x", "axes")

_indexing = _Family("indexing")
# `index` holds an int or a range for each axis of x, and None for each new axis.
# `indices` is 1-D and may count from the end; one that is out of range reads zero and adds nothing.
Assign = _indexing("Assign", "x update", "index")
NonZero = _indexing("NonZero", "x", "size")  # the positions of the `size` true elements of a vector
Scatter = _indexing("Scatter", "x updates indices", "shape axis")  # into x seen with `shape`; the last update wins
ScatterAdd = _indexing("ScatterAdd", "updates indices", "axis size")
ScatterMax = _indexing("ScatterMax", "x updates indices")  # all three are vectors
ScatterMin = _indexing("ScatterMin", "x updates indices")
Slice = _indexing("Slice", "x", "index")
Take = _indexing("Take", "x indices", "axis")

_reduction = _Family("reduction")
# The reduced axes are dropped.
ArgMax = _reduction("ArgMax", "x", "axis")
ArgMin = _reduction("ArgMin", "x", "axis")
Max = _reduction("Max", "x", "axes")
Min = _reduction("Min", "x", "axes")
Prod = _reduction("Prod", "x", "axes dtype")
Sum = _reduction("Sum", "x", "axes dtype")

_scan = _Family("scan")
CumProd = _scan("CumProd", "x", "axis")
CumSum = _scan("CumSum", "x", "axis")

_sorting = _Family("sorting")
# Sorts are stable and run along the last axis. NaN is the largest value.
ArgPartition = _sorting("ArgPartition", "x", "places")  # the positions that give a partition
ArgSort = _sorting("ArgSort", "x", "descending")
Partition = _sorting("Partition", "x", "places")  # as if sorted at those places
SearchSorted = _sorting("SearchSorted", "table values", "side")
Sort = _sorting("Sort", "x", "descending")
TopK = _sorting("TopK", "x", "k")  # the first k values and positions of a descending sort

_linalg = _Family("linalg")
# Both operands have two axes or more, and the leading ones broadcast.
MatMul = _linalg("MatMul", "a b", "dtype")

_factorization = _Family("factorization")
# The matrices are in the last two axes. Cholesky and Solve also return a 0-d flag, which is set if they failed.
Adjugate = _factorization("Adjugate", "x")
Cholesky = _factorization("Cholesky", "x")
Det = _factorization("Det", "x")
Eig = _factorization("Eig", "x", "vectors")
Eigh = _factorization("Eigh", "x", "vectors upper")
PseudoInverse = _factorization("PseudoInverse", "x tolerance", "hermitian")
QR = _factorization("QR", "x", "mode")
SlogDet = _factorization("SlogDet", "x")
Solve = _factorization("Solve", "a b")
SVD = _factorization("SVD", "x", "vectors full_matrices hermitian")

_fft = _Family("fft")
FFT = _fft("FFT", "x", "axis norm inverse")
IRFFT = _fft("IRFFT", "x", "axis norm length")
RFFT = _fft("RFFT", "x", "axis norm")

_signal = _Family("signal")
# Elements `start` to `start + size` of the full correlation. They include at least those of NumPy's "valid" mode.
Correlate = _signal("Correlate", "a b", "start size")

_attention = _Family("attention")
# All inputs have the same rank, and their leading axes broadcast. The last two are: q (L, D), k (S, D), v (S, E),
# a boolean or additive mask (L or 1, S or 1), and int32 lengths (L or 1, 1), which say how many keys each query sees.
Attention = _attention("Attention", "q k v mask lengths", "scale")
# The same, and the statistics (L, 2) of each query's softmax: its largest score, and its sum of exp(score - largest),
# or two zeros if it sees nothing. They are the log-sum-exp in two parts, since one float loses the sum beside a huge
# score. They have float32 or wider. Beside a float32 q, k and v may have 16 bits.
AttentionForward = _attention("AttentionForward", "q k v mask lengths", "scale")
# A tuple with the cotangent of each of "q", "k" and "v" that is `needed`, in the dtype of the statistics. y and the
# statistics are AttentionForward's results. They, dy and the cotangents have all the leading axes in full.
AttentionGradient = _attention("AttentionGradient", "q k v mask lengths y statistics dy", "scale needed")

_convolution = _Family("convolution")
# x is (images, channels, ...) and weight is (filters, channels / groups, ...). `spread` is the input's dilation: the
# elements of x lie that far apart, with zeros between them. `padding` has a pair for each axis, and crops if negative.
Conv = _convolution("Conv", "x weight", "stride padding dilation spread groups")

_pooling = _Family("pooling")
# Pools the last `len(window)` axes, none of which is empty. Padding is ignored, except that an average counts the part
# of it given by `counted` as zeros. With `positions`, MaxPool returns the int32 index of each window's first maximum in
# the flattened pooled axes. For a window that holds only padding, that index is one past the last.
AvgPool = _pooling("AvgPool", "x", "window stride padding dilation counted")
MaxPool = _pooling("MaxPool", "x", "window stride padding dilation positions")
LARGEST_WINDOW = 4096
"""The most elements in a window of these kernels. For larger windows the ops use gathers and reductions."""

_normalization = _Family("normalization")
# ``(x - mean) / sqrt(variance + eps) * weight + bias`` along the last axis, in x's dtype. The mean is 0
# unless `centered`. The weight and the bias are float vectors no wider than x, or None.
LayerNorm = _normalization("LayerNorm", "x weight bias", "eps centered")
LONGEST_ROW = 16384
"""The longest row that LayerNorm takes. For longer rows the ops use reductions."""

_weights = _Family("weights")
# ``x @ weight.T`` in x's dtype. Either the weight has 16-bit floats, or it is quantized and has scales and offsets.
Linear = _weights("Linear", "x weight scales offsets")

_segments = _Family("segments")
# `x` and `b` are matrices with elements of 32 bits or more. `segments` and `rows` are sorted, non-negative int32.
# Entries whose segment or row is `size` or more are padding, and are skipped. Their columns lie past b's last row.
SegmentReduce = _segments("SegmentReduce", "x segments", "size combiner")  # Add; Maximum or Minimum if x is real
SparseMatMul = _segments("SparseMatMul", "values rows columns b", "size")  # the matrix with these entries, times b

_counting = _Family("counting")
DenseBincount = _counting("DenseBincount", "x weights", "size binary_output")

_random = _Family("random")
# `key` is two uint32 words.
NormalFromBits = _random("NormalFromBits", "bits")
RandomBits = _random("RandomBits", "key", "shape")

_activation = _Family("activation")
LogSoftmax = _activation("LogSoftmax", "x", "axes")
Relu = _activation("Relu", "x")
Softmax = _activation("Softmax", "x", "axes")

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
