fn work_on(place: Place) {
  for (var k = 0u; k < count_k(place); k++) {
    let factor = conjugate_if(factors_load(place.factors + k * params.factors_k), params.conjugate);
    out_store(place.out + k * params.out_k, complex_multiply(x_load(place.x + k * params.x_k), factor));
  }
}
