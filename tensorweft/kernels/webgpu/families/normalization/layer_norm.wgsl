// Passes for the mean, the variance and the result.

fn combine(a: Total, b: Total) -> Total { return a + b; }

// The means of x - shift and of its square. Adding in runs keeps the rounding errors small.
fn moments(row: Row, shift: f32) -> vec2f {
  var total = vec2f();
  for (var first = row.first; first < row.count; first += 32u * STRIDE) {
    var sums = vec4f();
    var squares = vec4f();
    for (var i = first; i < min(first + 32u * STRIDE, row.count); i += STRIDE) {
      let deviations = select(vec4f(), opaque4(x_quad(row, i) - shift), present(row, i));
      sums += deviations;
      squares += deviations * deviations;
    }
    total += vec2f(sum_of(sums), sum_of(squares));
  }
  return across_team(total, row.member) / f32(params.length);
}

fn each_row(row: Row) {
  #if centered
  // The second pass also finds what the first one's mean has rounded away.
  let mean = moments(row, 0.0).x;
  let about_mean = moments(row, mean);
  let rest = about_mean.x;
  let variance = magnitude(about_mean.y - rest * rest);
  #else
  let mean = 0.0;
  let rest = 0.0;
  let variance = moments(row, 0.0).y;
  #end
  let factor = divide_f32(1.0, square_root(variance + bitcast<f32>(params.eps)));

  for (var i = row.first; i < row.count; i += STRIDE) {
    var y = opaque4(opaque4(x_quad(row, i) - mean) - rest) * factor;
    #if has_weight
    y *= weight_quad(row, i);
    #end
    #if has_bias
    y += bias_quad(row, i);
    #end
    put(row, i, y);
  }
}
