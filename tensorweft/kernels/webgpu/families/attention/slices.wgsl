// The keys that a workgroup of the forward pass visits.

#include "families/attention/results.wgsl"
#parameter has_lengths: whether an operand `lengths` says how many keys each query sees

fn keys_seen_by(row: u32) -> u32 {
  #if has_lengths
  return min(u32(max(lengths_load(lengths_row(row)), 0)), params.keys);
  #else
  return params.keys;
  #end
}

// The start and the end of this workgroup's slice, where `seen` is the most keys that an invocation's rows see. With
// lengths the slices divide only the keys that are seen, in multiples of `step`, so a cache that is nearly empty is
// shared out too.
fn slice_of_keys(group_id: u32, local_id: u32, seen: u32, step: u32) -> vec2u {
  #if has_lengths
  let keys = workgroup_max(seen, local_id);
  let length = (keys + uniforms.slices * step - 1u) / (uniforms.slices * step) * step;
  #else
  let keys = uniforms.keys;
  let length = uniforms.slice_keys;
  #end
  let start = group_id / uniforms.tasks_per_slice % uniforms.slices * length;
  return vec2u(start, min(start + length, keys));
}
