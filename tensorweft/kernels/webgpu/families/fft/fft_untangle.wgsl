// Convert between the spectrum of a real signal and the spectrum of the same samples taken in pairs as complex numbers.
// A term and its mirror image give the spectra of the even and the odd samples. At the two ends, the forward step
// takes the `first` term for both, and the inverse ignores the imaginary parts that a real signal cannot have.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let first = first_load(offsets.first);
  for (var k = 0u; k < count_k(offsets); k++) {
    let frequency = frequency_load(offsets.frequency + k * params.frequency_stride_k);
    var x = x_load(offsets.x + k * params.x_stride_k);
    var image = mirror_load(offsets.mirror + k * params.mirror_stride_k);
    if ((frequency == 0u) | (2u * frequency == params.period)) {
      x = select(first, complex64(x.x, 0.0), params.inverse != 0u);
      image = select(first, complex64(image.x, 0.0), params.inverse != 0u);
    }
    let parts = fourier_2(conjugate_if(x, params.inverse), conjugate_if(image, 1u - params.inverse));
    let root = root_of_unity(frequency, params.period);
    let term = parts[0] + quarter_turn(complex_multiply(parts[1], root));
    out_store(offsets.out + k * params.out_stride_k, conjugate_if(term, params.inverse) * bitcast<f32>(params.scale));
  }
}
