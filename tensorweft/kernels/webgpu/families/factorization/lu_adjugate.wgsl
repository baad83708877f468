// The last step of a blocked adjugate. `det` is the product of the other pivots than zero. In the rows up to the first
// zero pivot, that zero has cancelled against the division by it. The rows after it are zero.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let is_cleared = row_index_load(offsets.row_index) > first_zero_load(offsets.first_zero);
  out_store(offsets.out, select(times(det_load(offsets.det), x_load(offsets.x)), Number(), is_cleared));
}
