// Bluestein's chirp: exp(pi i k^2 / length) for k between -length and length, stored at k modulo `params.padded`, with
// zeros elsewhere.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let period = 2u * params.length;
  for (var k = 0u; k < count_k(offsets); k++) {
    let position = position_load(offsets.position + k * params.position_stride_k);
    let distance = min(position, params.padded - position);
    let root = root_of_unity(square_modulo(min(distance, params.length), period), period);
    out_store(offsets.out + k * params.out_stride_k, select(complex64(), conjugated(root), distance < params.length));
  }
}
