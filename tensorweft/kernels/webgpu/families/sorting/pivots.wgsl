// A workgroup finds the key of one place in one row. A long row takes a dispatch for each digit, in which a workgroup
// adds the counts of one chunk to the row's histogram, and a last dispatch that stores the key.

#include "families/sorting/radix_select.wgsl"

#parameter is_chunked: whether the rows are that long
#parameter most_places: the number of uniforms that hold places

fn kernel_main(group_id: u32, local_id: u32) {
  let offsets = offsets_of(group_id);
  let count = min(params.chunk, params.length - offsets.start);
  let which = which_load(offsets.which);
  var place = 0u;
  #for i in most_places
  place = select(place, params.place_${i}, which == ${i}u);
  #end
  begin_selection(place);

  #if is_chunked
  let bin = offsets.histograms + local_id;
  for (var digit = 0u; digit < uniforms.counted; digit++) {
    narrow_selection(histograms_get(params.histograms_offset + bin + 256u * digit), local_id);
  }
  if (uniforms.counted < uniforms.digits) {
    let own = count_digits(offsets.x, count, local_id);
    if (own > 0u) { histograms_add(bin + 256u * params.counted, own); }
    return;
  }
  #else
  select_among(offsets.x, count, local_id);
  #end
  if (local_id == 0u) { pivots_store(offsets.pivots, selection.key); }
}
