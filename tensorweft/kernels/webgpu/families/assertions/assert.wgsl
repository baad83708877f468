// Each invocation looks for an element at fault in its span.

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
      report(bits);
      return;
    }
  }
}
