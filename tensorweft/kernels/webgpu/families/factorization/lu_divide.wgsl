// The last step of a solution: each row over its pivot.

fn work_on(place: Place) {
  let pivot = pivots_load(place.pivots);
  #if adjugate
  // `det` lacks the zero pivots. The first of them cancels in the rows up to its own, and clears the others.
  let det = det_load(place.det);
  let cleared = down_load(place.down) > first_zero_load(place.first_zero);
  #else
  if (vanishes(pivot)) { singular_max(0u, 1u); }
  #end
  for (var j = 0u; j < count_j(place); j++) {
    let x = x_load(place.x + j * params.x_j);
    #if adjugate
    let result = select(times(det, select(over(x, pivot), x, vanishes(pivot))), Number(), cleared);
    #else
    let result = select(over(x, pivot), from_real(not_a_number()), vanishes(pivot));
    #end
    out_store(place.out + j * params.out_j, result);
  }
}
