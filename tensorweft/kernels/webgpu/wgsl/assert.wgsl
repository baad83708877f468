// The first invocation to find an element at fault writes it to the status words.

fn run(group: u32, member: u32) {
  let first = (group * ${workgroup}u + member) * params.span;
  for (var task = first; task < min(first + params.span, params.tasks); task++) {
    let place = locate(task);
    let x = ${element};
    let bits: uint64 = ${to_bits};
    var is_bad = ${mask};
    #if bounded
    // Below the range, the difference wraps around to beyond it.
    let difference = add64(bits, uint64(params.shift_low, params.shift_high));
    is_bad &= less_uint64(uint64(params.width_low, params.width_high), difference);
    #end
    if (is_bad) {
      if (status_atomicOr(0u, 1u) == 0u) {
        status_add(1u, params.number);
        status_add(2u, bits.x);
        status_add(3u, bits.y);
      }
      return;
    }
  }
}
