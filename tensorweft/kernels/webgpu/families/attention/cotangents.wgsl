// Gather in one operand all that gradient.wgsl needs of each query. A row is dy, padded to whole vec4s, and then a vec4
// of the largest score, the factor that normalizes the weights, the dot product of dy and y, and the keys seen.

#parameter lanes: the invocations that share a row
#parameter has_lengths: whether an operand `lengths` says how many keys each query sees

var<workgroup> products: array<f32, ${workgroup_size}>;

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * (${workgroup_size}u / ${lanes}u) + local_id / ${lanes}u;
  let lane = local_id % ${lanes}u;
  let offsets = offsets_of(min(task, params.tasks - 1u));
  var product = 0.0;
  for (var column = lane; column < params.padded_size && task < params.tasks; column += ${lanes}u) {
    var dy = 0.0;
    if (column < params.size) {
      dy = dy_load(offsets.dy + column * params.dy_stride_column);
      product += dy * y_load(offsets.y + column * params.y_stride_column);
    }
    out_store(offsets.out + column, bitcast<u32>(dy));
  }
  products[local_id] = product;
  workgroupBarrier();
  if (lane != 0u || task >= params.tasks) { return; }
  for (var other = 1u; other < ${lanes}u; other++) { product += products[local_id + other]; }
  let maximum = statistics_load(offsets.statistics);
  let total = statistics_load(offsets.statistics + params.statistics_stride_column);
  #if has_lengths
  let seen = min(u32(max(lengths_load(offsets.lengths), 0)), params.keys);
  #else
  let seen = params.keys;
  #end
  let at = offsets.out + params.padded_size;
  out_store(at, bitcast<u32>(maximum));
  out_store(at + 1u, bitcast<u32>(softmax_factor(maximum, total)));
  out_store(at + 2u, bitcast<u32>(product));
  out_store(at + 3u, seen);
}
