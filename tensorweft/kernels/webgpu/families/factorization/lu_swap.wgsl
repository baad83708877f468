// Pick the best candidate for the pivot. Copy its row out to `row`, and move the first row of `x` into its place.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  var best = vec2u();
  for (var c = 0u; c < params.length_c; c++) {
    let candidate = best_load(offsets.best + c * params.best_stride_c);
    if (candidate.x > best.x) { best = candidate; }
  }
  for (var j = 0u; j < count_j(offsets); j++) {
    let first = offsets.x + j * params.x_stride_j;
    let chosen = first + best.y * params.x_stride_i;
    row_store(offsets.row + j * params.row_stride_j, x_load(chosen));
    x_store(chosen, x_load(first));
  }
  if (offsets.j == 0u) { swapped_store(offsets.swapped, u32(best.y != 0u)); }
}
