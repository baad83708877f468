// Functions of a complex number, with the branch cuts and special values of C99's annex G. The sign of a zero
// chooses the side of a cut. No step overflows unless the result does.

fn complex_root(z: complex64) -> complex64 {
  // Scaled by 4^-half, the larger part is from 1 to 4.
  let square = squared_length(z.x, z.y);
  let half = i32(square.z) >> 1u;
  let size = pair_root(square.xy).x * f32(1 + (i32(square.z) & 1));
  var larger = scale(pair_root(0.5 * exact_sum(size, load_exponent(magnitude(z.x), -2 * half))).x, half);
  larger = unless_unbounded(larger, z.x, z.y);
  var smaller = select(divide_f32(magnitude(z.y), 2.0 * larger), 0.0, complex_is_zero(z));
  if (is_infinite(z.y)) { smaller = infinity(); }
  let parts = select(complex64(larger, smaller), complex64(smaller, larger), has_sign(z.x));
  return complex64(parts.x, with_sign_of(parts.y, z.y));
}

// a * b, but zero if either is zero, even when the other is infinite or NaN.
fn vanishing_product(a: f32, b: f32) -> f32 {
  return select(a * b, negate_if(0.0, has_sign(a) != has_sign(b)), is_zero(a) | is_zero(b));
}

// exp(x) * 2^n * factors.
fn exp_times(x: vec2f, n: i32, factors: vec2f) -> vec2f {
  let parts = exp_parts(x);
  let size = select(parts.x, x.x, is_nan(x.x));
  let real = load_exponent(vanishing_product(size, factors.x), i32(parts.z) + n);
  return vec2f(real, load_exponent(vanishing_product(size, factors.y), i32(parts.z) + n));
}

// exp(x + iy) for pairs.
fn complex_exp_of(x: vec2f, y: vec2f) -> complex64 {
  let value = exp_times(x, 0, sine_and_cosine(y).yx);
  let limit = select(complex64(infinity(), not_a_number()), complex64(0.0, with_sign_of(0.0, y.x)), has_sign(x.x));
  return select(value, limit, is_infinite(x.x) & !is_finite(y.x));
}

// x times a positive pair. Zero keeps its sign, and what is too large for a pair is a plain product.
fn pair_multiple(x: f32, factor: vec2f) -> vec2f {
  return select(pair_of(x * factor.x), pair_product(pair_of(x), factor), is_below(x, 0x1p100f) & !is_zero(x));
}

fn complex_exp_minus_one(z: complex64) -> complex64 {
  let circle = sine_and_cosine(pair_of(z.y));
  let versine = select(1.0 - circle.y, divide_f32(circle.x * circle.x, 1.0 + circle.y), circle.y > 0.0);
  let near = opaque(exponential_minus_one(z.x) * circle.y) - opaque(versine);
  let value = complex_exp_of(pair_of(z.x), pair_of(z.y));
  return complex64(select(value.x - 1.0, select(near, 0.0, complex_is_zero(z)), is_below(z.x, 1.0)), value.y);
}

// log |z|.
fn log_length(z: complex64) -> vec2f {
  let square = squared_length(z.x, z.y);
  let value = 0.5 * pair_logarithm(square.xy, 2.0 * square.z);
  let high = select(unless_unbounded(value.x, z.x, z.y), -infinity(), complex_is_zero(z));
  return vec2f(high, select(0.0, value.y, is_finite(high)));
}

fn complex_log(z: complex64) -> complex64 {
  return complex64(log_length(z).x, pair_angle(z.y, z.x).x);
}

fn complex_log_to_base(z: complex64, factor: vec2f) -> complex64 {
  let size = log_length(z);
  return complex64(select(size.x, pair_product(size, factor).x, is_finite(size.x)), pair_angle(z.y, z.x).x * factor.x);
}

fn complex_log_one_plus(z: complex64) -> complex64 {
  let value = complex_log(complex64(opaque(1.0 + z.x), z.y));
  let growth = pair_sum(pair_sum(pair_of(2.0 * z.x), exact_product(z.x, z.x)), exact_product(z.y, z.y));
  // From -1/2 down to -2, 1 + x is exact.
  let is_near = complex_is_below(z, 2.0) & (z.x > -0.5);
  return complex64(select(value.x, 0.5 * pair_log_one_plus(growth).x, is_near), value.y);
}

