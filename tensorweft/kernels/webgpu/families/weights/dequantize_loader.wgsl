// How a quantized matmul loads its operand b. One stored element holds four weights along K, all in the same block of
// the scales. matmul.wgsl takes this as its `b_loader`.

#parameter is_int8: whether a weight is a signed byte. If not, it is 4 unsigned bits.

fn b_vec4(base: u32, mn: u32, k: u32, length_k: u32) -> array<f32, 4> {
  let row = min(mn, params.b_size_mn - 1u);
  let at = slice_start + k;
  let block = at >> params.block_bits;
  let bits = vec4u(b_load(row * params.b_stride_mn + at / 4u * params.b_stride_k));
  #if is_int8
  let levels = vec4f(bitcast<vec4i>(bits << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
  #else
  let levels = vec4f(bitcast<vec4i>((bits >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)));
  #end
  let scale = scales_load(row * params.scales_stride_mn + block * params.scales_stride_k);
  let values = levels * scale + offsets_load(row * params.offsets_stride_mn + block * params.offsets_stride_k);
  return array(values.x, values.y, values.z, values.w);
}
