// What every shader starts with: its uniforms, its walk and its entry point.

struct Params {
  first_group: u32,
  // Zero, but the compiler cannot know. See `opaque`.
  zero: u32,
  #for name in params
  ${name}: u32,
  #end
  #for name in constants
  ${name}_low: u32,
  ${name}_high: u32,
  #end
}

@group(0) @binding(0) var<uniform> uniforms: Params;
// Read once: lavapipe checks the bounds at every use of a uniform. A barrier may depend on `uniforms`, not on these.
var<private> params: Params;

#if walked
struct Place {
  #for name in walked
  ${name}: u32,
  #end
}

fn locate(task: u32) -> Place {
  var place: Place;
  var rest = task;
  #for axis in inner_axes
  {
    let outer = rest / params.length_${axis};
    let position = rest - outer * params.length_${axis};
    #for name in walked
    place.${name} += position * params.${name}_stride_${axis};
    #end
    rest = outer;
  }
  #end
  #for name in walked
  place.${name} += rest * params.${name}_stride_0;
  #end
  return place;
}
#end

#if subgroups
struct Subgroup {
  number: u32,
  count: u32,
  size: u32,
  lane: u32,
}

var<private> subgroup: Subgroup;
#end

@compute @workgroup_size(${workgroup})
#if subgroups
// In a struct, naga would give these built-ins no value in HLSL.
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(local_invocation_index) member: u32,
  @builtin(subgroup_id) number: u32,
  @builtin(num_subgroups) count: u32,
  @builtin(subgroup_size) size: u32,
  @builtin(subgroup_invocation_id) lane: u32,
) {
  subgroup = Subgroup(number, count, size, lane);
#else
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) member: u32) {
#end
  params = uniforms;
  run(uniforms.first_group + group.x, member);
}
