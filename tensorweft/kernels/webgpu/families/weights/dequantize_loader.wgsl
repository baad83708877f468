// The loader of quantized weights. A quad is one element of b, and lies within one block.

fn b_quad(base: u32, line: u32, k: u32, depth: u32) -> array<f32, 4> {
  let row = min(line, params.b_lines - 1u);
  let at = first_of_part + k;
  let block = at >> params.block_bits;
  let bits = vec4u(b_load(row * params.b_line_step + at / 4u * params.b_depth_step));
  #if has_bytes
  let levels = vec4f(bitcast<vec4i>(bits << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
  #else
  let levels = vec4f(bitcast<vec4i>((bits >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)));
  #end
  let scale = scales_load(row * params.scales_line_step + block * params.scales_depth_step);
  let values = levels * scale + offsets_load(row * params.offsets_line_step + block * params.offsets_depth_step);
  return array(values.x, values.y, values.z, values.w);
}
