// Forward substitution with a small lower `triangle`, for one column of `x`, which stays in registers. Back
// substitution is the same on reversed views. The solution goes to `out`, and replaces the first rows of `x` too.

#include "launch/steps.wgsl"

#parameter registers: the most rows that the triangle has
#parameter shifts: the pairs of neighbours among those rows
#parameter pivoting: whether the rows of `x` are first swapped as `swaps` says. The diagonal is taken for ones.
#parameter hermitian: whether `multipliers` gets each row divided by its pivot. The diagonal is taken for ones.
#parameter divides: whether to divide by the diagonal. A zero there sets the flag `singular`.
#parameter adjugate: the same, but a zero clears the other rows, which cancels it against the determinant's zero
#parameter reflection: whether the diagonal holds the taus of reflectors, and multiplies. The rest of the triangle
//   then holds the products of their vectors. With `params.is_reversed` they are taken from the last to the first.

fn triangle_at(offsets: Offsets, row: u32, column: u32) -> Number {
  return triangle_load(offsets.triangle + row * params.triangle_stride_k + column * params.triangle_stride_l);
}

fn run_task(offsets: Offsets) {
  let last = params.length_k - 1u;
  #if pivoting
  for (var k = 0u; k <= last; k++) {
    let upper = offsets.x + k * params.x_stride_i;
    let lower = upper + swaps_load(offsets.swaps + k * params.swaps_stride_k) * params.x_stride_i;
    let moved = x_load(upper);
    x_store(upper, x_load(lower));
    x_store(lower, moved);
  }
  #end
  #for i in registers
  var x_${i} = x_load(offsets.x + min(${i}u, last) * params.x_stride_i);
  #end
  // Each iteration finishes the row in `x_0` and moves the others up, so that no register is indexed by a variable.
  for (var k = 0u; k <= last; k++) {
    let pivot = triangle_at(offsets, k, k);
    var solved = x_0;
    #if divides
    if (is_zero_number(pivot)) { singular_max(0u, 1u); }
    solved = select(divide(solved, pivot), from_real(not_a_number()), is_zero_number(pivot));
    #end
    #if adjugate
    solved = multiplier(solved, pivot);
    if (is_zero_number(pivot)) {
      for (var i = 0u; i < k; i++) { out_store(offsets.out + i * params.out_stride_k, Number()); }
      #for i in registers
      x_${i} = Number();
      #end
    }
    #end
    #if hermitian
    let factor = multiplier(conjugated(solved), real_part(pivot));
    multipliers_store(offsets.multipliers + k * params.multipliers_stride_k, factor);
    #end
    #if reflection
    solved = times(solved, select(conjugated(pivot), pivot, params.is_reversed != 0u));
    // A reflector leaves the columns before its own alone, even if it holds NaN.
    let is_skipped = (params.is_reversed != 0u) & (last - k > column_index_load(offsets.column_index));
    #else
    let is_skipped = false;
    x_store(offsets.x + k * params.x_stride_i, solved);
    #end
    out_store(offsets.out + k * params.out_stride_k, solved);
    #for above, i in shifts
    let factor_${i} = triangle_at(offsets, min(k + ${i}u, last), k);
    x_${above} = select(minus_product(x_${i}, factor_${i}, solved), x_${i}, is_skipped);
    #end
  }
}