// For |count| from 1 to 99. If the power is near the ends of the range, the exponent of `a` is set aside meanwhile.
fn complex_whole_power(a: complex64, count: i32) -> complex64 {
  let exponent = complex_exponent(a) + 1;
  let aside = select(0, exponent, complex_is_finite(a) & (abs(count) > 1) & ((abs(exponent) + 1) * abs(count) > 100));
  let base = complex_load_exponent(a, -aside);
  // NumPy starts a negative power from 1, which turns an infinity into NaN.
  var product = select(base, complex_multiply(complex64(opaque(1.0), opaque(0.0)), base), count < 0);
  for (var bit = (1 << u32(firstLeadingBit(abs(count)))) >> 1u; bit != 0; bit >>= 1u) {
    product = complex_multiply(product, product);
    product = select(product, complex_multiply(product, base), (abs(count) & bit) != 0);
  }
  return complex_load_exponent(select(product, complex_divide(complex64(1.0, 0.0), product), count < 0), aside * count);
}

// For an infinite number, just its direction. For any other, the number with zero in place of NaN.
fn complex_direction(z: complex64) -> complex64 {
  let direction = complex64(with_sign_of(f32(is_infinite(z.x)), z.x), with_sign_of(f32(is_infinite(z.y)), z.y));
  return select(select(z, complex64(), vec2(is_nan(z.x), is_nan(z.y))), direction, complex_is_infinite(z));
}

// C99's product, to which a number with an infinite part is infinite even if its other part is NaN.
fn unbounded_product(a: complex64, b: complex64) -> complex64 {
  let plain = complex_multiply(a, b);
  let is_lost = is_nan(plain.x) & is_nan(plain.y) & (complex_is_infinite(a) | complex_is_infinite(b));
  let direction = complex_multiply(complex_direction(a), complex_direction(b));
  return select(plain, complex64(opaque(direction.x), opaque(direction.y)) * infinity(), is_lost);
}

// As in NumPy, a small whole exponent is a product, so that 1j ** 2 is exactly -1.
fn complex_power(a: complex64, b: complex64) -> complex64 {
  if (complex_is_zero(b)) { return complex64(1.0, 0.0); }
  if (complex_is_zero(a)) { return select(complex64(not_a_number()), complex64(), !is_nan(b.x) & (b.x > 0.0)); }
  if (is_zero(b.y) & is_below(b.x, 100.0) & (abs(b.x) >= 1.0) & (floor(b.x) == b.x)) {
    return complex_whole_power(a, i32(b.x));
  }
  let size = log_length(a);
  let angle = pair_angle(a.y, a.x);
  let x = pair_sum(pair_product(size, pair_of(b.x)), pair_product(angle, pair_of(-b.y)));
  let y = pair_sum(pair_product(size, pair_of(b.y)), pair_product(angle, pair_of(b.x)));
  // Pairs know neither infinities nor the sign of zero.
  let plain = unbounded_product(complex64(size.x, angle.x), b);
  let imag = select(pair_of(plain.y), y, is_finite(y.x) & !is_zero(y.x));
  return complex_exp_of(select(pair_of(plain.x), x, is_finite(x.x)), imag);
}

// (sinh(x) * factors.x, cosh(x) * factors.y).
fn hyperbolic_times(x: f32, factors: vec2f) -> vec2f {
  let both = sinh_and_cosh(x);
  let near = vec2f(vanishing_product(both.x, factors.x), vanishing_product(both.y, factors.y));
  let far = exp_times(pair_of(magnitude(x)), -1, vec2f(times_sign_of(factors.x, x), factors.y));
  return select(far, near, is_below(x, 20.0));
}

fn complex_sinh(z: complex64) -> complex64 {
  let value = hyperbolic_times(z.x, sine_and_cosine(pair_of(z.y)).yx);
  return complex64(select(value.x, infinity(), is_infinite(z.x) & !is_finite(z.y)), value.y);
}

