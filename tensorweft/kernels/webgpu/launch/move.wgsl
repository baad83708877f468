// Copy a tile of `x` along the axis k.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  for (var k = 0u; k < count_k(offsets); k++) {
    out_store(offsets.out + k * params.out_stride_k, x_load(offsets.x + k * params.x_stride_k));
  }
}
