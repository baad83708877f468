// A determinant, a solution or an adjugate in one dispatch: LU of the augmented matrix in workgroup memory, and then
// back substitution.

#include "families/factorization/elimination.wgsl"
#include "families/factorization/determinant.wgsl"

#parameter solves: whether `b` stands beside `a`
#parameter adjugate: whether the identity does

fn load_matrix(offsets: Offsets) {
  for (var first = 0u; first < params.rows * params.columns; first += params.team) {
    let at = position_of(first, params.columns);
    if (at.x < params.rows) {
      var x = from_real(f32(at.y == params.rows + at.x));
      if (at.y < params.rows) { x = a_load(offsets.a + at.x * params.a_stride_i + at.y * params.a_stride_j); }
      #if solves
      else { x = b_load(offsets.b + at.x * params.b_stride_i + (at.y - params.rows) * params.b_stride_j); }
      #end
      set_element(at.x, at.y, x);
    }
  }
  team_barrier();
}

#if not stores_determinant
fn substitute(k: u32) {
  let pivot = element(k, k);
  for (var first = params.rows; first < params.columns; first += params.team) {
    let j = first + lane;
    if (j < params.columns) {
      var x = multiplier(element(k, j), pivot);
      #if solves
      x = select(x, from_real(not_a_number()), is_zero_number(pivot));
      #end
      set_element(k, j, x);
    }
  }
  team_barrier();
  for (var first = 0u; first < k; first += params.team) {
    let i = first + lane;
    if (i < k) {
      #if adjugate
      // Instead of dividing one term by zero, multiply the others by it.
      if (is_zero_number(pivot)) {
        for (var j = params.rows; j < params.columns; j++) { set_element(i, j, Number()); }
      }
      #end
      subtract_row(i, k, element(i, k), params.rows);
    }
  }
  team_barrier();
}

fn store_solution(offsets: Offsets, det: Determinant) {
  let sides = params.columns - params.rows;
  for (var first = 0u; first < params.rows * sides; first += params.team) {
    let at = position_of(first, sides);
    if (at.x < params.rows) {
      var x = element(at.x, params.rows + at.y);
      #if adjugate
      x = select(times(value_of(det), x), Number(), at.x > det.first_zero);
      #end
      out_store(offsets.out + at.x * params.out_stride_i + at.y * params.out_stride_j, x);
    }
  }
  #if solves
  if ((lane == 0u) & (det.first_zero != NO_ZERO)) { singular_max(0u, 1u); }
  #end
}
#end

fn run_team(offsets: Offsets) {
  load_matrix(offsets);
  var det = empty_determinant();
  for (var k = 0u; k < uniforms.rows; k++) {
    let is_swapped = choose_pivot(k) != 0u;
    det = with_pivot(det, k, element(k, k), is_swapped);
    eliminate(k, false);
  }
  #if not stores_determinant
  for (var k = uniforms.rows; k > 0u; k--) { substitute(k - 1u); }
  store_solution(offsets, det);
  #else
  if (lane == 0u) { store_determinant(offsets, det); }
  #end
}
