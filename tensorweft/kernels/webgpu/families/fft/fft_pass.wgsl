// A Stockham pass: join ${radix} transforms into one of length `period`. An inverse is conjugated on both sides.

fn term(place: Place, frequency: u32, r: u32) -> complex64 {
  let x = conjugate_if(x_load(place.x + r * params.x_r), params.inverse);
  if (r == 0u) { return x; }
  return complex_multiply(x, root_of_unity(frequency * r, params.period));
}

fn work_on(place: Place) {
  let frequency = frequency_load(place.frequency);
  #for r in radix
  let term_${r} = term(place, frequency, ${r}u);
  #end
  #for name, value in lines
  let ${name} = ${value};
  #end
  let factors = conjugate_if(vec2f(bitcast<f32>(params.scale)), params.inverse);
  #for q, value in outputs
  out_store(place.out + ${q}u * params.out_q, ${value} * factors);
  #end
}
