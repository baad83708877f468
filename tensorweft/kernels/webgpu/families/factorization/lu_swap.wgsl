// Move the row with the largest pivot out to `row`, and the first row into its place.

fn work_on(place: Place) {
  var best = vec2u();
  for (var c = 0u; c < params.length_c; c++) {
    let candidate = best_load(place.best + c * params.best_c);
    if (candidate.x > best.x) { best = candidate; }
  }
  for (var j = 0u; j < count_j(place); j++) {
    let first = place.x + j * params.x_j;
    let chosen = first + best.y * params.x_i;
    row_store(place.row + j * params.row_j, x_load(chosen));
    x_store(chosen, x_load(first));
  }
  if (place.j == 0u) { swapped_store(place.swapped, u32(best.y != 0u)); }
}
