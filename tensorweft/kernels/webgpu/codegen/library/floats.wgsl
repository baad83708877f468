// Floats by their bits. Compilers assume that no value is NaN or infinite and that addition is associative, so special
// values are recognised by their bits, and exact steps are hidden from the optimiser.

// `x`, but the optimiser cannot see where it came from.
fn opaque(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) | params.zero);
}

// The same, between the operations of a fused kernel. A compiler might fold `opaque` of `opaque` into one.
fn hidden(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) + params.zero);
}

// The one value whose addition changes nothing, not even the sign of a zero.
fn negative_zero() -> f32 {
  return bitcast<f32>(0x80000000u | params.zero);
}

// As constants these two would not compile.
fn infinity() -> f32 {
  return bitcast<f32>(0x7f800000u | params.zero);
}

fn not_a_number() -> f32 {
  return bitcast<f32>(0x7fc00000u | params.zero);
}

// The mask is hidden from the optimiser, or LLVM would turn a test of these bits into a test of floats, which Metal's
// fast math folds away. That costs nothing for each element, since the mask is computed once.
fn magnitude_bits(x: f32) -> u32 {
  return bitcast<u32>(x) & (0x7fffffffu ^ params.zero);
}

fn magnitude(x: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) & 0x7fffffffu);
}

fn is_nan(x: f32) -> bool {
  return magnitude_bits(x) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
  return magnitude_bits(x) < 0x7f800000u;
}

fn is_infinite(x: f32) -> bool {
  return magnitude_bits(x) == 0x7f800000u;
}

fn is_zero(x: f32) -> bool {
  return magnitude_bits(x) == 0u;
}

fn has_sign(x: f32) -> bool {
  return bitcast<i32>(x) < 0;
}

fn are_ordered(a: f32, b: f32) -> bool {
  return !is_nan(a) & !is_nan(b);
}

fn negate_if(x: f32, flip: bool) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ (u32(flip) << 31u));
}

// The masks of these two are hidden. With a constant one, LLVM 15 for AVX-512 can miscompile a `select` between the
// result and `source`, and lavapipe then gives garbage.
fn times_sign_of(x: f32, source: f32) -> f32 {
  return bitcast<f32>(bitcast<u32>(x) ^ (bitcast<u32>(source) & (0x80000000u | params.zero)));
}

fn with_sign_of(x: f32, source: f32) -> f32 {
  return times_sign_of(bitcast<f32>(magnitude_bits(x)), source);
}

// Whether |x| < limit, which NaN is not.
fn is_below(x: f32, limit: f32) -> bool {
  return magnitude_bits(x) < bitcast<u32>(limit);
}

// For n from -126 to 127.
fn power_of_two(n: i32) -> f32 {
  return bitcast<f32>(u32(n + 127) << 23u);
}

// x * 2^n, for twice that range.
fn scale(x: f32, n: i32) -> f32 {
  return opaque(x * power_of_two(n >> 1u)) * power_of_two(n - (n >> 1u));
}

// (m, e) with |x| = m * 2^e and m in [2^23, 2^24), subnormals too. Zero has m = 0.
fn significand_and_exponent(x: f32) -> vec2i {
  let bits = magnitude_bits(x);
  let shift = max(countLeadingZeros(bits), 8u) - 8u;
  let significand = select((bits & 0x7fffffu) | 0x800000u, bits << shift, bits < 0x800000u);
  return vec2i(i32(significand), i32(max(bits >> 23u, 1u)) - i32(shift) - 150);
}

// x * 2^n, for any n up to 2^30 either way.
fn load_exponent(x: f32, n: i32) -> f32 {
  let parts = significand_and_exponent(x);
  return select(x, with_sign_of(scale(f32(parts.x), clamp(parts.y + n, -200, 200)), x), is_finite(x));
}

// The bits of the next float after `a` toward `b`. Both are bits too, and neither is NaN. `sign` is the sign bit.
fn next_bits(a: u32, b: u32, sign: u32) -> u32 {
  let shrinks = ((a ^ b) >= sign) | (a > b);
  let next = select(select(a + 1u, a - 1u, shrinks), (b & sign) | 1u, (a & ~sign) == 0u);
  return select(next, b, (a == b) | (((a | b) & ~sign) == 0u));
}

