// The entry point of several shaders that run as one dispatch. Each has a range of the workgroups, and its own part of
// the uniforms. A shader whose invocations are independent may have smaller workgroups, and runs several in one.

#parameter members: the number of each shader, the name of its struct of uniforms, the size of its workgroups, and
//   whether it uses subgroups
#parameter size: the size of the merged workgroups
#parameter is_uniform: whether that is the size of them all
#parameter with_subgroups: whether any of them uses subgroups

struct Uniforms {
  first_group: u32,
  #for i, params, own_size, uses_subgroups in members
  start_${i}: u32,
  stop_${i}: u32,
  groups_${i}: u32,
  #end
  #for i, params, own_size, uses_subgroups in members
  @align(16) member_${i}: ${params},
  #end
}

@group(0) @binding(0) var<uniform> uniforms: Uniforms;

@compute @workgroup_size(${size})
fn main(
  @builtin(workgroup_id) group_id: vec3u,
  @builtin(local_invocation_index) local_id: u32,
#if with_subgroups
  @builtin(subgroup_id) index: u32,
  @builtin(num_subgroups) count: u32,
  @builtin(subgroup_size) size: u32,
  @builtin(subgroup_invocation_id) lane: u32,
#end
) {
  let group = uniforms.first_group + group_id.x;
  #for i, params, own_size, uses_subgroups in members
  if (group < uniforms.stop_${i}) {
    let first = (group - uniforms.start_${i}) * (${size}u / ${own_size}u);
    #if uses_subgroups
    main_m${i}(vec3u(first, 0u, 0u), local_id, index, count, size, lane);
    #else
      #if is_uniform
    main_m${i}(vec3u(first, 0u, 0u), local_id);
      #else
    let own = first + local_id / ${own_size}u;
    if (own < uniforms.groups_${i}) { main_m${i}(vec3u(own, 0u, 0u), local_id % ${own_size}u); }
      #end
    #end
  } else
  #end
  {}
}
