// Each invocation takes four points of `a` and four of `b`, so that each coordinate loaded serves four distances.

// Where four points begin. Past the last point, that one stands in.
fn starts(batch: u32, first: u32, points: u32) -> vec4u {
  return (batch * points + min(first + vec4u(0u, 1u, 2u, 3u), vec4u(points - 1u))) * uniforms.depth;
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = 4u * id.y;
  let column = 4u * id.x;
  if (row >= uniforms.rows || column >= uniforms.columns) { return; }

  var i = starts(id.z, row, uniforms.rows);
  var j = starts(id.z, column, uniforms.columns);
  var sums: mat4x4f;
  for (var left = uniforms.depth; left > 0u; left--) {
    let q = vec4f(b[j.x], b[j.y], b[j.z], b[j.w]);
    let d = mat4x4f(a[i.x] - q, a[i.y] - q, a[i.z] - q, a[i.w] - q);
    sums += mat4x4f(d[0] * d[0], d[1] * d[1], d[2] * d[2], d[3] * d[3]);
    i += 1u;
    j += 1u;
  }

  for (var r = 0u; r < min(4u, uniforms.rows - row); r++) {
    for (var c = 0u; c < min(4u, uniforms.columns - column); c++) {
      out[(id.z * uniforms.rows + row + r) * uniforms.columns + column + c] = Sqrt(sums[r][c]);
    }
  }
}
