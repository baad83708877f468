// Sort a short row. Each invocation takes four records, and counts the records that belong before each.

#include "families/sorting/keys.wgsl"

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  #for lane in 4
  let record_${lane} = x_load(offsets.row + min(offsets.start + ${lane}u, params.length - 1u));
  let key_${lane} = key_of(record_${lane});
  var rank_${lane} = 0u;
  #end
  for (var i = 0u; i < params.length; i++) {
    let other = key_of(x_load(offsets.row + i));
    #for lane in 4
    rank_${lane} += u32(less(other, key_${lane}) | (!less(key_${lane}, other) & (i < offsets.start + ${lane}u)));
    #end
  }
  #for lane in 4
  if (offsets.start + ${lane}u < params.length) { out_store(offsets.out + rank_${lane}, record_${lane}); }
  #end
}
