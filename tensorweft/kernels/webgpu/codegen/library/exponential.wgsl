// Exponentials, logarithms and what is made of them, with NumPy's special cases. The built-in functions are too
// inexact on some drivers, and WGSL leaves their edges undefined.

// ln 2 in two parts. The first has 15 bits, so its product with an exponent is exact.
fn ln2_times(n: f32) -> vec2f {
  return vec2f(opaque(n * 0.693145751953125), opaque(n * 1.42860682030941723e-6));
}

// exp(r) - 1 - r for |r| up to ln(2) / 2, by Taylor's series.
fn exp_tail(r: f32) -> f32 {
  let high = 1.0 / 120.0 + r * (1.0 / 720.0 + r * (1.0 / 5040.0 + r * (1.0 / 40320.0)));
  return opaque(r * r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * high))));
}

// (r, rest, n) with x = r + rest + n ln 2, where |r| is up to ln(2) / 2 and `rest` is what r lost in rounding.
fn exp_reduced(x: f32) -> vec3f {
  let n = round(x * 1.44269504088896341);
  let whole = ln2_times(n);
  let head = opaque(opaque(x) - whole.x);
  let r = opaque(head - whole.y);
  return vec3f(r, opaque(opaque(head - r) - whole.y), n);
}

fn exponential(x: f32) -> f32 {
  let r = exp_reduced(clamp(x, -105.0, 90.0));
  return select(scale(1.0 + opaque(r.x + exp_tail(r.x)), i32(r.z)), x, is_nan(x));
}

fn exponential2(x: f32) -> f32 {
  let bounded = clamp(x, -152.0, 130.0);
  let n = round(bounded);
  let r = opaque(opaque(bounded - n) * 0.693147180559945309);
  return select(scale(1.0 + opaque(r + exp_tail(r)), i32(n)), x, is_nan(x));
}

fn exponential_minus_one(x: f32) -> f32 {
  let r = exp_reduced(clamp(x, -20.0, 90.0));
  let head = opaque(opaque(1.0 - power_of_two(-min(i32(r.z), 100))) + r.x);
  return select(scale(head + opaque(r.y + exp_tail(r.x)), i32(r.z)), x, is_nan(x) | is_below(x, 0x1p-25f));
}

// (high, low, n) with exp(x) = (high + low) * 2^n, to some 27 bits. Beyond 200 no float brings it back in range.
fn exp_parts(x: vec2f) -> vec3f {
  let bounded = select(pair_of(with_sign_of(200.0, x.x)), x, is_below(x.x, 200.0));
  let n = round(bounded.x * 1.44269504088896341);
  let whole = ln2_times(n);
  let r = exact_sum(opaque(bounded.x) - whole.x, bounded.y - whole.y);
  let head = ordered_sum(1.0, r.x);
  return vec3f(ordered_sum(head.x, head.y + r.y * head.x + exp_tail(r.x)), n);
}

// Within much less than half an ULP before the last rounding, so a result that is a float comes out exactly.
fn pair_exponential(x: vec2f) -> f32 {
  let parts = exp_parts(x);
  return scale(parts.x, clamp(i32(parts.z), -200, 200));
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

// `value` for a positive, finite x, and otherwise what every logarithm gives.
fn log_edges(value: f32, x: f32) -> f32 {
  return select(select(select(x, value, is_finite(x)), not_a_number(), has_sign(x)), -infinity(), is_zero(x));
}

fn logarithm(x: f32) -> f32 {
  let parts = near_one(x);
  let f = opaque(parts.x - 1.0);
  let s = rough_quotient(f, f + 2.0);
  let z = s * s;
  let whole = ln2_times(parts.y);
  // 2s = f - s * f keeps the exact f in front.
  let correction = opaque(whole.y - s * opaque(f - z * (2.0 / 3.0 + log_tail(z))));
  return log_edges(whole.x + opaque(f + correction), x);
}

// log(x * 2^n) for a positive, finite x.
fn pair_logarithm(x: vec2f, n: f32) -> vec2f {
  let parts = near_one(x.x);
  let f = ordered_sum(parts.x - 1.0, scale(x.y, -i32(parts.y)));
  let s = pair_quotient(f, pair_sum(f, pair_of(2.0)));
  let z = pair_product(s, s);
  let inner = pair_sum(vec2f(0.666666686534881592, -1.98682149251302e-8), pair_of(log_tail(z.x)));
  let series = pair_sum(pair_of(2.0), pair_product(z, inner));
  return pair_sum(ln2_times(parts.y + n), pair_product(s, series));
}

// With the logarithm of e to that base. One rounding, so the powers of the base come out exactly.
fn logarithm_to_base(x: f32, factor: vec2f) -> f32 {
  return log_edges(pair_product(pair_logarithm(pair_of(x), 0.0), factor).x, x);
}

fn pair_log_one_plus(x: vec2f) -> vec2f {
  return select(pair_logarithm(pair_sum(pair_of(1.0), x), 0.0), x, is_below(x.x, 0x1p-30f));
}

fn log_one_plus(x: f32) -> f32 {
  return select(log_edges(pair_log_one_plus(pair_of(x)).x, opaque(1.0 + x)), x, is_zero(x));
}

fn power_f32(a: f32, b: f32) -> f32 {
  // Every exponent beyond 2^40, infinity too, gives the same results as that.
  let exponent = clamp(b, -0x1p40f, 0x1p40f);
  let is_whole = floor(exponent) == exponent;
  let is_odd = is_whole & (floor(exponent * 0.5) != exponent * 0.5);
  var size = pair_exponential(pair_product(pair_logarithm(pair_of(magnitude(a)), 0.0), pair_of(exponent)));
  if (is_zero(a) | !is_finite(a)) { size = select(0.0, infinity(), is_zero(a) == has_sign(b)); }
  let is_complex = has_sign(a) & !is_zero(a) & is_finite(a) & !is_whole;
  let value = select(negate_if(size, has_sign(a) & is_odd), not_a_number(), is_complex | !are_ordered(a, b));
  return select(value, 1.0, is_zero(b) | (bitcast<u32>(a) == 0x3f800000u));
}

fn sigmoid(x: f32) -> f32 {
  let small = exponential(negate_if(magnitude(x), true));
  return divide_f32(select(1.0, small, has_sign(x)), 1.0 + small);
}

// Least-squares fits at 400 Chebyshev nodes: of erf(x) / x - 1 in x^2 up to x = 1, and from there to 4 of log erfc(x)
// in x - 1, weighted by erfc(x) + 1e-6. Both are within 3e-9.
fn error_function(x: f32) -> f32 {
  let size = min(magnitude(x), 4.0);
  let z = size * size;
  let near_high = -0.0268543288 + z * (0.00518931194 + z * (-0.000801885499 + z * 7.88249711e-5));
  let near = opaque(size * opaque(0.128379166 + z * (-0.376126269 + z * (0.112835975 + z * near_high))));
  let t = opaque(size - 1.0);
  let far_high = -0.0414619432 + t * (0.00981660523 + t * (-0.0017650675 + t * 0.000167904428));
  let far = exponential(-1.84960552 + t * (-2.63896621 + t * (-0.843126757 + t * far_high)));
  let value = select(select(1.0 - far, size + near, size < 1.0), size * 1.12837916709551257, size < 0x1p-14f);
  return select(with_sign_of(value, x), x, is_nan(x));
}
