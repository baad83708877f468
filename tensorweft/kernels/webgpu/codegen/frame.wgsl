// What the launcher puts at the start of every shader: the uniforms, the index space and the entry point. The kernel's
// template defines `kernel_main`, which gets the index of its workgroup and its own index within that.

#parameter uniforms: the names of the uniforms, each a u32
#parameter constants: the names of the operands that are one value, whose bits follow the uniforms
#parameter offset_names: the fields of `Offsets`, one for each set of strides in the index space
#parameter inner_axes: the axes of the index space but the first, innermost first

struct Params {
  first_group: u32,
  // Always zero, which the compiler cannot know. See `opaque` in library/floats.wgsl.
  zero: u32,
  #for name in uniforms
  ${name}: u32,
  #end
  #for name in constants
  ${name}_low: u32,
  ${name}_high: u32,
  #end
}

@group(0) @binding(0) var<uniform> uniforms: Params;
// A copy of the uniforms, made once because lavapipe checks the bounds at every use of a uniform. WGSL does not know
// that the copy is uniform, so a condition around a barrier must read `uniforms` itself.
var<private> params: Params;

#if offset_names
struct Offsets {
  #for name in offset_names
  ${name}: u32,
  #end
}

fn offsets_of(task: u32) -> Offsets {
  var offsets: Offsets;
  var rest = task;
  #for axis in inner_axes
  {
    let outer = rest / params.length_${axis};
    let position = rest - outer * params.length_${axis};
    #for name in offset_names
    offsets.${name} += position * params.${name}_stride_${axis};
    #end
    rest = outer;
  }
  #end
  #for name in offset_names
  offsets.${name} += rest * params.${name}_stride_0;
  #end
  return offsets;
}
#end

#if has_subgroups
struct Subgroup {
  index: u32,
  count: u32,
  size: u32,
  lane: u32,
}

var<private> subgroup: Subgroup;
#end

@compute @workgroup_size(${workgroup_size})
#if has_subgroups
// In a struct, naga would give these built-ins no value in HLSL.
fn main(
  @builtin(workgroup_id) group_id: vec3u,
  @builtin(local_invocation_index) local_id: u32,
  @builtin(subgroup_id) index: u32,
  @builtin(num_subgroups) count: u32,
  @builtin(subgroup_size) size: u32,
  @builtin(subgroup_invocation_id) lane: u32,
) {
  subgroup = Subgroup(index, count, size, lane);
#else
fn main(@builtin(workgroup_id) group_id: vec3u, @builtin(local_invocation_index) local_id: u32) {
#end
  params = uniforms;
  kernel_main(uniforms.first_group + group_id.x, local_id);
}
