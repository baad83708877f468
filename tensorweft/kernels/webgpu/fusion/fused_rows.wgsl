// A fused loop with reductions or several outputs. A task is one chunk of a row, which is usually the whole row.

#include "fusion/rows.wgsl"

#parameter definitions: WGSL that defines the functions of the operations
#parameter row_stores: the name and value of each output that has one element for each task
#parameter overwrites: whether other invocations read one of those first

${definitions}

fn kernel_main(group_id: u32, local_id: u32) {
  #if has_subgroups
  let id = subgroup.index * subgroup.size + subgroup.lane;
  #else
  let id = local_id;
  #end
  let own_task = id / (ROW_INVOCATIONS * ROW_SPACING) * ROW_SPACING + id % ROW_SPACING;
  let task = group_id * (${workgroup_size}u / ROW_INVOCATIONS) + own_task;
  let offsets = offsets_of(min(task, params.tasks - 1u));
  #for name in addressed
  row_origin.${name} = offsets.${name};
  #end
  row_stop = select(0u, min(offsets.start + params.chunk, params.length), task < params.tasks);
  pass_over_row(offsets.start, id);
  #if overwrites
  storageBarrier();
  #end
  if (task < params.tasks && id / ROW_SPACING % ROW_INVOCATIONS == 0u) {
    #for name, value in row_stores
    ${name}_store(offsets.${name}, ${value});
    #end
  }
}
