// Float functions with NumPy's special cases. The built-in exp, log, pow, tanh and % are too inexact on some
// drivers, and WGSL leaves their edges undefined.

// ln 2 in two parts. The first has 15 bits, so its product with an exponent is exact.
fn ln2_times(n: f32) -> vec2f {
  return vec2f(opaque(n * 0.693145751953125), opaque(n * 1.42860682030941723e-6));
}

// exp(r) - 1 - r for |r| up to ln(2) / 2, by Taylor's series.
fn exp_tail(r: f32) -> f32 {
  let high = 1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0 + r * (1.0 / 40320.0)));
  return opaque(r * r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * high))));
}

fn exponential(x: f32) -> f32 {
  let bounded = clamp(x, -105.0, 90.0);
  let n = round(bounded * 1.44269504088896341);
  let whole = ln2_times(n);
  let r = opaque(opaque(bounded - whole.x) - whole.y);
  return select(scale(1.0 + opaque(r + exp_tail(r)), i32(n)), x, is_nan(x));
}

// Within much less than half an ULP before the last rounding, so a result that is a float comes out exactly.
fn pair_exponential(x: vec2f) -> f32 {
  let bounded = select(x, vec2f(negate_if(105.0, has_sign(x.x)), 0.0), abs(x.x) > 105.0);
  let n = round(bounded.x * 1.44269504088896341);
  let whole = ln2_times(n);
  let r = exact_sum(opaque(bounded.x - whole.x), opaque(bounded.y - whole.y));
  let head = exact_sum(opaque(1.0), r.x);
  return scale(head.x + opaque(head.y + r.y * head.x + exp_tail(r.x)), i32(n));
}

// (m, n) with |x| = m * 2^n and m from sqrt(1/2) to sqrt(2).
fn near_one(x: f32) -> vec2f {
  let parts = significand_and_exponent(x);
  let shift = select(23, 24, parts.x > 11863283);
  return vec2f(opaque(f32(parts.x) * power_of_two(-shift)), f32(parts.y + shift));
}

// With s = (m - 1) / (m + 1) and z = s^2, log m = s * (2 + z * (2/3 + log_tail(z))).
fn log_tail(z: f32) -> f32 {
  return z * (2.0 / 5.0 + z * (2.0 / 7.0 + z * (2.0 / 9.0 + z * (2.0 / 11.0 + z * (2.0 / 13.0)))));
}

fn logarithm(x: f32) -> f32 {
  let parts = near_one(x);
  let f = opaque(parts.x - 1.0);
  let s = f / (f + 2.0);
  let z = s * s;
  let whole = ln2_times(parts.y);
  // 2s = f - s * f keeps the exact f in front.
  let correction = opaque(whole.y - s * opaque(f - z * (2.0 / 3.0 + log_tail(z))));
  let value = select(x, whole.x + opaque(f + correction), is_finite(x));
  return select(select(value, not_a_number(), has_sign(x)), -infinity(), is_zero(x));
}

// log |x| for a finite x other than 0.
fn pair_logarithm(x: f32) -> vec2f {
  let parts = near_one(x);
  let f = opaque(parts.x - 1.0);
  let divisor = exact_sum(parts.x, opaque(1.0));
  let quotient = opaque(f / divisor.x);
  let back = exact_product(quotient, divisor.x);
  let s = vec2f(quotient, opaque(opaque(opaque(f - back.x) - back.y) - quotient * divisor.y) / divisor.x);
  let z = pair_product(s, s);
  let two_thirds = vec2f(opaque(0.666666686534881592), -1.98682149251302e-8);
  let inner = pair_sum(two_thirds, vec2f(opaque(log_tail(z.x)), 0.0));
  let series = pair_sum(vec2f(opaque(2.0), 0.0), pair_product(z, inner));
  return pair_sum(ln2_times(parts.y), pair_product(s, series));
}

fn power_f32(a: f32, b: f32) -> f32 {
  // Every exponent beyond 2^40, infinity too, gives the same results as that.
  let exponent = clamp(b, -0x1p40f, 0x1p40f);
  let is_whole = floor(exponent) == exponent;
  let is_odd = is_whole & (floor(exponent * 0.5) != exponent * 0.5);
  var size = pair_exponential(pair_product(pair_logarithm(a), vec2f(exponent, 0.0)));
  if (is_zero(a) | !is_finite(a)) { size = select(0.0, infinity(), is_zero(a) == has_sign(b)); }
  let is_complex = has_sign(a) & !is_zero(a) & is_finite(a) & !is_whole;
  let value = select(negate_if(size, has_sign(a) & is_odd), not_a_number(), is_complex | !are_ordered(a, b));
  return select(value, 1.0, is_zero(b) | (bitcast<u32>(a) == 0x3f800000u));
}

fn square_root(x: f32) -> f32 {
  let value = select(sqrt(x), x, is_zero(x) | !is_finite(x));
  return select(value, not_a_number(), has_sign(x) & !is_zero(x));
}

fn hyperbolic_tangent(x: f32) -> f32 {
  let size = min(magnitude(x), 10.0);
  // Near 0 the formula with exp cancels. There, Taylor's series.
  let z = size * size;
  let high = -1382.0 / 155925.0 + z * (21844.0 / 6081075.0 + z * (-929569.0 / 638512875.0 + z * 5.90027440945586e-4));
  let tail = opaque(z * (-1.0 / 3.0 + z * (2.0 / 15.0 + z * (-17.0 / 315.0 + z * (62.0 / 2835.0 + z * high)))));
  let value = select(1.0 - 2.0 / (exponential(2.0 * size) + 1.0), size + opaque(size * tail), size < 0.55);
  return select(negate_if(value, has_sign(x)), x, is_nan(x));
}

fn sigmoid(x: f32) -> f32 {
  let small = exponential(negate_if(magnitude(x), true));
  return select(1.0, small, has_sign(x)) / (1.0 + small);
}

// C's fmod, which is exact: long division of the significands, 8 bits a step.
fn truncated_remainder(a: f32, b: f32) -> f32 {
  if (!is_finite(a) | is_nan(b) | is_zero(b)) { return not_a_number(); }
  if (magnitude_bits(a) < magnitude_bits(b)) { return a; }
  let dividend = significand_and_exponent(a);
  let divisor = significand_and_exponent(b);
  var rest = u32(dividend.x) % u32(divisor.x);
  for (var left = dividend.y - divisor.y; left > 0; left -= 8) {
    rest = (rest << u32(min(left, 8))) % u32(divisor.x);
  }
  return negate_if(scale(f32(rest), divisor.y), has_sign(a));
}

fn mod_f32(a: f32, b: f32) -> f32 {
  let rest = truncated_remainder(a, b);
  let value = select(rest, rest + b, has_sign(rest) != has_sign(b));
  return select(value, negate_if(0.0, has_sign(b)), is_zero(rest));
}

fn floor_divide_f32(a: f32, b: f32) -> f32 {
  let rest = truncated_remainder(a, b);
  if (is_nan(rest)) { return select(rest, a / b, is_zero(b)); }
  // The division is of a multiple of b, so it is off a whole number only by rounding.
  let nearly = opaque(opaque(a - rest) / b) - f32(!is_zero(rest) & (has_sign(rest) != has_sign(b)));
  let below = floor(nearly);
  let quotient = select(below, below + 1.0, is_finite(nearly) & (nearly - below > 0.5));
  return negate_if(magnitude(quotient), has_sign(a) != has_sign(b));
}
