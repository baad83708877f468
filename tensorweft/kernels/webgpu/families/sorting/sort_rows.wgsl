// A workgroup sorts as many rows as fit in its memory, each padded to 2^`params.length_bits` entries, and stores the
// first `params.kept` of each.

#include "families/sorting/bitonic.wgsl"

#parameter gives_values: whether it stores the elements
#parameter gives_positions: whether it stores their positions

fn kernel_main(group_id: u32, local_id: u32) {
  let first_row = group_id * (${capacity}u >> params.length_bits);
  let count = min(params.tasks - first_row, ${capacity}u >> params.length_bits) << params.length_bits;
  let last = (1u << params.length_bits) - 1u;
  for (var done = 0u; done < count; done += ${workgroup_size}u) {
    let i = done + local_id;
    let place = i & last;
    var given = padding(place);
    if ((i < count) & (place < params.length)) {
      given.key = key_of(x_load(offsets_of(first_row + (i >> params.length_bits)).x + place * params.x_step));
    }
    set_entry(i, given);
  }
  sort_entries(count, 1u << uniforms.length_bits, local_id);
  for (var i = local_id; i < count; i += ${workgroup_size}u) {
    let place = i & last;
    if (place < params.kept) {
      let offsets = offsets_of(first_row + (i >> params.length_bits));
      let index = entry(i).index;
      #if gives_values
      values_store(offsets.values + place, x_load(offsets.x + index * params.x_step));
      #end
      #if gives_positions
      positions_store(offsets.positions + place, index);
      #end
    }
  }
}
