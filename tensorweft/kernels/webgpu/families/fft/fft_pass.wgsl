// A Stockham pass with an unrolled butterfly, which joins `radix` transforms into one of length `params.period`. An
// inverse transform conjugates its inputs and its outputs.

#include "launch/steps.wgsl"

#parameter radix: the number of inputs of the butterfly
#parameter statements: the name and expression of each of its intermediate values
#parameter outputs: the index and expression of each of its outputs

fn term(offsets: Offsets, frequency: u32, r: u32) -> complex64 {
  let x = conjugate_if(x_load(offsets.x + r * params.x_stride_r), params.inverse);
  if (r == 0u) { return x; }
  return complex_multiply(x, root_of_unity(frequency * r, params.period));
}

fn run_task(offsets: Offsets) {
  let frequency = frequency_load(offsets.frequency);
  #for r in radix
  let term_${r} = term(offsets, frequency, ${r}u);
  #end
  #for name, value in statements
  let ${name} = ${value};
  #end
  let factors = conjugate_if(vec2f(bitcast<f32>(params.scale)), params.inverse);
  #for q, value in outputs
  out_store(offsets.out + ${q}u * params.out_stride_q, ${value} * factors);
  #end
}
