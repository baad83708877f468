// What follows the text of a whole custom shader: its bindings, and the real entry point. Workgroups are dispatched
// along x alone, in as many dispatches as it takes, so that no grid is too large. The custom function still sees its
// own grid.

#parameter uniforms: the name and type of each custom uniform
#parameter arrays: the binding number, access mode, name and element type of each array
#parameter size: the arguments of the custom `@workgroup_size`
#parameter size_vector: the same as three u32s
#parameter function: the name of the custom entry point, which is now an ordinary function
#parameter built_ins: the built-in values that it takes

struct Uniforms {
  tensorweft_first: u32,
  tensorweft_groups_x: u32,
  tensorweft_groups_y: u32,
  tensorweft_groups_z: u32,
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

fn tensorweft_size() -> vec3u { return vec3u(${size_vector}); }

@compute @workgroup_size(${size})
fn main(
  @builtin(workgroup_id) tensorweft_id: vec3u,
  @builtin(local_invocation_id) local_invocation_id: vec3u,
  @builtin(local_invocation_index) local_invocation_index: u32,
) {
  params.zero = uniforms.tensorweft_zero;
  let num_workgroups = vec3u(uniforms.tensorweft_groups_x, uniforms.tensorweft_groups_y, uniforms.tensorweft_groups_z);
  let tensorweft_group = uniforms.tensorweft_first + tensorweft_id.x;
  let tensorweft_row = tensorweft_group / num_workgroups.x;
  let workgroup_id = vec3u(
    tensorweft_group % num_workgroups.x,
    tensorweft_row % num_workgroups.y,
    tensorweft_row / num_workgroups.y,
  );
  let global_invocation_id = workgroup_id * tensorweft_size() + local_invocation_id;
  ${function}(${built_ins});
}
