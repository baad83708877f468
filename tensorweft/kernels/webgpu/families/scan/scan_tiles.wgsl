// `params.lanes` invocations reduce one chunk of the last axis, or in a later dispatch scan it, starting from its carry.
// They go through it a tile at a time, in which each has a run of elements. Their ids lie `params.spacing` apart: next
// to each other along a row, and between those of the neighbouring chunks down a column.

#include "families/scan/running.wgsl"
#include "families/scan/workgroup_scan.wgsl"

#parameter run: the elements in a run
#parameter vec4s: the vec4s in a run
#parameter vectorized: whether to move vec4s. The chunks are then aligned, and the last vec4 may run past the end, into
//   the buffers' padding.

fn kernel_main(group_id: u32, local_id: u32) {
  let lane = (local_id >> countTrailingZeros(params.spacing)) & (params.lanes - 1u);
  let per_group = ${workgroup_size}u >> countTrailingZeros(params.lanes);
  let slot = select(local_id & (per_group - 1u), local_id >> countTrailingZeros(params.lanes), params.spacing == 1u);
  let task = group_id * per_group + slot;
  let offsets = offsets_of(min(task, params.tasks - 1u));
  let length = min(params.chunk, params.length - offsets.start);
  let count = select(0u, length, task < params.tasks);

  var so_far = identity();
  if (params.carried != 0u) { so_far = carries_load(offsets.carries); }
  for (var tile = 0u; tile < min(uniforms.chunk, uniforms.length); tile += ${run}u * uniforms.lanes) {
    let first = tile + ${run}u * lane;
    // Past the end the last elements are loaded again, so that no load waits behind a branch.
    #if vectorized
      #for vector in vec4s
    var values_${vector} = x_load4(offsets.x + min(first + 4u * ${vector}u, (length - 1u) & ~3u));
      #end
    #else
      #for vector in vec4s
    var values_${vector}: array<${x_type}, 4>;
        #for i in 4
    values_${vector}[${i}] = x_load(offsets.x + min(first + 4u * ${vector}u + ${i}u, length - 1u) * params.x_stride);
        #end
      #end
    #end
    // They reach only later results, and the total of the last chunk, which nothing reads.
    var own = from_element(values_0[0]);
    #for vector in vec4s
      #for i in 4
    if (${vector} + ${i} > 0) { own = combine(own, from_element(values_${vector}[${i}])); }
      #end
    #end
    own = select(identity(), own, first < count);
    let scanned = workgroup_scan(own, local_id, lane, uniforms.lanes, params.spacing);
    if (params.reduces == 0u) {
      begin_run(combine(so_far, scanned.before), offsets.start + first);
      #for vector in vec4s
      {
        let at = first + 4u * ${vector}u;
        #for i in 4
        values_${vector}[${i}] = advance(values_${vector}[${i}]);
        #end
        #if vectorized
        if (at < count) { out_store4(offsets.out + at, values_${vector}); }
        #else
          #for i in 4
        if (at + ${i}u < count) { out_store(offsets.out + (at + ${i}u) * params.out_stride, values_${vector}[${i}]); }
          #end
        #end
      }
      #end
    }
    so_far = combine(so_far, scanned.total);
  }
  if ((params.reduces != 0u) & (lane == 0u) & (count > 0u)) { carries_store(offsets.carries, so_far); }
}
