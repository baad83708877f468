// The circular functions and their inverses. The polynomials are Taylor's.

// (high, low, quarters) with |x| = high + low + quarters * pi/2 modulo 2 pi, and |high| up to about pi/4.
// Cody and Waite's reduction: pi/2 is in four parts, and the first three have exact products with up to 4,096 quarters.
// It keeps 28 bits even of the float that is nearest to a multiple of pi/2.
fn quarter_turns(x: f32) -> vec3f {
  if (!is_below(x, 6144.0)) { return many_quarter_turns(x); }
  let quarters = opaque(round(magnitude(x) * 0.636619772367581343));
  let head = opaque(magnitude(x) - quarters * 0x1.922p0f) + quarters * 0x1.2cp-18f;
  let angle = ordered_sum(head, quarters * -0x1.11p-26f);
  return vec3f(ordered_sum(angle.x, angle.y - quarters * 0x1.68c234p-39f), quarters);
}

// Payne and Hanek's reduction: of the bits of 2/pi, the earlier ones only add whole turns to the product with x, and
// those after the next 96 are too small to matter even for the float that is nearest to a multiple of pi/2.
fn many_quarter_turns(x: f32) -> vec3f {
  let parts = significand_and_exponent(x);
  let skipped = u32(max(parts.y + 30, 0));
  var words = vec4u(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u);
  words = select(words, vec4u(words.yzw, 0xf534ddc0u), skipped >= 32u);
  words = select(words, vec4u(words.yzw, 0xdb629599u), skipped >= 64u);
  words = select(words, vec4u(words.yzw, 0x3c439041u), skipped >= 96u);
  words = select(words, vec4u(words.yzw, 0xfe5163abu), skipped >= 128u);
  let bits = (words.xyz << vec3u(skipped % 32u)) | ((words.yzw >> vec3u(1u)) >> vec3u(31u - skipped % 32u));
  let m = u32(parts.x);
  let turns = add64(widening_multiply(m, bits.y), vec2u(widening_multiply(m, bits.z).y, m * bits.x));
  // Read as a signed number, the fraction of a quarter is the distance to the nearest one.
  let fraction = shift_left64(turns, 2u);
  let middle = ((fraction.y & 0xffu) << 16u) | (fraction.x >> 16u);
  let head = exact_sum(f32(i32(fraction.y) >> 8u) * 0x1p-25f, f32(middle) * 0x1p-49f);
  let angle = pair_product(exact_sum(head.x, head.y + f32(fraction.x & 0xffffu) * 0x1p-65f), pair_pi());
  return vec3f(angle, f32((turns.y + 0x20000000u) >> 30u));
}

// The sine in xy and the cosine in zw, as pairs, of r + quarters * pi/2 for |r| up to 0.85.
fn turned_sine_and_cosine(r: vec2f, quarters: u32) -> vec4f {
  let z = opaque(r.x * r.x);
  let odd = -1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0 - z * (1.0 / 39916800.0))));
  let even = 1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z * (1.0 / 3628800.0)));
  let head = ordered_sum(1.0, -0.5 * z);
  let sine = ordered_sum(r.x, r.y * head.x + r.x * z * odd);
  let cosine = ordered_sum(head.x, head.y + z * z * even - r.x * r.y);
  let turned = select(vec4f(sine, cosine), vec4f(cosine, -sine), (quarters & 1u) == 1u);
  return select(turned, -turned, (quarters & 2u) == 2u);
}

// (sin x, cos x) for a pair. Its low part counts for as long as it is small.
fn sine_and_cosine(x: vec2f) -> vec2f {
  let turns = quarter_turns(x.x);
  let low = select(0.0, times_sign_of(x.y, x.x), is_below(x.y, 0.0625));
  let both = turned_sine_and_cosine(exact_sum(turns.x, turns.y + low), u32(turns.z));
  let sine = select(times_sign_of(both.x, x.x), x.x, is_below(x.x, 0x1p-13f));
  return select(vec2f(not_a_number()), vec2f(sine, both.z), is_finite(x.x));
}

fn tangent(x: f32) -> f32 {
  let turns = quarter_turns(x);
  let both = turned_sine_and_cosine(turns.xy, u32(turns.z));
  let value = select(times_sign_of(pair_quotient(both.xy, both.zw).x, x), x, is_below(x, 0x1p-13f));
  return select(not_a_number(), value, is_finite(x));
}

// The reduction comes before the product with pi, so it is exact.
fn cardinal_sine(x: f32) -> f32 {
  let size = min(magnitude(x), 0x1p23f);
  let quarters = round(2.0 * size);
  let sine = turned_sine_and_cosine(pair_product(pair_of(size - 0.5 * quarters), pair_pi()), u32(quarters)).xy;
  let value = select(pair_quotient(sine, pair_product(pair_of(size), pair_pi())).x, 0.0, is_zero(sine.x));
  return select(not_a_number(), select(value, 1.0, is_below(x, 0x1p-14f)), is_finite(x));
}

// atan2(y, x). It is a multiple of pi/4, plus or minus the arctangent of a number up to tan(pi/8).
fn pair_angle(y: f32, x: f32) -> vec2f {
  let is_steep = magnitude_bits(y) > magnitude_bits(x);
  let longer = select(x, y, is_steep);
  let shorter = select(y, x, is_steep);
  let run = significand_and_exponent(longer);
  let rise = significand_and_exponent(shorter);
  // A ratio below 2^-40 is its own arctangent, and is scaled down afterwards so that no step underflows.
  let gap = select(rise.y - run.y, -1000, is_infinite(longer) & is_finite(shorter));
  let p = f32(rise.x) * power_of_two(max(gap, -40));
  let q = f32(max(run.x, 1));
  let is_far = p > 0.41421356 * q;
  let t = pair_quotient(select(pair_of(p), exact_sum(p, -q), is_far), select(pair_of(q), exact_sum(p, q), is_far));
  let z = t.x * t.x;
  let high = -1.0 / 11.0 + z * (1.0 / 13.0 + z * (-1.0 / 15.0 + z * (1.0 / 17.0 - z * (1.0 / 19.0))));
  let tail = t.x * z * (-1.0 / 3.0 + z * (1.0 / 5.0 + z * (-1.0 / 7.0 + z * (1.0 / 9.0 + z * high))));
  let rest = exact_sum(t.x, t.y - t.y * z + tail);
  let in_quadrant = select(f32(is_far), 2.0 - f32(is_far), is_steep);
  let eighths = select(in_quadrant, 4.0 - in_quadrant, has_sign(x));
  var angle = pair_sum(pair_product(pair_of(0.25 * eighths), pair_pi()), select(rest, -rest, is_steep != has_sign(x)));
  if ((eighths == 0.0) & (gap < -40)) { angle = pair_of(scale(rest.x, max(gap + 40, -200))); }
  let signed = vec2f(with_sign_of(angle.x, y), times_sign_of(angle.y, y));
  return select(vec2f(not_a_number()), signed, are_ordered(x, y));
}

// sqrt(1 - x^2), or NaN.
fn other_leg(x: f32) -> f32 {
  let root = pair_root(pair_sum(pair_of(1.0), -exact_product(x, x))).x;
  return select(not_a_number(), root, magnitude_bits(x) <= 0x3f800000u);
}
