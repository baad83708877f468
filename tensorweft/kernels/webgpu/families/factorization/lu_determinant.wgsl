// The determinant, from the pivots of a blocked LU.

#include "launch/steps.wgsl"
#include "families/factorization/determinant.wgsl"

fn run_task(offsets: Offsets) {
  var det = empty_determinant();
  for (var k = 0u; k < params.length_k; k++) {
    let is_swapped = swaps_load(offsets.swaps + k * params.swaps_stride_k) != 0u;
    det = with_pivot(det, k, pivots_load(offsets.pivots + k * params.pivots_stride_k), is_swapped);
  }
  #if stores_determinant
  store_determinant(offsets, det);
  #else
  det_store(offsets.det, value_of(det));
  first_zero_store(offsets.first_zero, det.first_zero);
  #end
}
