// One pass finds the largest element and the sum of the exponentials below it, and a second writes the result.

// A Total is a largest element so far, and a sum of exp(x - that).
fn combine(a: Total, b: Total) -> Total {
  let top = max(a.x, b.x);
  return Total(top, a.y * rough_exp(a.x, top) + b.y * rough_exp(b.x, top));
}

// Its error grows with the distance, and so only in terms that add little. No driver is asked for exp(-inf).
fn rough_exp(x: f32, top: f32) -> f32 {
  return select(exp2(max(opaque(x - top), -200.0) * 1.44269504088896341), 1.0, x == top);
}

fn each_row(row: Row) {
  var total = Total(-infinity(), 0.0);
  var worst = 0u;
  // Adding in runs keeps the rounding errors small.
  for (var first = row.first; first < row.count; first += 64u * STRIDE) {
    var run = Total(total.x, 0.0);
    for (var i = first; i < min(first + 64u * STRIDE, row.count); i += 2u * STRIDE) {
      let early = x_quad(row, i);
      let late = select(early, x_quad(row, i + STRIDE), i + STRIDE < row.count);
      let tops = max(early, late);
      let top = max(run.x, max(max(tops.x, tops.y), max(tops.z, tops.w)));
      var terms = vec4f();
      #for lane in lanes
      terms[${lane}] = select(0.0, rough_exp(early[${lane}], top), present(row, i)[${lane}])
        + select(0.0, rough_exp(late[${lane}], top), present(row, i + STRIDE)[${lane}]);
      worst = max(worst, max(magnitude_bits(early[${lane}]), magnitude_bits(late[${lane}])));
      #end
      run = Total(top, run.y * rough_exp(run.x, top) + sum_of(terms));
    }
    total = combine(total, run);
  }
  // `max` may drop a NaN, so one is passed on as an infinity, which spoils the row as well.
  total = across_team(select(total, Total(infinity(), 1.0), worst > 0x7f800000u), row.member);
  let is_spoiled = !is_finite(total.x);
  #if takes_logs
  let scaling = logarithm(total.y);
  #else
  let scaling = divide_f32(1.0, total.y);
  #end

  for (var i = row.first; i < row.count; i += STRIDE) {
    let shifted = opaque4(x_quad(row, i) - total.x);
    #if takes_logs
    let y = shifted - scaling;
    #else
    let y = scaling * vec4f(
      #for lane in lanes
      exponential(shifted[${lane}]),
      #end
    );
    #end
    put(row, i, select(y, vec4f(not_a_number()), is_spoiled));
  }
}
