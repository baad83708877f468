// `reduce_row` combines the accumulators of the invocations that share a row, and gives each of them the result.

#include "families/reduction/accumulator.wgsl"

#parameter is_shared: whether several invocations share a row. If not, the function returns its argument.

#if is_shared
var<workgroup> partials: array<Accumulator, ${workgroup_size}>;

fn reduce_row(own: Accumulator, id: u32) -> Accumulator {
  const ROW_SPAN = ROW_INVOCATIONS * ROW_SPACING;
  let first = id - id / ROW_SPACING % ROW_INVOCATIONS * ROW_SPACING;
  var acc = own;
  workgroupBarrier();
  #if has_subgroups
  var distance = ROW_SPACING;
  for (; distance < min(ROW_SPAN, subgroup.size); distance *= 2u) { acc = combine(acc, shuffle_xor(acc, distance)); }
  partials[id] = acc;
  workgroupBarrier();
  acc = partials[first];
  for (var other = distance; other < ROW_SPAN; other += distance) { acc = combine(acc, partials[first + other]); }
  return acc;
  #else
  partials[id] = acc;
  for (var distance = ROW_SPAN / 2u; distance >= ROW_SPACING; distance /= 2u) {
    workgroupBarrier();
    if (id - first < distance) {
      acc = combine(acc, partials[id + distance]);
      partials[id] = acc;
    }
  }
  workgroupBarrier();
  return partials[first];
  #end
}
#else
fn reduce_row(own: Accumulator, id: u32) -> Accumulator { return own; }
#end
