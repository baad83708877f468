// The hyperbolic functions and their inverses.

// (sinh x, cosh x). With |x| = r + n ln 2 and t = 4^-n they are 2^(n-1) * ((1 -+ t) cosh r + (1 +- t) sinh r), in
// which nothing cancels much and nothing overflows early.
fn sinh_and_cosh(x: f32) -> vec2f {
  let r = exp_reduced(min(magnitude(x), 90.0));
  let n = i32(r.z);
  let t = power_of_two(-2 * min(n, 30));
  let z = r.x * r.x;
  let even = opaque(z * (0.5 + z * (1.0 / 24.0 + z * (1.0 / 720.0 + z * (1.0 / 40320.0)))));
  let odd = opaque(r.y + r.x * z * (1.0 / 6.0 + z * (1.0 / 120.0 + z * (1.0 / 5040.0))));
  let less = opaque(1.0 - t);
  let more = opaque(1.0 + t);
  let sine = opaque(less + r.x) + opaque(t * r.x + less * even + more * odd);
  let cosine = more + opaque(less * r.x + opaque(more * even + less * odd));
  let signed = select(with_sign_of(scale(sine, n - 1), x), x, is_below(x, 0x1p-13f));
  return select(vec2f(signed, scale(cosine, n - 1)), vec2f(x), is_nan(x));
}

fn hyperbolic_tangent(x: f32) -> f32 {
  let size = min(magnitude(x), 10.0);
  // Near 0 the formula with exp cancels. There, Taylor's series.
  let z = size * size;
  let high = -1382.0 / 155925.0 + z * (21844.0 / 6081075.0 + z * (-929569.0 / 638512875.0 + z * 5.90027440945586e-4));
  let tail = opaque(z * (-1.0 / 3.0 + z * (2.0 / 15.0 + z * (-17.0 / 315.0 + z * (62.0 / 2835.0 + z * high)))));
  let far = 1.0 - rough_quotient(2.0, exponential(2.0 * size) + 1.0);
  let value = select(far, size + opaque(size * tail), size < 0.55);
  return select(times_sign_of(value, x), x, is_nan(x));
}

// log(|x| + sqrt(x^2 + offset)), for an offset of 1 or -1.
fn log_plus_root(x: f32, offset: f32) -> f32 {
  let size = magnitude(x);
  let sum = pair_sum(pair_of(size), pair_root(pair_sum(exact_product(size, size), pair_of(offset))));
  let is_large = !is_below(x, 0x1p20f);
  return select(size, pair_logarithm(select(sum, pair_of(size), is_large), f32(is_large)).x, is_finite(x));
}

fn inverse_sinh(x: f32) -> f32 {
  return select(with_sign_of(log_plus_root(x, 1.0), x), x, is_below(x, 0x1p-13f));
}

fn inverse_cosh(x: f32) -> f32 {
  return select(log_plus_root(x, -1.0), not_a_number(), has_sign(x) | is_below(x, 1.0));
}

fn inverse_tanh(x: f32) -> f32 {
  let size = magnitude(x);
  let inside = 0.5 * pair_logarithm(pair_quotient(exact_sum(1.0, size), exact_sum(1.0, -size)), 0.0).x;
  let outside = select(not_a_number(), infinity(), magnitude_bits(x) == 0x3f800000u);
  return select(with_sign_of(select(outside, inside, is_below(x, 1.0)), x), x, is_below(x, 0x1p-13f));
}
