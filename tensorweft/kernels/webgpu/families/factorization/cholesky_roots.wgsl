// The last step of a blocked Cholesky.

#include "launch/steps.wgsl"
#include "families/factorization/cholesky_factor.wgsl"

fn run_task(offsets: Offsets) {
  let row = row_index_load(offsets.row_index);
  let column = column_index_load(offsets.column_index);
  out_store(offsets.out, factor_at(row, column, x_load(offsets.x), pivots_load(offsets.pivots)));
}
