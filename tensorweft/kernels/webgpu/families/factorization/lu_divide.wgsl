// The last step of a back substitution: divide each row by its pivot.

#include "launch/steps.wgsl"

#parameter adjugate: whether to multiply by the determinant too. If not, a zero pivot sets the flag `singular`.

fn run_task(offsets: Offsets) {
  let pivot = pivots_load(offsets.pivots);
  #if adjugate
  // `det` is the product of the other pivots than zero. In the rows up to the first zero pivot, that zero cancels
  // against the division by it. The rows after it are zero.
  let det = det_load(offsets.det);
  let cleared = row_index_load(offsets.row_index) > first_zero_load(offsets.first_zero);
  #else
  if (is_zero_number(pivot)) { singular_max(0u, 1u); }
  #end
  for (var j = 0u; j < count_j(offsets); j++) {
    let x = x_load(offsets.x + j * params.x_stride_j);
    #if adjugate
    let result = select(times(det, select(divide(x, pivot), x, is_zero_number(pivot))), Number(), cleared);
    #else
    let result = select(divide(x, pivot), from_real(not_a_number()), is_zero_number(pivot));
    #end
    out_store(offsets.out + j * params.out_stride_j, result);
  }
}
