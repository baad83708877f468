// A scaled float is a significand in [1, 2), or a zero, infinity or NaN, and an exponent. Products of these neither
// overflow nor underflow, so a zero in one part of a long product never meets an overflow in another and gives NaN.

fn to_scaled(x: f32) -> vec2f {
  let parts = significand_and_exponent(x);
  let significand = times_sign_of(f32(parts.x) * power_of_two(-23), x);
  return select(vec2f(x, 0.0), vec2f(significand, f32(parts.y + 23)), is_finite(x) & !is_zero(x));
}

fn scaled_multiply(a: vec2f, b: vec2f) -> vec2f {
  let product = a.x * b.x;
  let carries = magnitude_bits(product) >= 0x40000000u;
  return vec2f(product * select(1.0, 0.5, carries), a.y + b.y + f32(carries));
}

fn from_scaled(x: vec2f) -> f32 {
  return scale(x.x, i32(clamp(x.y, -252.0, 254.0)));
}