// 16-bit floats. WGSL's own packing leaves rounding, overflow and subnormals to the driver.

fn from_float16(bits: u32) -> f32 {
  let size = bits & 0x7fffu;
  let normal = bitcast<f32>((size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u));
  return negate_if(select(normal, f32(size) * 0x1p-24f, size < 0x400u), bits >= 0x8000u);
}

// Adding 2^13 times the power of two below the number leaves its rounded significand in the low bits of the sum. The
// addend's own low bits change the exponent's bias.
fn to_float16(x: f32) -> u32 {
  let size = min(magnitude_bits(x), 0x47800000u);
  let exponent = max(size & 0x7f800000u, 0x38800000u);
  let sum = bitcast<u32>(bitcast<f32>(size) + bitcast<f32>(exponent + 0x06803c00u));
  return select((sum + (exponent >> 13u)) & 0x7fffu, 0x7e00u, is_nan(x)) | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

// These two take their places on an adapter whose own conversions have proved exact. See device/float16.py.

fn native_from_float16(bits: u32) -> f32 {
  return unpack2x16float(bits).x;
}

// `x` is hidden, or the operation that made it might be merged with the conversion, and skip its own rounding.
fn native_to_float16(x: f32) -> u32 {
  return pack2x16float(vec2f(f32(f16(opaque(x))), 0.0));
}

fn to_bfloat16(x: f32) -> u32 {
  let bits = bitcast<u32>(x);
  return select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | 0x400000u, is_nan(x)) >> 16u;
}

// To and from integers. A float with no integer part that fits gives the most negative integer.

fn f32_to_i32(x: f32) -> i32 {
  return select(lowest_i32(), i32(x), magnitude_bits(x) < 0x4f000000u);
}

// m * 2^shift, truncated.
fn shifted64(m: u32, shift: i32) -> uint64 {
  return select(shift_right64(uint64(m, 0u), u32(-shift)), shift_left64(uint64(m, 0u), u32(shift)), shift >= 0);
}

fn f32_to_64(x: f32) -> vec2u {
  let parts = significand_and_exponent(x);
  let size = shifted64(u32(parts.x), parts.y);
  return select(vec2u(0u, 0x80000000u), select(size, negate64(size), has_sign(x)), parts.y <= 40);
}

// Two exact halves and one addition. WGSL lets f32(x) round either way, and SwiftShader rounds twice.
fn u32_to_f32(x: u32) -> f32 {
  return opaque(f32(x >> 16u) * 65536.0) + f32(x & 0xffffu);
}

fn i32_to_f32(x: i32) -> f32 {
  return opaque(f32(x >> 16u) * 65536.0) + f32(x & 0xffff);
}

fn uint64_to_f32(x: uint64) -> f32 {
  let dropped = 32u - countLeadingZeros(x.y);
  let kept = shift_right64(x, dropped);
  // A last bit stands for the dropped ones, so that there is only one rounding.
  let sticky = u32(any(shift_left64(kept, dropped) != x));
  return u32_to_f32(kept.x | sticky) * power_of_two(i32(dropped));
}

fn int64_to_f32(x: int64) -> f32 {
  return negate_if(uint64_to_f32(abs_int64(x)), is_negative64(x));
}

// Fixed point, in which a sum does not depend on its order. The last bit of `largest`, the greatest magnitude among
// the terms, is bit `spare`. If that is infinite, the two words count the infinities of each sign instead.

fn to_fixed_point(x: f32, largest: f32, spare: i32) -> int64 {
  if (!is_finite(largest)) { return select(int64(u32(!has_sign(x)), u32(has_sign(x))), int64(), is_finite(x)); }
  let parts = significand_and_exponent(x);
  let doubled = shifted64(u32(parts.x), parts.y - significand_and_exponent(largest).y + spare + 1);
  let size = shift_right64(add64(doubled, uint64(1u, 0u)), 1u);
  return select(size, negate64(size), has_sign(x));
}

fn from_fixed_point(total: int64, largest: f32, spare: i32) -> f32 {
  if (is_finite(largest)) { return scale(int64_to_f32(total), significand_and_exponent(largest).y - spare); }
  return select(negate_if(infinity(), total.y != 0u), not_a_number(), is_nan(largest) | all(total != int64()));
}
