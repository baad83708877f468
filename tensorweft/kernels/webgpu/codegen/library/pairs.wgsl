// Double-float arithmetic. A pair is a value and its rounding error, which together are good for some 46 bits.

fn exact_sum(first: f32, second: f32) -> vec2f {
  let a = opaque(first);
  let b = opaque(second);
  let sum = opaque(a + b);
  let b_kept = opaque(sum - a);
  return vec2f(sum, opaque(a - opaque(sum - b_kept)) + opaque(b - b_kept));
}

// The same in half the steps (Dekker's Fast2Sum), where `first` is the larger, or a multiple of the other's last bit.
fn ordered_sum(first: f32, second: f32) -> vec2f {
  let a = opaque(first);
  let b = opaque(second);
  let sum = opaque(a + b);
  return vec2f(sum, opaque(b - opaque(sum - a)));
}

fn halves(x: f32) -> vec2f {
  let upper = bitcast<f32>(bitcast<u32>(x) & 0xfffff000u);
  return vec2f(upper, opaque(x - upper));
}

fn exact_product(first: f32, second: f32) -> vec2f {
  let a = opaque(first);
  let b = opaque(second);
  let product = opaque(a * b);
  let p = halves(a);
  let q = halves(b);
  return vec2f(product, opaque(opaque(opaque(p.x * q.x - product) + p.x * q.y) + p.y * q.x) + p.y * q.y);
}

fn pair_sum(a: vec2f, b: vec2f) -> vec2f {
  let sum = exact_sum(a.x, b.x);
  return ordered_sum(sum.x, sum.y + a.y + b.y);
}

fn pair_product(a: vec2f, b: vec2f) -> vec2f {
  let product = exact_product(a.x, b.x);
  return ordered_sum(product.x, product.y + a.x * b.y + a.y * b.x);
}

// a - b, for a `b` within a few ULP of `a`.
fn pair_excess(a: vec2f, b: vec2f) -> f32 {
  return opaque(opaque(opaque(a.x) - b.x) - b.y) + a.y;
}

fn pair_quotient(a: vec2f, b: vec2f) -> vec2f {
  let first = rough_quotient(a.x, b.x);
  return ordered_sum(first, rough_quotient(pair_excess(a, exact_product(first, b.x)) - first * b.y, b.x));
}

fn pair_root(x: vec2f) -> vec2f {
  let first = rough_root(x.x);
  let second = rough_quotient(pair_excess(x, exact_product(first, first)), 2.0 * first);
  return select(ordered_sum(first, second), vec2f(), is_zero(x.x));
}

fn pair_of(x: f32) -> vec2f {
  return vec2f(x, 0.0);
}

fn pair_pi() -> vec2f {
  return vec2f(3.14159274101257324, -8.742278e-8);
}

fn pair_ln2() -> vec2f {
  return vec2f(0.693147182464599609, -1.9046543e-9);
}

fn pair_log2_e() -> vec2f {
  return vec2f(1.44269502162933350, 1.92596299e-8);
}

fn pair_log10_e() -> vec2f {
  return vec2f(0.434294492006301880, -1.01030501e-8);
}

// start + i * stride. If the two cancel to below the precision of pairs, the result is zero.
fn progression(i: u32, start: vec2f, stride: vec2f) -> f32 {
  let count = exact_sum(f32(i & 0xffffff00u), f32(i & 0xffu));
  let value = pair_sum(start, pair_product(count, stride)).x;
  return select(value, 0.0, abs(value) < abs(start.x) * 0x1p-44f);
}
