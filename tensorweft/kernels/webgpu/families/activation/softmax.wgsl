// Online softmax. One pass finds the row's maximum and the sum of exp(x - maximum), and a second writes the result.

#include "launch/rows.wgsl"

#parameter is_log: whether to write the logarithm of the softmax

// An Accumulator holds the running maximum, and the sum of exp(x - maximum).
fn combine(a: Accumulator, b: Accumulator) -> Accumulator {
  let maximum = max(a.x, b.x);
  return Accumulator(maximum, a.y * rough_exp(a.x, maximum) + b.y * rough_exp(b.x, maximum));
}

// A quick exp(x - maximum). Its error grows with the distance from the maximum, and so is large only in terms that add
// little. The clamp keeps drivers from being asked for exp(-inf).
fn rough_exp(x: f32, maximum: f32) -> f32 {
  return select(exp2(max(opaque(x - maximum), -200.0) * 1.44269504088896341), 1.0, x == maximum);
}

fn run_row(row: Row) {
  var acc = Accumulator(-infinity(), 0.0);
  var largest_bits = 0u;
  // Summing in blocks keeps the rounding errors small.
  for (var first = row.first; first < row.count; first += 64u * STRIDE) {
    var block = Accumulator(acc.x, 0.0);
    for (var i = first; i < min(first + 64u * STRIDE, row.count); i += 2u * STRIDE) {
      let early = x_in_pass(row, i, true);
      let late = select(early, x_in_pass(row, i + STRIDE, true), i + STRIDE < row.count);
      let maxima = max(early, late);
      let maximum = max(block.x, max(max(maxima.x, maxima.y), max(maxima.z, maxima.w)));
      var terms = vec4f();
      #for lane in 4
      terms[${lane}] = select(0.0, rough_exp(early[${lane}], maximum), in_row(row, i)[${lane}])
        + select(0.0, rough_exp(late[${lane}], maximum), in_row(row, i + STRIDE)[${lane}]);
      largest_bits = max(largest_bits, max(magnitude_bits(early[${lane}]), magnitude_bits(late[${lane}])));
      #end
      block = Accumulator(maximum, block.y * rough_exp(block.x, maximum) + sum_of(terms));
    }
    acc = combine(acc, block);
  }
  // `max` may drop a NaN, so one is passed on as an infinity, which also makes the whole row NaN.
  acc = workgroup_reduce(select(acc, Accumulator(infinity(), 1.0), largest_bits > 0x7f800000u), row.local_id);
  let is_nan_row = !is_finite(acc.x);
  #if is_log
  let scaling = logarithm(acc.y);
  #else
  let scaling = divide_f32(1.0, acc.y);
  #end

  for (var i = row.first; i < row.count; i += STRIDE) {
    let shifted = opaque4(x_in_pass(row, i, false) - acc.x);
    #if is_log
    let y = shifted - scaling;
    #else
    let y = scaling * vec4f(
      #for lane in 4
      exponential(shifted[${lane}]),
      #end
    );
    #end
    store_vec4(row, i, select(y, vec4f(not_a_number()), is_nan_row));
  }
}
