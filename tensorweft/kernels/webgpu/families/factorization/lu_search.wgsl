// The largest element in a chunk of a column, by LAPACK's measure: the bits of its size, and its row.

fn work_on(place: Place) {
  var best = vec2u(0u, down_load(place.down));
  for (var i = 0u; i < count_i(place); i++) {
    let x = as_pair(x_load(place.x + i * params.x_i));
    let size = magnitude_bits(magnitude(x.x) + magnitude(x.y));
    if (size > best.x) { best = vec2u(size, down_load(place.down + i * params.down_i)); }
  }
  best_store(place.best, best);
}
