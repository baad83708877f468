// One pass of a reduction. A task reduces one chunk of the last axis, with one invocation or with a whole workgroup.

#include "families/reduction/accumulator.wgsl"
#include "codegen/workgroup_reduce.wgsl"

#parameter vectorized: whether x is contiguous along that axis, and loaded as vec4s
#parameter unrolled: whether each iteration takes two vec4s

fn kernel_main(group_id: u32, local_id: u32) {
  #if is_cooperative
  let invocations_per_task = params.invocations_per_task;
  #else
  let invocations_per_task = 1u;
  #end
  let task = group_id * (${workgroup_size}u / invocations_per_task) + local_id / invocations_per_task;
  let own_index = local_id % invocations_per_task;
  let offsets = offsets_of(task);
  let count = select(0u, min(params.chunk, params.length - offsets.start), task < params.tasks);
  #if vectorized
  // The vec4s are aligned in the buffer, so the first may begin `lead` elements before the chunk.
  let lead = select(0u, x_misalignment(offsets.x), count > 0u);
  #else
  let lead = 0u;
  #end

  #for lane in 4
  var acc_${lane} = identity();
  #end
  #if unrolled
  // Two vec4s in each iteration, and no branches: that wins back the time that compensation costs.
  for (var i = 4u * own_index; i < lead + count; i += 8u * invocations_per_task) {
    let early = i - lead;
    let late = early + 4u * invocations_per_task;
    let early_vec4 = x_load4(offsets.x + early);
    let late_vec4 = x_load4(offsets.x + late);
    #for lane in 4
    acc_${lane} = combine(acc_${lane}, from_element_if(early_vec4[${lane}], early + ${lane}u < count));
    acc_${lane} = combine(acc_${lane}, from_element_if(late_vec4[${lane}], late + ${lane}u < count));
    #end
  }
  #else
  for (var i = 4u * own_index; i < lead + count; i += 4u * invocations_per_task) {
    let first = i - lead;
    #if vectorized
    let values = x_load4(offsets.x + first);
    #end
    #for lane in 4
    if (first + ${lane}u < count) {
      #if vectorized
      let x = values[${lane}];
      #else
      let x = x_load(offsets.x + (first + ${lane}u) * params.x_stride);
      #end
      #if with_position
      let position = positions_load(offsets.positions + (first + ${lane}u) * params.positions_stride);
      acc_${lane} = combine(acc_${lane}, Accumulator(x, position));
      #else
      acc_${lane} = combine(acc_${lane}, from_element(x));
      #end
    }
    #end
  }
  #end
  var acc = combine(combine(acc_0, acc_1), combine(acc_2, acc_3));
  #if is_cooperative
  if (uniforms.invocations_per_task > 1u) { acc = workgroup_reduce(acc, local_id); }
  #end

  if (task < params.tasks && own_index == 0u) {
    #if with_position
    out_store(offsets.out, acc.value);
    found_store(offsets.found, acc.position);
    #else
    out_store(offsets.out, result_of(acc));
    #end
  }
}
