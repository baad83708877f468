// Each invocation reduces one chunk of the last axis, or in a later dispatch scans it, starting from its carry.

#include "families/reduction/accumulator.wgsl"

#parameter vectorized: whether to move vec4s. The chunks are then aligned, and the last vec4 may run past the end, into
//   the buffers' padding.
#parameter step: the expression that takes a running result `a` past an element `b`
#parameter unscaled: the expression that converts an accumulator `acc` to an element
#parameter carries_last: whether the chunk is scanned by itself, and the carry combined with each result
#parameter keeps_first: whether the first element is copied, and not combined with the identity

fn step_on(a: ${x_type}, b: ${x_type}) -> ${x_type} { return ${step}; }

fn reduce_chunk(offsets: Offsets, count: u32) {
  var acc = identity();
  #if vectorized
  for (var i = 0u; i < count; i += 4u) {
    let values = x_load4(offsets.x + i);
    #for lane in 4
    acc = combine(acc, from_element(values[${lane}]));
    #end
  }
  #else
  for (var i = 0u; i < count; i++) { acc = combine(acc, from_element(x_load(offsets.x + i * params.x_stride))); }
  #end
  carries_store(offsets.carries, acc);
}

var<private> carry: ${x_type};
var<private> running: ${x_type};
#if keeps_first
// A complex product with 1 makes NaN of an infinity, and loses the sign of a zero.
var<private> is_first: bool;
#end

fn advance(x: ${x_type}) -> ${x_type} {
  let before = running;
  running = step_on(running, x);
  #if keeps_first
  running = select(running, x, is_first);
  is_first = false;
  #end
  let result = select(running, before, params.exclusive != 0u);
  #if carries_last
  // The carry is added last, so that small terms are not rounded away against it.
  return step_on(carry, result);
  #else
  return result;
  #end
}

fn scan_chunk(offsets: Offsets, count: u32) {
  let acc = select(identity(), carries_load(offsets.carries), params.carried != 0u);
  carry = ${unscaled};
  #if keeps_first
  is_first = offsets.start == 0u;
  #end
  #if carries_last
  running = identity();
  #else
  running = carry;
  #end
  #if vectorized
  for (var i = 0u; i < count; i += 4u) {
    var values = x_load4(offsets.x + i);
    #for lane in 4
    values[${lane}] = advance(values[${lane}]);
    #end
    out_store4(offsets.out + i, values);
  }
  #else
  for (var i = 0u; i < count; i++) {
    out_store(offsets.out + i * params.out_stride, advance(x_load(offsets.x + i * params.x_stride)));
  }
  #end
}

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  let count = min(params.chunk, params.length - offsets.start);
  if (params.reduces != 0u) { reduce_chunk(offsets, count); } else { scan_chunk(offsets, count); }
}
