// The sum of a chunk of each column.

fn work_on(place: Place) {
  var total = Number();
  for (var i = 0u; i < count_i(place); i++) {
    let term = x_load(place.x + i * params.x_i);
    let weight = conjugated(weights_load(place.weights + i * params.weights_i));
    total += select(term, times(weight, term), params.weighted != 0u);
  }
  out_store(place.out, total);
}
