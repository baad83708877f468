// Arithmetic on a `Number`, which reads alike for real and complex operands.

#parameter is_complex: whether any operand is complex

#if is_complex
alias Number = complex64;
fn as_pair(x: Number) -> vec2f { return x; }
fn from_pair(x: vec2f) -> Number { return x; }
fn times(a: Number, b: Number) -> Number { return complex64(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
fn minus_product(x: Number, a: Number, b: Number) -> Number {
  return fma(vec2f(a.y, -a.y), b.yx, fma(vec2f(-a.x), b, x));
}

// Smith's method, which squares nothing.
fn quotient(a: Number, b: Number) -> Number {
  let upright = abs(b.y) > abs(b.x);
  let p = select(a, complex64(a.y, -a.x), upright);
  let q = select(b, complex64(b.y, -b.x), upright);
  let slope = q.y / q.x;
  return complex64(p.x + p.y * slope, p.y - p.x * slope) / (q.x + q.y * slope);
}
#else
alias Number = f32;
fn as_pair(x: Number) -> vec2f { return vec2f(x, 0.0); }
fn from_pair(x: vec2f) -> Number { return x.x; }
fn times(a: Number, b: Number) -> Number { return a * b; }
fn minus_product(x: Number, a: Number, b: Number) -> Number { return fma(-a, b, x); }
fn quotient(a: Number, b: Number) -> Number { return a / b; }
#end

fn from_real(x: f32) -> Number { return from_pair(vec2f(x, 0.0)); }
fn real_part(x: Number) -> Number { return from_real(as_pair(x).x); }
fn conjugated(x: Number) -> Number { return from_pair(vec2f(as_pair(x).x, -as_pair(x).y)); }

// The bits of the larger part's magnitude. They order as magnitudes do, with NaN last.
fn size_bits(x: Number) -> u32 { return max(magnitude_bits(as_pair(x).x), magnitude_bits(as_pair(x).y)); }
fn is_zero_number(x: Number) -> bool { return size_bits(x) == 0u; }
fn holds_nan(x: Number) -> bool { return size_bits(x) > 0x7f800000u; }

// The power of two to divide by, to bring a number with these `size_bits` near 1.
fn exponent_of(bits: u32) -> i32 { return i32(bits >> 23u) - 127; }
fn scaled(x: Number, n: i32) -> Number { return from_pair(vec2f(scale(as_pair(x).x, n), scale(as_pair(x).y, n))); }

// Like `quotient`, but exactly 1 for equal operands: WGSL's division is inexact, and equal rows must cancel exactly.
fn divide(a: Number, b: Number) -> Number {
  let same = all(as_pair(a) == as_pair(b)) & (size_bits(a) - 1u < 0x7f7fffffu) & !holds_nan(b);
  return select(quotient(a, b), from_real(1.0), same);
}

// `x` divided by its pivot, unless that is zero.
fn multiplier(x: Number, pivot: Number) -> Number { return select(divide(x, pivot), x, is_zero_number(pivot)); }
