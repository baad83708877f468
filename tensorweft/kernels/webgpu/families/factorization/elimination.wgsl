// Gaussian elimination by a team, whose invocations each take a row.

#include "families/factorization/team.wgsl"

// A candidate for the pivot: the bits of its size, and its row.
alias Accumulator = vec2u;

fn combine(a: Accumulator, b: Accumulator) -> Accumulator {
  return select(a, b, (b.x > a.x) | ((b.x == a.x) & (b.y < a.y)));
}

// Subtract `factor` times row k from row i, from the column `first` on. Four loads are under way at once.
fn subtract_row(i: u32, k: u32, factor: Number, first: u32) {
  var j = first;
  for (; j + 4u <= params.columns; j += 4u) {
    #for n in 4
    let x_${n} = minus_product(element(i, j + ${n}u), factor, element(k, j + ${n}u));
    #end
    #for n in 4
    set_element(i, j + ${n}u, x_${n});
    #end
  }
  for (; j < params.columns; j++) { set_element(i, j, minus_product(element(i, j), factor, element(k, j))); }
}

// Swap row k with the row whose element in column k is the largest by LAPACK's measure, |re| + |im|. Returns how far
// below it that row was.
fn choose_pivot(k: u32) -> u32 {
  var best = vec2u(0u, k);
  for (var first = k; first < params.rows; first += params.team) {
    let i = first + lane;
    if (i < params.rows) {
      let x = as_pair(element(i, k));
      best = combine(best, vec2u(magnitude_bits(magnitude(x.x) + magnitude(x.y)), i));
    }
  }
  let chosen = team_reduce(best).y;
  for (var first = 0u; first < params.columns; first += params.team) {
    let j = first + lane;
    if ((j < params.columns) & (chosen != k)) {
      let upper = element(k, j);
      set_element(k, j, element(chosen, j));
      set_element(chosen, j, upper);
    }
  }
  team_barrier();
  return chosen - k;
}

// Eliminate column k, and leave the multipliers in its place. Of a Hermitian matrix only the upper triangle is kept.
fn eliminate(k: u32, is_hermitian: bool) {
  let pivot = element(k, k);
  for (var first = k + 1u; first < params.rows; first += params.team) {
    let i = first + lane;
    if (i < params.rows) {
      var factor: Number;
      if (is_hermitian) {
        factor = multiplier(conjugated(element(k, i)), real_part(pivot));
      } else {
        factor = multiplier(element(i, k), pivot);
      }
      set_element(i, k, factor);
      subtract_row(i, k, factor, select(k + 1u, i, is_hermitian));
    }
  }
  team_barrier();
}
