// Gathers and scatters. A task moves one element between `entries` and the row of `table` that its index names. The
// launcher may pass only a piece of the table: `positions` then tells its first row, and other rows are skipped.

#if asserts
#include "families/assertions/status.wgsl"
#end

#parameter gather: whether to copy from the table. Exactly one of this and the next four is true.
#parameter set: whether to copy to the table
#parameter add: whether to add to it atomically
#parameter max: whether to take the atomic maximum with it
#parameter add_scaled: whether to add floats to it in fixed point, at the scale that `largest` gives
#parameter entry: the expression for the entry at `offsets`, unless it gathers
#parameter definitions: WGSL that this expression calls, or nothing
#parameter type: the WGSL type of an entry
#parameter to_bits: the expression that makes the operand of an atomic from an entry `x`
#parameter widen_index: the expression that converts an index `x` to int64
#parameter signed_index: whether an index can be negative
#parameter asserts: whether to report an index that is out of range

${definitions}

const NOWHERE = 0xffffffffu;

fn row_of(offsets: Offsets) -> u32 {
  let x = indices_load(offsets.indices);
  let given: int64 = ${widen_index};
  var index = given;
  #if signed_index
  index = add64(index, int64(select(0u, params.end, is_negative64(index)), 0u));
  #end
  let is_inside = index.y == 0u && index.x < params.length;
  #if asserts
  if (!is_inside) { report(given); }
  #end
  return select(NOWHERE, index.x, is_inside);
}

fn move_entry(offsets: Offsets) {
  let row = row_of(offsets);
  #if gather
  if (row == NOWHERE) { entries_store(offsets.entries, ${type}()); }
  #end
  let piece_row = row - positions_load(0u);
  if (piece_row >= params.piece_rows) { return; }
  let at = offsets.table + piece_row * params.table_stride;
  #if gather
  entries_store(offsets.entries, table_load(at));
  #else
  let x = ${entry};
  #end
  #if set
  table_store(at, x);
  #end
  #if add
  table_add(at, ${to_bits});
  #end
  #if max
  table_max(at, ${to_bits});
  #end
  #if add_scaled
  let largest = largest_load(offsets.largest + piece_row * params.largest_stride);
  table_add(at, to_fixed_point(x, largest, i32(params.spare_bits)));
  #end
}

fn kernel_main(group_id: u32, local_id: u32) {
  let first = (group_id * ${workgroup_size}u + local_id) * params.span;
  for (var task = first; task < min(first + params.span, params.tasks); task++) { move_entry(offsets_of(task)); }
}
