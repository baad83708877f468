// Dot products of words that each hold four int8s. They need the language feature `packed_4x8_integer_dot_product`.

fn int8_dot(a: i32, b: i32) -> i32 { return dot4I8Packed(bitcast<u32>(a), bitcast<u32>(b)); }

fn int8_dots(a: vec4i, b: vec4i) -> vec4i {
  return vec4(int8_dot(a.x, b.x), int8_dot(a.y, b.y), int8_dot(a.z, b.z), int8_dot(a.w, b.w));
}
