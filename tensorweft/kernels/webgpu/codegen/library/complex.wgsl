// Complex arithmetic. A complex64 is a vec2f of the real part and the imaginary.

fn complex_multiply(a: complex64, b: complex64) -> complex64 {
  return complex64(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

fn complex_conjugate(x: complex64) -> complex64 {
  return complex64(x.x, negate_if(x.y, true));
}

fn complex_is_nan(x: complex64) -> bool {
  return is_nan(x.x) | is_nan(x.y);
}

fn complex_equal(a: complex64, b: complex64) -> bool {
  return !complex_is_nan(a) & !complex_is_nan(b) & all(a == b);
}

// NumPy's order: by the real part, then by the imaginary.
fn complex_less(a: complex64, b: complex64) -> bool {
  return !complex_is_nan(a) & !complex_is_nan(b) & ((a.x < b.x) | ((a.x == b.x) & (a.y < b.y)));
}

fn complex_is_finite(x: complex64) -> bool {
  return is_finite(x.x) & is_finite(x.y);
}

fn complex_is_infinite(x: complex64) -> bool {
  return is_infinite(x.x) | is_infinite(x.y);
}

fn complex_is_zero(x: complex64) -> bool {
  return is_zero(x.x) & is_zero(x.y);
}

// Whether both parts are smaller than `limit`.
fn complex_is_below(x: complex64, limit: f32) -> bool {
  return is_below(x.x, limit) & is_below(x.y, limit);
}

// The n for which the larger part is from 2^n to 2^(n+1).
fn complex_exponent(x: complex64) -> i32 {
  return significand_and_exponent(bitcast<f32>(max(magnitude_bits(x.x), magnitude_bits(x.y)))).y + 23;
}

fn complex_load_exponent(x: complex64, n: i32) -> complex64 {
  return complex64(load_exponent(x.x, n), load_exponent(x.y, n));
}

// Smith's method, as in NumPy, and so with its results for infinities. Huge operands are scaled down first.
fn complex_divide(dividend: complex64, divisor: complex64) -> complex64 {
  let shrink = select(0.5, 1.0, complex_is_below(dividend, 0x1p127f) & complex_is_below(divisor, 0x1p127f));
  let is_steep = magnitude_bits(divisor.y) > magnitude_bits(divisor.x);
  let a = select(dividend, dividend.yx, is_steep) * shrink;
  let b = select(divisor, divisor.yx, is_steep) * shrink;
  let ratio = select(opaque(divide_f32(b.y, b.x)), 0.0, complex_is_zero(b));
  let size = select(opaque(b.x + b.y * ratio), 0.0, complex_is_zero(b));
  let imaginary = select(a.y - a.x * ratio, a.x * ratio - a.y, is_steep);
  let turned = select(complex64(a.x + a.y * ratio, imaginary), a, complex_is_zero(b));
  return complex64(divide_f32(turned.x, size), divide_f32(turned.y, size));
}

fn complex_sign(x: complex64) -> complex64 {
  let z = complex_load_exponent(x, -complex_exponent(x));
  let size = hypotenuse(z.x, z.y);
  var unit = complex64(divide_f32(z.x, size), divide_f32(z.y, size));
  if (is_infinite(x.x) != is_infinite(x.y)) {
    unit = select(complex64(0.0, with_sign_of(1.0, x.y)), complex64(with_sign_of(1.0, x.x), 0.0), is_infinite(x.x));
  }
  return select(unit, complex64(), complex_is_zero(x));
}