fn complex_cosh(z: complex64) -> complex64 {
  let value = hyperbolic_times(z.x, sine_and_cosine(pair_of(z.y))).yx;
  return complex64(select(value.x, infinity(), is_infinite(z.x) & !is_finite(z.y)), value.y);
}

// (sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), whose divisor cannot cancel.
fn complex_tanh(z: complex64) -> complex64 {
  let circle = sine_and_cosine(pair_of(z.y));
  let both = sinh_and_cosh(z.x);
  let wave = vanishing_product(circle.x, circle.y);
  let divisor = opaque(both.x * both.x + circle.y * circle.y);
  var value = complex64(divide_f32(both.x * both.y, divisor), divide_f32(wave, divisor));
  if (!is_below(z.x, 20.0) & !is_nan(z.x)) {
    value = complex64(with_sign_of(1.0, z.x), exp_times(pair_of(-2.0 * magnitude(z.x)), 2, vec2f(wave)).x);
    if (!is_finite(z.y)) {
      value = select(complex64(not_a_number()), complex64(value.x, with_sign_of(0.0, z.y)), is_infinite(z.x));
    }
  }
  return complex64(select(value.x, z.x, is_zero(z.x)), select(value.y, z.y, is_zero(z.y)));
}

// (d, h) with asin(z) = atan2(x, d) +- ih and acos(z) = atan2(d, x) -+ ih. From Kahan's products of sqrt(1 - z) and
// sqrt(1 + z), taken in the first quadrant, where their terms have one sign.
fn arc_parts(z: complex64) -> vec2f {
  let x = magnitude(z.x);
  let y = magnitude(z.y);
  let p = complex_root(complex64(opaque(1.0 - x), y));
  let q = complex_root(complex64(opaque(1.0 + x), y));
  let near = vec2f(p.x * q.x + p.y * q.y, inverse_sinh(opaque(p.x * q.y + p.y * q.x)));
  let far = vec2f(select(y, 1.0, is_zero(x)), log_length(z).x + pair_ln2().x);
  return select(far, near, complex_is_below(z, 0x1p20f));
}

fn complex_asin(z: complex64) -> complex64 {
  let parts = arc_parts(z);
  return complex64(pair_angle(z.x, parts.x).x, with_sign_of(parts.y, z.y));
}

fn complex_acos(z: complex64) -> complex64 {
  let parts = arc_parts(z);
  return complex64(pair_angle(parts.x, z.x).x, negate_if(parts.y, !has_sign(z.y)));
}

fn complex_acosh(z: complex64) -> complex64 {
  let parts = arc_parts(z);
  return complex64(parts.y, with_sign_of(pair_angle(parts.x, z.x).x, z.y));
}

// log1p(4x / ((1 - x)^2 + y^2)) / 4 + i atan2(2y, 1 - x^2 - y^2) / 2, and far out 1 / z + i pi/2.
fn complex_atanh(z: complex64) -> complex64 {
  let x = magnitude(z.x);
  let y = magnitude(z.y);
  let gap = opaque(1.0 - x);
  var real = 0.25 * log_one_plus(opaque(divide_f32(4.0 * x, opaque(gap * gap + y * y))));
  if (is_zero(gap) & is_below(y, 0x1p-30f)) { real = 0.5 * (pair_ln2().x - logarithm(y)); }
  let inside = pair_sum(pair_sum(pair_of(1.0), -exact_product(x, x)), -exact_product(y, y)).x;
  var imaginary = 0.5 * pair_angle(2.0 * y, select(inside, 0.0, is_zero(inside))).x;
  if (!complex_is_below(z, 0x1p30f)) {
    let half = hypotenuse(0.5 * x, 0.5 * y);
    real = select(divide_f32(opaque(divide_f32(0.25 * x, half)), half), 0.0, is_infinite(half) | is_zero(x));
    imaginary = select(0.5 * pair_pi().x, not_a_number(), is_nan(y) | is_nan(half));
  }
  return complex64(with_sign_of(real, z.x), with_sign_of(imaginary, z.y));
}
