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
