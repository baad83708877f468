// Make complex numbers from their real and imaginary parts, either of which may be replaced by zero.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let keep = vec2u(params.keep_real, params.keep_imaginary) != vec2u();
  for (var k = 0u; k < count_k(offsets); k++) {
    let real = real_load(offsets.real + k * params.real_stride_k);
    let imaginary = imaginary_load(offsets.imaginary + k * params.imaginary_stride_k);
    let z = conjugate_if(complex64(real, imaginary), params.conjugate);
    out_store(offsets.out + k * params.out_stride_k, select(complex64(), z, keep));
  }
}
