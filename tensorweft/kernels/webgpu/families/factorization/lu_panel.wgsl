// LU of a panel, in place. `swaps` gets the distance from each row to the one that it was swapped with.

#include "families/factorization/elimination.wgsl"

fn run_team(offsets: Offsets) {
  for (var k = 0u; k < uniforms.columns; k++) {
    let distance = choose_pivot(k);
    if (lane == 0u) { swaps_store(offsets.swaps + k * params.swaps_stride_i, distance); }
    eliminate(k, false);
  }
}
