// Mode 0 copies x. Mode 1 writes the identity. Mode 2 writes `diagonal`, with x above it and zeros below.

fn work_on(place: Place) {
  let down = down_load(place.down);
  let diagonal = select(diagonal_load(place.diagonal), from_real(1.0), params.mode == 1u);
  for (var j = 0u; j < count_j(place); j++) {
    let across = across_load(place.across + j * params.across_j);
    let copied = (params.mode == 0u) | ((params.mode == 2u) & (across > down));
    let made = select(Number(), diagonal, across == down);
    out_store(place.out + j * params.out_j, select(made, x_load(place.x + j * params.x_j), copied));
  }
}
