// A Stockham pass of any small radix, in which an invocation sums one output directly.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let frequency = frequency_load(offsets.frequency);
  var total = conjugate_if(x_load(offsets.x), params.inverse);
  var steps = 0u;
  for (var r = 1u; r < params.length_r; r++) {
    steps += frequency;
    steps -= select(0u, params.period, steps >= params.period);
    let x = conjugate_if(x_load(offsets.x + r * params.x_stride_r), params.inverse);
    total += complex_multiply(x, root_of_unity(steps, params.period));
  }
  out_store(offsets.out, conjugate_if(total, params.inverse) * bitcast<f32>(params.scale));
}
