// A pass of a reduction of a fused expression. A task reduces one chunk of the last axis, with one invocation or with a
// whole workgroup.

#include "families/reduction/accumulator.wgsl"
#include "codegen/workgroup_reduce.wgsl"

#parameter definitions: WGSL that defines the functions `fused` and `epilogue`
#parameter invocations_per_task: 1, or the size of the workgroup
#parameter invariant: the name and address of each input that does not change along the axis
#parameter vectorized: the names of the inputs that are loaded as vec4s
#parameter calls: each of the four lanes, with the arguments of `fused` for it
#parameter rolled: whether to loop over the lanes, so that a long expression is compiled once
#parameter rolled_arguments: the arguments of `fused` in that loop
#parameter epilogue_arguments: the arguments of `epilogue` after the reduced value

${definitions}

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * (${workgroup_size}u / ${invocations_per_task}u) + local_id / ${invocations_per_task}u;
  let own_index = local_id % ${invocations_per_task}u;
  let offsets = offsets_of(task);
  let count = select(0u, min(params.chunk, params.length - offsets.start), task < params.tasks);
  #for name, address in invariant
  let ${name}_value = ${name}_load(${address});
  #end
  #for lane in 4
  var acc_${lane} = identity();
  #end
  for (var i = 4u * own_index; i < count; i += 4u * ${invocations_per_task}u) {
    #for name in vectorized
    let ${name}_vec4 = ${name}_load4(offsets.${name} + i);
    #end
    #if rolled
    // Adding `params.zero` hides the bound, or the compiler would unroll the loop and compile a long expression four
    // times.
    for (var lane = 0u; lane < min(4u + params.zero, count - i); lane++) {
      acc_0 = combine(acc_0, from_element(fused(${rolled_arguments})));
    }
    #else
      #for lane, arguments in calls
    if (i + ${lane}u < count) { acc_${lane} = combine(acc_${lane}, from_element(fused(${arguments}))); }
      #end
    #end
  }
  let acc = workgroup_reduce(combine(combine(acc_0, acc_1), combine(acc_2, acc_3)), local_id);
  if (task < params.tasks && own_index == 0u) {
    out_store(offsets.out, epilogue(result_of(acc), ${epilogue_arguments}));
  }
}
