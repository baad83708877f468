// QR in one dispatch. In workgroup memory Q stands beside the `params.width` columns of `x`, and the taus below them.

#include "families/factorization/householder.wgsl"

#parameter has_q: whether Q is wanted

fn keep_product(offsets: Offsets, k: u32, j: u32, product: Number) {}

fn run_team(offsets: Offsets) {
  for (var first = 0u; first < params.rows * params.columns; first += params.team) {
    let at = position_of(first, params.columns);
    if (at.x < params.rows) {
      var x = from_real(f32(at.y == params.width + at.x));
      if (at.y < params.width) { x = x_load(offsets.x + at.x * params.x_stride_i + at.y * params.x_stride_j); }
      set_element(at.x, at.y, x);
    }
  }
  team_barrier();
  let count = min(uniforms.rows, uniforms.width);
  for (var k = 0u; k < count; k++) {
    let tau = make_reflector(k);
    if (lane == 0u) { set_element(params.rows, k, tau); }
    reflect_columns(offsets, k, conjugated(tau), k + 1u, uniforms.width);
  }
  team_barrier();
  #if has_q
  for (var k = count; k > 0u; k--) {
    reflect_columns(offsets, k - 1u, element(params.rows, k - 1u), uniforms.width + k - 1u, uniforms.columns);
  }
  #end
  for (var first = 0u; first < params.rows * params.columns; first += params.team) {
    let at = position_of(first, params.columns);
    if ((at.x < params.r_rows) & (at.y < params.width)) {
      let x = select(Number(), element(at.x, at.y), at.x <= at.y);
      r_store(offsets.r + at.x * params.r_stride_i + at.y * params.r_stride_j, x);
    }
    #if has_q
    if ((at.x < params.rows) & (at.y >= params.width)) {
      q_store(offsets.q + at.x * params.q_stride_i + (at.y - params.width) * params.q_stride_j, element(at.x, at.y));
    }
    #end
  }
}
