// Complex numbers from their parts, either of which may be replaced by zero.

fn work_on(place: Place) {
  let keep = vec2u(params.keep_real, params.keep_imaginary) != vec2u();
  for (var k = 0u; k < count_k(place); k++) {
    let real = real_load(place.real + k * params.real_k);
    let imaginary = imaginary_load(place.imaginary + k * params.imaginary_k);
    let z = conjugate_if(complex64(real, imaginary), params.conjugate);
    out_store(place.out + k * params.out_k, select(complex64(), z, keep));
  }
}
