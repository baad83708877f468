// Fill a matrix. Mode 0 copies x. Mode 1 writes the identity. Mode 2 writes `diagonal`, with x above it and zeros
// below.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let row_index = row_index_load(offsets.row_index);
  let diagonal = select(diagonal_load(offsets.diagonal), from_real(1.0), params.mode == 1u);
  for (var j = 0u; j < count_j(offsets); j++) {
    let column_index = column_index_load(offsets.column_index + j * params.column_index_stride_j);
    let copied = (params.mode == 0u) | ((params.mode == 2u) & (column_index > row_index));
    let made = select(Number(), diagonal, column_index == row_index);
    out_store(offsets.out + j * params.out_stride_j, select(made, x_load(offsets.x + j * params.x_stride_j), copied));
  }
}
