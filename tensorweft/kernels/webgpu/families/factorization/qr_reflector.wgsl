// The Householder reflector that takes a column to (beta, 0, ...), with LAPACK's choices: its vector starts with 1,
// beta is real and has the opposite sign to the first element, and a column that has that form already is left alone.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let given = head_load(offsets.head);
  let tail_norm = tail_load(offsets.tail);
  let exponent = exponent_of(max(size_bits(given), size_bits(tail_norm)));
  let head = scaled(given, -exponent);
  let parts = vec3f(as_pair(head), as_pair(scaled(tail_norm, -exponent)).x);
  let beta = negate_if(square_root(dot(parts, parts)), !has_sign(parts.x));
  let gap = head - from_real(beta);
  let done = is_zero_number(tail_norm) & is_zero(as_pair(given).y);
  for (var i = 0u; i < count_i(offsets); i++) {
    var element = select(quotient(scaled(x_load(offsets.x + i * params.x_stride_i), -exponent), gap), Number(), done);
    if (row_index_load(offsets.row_index + i * params.row_index_stride_i) == 0u) {
      element = from_real(1.0);
      scalars_store(offsets.scalars, select(-gap / beta, Number(), done));
      scalars_store(offsets.scalars + params.scalars_stride_s, select(from_real(scale(beta, exponent)), given, done));
    }
    vector_store(offsets.vector + i * params.vector_stride_i, element);
  }
}
