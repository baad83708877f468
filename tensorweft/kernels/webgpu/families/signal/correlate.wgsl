// Add a tile of a filter's taps to several consecutive sums. Element (k, i) of `a` depends on k + i alone, so a window
// of it slides through registers.

#include "launch/steps.wgsl"

#parameter outputs: the sums of one invocation
#parameter unrolled_taps: the taps in each iteration of the loop
#parameter window: the elements of `a` in registers
#parameter taps: each tap of an iteration, with the register that its new element of `a` goes to
#parameter products: the sum, the tap and the register of each multiply-add
#parameter moves: each register, with the one whose element it takes after an iteration

// The element with k + i = `at`. Past the tile's end it repeats the last.
fn element(offsets: Offsets, at: u32) -> Number {
  let k = min(at, count_k(offsets) - 1u);
  return a_load(offsets.a + k * params.a_stride_k + min(at - k, count_i(offsets) - 1u) * params.a_stride_i);
}

// A sum without the zeros that pad `a` and `b`, which make NaN of an infinity.
fn unpadded_sum(offsets: Offsets, i: u32) -> Number {
  var total = Number();
  for (var k = 0u; k < count_k(offsets); k++) {
    let position = position_load(offsets.position + k * params.position_stride_k + i * params.position_stride_i);
    let term = times(element(offsets, k + i), b_load(offsets.b + k * params.b_stride_k));
    total += select(Number(), term, (position >= params.low) & (position < params.high));
  }
  return total;
}

fn run_task(offsets: Offsets) {
  let taps = count_k(offsets);
  #for i in window
  var a_${i}: Number;
  #end
  #for i in outputs
  var total_${i} = Number();
  a_${i} = element(offsets, ${i}u);
  #end
  for (var k = 0u; k < taps; k += ${unrolled_taps}u) {
    #for tap, last in taps
    let b_${tap} =
      select(Number(), b_load(offsets.b + min(k + ${tap}u, taps - 1u) * params.b_stride_k), k + ${tap}u < taps);
    a_${last} = element(offsets, k + ${last}u);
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
  for (var i = 0u; i < count_i(offsets); i++) {
    var total = totals[i];
    if (holds_nan(total)) { total = unpadded_sum(offsets, i); }
    let at = offsets.sums + i * params.sums_stride_i;
    sums_store(at, sums_load(at) + total);
  }
}
