// Copy a tile of `x` if `params.keep` is set, and else write zeros.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  for (var k = 0u; k < count_k(offsets); k++) {
    out_store(
      offsets.out + k * params.out_stride_k,
      select(Number(), x_load(offsets.x + k * params.x_stride_k), params.keep != 0u)
    );
  }
}
