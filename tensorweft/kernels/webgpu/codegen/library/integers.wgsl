// Integer arithmetic with NumPy's results: division rounds down, x / 0 and x % 0 are 0, and overflow wraps.
// A 64-bit integer is a vec2u of the low word and the high.

// Safari would write the constant in a way that Metal reads as a 64-bit integer.
fn lowest_i32() -> i32 {
  return bitcast<i32>(0x80000000u | params.zero);
}

// The quotient and the remainder. Drivers disagree on signed %, so this divides magnitudes.
fn divide_i32(a: i32, b: i32) -> vec2i {
  let size = u32(abs(a)) / u32(abs(b));
  let is_negative = (a < 0) != (b < 0);
  let truncated = select(i32(size), -i32(size), is_negative);
  let quotient = truncated - i32(is_negative & (truncated * b != a));
  return select(vec2i(quotient, a - quotient * b), vec2i(), b == 0);
}

fn power_u32(a: u32, b: u32) -> u32 {
  var product = 1u;
  var square = a;
  for (var rest = b; rest != 0u; rest >>= 1u) {
    product *= select(1u, square, (rest & 1u) == 1u);
    square *= square;
  }
  return product;
}

// Truncated: only 1 and -1 have a negative power other than 0.
fn power_i32(a: i32, b: i32) -> i32 {
  return select(i32(power_u32(u32(a), u32(b))), 0, (b < 0) & (abs(a) != 1));
}

fn is_negative64(x: int64) -> bool {
  return x.y >= 0x80000000u;
}

fn add64(a: vec2u, b: vec2u) -> vec2u {
  let low = a.x + b.x;
  return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn negate64(x: vec2u) -> vec2u {
  return add64(~x, vec2u(1u, 0u));
}

fn abs_int64(x: int64) -> int64 {
  return select(x, negate64(x), is_negative64(x));
}

fn widening_multiply(a: u32, b: u32) -> uint64 {
  let p = vec2u(a & 0xffffu, a >> 16u);
  let q = vec2u(b & 0xffffu, b >> 16u);
  let first = p.y * q.x + ((p.x * q.x) >> 16u);
  let second = p.x * q.y + (first & 0xffffu);
  return uint64(a * b, p.y * q.y + (first >> 16u) + (second >> 16u));
}

fn multiply64(a: vec2u, b: vec2u) -> vec2u {
  return widening_multiply(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x);
}

fn less_uint64(a: uint64, b: uint64) -> bool {
  return (a.y < b.y) | ((a.y == b.y) & (a.x < b.x));
}

fn less_int64(a: int64, b: int64) -> bool {
  return less_uint64(a ^ vec2u(0u, 0x80000000u), b ^ vec2u(0u, 0x80000000u));
}

// WGSL takes a shift modulo 32. Here a count of 64 or more shifts everything out.

fn shift_count(count: vec2u) -> u32 {
  return select(64u, count.x, count.y == 0u);
}

fn shift_left64(x: vec2u, count: u32) -> vec2u {
  let n = count % 32u;
  let near = vec2u(x.x << n, (x.y << n) | ((x.x >> 1u) >> (31u - n)));
  return select(select(near, vec2u(0u, near.x), count >= 32u), vec2u(), count >= 64u);
}

fn shift_right64(x: vec2u, count: u32) -> vec2u {
  let n = count % 32u;
  let near = vec2u((x.x >> n) | ((x.y << 1u) << (31u - n)), x.y >> n);
  return select(select(near, vec2u(near.y, 0u), count >= 32u), vec2u(), count >= 64u);
}

fn shift_right_int64(x: int64, count: u32) -> int64 {
  let signs = vec2u(u32(i32(x.y) >> 31u));
  return shift_right64(x ^ signs, count) ^ signs;
}

// The quotient in xy and the remainder in zw.
fn divide_uint64(a: uint64, b: uint64) -> vec4u {
  if (all(b == uint64())) { return vec4u(); }
  if ((a.y | b.y) == 0u) { return vec4u(a.x / b.x, 0u, a.x % b.x, 0u); }
  // The bits of `a` move out of `quotient` into `rest` as the quotient's move in.
  var quotient = a;
  var rest = uint64();
  for (var bit = 0u; bit < 64u; bit++) {
    rest = shift_left64(rest, 1u) | vec2u(quotient.y >> 31u, 0u);
    let fits = !less_uint64(rest, b);
    rest = select(rest, add64(rest, negate64(b)), fits);
    quotient = shift_left64(quotient, 1u) | vec2u(u32(fits), 0u);
  }
  return vec4u(quotient, rest);
}

fn divide_int64(a: int64, b: int64) -> vec4u {
  let sizes = divide_uint64(abs_int64(a), abs_int64(b));
  let rounded_down = select(negate64(sizes.xy), ~sizes.xy, any(sizes.zw != uint64()));
  let quotient = select(sizes.xy, rounded_down, is_negative64(a) != is_negative64(b));
  return select(vec4u(quotient, add64(a, negate64(multiply64(quotient, b)))), vec4u(), all(b == int64()));
}

fn power_uint64(a: uint64, b: uint64) -> uint64 {
  var product = uint64(1u, 0u);
  var square = a;
  for (var rest = b; any(rest != uint64()); rest = shift_right64(rest, 1u)) {
    product = select(product, multiply64(product, square), (rest.x & 1u) == 1u);
    square = multiply64(square, square);
  }
  return product;
}

fn power_int64(a: int64, b: int64) -> int64 {
  return select(power_uint64(a, b), int64(), is_negative64(b) & any(abs_int64(a) != int64(1u, 0u)));
}

// C's remainder, which has the sign of `a`.

fn fmod_i32(a: i32, b: i32) -> i32 {
  let size = i32(u32(abs(a)) % u32(abs(b)));
  return select(select(size, -size, a < 0), 0, b == 0);
}

fn fmod_int64(a: int64, b: int64) -> int64 {
  let size = divide_uint64(abs_int64(a), abs_int64(b)).zw;
  return select(size, negate64(size), is_negative64(a));
}

// Stein's algorithm. Each step at least halves the sum of two odd numbers, so there are no more steps than bits.

fn gcd_u32(a: u32, b: u32) -> u32 {
  if (a == 0u || b == 0u) { return a | b; }
  var odd = a >> countTrailingZeros(a);
  var rest = b;
  while (rest != 0u) {
    let other = rest >> countTrailingZeros(rest);
    rest = max(odd, other) - min(odd, other);
    odd = min(odd, other);
  }
  return odd << countTrailingZeros(a | b);
}

fn trailing_zeros64(x: vec2u) -> u32 {
  return select(countTrailingZeros(x.x), 32u + countTrailingZeros(x.y), x.x == 0u);
}

fn gcd_uint64(a: uint64, b: uint64) -> uint64 {
  if (all(a == uint64()) || all(b == uint64())) { return a | b; }
  var odd = shift_right64(a, trailing_zeros64(a));
  var rest = b;
  while (any(rest != uint64())) {
    let other = shift_right64(rest, trailing_zeros64(rest));
    let is_less = less_uint64(other, odd);
    let larger = select(other, odd, is_less);
    odd = select(odd, other, is_less);
    rest = add64(larger, negate64(odd));
  }
  return shift_left64(odd, trailing_zeros64(a | b));
}
