// The norm of one tile of a column, without the rows before `params.skip`. The elements are scaled by a power of two,
// so that no square overflows.

#include "launch/steps.wgsl"

fn element(offsets: Offsets, i: u32) -> Number {
  let skipped = row_index_load(offsets.row_index + i * params.row_index_stride_i) < params.skip;
  return select(x_load(offsets.x + i * params.x_stride_i), Number(), skipped);
}

fn run_task(offsets: Offsets) {
  var largest = 0u;
  for (var i = 0u; i < count_i(offsets); i++) { largest = max(largest, size_bits(element(offsets, i))); }
  let exponent = exponent_of(largest);
  var total = 0.0;
  for (var i = 0u; i < count_i(offsets); i++) {
    let x = as_pair(scaled(element(offsets, i), -exponent));
    total += dot(x, x);
  }
  out_store(offsets.out, from_real(scale(square_root(total), exponent)));
}
