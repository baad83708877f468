// Sum a tile of one column of `x`. With `params.weighted`, each term is first multiplied by the conjugate of its
// weight.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  var total = Number();
  for (var i = 0u; i < count_i(offsets); i++) {
    let term = x_load(offsets.x + i * params.x_stride_i);
    let weight = conjugated(weights_load(offsets.weights + i * params.weights_stride_i));
    total += select(term, times(weight, term), params.weighted != 0u);
  }
  out_store(offsets.out, total);
}
