// Between the spectrum of a real signal and that of its pairs as complex numbers. A term and its mirror image give
// the spectra of the even and the odd samples. With `ends`, imaginary parts that a real signal cannot have are ignored.

fn work_on(place: Place) {
  let keep = vec2(true, params.ends == 0u);
  for (var k = 0u; k < count_k(place); k++) {
    let x = conjugate_if(select(complex64(), x_load(place.x + k * params.x_k), keep), params.inverse);
    let image = select(complex64(), mirror_load(place.mirror + k * params.mirror_k), keep);
    let parts = fourier_2(x, conjugate_if(image, 1u - params.inverse));
    let root = root_of_unity(frequency_load(place.frequency + k * params.frequency_k), params.period);
    let term = parts[0] + quarter_turn(complex_multiply(parts[1], root));
    out_store(place.out + k * params.out_k, conjugate_if(term, params.inverse) * bitcast<f32>(params.scale));
  }
}
