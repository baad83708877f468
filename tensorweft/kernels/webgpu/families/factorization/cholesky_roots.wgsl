// Divide each eliminated column by the root of its pivot, and clear the upper triangle.

fn work_on(place: Place) {
  let down = down_load(place.down);
  for (var j = 0u; j < count_j(place); j++) {
    let across = across_load(place.across + j * params.across_j);
    let pivot = as_pair(pivots_load(place.pivots + j * params.pivots_j)).x;
    if ((down == across) & !is_nan(pivot) & (pivot <= 0.0)) { failed_max(0u, 1u); }
    let root = square_root(pivot);
    let lower = select(x_load(place.x + j * params.x_j) / root, from_real(root), down == across);
    out_store(place.out + j * params.out_j, select(lower, Number(), down < across));
  }
}
