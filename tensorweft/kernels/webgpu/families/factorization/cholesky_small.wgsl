// Cholesky in one dispatch: elimination in workgroup memory, and then the roots. `x` is read in its upper triangle.
// For a diagonal block of a large matrix, `params.is_block` asks for the multipliers instead.

#include "families/factorization/elimination.wgsl"
#include "families/factorization/cholesky_factor.wgsl"

fn run_team(offsets: Offsets) {
  for (var first = 0u; first < params.rows * params.rows; first += params.team) {
    let at = position_of(first, params.rows);
    if (at.x < params.rows) {
      set_element(at.y, at.x, x_load(offsets.x + at.y * params.x_stride_i + at.x * params.x_stride_j));
    }
  }
  team_barrier();
  for (var k = 0u; k + 1u < uniforms.rows; k++) { eliminate(k, true); }
  for (var first = 0u; first < params.rows * params.rows; first += params.team) {
    let at = position_of(first, params.rows);
    if (at.x < params.rows) {
      var x = element(at.x, at.y);
      if (params.is_block == 0u) { x = factor_at(at.x, at.y, element(at.y, at.x), element(at.y, at.y)); }
      out_store(offsets.out + at.x * params.out_stride_i + at.y * params.out_stride_j, x);
    }
  }
}
