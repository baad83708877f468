// The product of the pivots, with its exponent kept apart so that only the result can overflow. Zeros are left out.

#include "launch/numbers.wgsl"

#parameter stores_determinant: whether there are the operands `det`, `sign` and `logs`

const NO_ZERO = 0xffffffffu;

struct Determinant {
  product: Number,
  exponent: i32,
  first_zero: u32,
}

fn empty_determinant() -> Determinant { return Determinant(from_real(1.0), 0, NO_ZERO); }

fn with_pivot(det: Determinant, k: u32, given: Number, is_swapped: bool) -> Determinant {
  let pivot = select(given, from_real(1.0), is_zero_number(given));
  let own = exponent_of(size_bits(pivot));
  let product = times(det.product, scaled(select(pivot, -pivot, is_swapped), -own));
  let gained = exponent_of(size_bits(product));
  let first_zero = min(det.first_zero, select(NO_ZERO, k, is_zero_number(given)));
  return Determinant(scaled(product, -gained), det.exponent + own + gained, first_zero);
}

fn value_of(det: Determinant) -> Number { return scaled(det.product, clamp(det.exponent, -200, 200)); }

#if stores_determinant
fn store_determinant(offsets: Offsets, det: Determinant) {
  #if is_complex
  let size = square_root(dot(det.product, det.product));
  let sign = det.product / size;
  #else
  let size = magnitude(det.product);
  let sign = select(negate_if(1.0, has_sign(det.product)), det.product, is_nan(det.product));
  #end
  // For a determinant near 1, the logarithms of the significand and of the power of two would cancel.
  let near = select(0, det.exponent, det.exponent == -1);
  let log = logarithm(scale(size, near)) + f32(det.exponent - near) * 0.6931471806;
  let singular = det.first_zero != NO_ZERO;
  det_store(offsets.det, select(value_of(det), Number(), singular));
  sign_store(offsets.sign, select(sign, Number(), singular));
  logs_store(offsets.logs, select(log, -infinity(), singular));
}
#end
