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
  #if has_q
  let steps = 2u * count;
  #else
  let steps = count;
  #end
  // One loop goes forward for R and back for Q, since FXC is slow to compile two calls of `reflect_columns`.
  for (var step = 0u; step < steps; step++) {
    let is_for_r = step < count;
    let k = select(2u * count - 1u - step, step, is_for_r);
    var tau = element(params.rows, k);
    if (is_for_r) {
      tau = conjugated(make_reflector(k));
      if (lane == 0u) { set_element(params.rows, k, conjugated(tau)); }
      team_barrier();
    }
    let start = select(uniforms.width + k, k + 1u, is_for_r);
    let stop = select(uniforms.columns, uniforms.width, is_for_r);
    reflect_columns(offsets, k, tau, start, stop);
  }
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
