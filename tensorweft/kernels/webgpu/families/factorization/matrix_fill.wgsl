// Keep the elements of `x` that lie on the diagonal, and with `params.keeps_upper` those above it. The rest are zero.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let row = row_index_load(offsets.row_index);
  for (var j = 0u; j < count_j(offsets); j++) {
    let column = column_index_load(offsets.column_index + j * params.column_index_stride_j);
    let is_kept = (column == row) | ((column > row) & (params.keeps_upper != 0u));
    let x = x_load(offsets.x + j * params.x_stride_j);
    out_store(offsets.out + j * params.out_stride_j, select(Number(), x, is_kept));
  }
}
