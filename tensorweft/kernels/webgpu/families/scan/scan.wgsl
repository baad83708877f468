// Each invocation reduces one chunk of the last axis, or in a later dispatch scans it, starting from its carry.

#include "families/scan/running.wgsl"

#parameter vectorized: whether to move vec4s. The chunks are then aligned, and the last vec4 may run past the end, into
//   the buffers' padding.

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

fn scan_chunk(offsets: Offsets, count: u32) {
  begin_run(select(identity(), carries_load(offsets.carries), params.carried != 0u), offsets.start);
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
