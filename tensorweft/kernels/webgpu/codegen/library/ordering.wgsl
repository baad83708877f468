// Keys: unsigned integers in the order that sorts give to elements. They are made from the elements' bits.

// Both zeros have one key, and all NaNs the largest.
fn float_key(bits: u32, sign_bit: u32, infinite: u32) -> u32 {
  let size = bits & (sign_bit - 1u);
  let key = select(sign_bit + size, sign_bit - size, bits >= sign_bit);
  return select(key, sign_bit | (sign_bit - 1u), size > infinite);
}

// NumPy's order: numbers by the real part and then the imaginary; then those whose imaginary part is NaN, by the real;
// then those whose real part is NaN, by the imaginary. The high word is the second.
fn complex_key(bits: vec2u) -> vec2u {
  let real = float_key(bits.x, 0x80000000u, 0x7f800000u);
  let imaginary = float_key(bits.y, 0x80000000u, 0x7f800000u);
  let after_numbers = (imaginary == 0xffffffffu) & (real != 0xffffffffu);
  return select(vec2u(imaginary, real), vec2u(real, 0xfffffffeu), after_numbers);
}
