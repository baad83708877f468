// A rank-1 update of a tile: subtract the product of `column` and `row`. In an elimination the column is first divided
// by `pivot`, unless that is zero, when the column has only zeros too.

#include "launch/steps.wgsl"

#parameter hermitian: whether the row is conjugated and only the lower triangle is needed, as in Cholesky
#parameter adjugate: whether a zero pivot clears `x`, which cancels it against the determinant's zero
#parameter reflection: whether this is a Householder reflection: `out` is updated in place, and `pivot` is tau, which
//   multiplies the column

fn run_task(offsets: Offsets) {
  #if hermitian
  let last_row = row_index_load(offsets.row_index + (count_i(offsets) - 1u) * params.row_index_stride_i);
  let rows = select(count_i(offsets), 0u, last_row < column_index_load(offsets.column_index));
  let pivot = from_real(as_pair(pivot_load(offsets.pivot)).x);
  #else
  let rows = count_i(offsets);
  let pivot = pivot_load(offsets.pivot);
  #end
  let columns = count_j(offsets);
  #for j in 4
  let j_${j} = min(${j}u, columns - 1u);
    #if hermitian
  let row_${j} = conjugated(row_load(offsets.row + j_${j} * params.row_stride_j));
    #else
  let row_${j} = row_load(offsets.row + j_${j} * params.row_stride_j);
    #end
  #end
  for (var i = 0u; i < rows; i++) {
    let column = column_load(offsets.column + i * params.column_stride_i);
    let out = offsets.out + i * params.out_stride_i;
    #if reflection
    let factor = times(column, select(pivot, conjugated(pivot), params.conjugate != 0u));
    #else
    let factor = select(divide(column, pivot), column, is_zero_number(pivot));
    #end
    #for j in 4
      #if reflection
    var x_${j} = out_load(out + j_${j} * params.out_stride_j);
      #else
    var x_${j} = x_load(offsets.x + i * params.x_stride_i + j_${j} * params.x_stride_j);
      #end
      #if adjugate
    // Instead of dividing one term by zero, multiply the others by it.
    x_${j} = select(x_${j}, Number(), is_zero_number(pivot));
      #end
    if (${j}u < columns) { out_store(out + ${j}u * params.out_stride_j, x_${j} - times(factor, row_${j})); }
    #end
  }
}
