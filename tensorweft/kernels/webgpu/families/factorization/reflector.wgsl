// The Householder reflector that takes a column to (beta, 0, ...), with LAPACK's choices: its vector starts with 1,
// beta is real and has the opposite sign to the first element, and a column that has that form already is left alone.

#include "launch/numbers.wgsl"

struct Reflector {
  tau: Number,
  beta: Number,
  // The column is scaled by this power of two, so that no square overflows, and then divided by `gap`.
  exponent: i32,
  gap: Number,
  is_identity: bool,
}

fn reflector_of(given: Number, tail_norm: f32) -> Reflector {
  let exponent = exponent_of(max(size_bits(given), magnitude_bits(tail_norm)));
  let head = scaled(given, -exponent);
  let parts = vec3f(as_pair(head), scale(tail_norm, -exponent));
  let beta = negate_if(square_root(dot(parts, parts)), !has_sign(parts.x));
  let gap = head - from_real(beta);
  let is_identity = is_zero(tail_norm) & is_zero(as_pair(given).y);
  let tau = select(-gap / beta, Number(), is_identity);
  return Reflector(tau, select(from_real(scale(beta, exponent)), given, is_identity), -exponent, gap, is_identity);
}

// The element of the vector, for an element of the column after the first.
fn vector_element(reflector: Reflector, x: Number) -> Number {
  return select(quotient(scaled(x, reflector.exponent), reflector.gap), Number(), reflector.is_identity);
}
