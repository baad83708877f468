// exp(pi i k^2 / length) for k between -length and length, wrapped around `padded` places, and zero elsewhere.

fn work_on(place: Place) {
  let period = 2u * params.length;
  for (var k = 0u; k < count_k(place); k++) {
    let position = position_load(place.position + k * params.position_k);
    let distance = min(position, params.padded - position);
    let root = root_of_unity(square_modulo(min(distance, params.length), period), period);
    out_store(place.out + k * params.out_k, select(complex64(), conjugated(root), distance < params.length));
  }
}
