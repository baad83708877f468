// Merge the partial sums of the slices of the keys, which lie along the axis p, by rescaling them to one maximum. For
// each slice, `weights` holds its largest score and its total weight.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  var maximum = weights_load(offsets.weights);
  for (var p = 1u; p < params.length_p; p++) {
    maximum = max(maximum, weights_load(offsets.weights + p * params.weights_stride_p));
  }
  var sum = 0.0;
  var total = 0.0;
  for (var p = 0u; p < params.length_p; p++) {
    let at = offsets.weights + p * params.weights_stride_p;
    let factor = exponential(weights_load(at) - maximum);
    total += factor * weights_load(at + params.weights_stride_w);
    sum += factor * sums_load(offsets.sums + p * params.sums_stride_p);
  }
  out_store(offsets.out, sum * softmax_factor(maximum, total));
}
