// Layer norm and RMS norm, with a pass over the row for the mean, one for the variance and one for the result.

#include "launch/rows.wgsl"

#parameter centered: whether to subtract the mean
#parameter has_weight: whether there is an operand `weight` to multiply by
#parameter has_bias: whether there is an operand `bias` to add

fn combine(a: Accumulator, b: Accumulator) -> Accumulator { return a + b; }

// The means of x - shift and of its square. Summing in blocks keeps the rounding errors small.
fn moments(row: Row, shift: f32, is_first: bool) -> vec2f {
  var total = vec2f();
  for (var first = row.first; first < row.count; first += 32u * STRIDE) {
    var sums = vec4f();
    var squares = vec4f();
    for (var i = first; i < min(first + 32u * STRIDE, row.count); i += STRIDE) {
      let deviations = select(vec4f(), opaque4(x_in_pass(row, i, is_first) - shift), in_row(row, i));
      sums += deviations;
      squares += deviations * deviations;
    }
    total += vec2f(sum_of(sums), sum_of(squares));
  }
  return workgroup_reduce(total, row.local_id) / f32(params.length);
}

fn run_row(row: Row) {
  #if centered
  // The second pass also finds the rounding error of the first one's mean.
  let mean = moments(row, 0.0, true).x;
  let about_mean = moments(row, mean, false);
  let rest = about_mean.x;
  let variance = magnitude(about_mean.y - rest * rest);
  #else
  let mean = 0.0;
  let rest = 0.0;
  let variance = moments(row, 0.0, true).y;
  #end
  let factor = divide_f32(1.0, square_root(variance + bitcast<f32>(params.eps)));

  for (var i = row.first; i < row.count; i += STRIDE) {
    var y = opaque4(opaque4(x_in_pass(row, i, false) - mean) - rest) * factor;
    #if has_weight
    y *= weight_vec4(row, i);
    #end
    #if has_bias
    y += bias_vec4(row, i);
    #end
    store_vec4(row, i, y);
  }
}
