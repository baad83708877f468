// Storing a row of the online softmax: its weighted sums of the values, its largest score and its total weight.

#include "families/attention/rows.wgsl"
#parameter is_partial: whether the keys are split, so that merge.wgsl normalizes the sums
#parameter has_statistics: whether an operand `statistics` gets the largest score and the total weight

fn store_sums(row: u32, column: u32, sums: vec4f, maximum: f32, total: f32) {
  if (row >= params.rows || column >= params.v_size) { return; }
  let at = out_row(row);
  #if is_partial
  out_store_vec4(at + column, sums);
  if (column == 0u) { out_store_vec4(at + params.v_size, vec4f(maximum, total, 0.0, 0.0)); }
  #else
  out_store_vec4(at + column, sums * softmax_factor(maximum, total));
  #end
  #if has_statistics
  if (column == 0u) {
    statistics_store(statistics_row(row), select(maximum, 0.0, is_zero(total)));
    statistics_store(statistics_row(row) + 1u, total);
  }
  #end
}
