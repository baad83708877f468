// Quotients, roots and remainders of floats, with NumPy's special cases.

// WGSL promises 2.5 ULP for a divisor from 2^-126 to 2^126, and 4.5 ULP for a root. The library reaches the two only
// through these functions, so that a test can make them that bad. It uses no other inexact built-in.

fn rough_quotient(a: f32, b: f32) -> f32 {
  return opaque(opaque(a) / opaque(b));
}

fn rough_root(x: f32) -> f32 {
  return opaque(sqrt(opaque(x)));
}

// One step with the exact remainder makes 6 / 3 be 2 on every driver. The operands are scaled to keep that step in
// range. It is left out for a quotient so small that the correction would underflow.
fn divide_f32(a: f32, b: f32) -> f32 {
  let larger = bitcast<f32>(max(magnitude_bits(a), magnitude_bits(b)));
  let factor = select(select(0.25, 1.0, is_below(larger, 0x1p126f)), 0x1p64f, is_below(larger, 0x1p60f));
  let dividend = opaque(a * factor);
  let divisor = opaque(b * factor);
  let first = rough_quotient(dividend, divisor);
  let second = rough_quotient(pair_excess(pair_of(dividend), exact_product(first, divisor)), divisor);
  return select(first, opaque(first + second), !is_below(first, 0x1p-90f) & is_finite(second));
}

fn square_root(x: f32) -> f32 {
  let parts = significand_and_exponent(x);
  let root = pair_root(pair_of(f32(parts.x << u32(parts.y & 1)))).x * power_of_two(parts.y >> 1u);
  return select(select(x, root, is_finite(x) & !is_zero(x)), not_a_number(), has_sign(x) & !is_zero(x));
}

// Newton's method from a straight line, on a number from 1 to 8.
fn cube_root(x: f32) -> f32 {
  let parts = significand_and_exponent(x);
  let biased = u32(parts.y + 23 + 150);
  let cube = f32(u32(parts.x) << (biased % 3u)) * 0x1p-23f;
  var root = 0.9 + 0.15 * cube;
  root = (2.0 * root + rough_quotient(cube, root * root)) * (1.0 / 3.0);
  root = opaque((2.0 * root + rough_quotient(cube, root * root)) * (1.0 / 3.0));
  let square = exact_product(root, root);
  root += rough_quotient(pair_excess(pair_of(cube), pair_product(square, pair_of(root))), 3.0 * square.x);
  return select(x, with_sign_of(opaque(root) * power_of_two(i32(biased / 3u) - 50), x), is_finite(x) & !is_zero(x));
}

// (high, low, n) with a^2 + b^2 = (high + low) * 4^n and high from 1 to 8, or 0. For finite numbers.
fn squared_length(a: f32, b: f32) -> vec3f {
  let larger = significand_and_exponent(bitcast<f32>(max(magnitude_bits(a), magnitude_bits(b))));
  let smaller = significand_and_exponent(bitcast<f32>(min(magnitude_bits(a), magnitude_bits(b))));
  let p = f32(larger.x) * 0x1p-23f;
  let q = f32(smaller.x) * power_of_two(max(smaller.y - larger.y, -100) - 23);
  return vec3f(pair_sum(exact_product(p, p), exact_product(q, q)), f32(larger.y + 23));
}

// `value` for finite numbers. Else infinity if either is infinite, and otherwise NaN.
fn unless_unbounded(value: f32, a: f32, b: f32) -> f32 {
  let unbounded = select(not_a_number(), infinity(), is_infinite(a) | is_infinite(b));
  return select(unbounded, value, is_finite(a) & is_finite(b));
}

fn hypotenuse(a: f32, b: f32) -> f32 {
  let square = squared_length(a, b);
  return unless_unbounded(scale(pair_root(square.xy).x, i32(square.z)), a, b);
}

// Rounding gives `whole`, whose zero some drivers leave without its sign.
fn rounded_to(whole: f32, x: f32) -> f32 {
  return select(x, with_sign_of(whole, x), is_below(x, 0x1p23f));
}

fn sign_f32(x: f32) -> f32 {
  return select(select(with_sign_of(1.0, x), 0.0, is_zero(x)), x, is_nan(x));
}

// C's fmod, times 2^lift. It is exact: long division of the significands, 8 bits a step.
fn truncated_remainder(a: f32, b: f32, lift: i32) -> f32 {
  if (!is_finite(a) | is_nan(b) | is_zero(b)) { return not_a_number(); }
  if (magnitude_bits(a) < magnitude_bits(b)) { return load_exponent(a, lift); }
  let dividend = significand_and_exponent(a);
  let divisor = significand_and_exponent(b);
  var rest = u32(dividend.x) % u32(divisor.x);
  for (var left = dividend.y - divisor.y; left > 0; left -= 8) {
    rest = (rest << u32(min(left, 8))) % u32(divisor.x);
  }
  return times_sign_of(scale(f32(rest), divisor.y + lift), a);
}

fn mod_f32(a: f32, b: f32) -> f32 {
  let lift = select(0, 64, is_below(b, 1.0));  // a subnormal remainder still counts once b is added
  let rest = truncated_remainder(a, b, lift);
  let sum = select(rest, rest + load_exponent(b, lift), has_sign(rest) != has_sign(b));
  let value = load_exponent(opaque(sum), -lift);
  return select(value, negate_if(0.0, has_sign(b)), is_zero(rest));
}

fn floor_divide_f32(a: f32, b: f32) -> f32 {
  let lift = select(0, 64, is_below(a, 1.0) & is_below(b, 1.0));
  let rest = truncated_remainder(a, b, lift);
  if (is_nan(rest)) { return select(rest, rough_quotient(a, b), is_zero(b)); }
  // The division is of a multiple of b, so it is off a whole number only by rounding.
  let truncated = opaque(divide_f32(opaque(load_exponent(a, lift) - rest), load_exponent(b, lift)));
  let nearly = truncated - f32(!is_zero(rest) & (has_sign(rest) != has_sign(b)));
  let below = floor(nearly);
  let quotient = select(below, below + 1.0, is_finite(nearly) & (nearly - below > 0.5));
  return negate_if(magnitude(quotient), has_sign(a) != has_sign(b));
}
