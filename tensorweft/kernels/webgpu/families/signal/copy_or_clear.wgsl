fn work_on(place: Place) {
  for (var k = 0u; k < count_k(place); k++) {
    out_store(place.out + k * params.out_k, select(Number(), x_load(place.x + k * params.x_k), params.keep != 0u));
  }
}
