// `workgroup_reduce` combines the accumulators of a whole workgroup, and gives each invocation the result. The
// including template defines `Accumulator` and `combine`, and with subgroups `shuffle_xor`.

#parameter is_cooperative: whether a workgroup shares one task. If not, the function returns its argument.

#if is_cooperative
var<workgroup> partials: array<Accumulator, ${workgroup_size}>;

fn workgroup_reduce(own: Accumulator, local_id: u32) -> Accumulator {
  var acc = own;
  workgroupBarrier();
  #if has_subgroups
  // A subgroup needs no barriers. One that is wider than the workgroup has idle lanes at its end.
  let width = min(subgroup.size, ${workgroup_size}u);
  for (var distance = width / 2u; distance > 0u; distance /= 2u) {
    acc = combine(acc, shuffle_xor(acc, distance));
  }
  if (subgroup.lane == 0u) { partials[subgroup.index] = acc; }
  workgroupBarrier();
  acc = partials[0];
  for (var i = 1u; i < subgroup.count; i++) { acc = combine(acc, partials[i]); }
  return acc;
  #else
  partials[local_id] = acc;
  for (var distance = ${workgroup_size}u / 2u; distance > 0u; distance /= 2u) {
    workgroupBarrier();
    if (local_id < distance) {
      acc = combine(acc, partials[local_id + distance]);
      partials[local_id] = acc;
    }
  }
  workgroupBarrier();
  return partials[0];
  #end
}
#else
fn workgroup_reduce(own: Accumulator, local_id: u32) -> Accumulator { return own; }
#end
