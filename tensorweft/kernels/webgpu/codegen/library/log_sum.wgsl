// logaddexp and logaddexp2. Where the exponentials add up to nearly 1, the result is a tiny difference in which up to
// some 54 bits cancel. Pairs are not enough for that, so there the sum is taken in fixed point.

fn log_add_exp(a: f32, b: f32, is_binary: bool) -> f32 {
  let larger = select(b, a, a > b);
  let smaller = select(a, b, a > b);
  let gap = exact_sum(smaller, -larger);
  let near_gap = select(pair_of(-300.0), gap, is_below(gap.x, 300.0));
  let ratio = exp_parts(select(near_gap, pair_product(near_gap, pair_ln2()), is_binary));
  // A tiny result is computed 2^64 times too large, lest one of its terms be flushed to zero.
  let lift = select(0, 64, (ratio.z < -96.0) & is_below(larger, 1.0));
  let n = max(i32(ratio.z) + lift, -200);
  let natural = pair_log_one_plus(vec2f(scale(ratio.x, n), scale(ratio.y, n)));
  let rise = select(natural, pair_product(natural, pair_log2_e()), is_binary);
  let base = opaque(larger * power_of_two(lift));
  var value = pair_sum(pair_of(base), rise).x;
  if (is_below(value, 0.5 * magnitude(rise.x)) & is_below(larger, select(0.99, 1.42, is_binary))) {
    value = cancelled_log_sum(larger, smaller, is_binary);
  } else {
    value = opaque(value) * power_of_two(-lift);
  }
  let limit = select(larger, 0.0, is_zero(larger));
  return select(not_a_number(), select(limit, value, is_finite(a) & is_finite(b)), are_ordered(a, b));
}

// log1p(exp(b) + expm1(a)), for negative a and b whose two terms are of a size. With g(u) = (1 - exp(-u)) / u and
// -b = r + n ln 2, they are (1 - r g(r)) / 2^n and a g(-a).
fn cancelled_log_sum(a: f32, b: f32, is_binary: bool) -> f32 {
  let ln2 = vec3u(0xc9e3b398u, 0xd1cf79abu, 0xb17217f7u);
  let unit = select(~vec3u(), ln2, is_binary);
  let p = significand_and_exponent(a);
  let q = significand_and_exponent(b);
  let n = u32(select(max(-b * 1.44269504 - 0.01, 0.0), -b, is_binary));
  let fraction = fraction_of(u32(q.x), q.y);
  let r = select(fraction_sum(fraction, ~fraction_multiple(ln2, n)), fraction_product(fraction, ln2), is_binary);
  let half_u = fraction_product(fraction_of(u32(p.x), p.y - 1), unit);
  let u = fraction_sum(half_u, half_u);
  var g_of_u = ~vec3u();
  var g_of_r = ~vec3u();
  for (var k = 26u; k >= 2u; k--) {
    g_of_u = ~fraction_quotient(fraction_product(u, g_of_u), k);
    g_of_r = ~fraction_quotient(fraction_product(r, g_of_r), k);
  }
  // In units of 16 times the power of two above |a|, which leaves room for both terms and a sign.
  let exponent = p.y + 28;
  let loss = fraction_product(fraction_product(fraction_of(u32(p.x), -28), unit), g_of_u);
  let gain = fraction_product(~fraction_product(r, g_of_r), fraction_of(1u, -i32(n) - exponent));
  let difference = fraction_sum(gain, ~loss);
  let is_negative = difference.z >= 0x80000000u;
  let size = select(difference, ~difference, is_negative);
  // The last bits are noise, and logaddexp2(-1, -1) must be 0.
  let excess = negate_if(uint64_to_f32(size.yz) * 0x1p-64f + f32(size.x >> 8u) * 0x1p-88f, is_negative);
  let factor = select(pair_of(1.0), pair_log2_e(), is_binary);
  let sum = scale(excess, exponent);
  let tiny = scale(opaque(excess * factor.x), exponent);
  let value = select(pair_product(pair_log_one_plus(pair_of(sum)), factor).x, tiny, is_below(sum, 0x1p-30f));
  return select(value, 0.0, is_zero(excess));
}

// A fraction is a number modulo 1 in 96 bits, low word first. ~x is 1 - x but for the last bit.

// The fractional part of m * 2^exponent.
fn fraction_of(m: u32, exponent: i32) -> vec3u {
  let shifts = vec3i(96, 64, 32) + exponent;
  let counts = vec3u(abs(shifts));
  let words = select(vec3u(m) >> (counts % 32u), vec3u(m) << (counts % 32u), shifts >= vec3i());
  return select(vec3u(), words, counts < vec3u(32u));
}

fn fraction_sum(a: vec3u, b: vec3u) -> vec3u {
  let low = add64(a.xy, b.xy);
  return vec3u(low, a.z + b.z + u32(less_uint64(low, a.xy)));
}

fn fraction_multiple(x: vec3u, n: u32) -> vec3u {
  return fraction_sum(vec3u(widening_multiply(x.x, n), x.z * n), vec3u(0u, widening_multiply(x.y, n)));
}

fn fraction_product(a: vec3u, b: vec3u) -> vec3u {
  var sum = vec3u(widening_multiply(a.y, b.y).y, widening_multiply(a.z, b.z));
  sum = fraction_sum(sum, vec3u(widening_multiply(a.z, b.y), 0u));
  sum = fraction_sum(sum, vec3u(widening_multiply(a.y, b.z), 0u));
  sum = fraction_sum(sum, vec3u(widening_multiply(a.z, b.x).y, 0u, 0u));
  return fraction_sum(sum, vec3u(widening_multiply(a.x, b.z).y, 0u, 0u));
}

// For a small k. A remainder r of one word is worth r * 2^32 = r * (whole * k + left) in the next.
fn fraction_quotient(x: vec3u, k: u32) -> vec3u {
  let whole = 0xffffffffu / k;
  let left = 0u - whole * k;
  let words = x / k;
  let rests = x - words * k;
  let middle = rests.z * left + rests.y;
  let carried = middle % k;
  return words + vec3u(carried * whole + (carried * left + rests.x) / k, rests.z * whole + middle / k, 0u);
}

// The factor that normalizes softmax weights with this largest score and this total. It is 0 if there are no weights,
// and NaN after an infinite score.
fn softmax_factor(top: f32, total: f32) -> f32 {
  return select(select(1.0 / total, 0.0, is_zero(total)), not_a_number(), is_infinite(top) | is_nan(total));
}
