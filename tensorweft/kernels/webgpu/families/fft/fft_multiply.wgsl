// Multiply `x` along the axis k by `factors`, or by their conjugates.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  for (var k = 0u; k < count_k(offsets); k++) {
    let factor = conjugate_if(factors_load(offsets.factors + k * params.factors_stride_k), params.conjugate);
    out_store(
      offsets.out + k * params.out_stride_k,
      complex_multiply(x_load(offsets.x + k * params.x_stride_k), factor)
    );
  }
}
