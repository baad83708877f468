// An element of the Cholesky factor: the eliminated element `x` divided by the root of its column's pivot. A pivot that
// is not positive sets the flag `failed`.

#include "launch/numbers.wgsl"

fn factor_at(row: u32, column: u32, x: Number, pivot: Number) -> Number {
  if (row < column) { return Number(); }
  let square = as_pair(pivot).x;
  if ((row == column) & !is_nan(square) & (square <= 0.0)) { failed_max(0u, 1u); }
  let root = square_root(square);
  return select(x / root, from_real(root), row == column);
}
