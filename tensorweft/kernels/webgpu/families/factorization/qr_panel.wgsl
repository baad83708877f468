// QR of a panel, in place. `vectors` gets the adjoint of the reflectors' vectors, and `gram` their products with each
// other, with the taus on its diagonal.

#include "families/factorization/householder.wgsl"

fn store_gram(offsets: Offsets, i: u32, j: u32, x: Number) {
  gram_store(offsets.gram + i * params.gram_stride_i + j * params.gram_stride_j, x);
}

fn keep_product(offsets: Offsets, k: u32, j: u32, product: Number) {
  store_gram(offsets, k, j, product);
  store_gram(offsets, j, k, conjugated(product));
}

fn run_team(offsets: Offsets) {
  for (var k = 0u; k < uniforms.columns; k++) {
    let tau = make_reflector(k);
    if (lane == 0u) { store_gram(offsets, k, k, tau); }
    for (var first = 0u; first < params.rows; first += params.team) {
      let i = first + lane;
      if (i < params.rows) {
        let x = select(from_real(f32(i == k)), conjugated(element(i, k)), i > k);
        vectors_store(offsets.vectors + k * params.vectors_stride_i + i * params.vectors_stride_j, x);
      }
    }
    reflect_columns(offsets, k, conjugated(tau), 0u, uniforms.columns);
  }
}
