// What follows an author's whole shader: its bindings, and the real entry point.
// Workgroups are dispatched in a row and in parts, so that no grid is too large. The author's function sees their grid.

alias int64 = vec2u;
alias uint64 = vec2u;
alias complex64 = vec2f;

struct Uniforms {
  tensorweft_groups: vec3u,
  tensorweft_first: u32,
  tensorweft_zero: u32,
  #for name, type in uniforms
  ${name}: ${type},
  #end
}

@group(0) @binding(0) var<uniform> uniforms: Uniforms;
#for binding, mode, name, type in arrays
@group(0) @binding(${binding}) var<storage, ${mode}> ${name}: array<${type}>;
#end

struct Params { zero: u32 }
var<private> params: Params;

@compute @workgroup_size(${size})
fn main(
  @builtin(workgroup_id) dispatched_id: vec3u,
  @builtin(local_invocation_id) local_invocation_id: vec3u,
  @builtin(local_invocation_index) local_invocation_index: u32,
) {
  params.zero = uniforms.tensorweft_zero;
  let num_workgroups = uniforms.tensorweft_groups;
  let group_number = uniforms.tensorweft_first + dispatched_id.x;
  let group_row = group_number / num_workgroups.x;
  let workgroup_id = vec3u(group_number % num_workgroups.x, group_row % num_workgroups.y, group_row / num_workgroups.y);
  let global_invocation_id = workgroup_id * vec3u(${size_vector}) + local_invocation_id;
  ${function}(${built_ins});
}
