// The product of the pivots, with its exponent kept apart so that only the result can overflow.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  var product = from_real(1.0);
  var exponent = 0;
  var first_zero = params.length_k;
  for (var k = 0u; k < params.length_k; k++) {
    var pivot = pivots_load(offsets.pivots + k * params.pivots_stride_k);
    if (is_zero_number(pivot)) {
      first_zero = min(first_zero, k);
      pivot = from_real(1.0);
    }
    let own = exponent_of(size_bits(pivot));
    product = times(product, scaled(pivot, -own));
    let gained = exponent_of(size_bits(product));
    product = scaled(product, -gained);
    product = select(product, -product, swapped_load(offsets.swapped + k * params.swapped_stride_k) != 0u);
    exponent += own + gained;
  }
  #if is_complex
  let size = square_root(dot(product, product));
  let sign = product / size;
  #else
  let size = magnitude(product);
  let sign = select(negate_if(1.0, has_sign(product)), product, is_nan(product));
  #end
  // For a determinant near 1, the logarithms of the significand and of the power of two would cancel.
  let near = select(0, exponent, exponent == -1);
  let log = logarithm(scale(size, near)) + f32(exponent - near) * 0.6931471806;
  let singular = (first_zero < params.length_k) & (params.skip_zeros == 0u);
  det_store(offsets.det, select(scaled(product, clamp(exponent, -200, 200)), Number(), singular));
  sign_store(offsets.sign, select(sign, Number(), singular));
  logs_store(offsets.logs, select(log, -infinity(), singular));
  first_zero_store(offsets.first_zero, first_zero);
}
