"""How each dtype is stored, and the generated `load` and `store` through which kernels touch storage.

Every dtype has its NumPy size: 8 and 16 bits are packed into words, and 64-bit integers and complex64 take two.
"""

from typing import Literal, NamedTuple, TypeAlias

from tensorweft.engine import dtypes
from tensorweft.engine.dtypes import DType
from tensorweft.kernels.webgpu.codegen.template import Template
from tensorweft.kernels.webgpu.device.driver import Float16Support
from tensorweft.kernels.webgpu.runtime.layout import Backing

Access: TypeAlias = Literal["read", "write", "atomic"]

_ACCESSORS = Template("codegen/storage.wgsl")


class Codec(NamedTuple):
    """How a shader turns one dtype's stored bits into a value, and back."""

    computed_as: DType
    type: str
    """The WGSL type of a loaded element. `int64` and `uint64` are aliases of vec2u: the low word, then the high."""
    decode: str
    """The expression that makes a value of `bits`."""
    encode: str
    """The expression that makes bits of `value`."""


TYPES = {
    dtypes.bool_: Codec(dtypes.bool_, "bool", "bits != 0u", "u32(value)"),
    dtypes.int8: Codec(dtypes.int32, "i32", "i32(bits << 24u) >> 24u", "u32(value) & 0xffu"),
    dtypes.int16: Codec(dtypes.int32, "i32", "i32(bits << 16u) >> 16u", "u32(value) & 0xffffu"),
    dtypes.int32: Codec(dtypes.int32, "i32", "i32(bits)", "u32(value)"),
    dtypes.int64: Codec(dtypes.int64, "int64", "bits", "value"),
    dtypes.uint8: Codec(dtypes.uint32, "u32", "bits", "value & 0xffu"),
    dtypes.uint16: Codec(dtypes.uint32, "u32", "bits", "value & 0xffffu"),
    dtypes.uint32: Codec(dtypes.uint32, "u32", "bits", "value"),
    dtypes.uint64: Codec(dtypes.uint64, "uint64", "bits", "value"),
    dtypes.float16: Codec(dtypes.float32, "f32", "from_float16(bits)", "to_float16(value)"),
    dtypes.bfloat16: Codec(dtypes.float32, "f32", "bitcast<f32>(bits << 16u)", "to_bfloat16(value)"),
    dtypes.float32: Codec(dtypes.float32, "f32", "bitcast<f32>(bits)", "bitcast<u32>(value)"),
    dtypes.complex64: Codec(dtypes.complex64, "complex64", "bitcast<vec2f>(bits)", "bitcast<vec2u>(value)"),
}

_UNSIGNED = {1: dtypes.uint8, 2: dtypes.uint16, 4: dtypes.uint32, 8: dtypes.uint64}


def wgsl_type(dtype: DType) -> str:
    return TYPES[dtype].type


def as_bits(dtype: DType) -> DType:
    """The dtype to move elements as: every bit survives, and dtypes of one size share a shader."""
    return _UNSIGNED[dtype.itemsize]


class Operand(NamedTuple):
    """How a shader uses one array.

    For an operand `x` the shader gets these functions, whose addresses count elements from the array's first:

    - ``x_load(i)``, and if it is written ``x_store(i, value)``;
    - if it is `vectorized`, instead ``x_load4(i)`` and ``x_store4(i, values)``, for addresses whose
      ``x_misalignment(i)`` is 0;
    - if it is also loaded `by_eight`, only ``x_load8(i)``, which takes eight 32-bit elements in four 64-bit words;
    - if it is atomic, only ``x_add(i, bits)`` and ``x_max(i, bits)``.
    """

    name: str
    dtype: DType
    access: Access = "read"
    vectorized: bool = False
    by_eight: bool = False


def accessors(
    operand: Operand, source: Backing, bindings: range, binding_size: int, widest_word: int, float16: Float16Support
) -> str:
    """The WGSL that declares an operand's `bindings`, and loads and stores its elements."""
    codec, width = TYPES[operand.dtype], operand.dtype.itemsize
    writes, packed, wide = operand.access != "read", width < 4, width == 8
    vector = operand.vectorized and not wide  # an element of the binding's array is then a whole vector
    rounds = float16 >= Float16Support.ROUNDS
    stores_f16 = rounds if vector else float16 >= Float16Support.STORES  # whole words gain only from the rounding
    in_f16 = stores_f16 and operand.dtype is dtypes.float16 and operand.access == "write"
    atomic = operand.access == "atomic" or (writes and packed and not (vector or in_f16))
    lanes = 8 if operand.by_eight else 4
    unit_bytes = 4 if atomic else lanes * width if vector else max(width, 4)
    word_bytes = min(widest_word, unit_bytes) if vector else 4
    word, words = f"u{word_bytes * 8}", unit_bytes // word_bytes
    unit = f"vec{words}<{word}>" if words > 1 else word
    if in_f16:
        unit, unit_bytes = ("vec4<f16>", 8) if vector else ("f16", 2)
    locations = [divmod(lane * width, word_bytes) for lane in range(lanes)]
    return _ACCESSORS.fill(
        is_constant=source == "constant",
        is_iota=source == "iota",
        is_buffer=source == "buffer",
        type=codec.type,
        decode=codec.decode,
        encode=codec.encode,
        name=operand.name,
        bits_type="vec2u" if wide else "u32",
        width=min(width, 4) * 8,
        mask=f"{2 ** (min(width, 4) * 8) - 1:#x}u",
        per_word=max(4 // width, 1),
        lane_positions=tuple(
            (lane, f"[{at}]" if words > 1 else "", byte * 8) for lane, (at, byte) in enumerate(locations)
        ),
        in_f16=in_f16,
        to_store_in_f16="opaque(value)" if rounds else "from_float16(to_float16(value))",
        packed=packed,
        wide=wide,
        writes=writes,
        accumulates=operand.access == "atomic",
        atomic=atomic,
        vectorized=operand.vectorized,
        unit_is_vector=vector,
        unit_lanes=lanes,
        unit=unit,
        word_type=word,
        element="atomic<u32>" if atomic else unit,
        mode="read_write" if writes else "read",
        bindings=tuple(enumerate(bindings)),
        later_bindings=range(1, len(bindings)),
        binding_units=binding_size // unit_bytes,
        atomic_operations=("Add", "And", "Max", "Or"),
    ).render()
