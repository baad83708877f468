// Find the candidate for the pivot in one tile of a column: the largest element by LAPACK's measure, |re| + |im|. It
// stores the bits of that measure, and the row.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  var best = vec2u(0u, row_index_load(offsets.row_index));
  for (var i = 0u; i < count_i(offsets); i++) {
    let x = as_pair(x_load(offsets.x + i * params.x_stride_i));
    let size = magnitude_bits(magnitude(x.x) + magnitude(x.y));
    if (size > best.x) { best = vec2u(size, row_index_load(offsets.row_index + i * params.row_index_stride_i)); }
  }
  best_store(offsets.best, best);
}
