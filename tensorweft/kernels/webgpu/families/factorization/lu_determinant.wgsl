// The product of the pivots, with its exponent kept apart so that only the result can overflow.

fn work_on(place: Place) {
  var product = from_real(1.0);
  var exponent = 0;
  var first_zero = params.length_k;
  for (var k = 0u; k < params.length_k; k++) {
    var pivot = pivots_load(place.pivots + k * params.pivots_k);
    if (vanishes(pivot)) {
      first_zero = min(first_zero, k);
      pivot = from_real(1.0);
    }
    let own = exponent_of(size_bits(pivot));
    product = times(product, scaled(pivot, -own));
    let gained = exponent_of(size_bits(product));
    product = scaled(product, -gained);
    product = select(product, -product, swapped_load(place.swapped + k * params.swapped_k) != 0u);
    exponent += own + gained;
  }
  #if complex
  let size = square_root(dot(product, product));
  let sign = product / size;
  #else
  let size = magnitude(product);
  let sign = select(negate_if(1.0, has_sign(product)), product, is_nan(product));
  #end
  // Near 1 the two terms would cancel.
  let near = select(0, exponent, exponent == -1);
  let log = logarithm(scale(size, near)) + f32(exponent - near) * 0.6931471806;
  let singular = (first_zero < params.length_k) & (params.skip_zeros == 0u);
  det_store(place.det, select(scaled(product, clamp(exponent, -200, 200)), Number(), singular));
  sign_store(place.sign, select(sign, Number(), singular));
  logs_store(place.logs, select(log, -infinity(), singular));
  first_zero_store(place.first_zero, first_zero);
}
