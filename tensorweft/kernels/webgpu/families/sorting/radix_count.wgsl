// A workgroup counts the digits in one chunk of a row.

#include "families/sorting/radix_digits.wgsl"

fn kernel_main(group_id: u32, local_id: u32) {
  let offsets = offsets_of(group_id);
  load_pivots(offsets);
  let count = count_digits(offsets.x, min(params.chunk, params.length - offsets.start), local_id);
  counts_store(offsets.counts + local_id, count);
}
