// The norm of a chunk, without the rows before `skip`. It is scaled by a power of two, so that no square overflows.

fn element(place: Place, i: u32) -> Number {
  let skipped = down_load(place.down + i * params.down_i) < params.skip;
  return select(x_load(place.x + i * params.x_i), Number(), skipped);
}

fn work_on(place: Place) {
  var largest = 0u;
  for (var i = 0u; i < count_i(place); i++) { largest = max(largest, size_bits(element(place, i))); }
  let exponent = exponent_of(largest);
  var total = 0.0;
  for (var i = 0u; i < count_i(place); i++) {
    let x = as_pair(scaled(element(place, i), -exponent));
    total += dot(x, x);
  }
  out_store(place.out, from_real(scale(square_root(total), exponent)));
}
