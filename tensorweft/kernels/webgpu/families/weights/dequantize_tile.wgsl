// How a quantized matmul copies its operand b to workgroup memory. An invocation takes 16 weights along K, all in the
// same block of the scales, with one load. matmul_shared.wgsl takes this as its `b_loader`.

#parameter is_int8: whether a weight is a signed byte, and b has four in an element. If not, it is 4 unsigned bits, and
//   b has 16.

struct b_Fetched {
  #if is_int8
  words: array<u32, 4>,
  #else
  words: vec2u,
  #end
  scale: f32,
  offset: f32,
}

fn b_fetch(task: Task, first_mn: u32, first_k: u32, local_id: u32) -> b_Fetched {
  let row = min(first_mn + local_id % b_TILE_MN, params.b_size_mn - 1u);
  let k = slice_start + min(first_k + local_id / b_TILE_MN * 16u % TILE_K, task.length_k - 16u);
  let block = k >> params.block_bits;
  return b_Fetched(
    #if is_int8
    b_load4(row * params.b_stride_mn + k / 4u),
    #else
    b_load(row * params.b_stride_mn + k / 16u),
    #end
    scales_load(row * params.scales_stride_mn + block * params.scales_stride_k),
    offsets_load(row * params.offsets_stride_mn + block * params.offsets_stride_k),
  );
}

fn b_stage(weights: b_Fetched, task: Task, first_k: u32, local_id: u32) {
  let k = local_id / b_TILE_MN * 16u;
  let exists = first_k + k < task.length_k;
  let scale = select(0.0, weights.scale, exists);
  let offset = select(0.0, weights.offset, exists);
  if (k >= TILE_K) { return; }
  #for i in 4
  {
    #if is_int8
    let levels = vec4f(bitcast<vec4i>(vec4u(weights.words[${i}]) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
    #else
    let levels = vec4f((vec4u(weights.words[${i} / 2]) >> (vec4u(0u, 4u, 8u, 12u) + ${i}u % 2u * 16u)) & vec4u(15u));
    #end
    #for lane in 4
    b_set(local_id % b_TILE_MN, k / 4u + ${i}u, ${lane}u, levels[${lane}] * scale + offset);
    #end
  }
  #end
}
