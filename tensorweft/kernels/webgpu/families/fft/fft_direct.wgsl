// A Stockham pass of any small radix, with an invocation for each output.

fn work_on(place: Place) {
  let frequency = frequency_load(place.frequency);
  var total = conjugate_if(x_load(place.x), params.inverse);
  var steps = 0u;
  for (var r = 1u; r < params.length_r; r++) {
    steps += frequency;
    steps -= select(0u, params.period, steps >= params.period);
    let x = conjugate_if(x_load(place.x + r * params.x_r), params.inverse);
    total += complex_multiply(x, root_of_unity(steps, params.period));
  }
  out_store(place.out, conjugate_if(total, params.inverse) * bitcast<f32>(params.scale));
}
