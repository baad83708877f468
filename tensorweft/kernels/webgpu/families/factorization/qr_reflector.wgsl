// The Householder reflector that takes a column to (beta, 0, ...), with LAPACK's choices: its vector starts with 1,
// beta is real and opposes the head, and a column that has that form already is left alone.

fn work_on(place: Place) {
  let given = head_load(place.head);
  let tail_norm = tail_load(place.tail);
  let exponent = exponent_of(max(size_bits(given), size_bits(tail_norm)));
  let head = scaled(given, -exponent);
  let parts = vec3f(as_pair(head), as_pair(scaled(tail_norm, -exponent)).x);
  let beta = negate_if(square_root(dot(parts, parts)), !has_sign(parts.x));
  let gap = head - from_real(beta);
  let done = vanishes(tail_norm) & is_zero(as_pair(given).y);
  for (var i = 0u; i < count_i(place); i++) {
    var element = select(quotient(scaled(x_load(place.x + i * params.x_i), -exponent), gap), Number(), done);
    if (down_load(place.down + i * params.down_i) == 0u) {
      element = from_real(1.0);
      scalars_store(place.scalars, select(-gap / beta, Number(), done));
      scalars_store(place.scalars + params.scalars_s, select(from_real(scale(beta, exponent)), given, done));
    }
    vector_store(place.vector + i * params.vector_i, element);
  }
}
