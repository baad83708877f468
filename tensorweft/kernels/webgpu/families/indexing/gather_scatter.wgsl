// Each task moves one element between the entries and the row of the table that its index names.

const NOWHERE = 0xffffffffu;

fn row_of(place: Place) -> u32 {
  let x = indices_load(place.indices);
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

fn move_entry(place: Place) {
  let row = row_of(place);
  #if gather
  if (row == NOWHERE) { entries_store(place.entries, ${type}()); }
  #end
  let held_row = row - positions_load(0u);
  if (held_row >= params.held) { return; }
  let at = place.table + held_row * params.table_step;
  #if gather
  entries_store(place.entries, table_load(at));
  #else
  let x = entries_load(place.entries);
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
  let largest = largest_load(place.largest + held_row * params.largest_step);
  table_add(at, to_fixed_point(x, largest, i32(params.spare_bits)));
  #end
}

fn run(group: u32, member: u32) {
  let first = (group * ${workgroup}u + member) * params.span;
  for (var task = first; task < min(first + params.span, params.tasks); task++) { move_entry(locate(task)); }
}
