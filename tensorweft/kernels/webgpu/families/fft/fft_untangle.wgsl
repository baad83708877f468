// Convert between the spectrum of a real signal and the spectrum of the same samples taken in pairs as complex numbers.
// A term and its mirror image give the spectra of the even and the odd samples. With `params.ends`, the imaginary parts
// that a real signal's first and last terms cannot have are ignored.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let keep = vec2(true, params.ends == 0u);
  for (var k = 0u; k < count_k(offsets); k++) {
    let x = conjugate_if(select(complex64(), x_load(offsets.x + k * params.x_stride_k), keep), params.inverse);
    let image = select(complex64(), mirror_load(offsets.mirror + k * params.mirror_stride_k), keep);
    let parts = fourier_2(x, conjugate_if(image, 1u - params.inverse));
    let root = root_of_unity(frequency_load(offsets.frequency + k * params.frequency_stride_k), params.period);
    let term = parts[0] + quarter_turn(complex_multiply(parts[1], root));
    out_store(offsets.out + k * params.out_stride_k, conjugate_if(term, params.inverse) * bitcast<f32>(params.scale));
  }
}
