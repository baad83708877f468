// Roots of unity, and the shortest Fourier transforms.

// exp(-2 pi i steps / period), for steps below a period of at most 2^31. Whole quarter turns come off in integer
// arithmetic, which is exact, and Taylor series do the rest.
fn root_of_unity(steps: u32, period: u32) -> complex64 {
  let unit = 1.0 / f32(period);
  let quarters = u32(f32(i32(steps)) * (4.0 * unit) + 0.5);
  let angle = f32(i32(4u * steps - quarters * period)) * (1.5707963268 / f32(period));
  let z = angle * angle;
  let sine = angle + angle * z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z * (1.0 / 362880.0))));
  let cosine = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z * (1.0 / 40320.0 - z * (1.0 / 3628800.0)))));
  let root = select(complex64(cosine, -sine), complex64(-sine, -cosine), (quarters & 1u) != 0u);
  return select(root, -root, (quarters & 2u) != 0u);
}

// a * b mod m, for b up to 2^16 and a below m. Floats find the quotient to within 1, and the rest wraps around.
fn short_product_modulo(a: u32, b: u32, m: u32) -> u32 {
  let rest = a * b - u32(f32(a) * f32(b) / f32(m) + 0.5) * m;
  return select(rest, rest + m, i32(rest) < 0);
}

fn square_modulo(a: u32, m: u32) -> u32 {
  let high = short_product_modulo(short_product_modulo(a, a >> 16u, m), 0x10000u, m);
  return (high + short_product_modulo(a, a & 0xffffu, m)) % m;
}

fn conjugate_if(z: complex64, flag: u32) -> complex64 {
  return complex64(z.x, negate_if(z.y, flag != 0u));
}

// Times -i.
fn quarter_turn(z: complex64) -> complex64 {
  return complex64(z.y, -z.x);
}

fn fourier_2(a: complex64, b: complex64) -> array<complex64, 2> {
  return array(a + b, a - b);
}

fn fourier_3(a: complex64, b: complex64, c: complex64) -> array<complex64, 3> {
  let sum = b + c;
  let even = a - 0.5 * sum;
  let odd = quarter_turn(0.8660254038 * (b - c));
  return array(a + sum, even + odd, even - odd);
}

fn fourier_4(a: complex64, b: complex64, c: complex64, d: complex64) -> array<complex64, 4> {
  let even = fourier_2(a, c);
  let odd = fourier_2(b, d);
  return array(even[0] + odd[0], even[1] + quarter_turn(odd[1]), even[0] - odd[0], even[1] - quarter_turn(odd[1]));
}

fn fourier_5(a: complex64, b: complex64, c: complex64, d: complex64, e: complex64) -> array<complex64, 5> {
  let near = fourier_2(b, e);
  let far = fourier_2(c, d);
  let even_1 = a + (0.3090169944 * near[0] - 0.8090169944 * far[0]);
  let even_2 = a + (0.3090169944 * far[0] - 0.8090169944 * near[0]);
  let odd_1 = quarter_turn(0.9510565163 * near[1] + 0.5877852523 * far[1]);
  let odd_2 = quarter_turn(0.5877852523 * near[1] - 0.9510565163 * far[1]);
  return array(a + (near[0] + far[0]), even_1 + odd_1, even_2 + odd_2, even_2 - odd_2, even_1 - odd_1);
}
