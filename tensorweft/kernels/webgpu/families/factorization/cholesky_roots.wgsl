// The last step of Cholesky: divide each eliminated column by the root of its pivot, and clear the upper triangle.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let row_index = row_index_load(offsets.row_index);
  for (var j = 0u; j < count_j(offsets); j++) {
    let column_index = column_index_load(offsets.column_index + j * params.column_index_stride_j);
    let pivot = as_pair(pivots_load(offsets.pivots + j * params.pivots_stride_j)).x;
    if ((row_index == column_index) & !is_nan(pivot) & (pivot <= 0.0)) { failed_max(0u, 1u); }
    let root = square_root(pivot);
    let lower = select(x_load(offsets.x + j * params.x_stride_j) / root, from_real(root), row_index == column_index);
    out_store(offsets.out + j * params.out_stride_j, select(lower, Number(), row_index < column_index));
  }
}
