// Add a run of taps to ${outputs} sums. Element (k, i) of `a` depends on k + i alone, so a window of it slides
// through registers.

// The element with k + i = `at`. Past the tile's end it repeats the last.
fn element(place: Place, at: u32) -> Number {
  let k = min(at, count_k(place) - 1u);
  return a_load(place.a + k * params.a_k + min(at - k, count_i(place) - 1u) * params.a_i);
}

// A sum without the zeros that pad `a` and `b`, which make NaN of an infinity.
fn unpadded_sum(place: Place, i: u32) -> Number {
  var total = Number();
  for (var k = 0u; k < count_k(place); k++) {
    let position = position_load(place.position + k * params.position_k + i * params.position_i);
    let term = times(element(place, k + i), b_load(place.b + k * params.b_k));
    total += select(Number(), term, (position >= params.low) & (position < params.high));
  }
  return total;
}

fn work_on(place: Place) {
  let taps = count_k(place);
  #for i in window
  var a_${i}: Number;
  #end
  #for i in outputs
  var total_${i} = Number();
  a_${i} = element(place, ${i}u);
  #end
  for (var k = 0u; k < taps; k += ${stride}u) {
    #for tap, last in taps
    let b_${tap} = select(Number(), b_load(place.b + min(k + ${tap}u, taps - 1u) * params.b_k), k + ${tap}u < taps);
    a_${last} = element(place, k + ${last}u);
    #end
    #for i, tap, at in products
    total_${i} += times(a_${at}, b_${tap});
    #end
    #for i, later in moves
    a_${i} = a_${later};
    #end
  }
  var totals = array(
    #for i in outputs
    total_${i},
    #end
  );
  for (var i = 0u; i < count_i(place); i++) {
    var total = totals[i];
    if (holds_nan(total)) { total = unpadded_sum(place, i); }
    let at = place.sums + i * params.sums_i;
    sums_store(at, sums_load(at) + total);
  }
}
