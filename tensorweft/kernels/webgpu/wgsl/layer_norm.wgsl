// A team of invocations, often of one, normalizes a row.

alias Total = vec2f;

fn combine(a: Total, b: Total) -> Total { return a + b; }

#if subgroups
fn shuffled(total: Total, distance: u32) -> Total { return subgroupShuffleXor(total, distance); }
#end

// A member's share of the sums of x - shift and of its square. Adding in runs keeps the rounding errors small.
fn sums(row: u32, rank: u32, count: u32, shift: f32) -> vec2f {
  var total = vec2f();
  for (var first = rank; first < count; first += 64u * ${team}u) {
    var part = vec2f();
    for (var i = first; i < min(first + 64u * ${team}u, count); i += ${team}u) {
      let deviation = opaque(x_load(row + i * params.x_step) - shift);
      part += vec2f(deviation, deviation * deviation);
    }
    total += part;
  }
  return total;
}

fn run(group: u32, member: u32) {
  let task = group * (${workgroup}u / ${team}u) + member / ${team}u;
  let rank = member % ${team}u;
  let place = locate(task);
  let count = select(0u, params.length, task < params.tasks);
  let length = f32(params.length);
  #if centered
  // The second pass also finds what the first one's mean has rounded away.
  let mean = across_team(sums(place.x, rank, count, 0.0), member).x / length;
  let moments = across_team(sums(place.x, rank, count, mean), member) / length;
  let rest = moments.x;
  let variance = magnitude(moments.y - rest * rest);
  #else
  let mean = 0.0;
  let rest = 0.0;
  let variance = across_team(sums(place.x, rank, count, 0.0), member).y / length;
  #end
  let factor = divide_f32(1.0, square_root(variance + bitcast<f32>(params.eps)));

  for (var i = rank; i < count; i += ${team}u) {
    var y = opaque(opaque(x_load(place.x + i * params.x_step) - mean) - rest) * factor;
    #if has_weight
    y *= weight_load(i * params.weight_step);
    #end
    #if has_bias
    y += bias_load(i * params.bias_step);
    #end
    out_store(place.out + i * params.out_step, y);
  }
}
