// A team of invocations, often of one, passes over a row in quads. `each_row` is the kernel's own.

struct Row {
  place: Place,
  member: u32,
  // The first element of this member's, and the row's length: 0 past the last row.
  first: u32,
  count: u32,
}

const STRIDE = 4u * ${team}u;

fn present(row: Row, i: u32) -> vec4<bool> { return i + vec4u(0u, 1u, 2u, 3u) < vec4u(row.count); }

#for name in loaded
// Past the row's end, its last element again.
fn ${name}_quad(row: Row, i: u32) -> vec4f {
  #if quads
  let quad = ${name}_load4(row.place.${name} + i);
  return vec4f(quad[0], quad[1], quad[2], quad[3]);
  #else
  return vec4f(
    #for lane in lanes
    ${name}_load(row.place.${name} + min(i + ${lane}u, row.count - 1u) * params.${name}_step),
    #end
  );
  #end
}
#end

fn put(row: Row, i: u32, y: vec4f) {
  #if quads
  out_store4(row.place.out + i, array(y.x, y.y, y.z, y.w));
  #else
    #for lane in lanes
  if (i + ${lane}u < row.count) { out_store(row.place.out + (i + ${lane}u) * params.out_step, y[${lane}]); }
    #end
  #end
}

fn sum_of(x: vec4f) -> f32 { return (x.x + x.y) + (x.z + x.w); }

fn opaque4(x: vec4f) -> vec4f { return vec4f(opaque(x.x), opaque(x.y), opaque(x.z), opaque(x.w)); }

alias Total = vec2f;

#if subgroups
fn shuffled(total: Total, distance: u32) -> Total { return subgroupShuffleXor(total, distance); }
#end

fn run(group: u32, member: u32) {
  let task = group * (${workgroup}u / ${team}u) + member / ${team}u;
  each_row(Row(locate(task), member, 4u * (member % ${team}u), select(0u, params.length, task < params.tasks)));
}
