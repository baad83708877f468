// Each invocation checks `params.span` consecutive elements, and reports the first that is bad.

#include "families/assertions/status.wgsl"

#parameter definitions: WGSL that the expressions call, or nothing
#parameter element: the expression for the element at `offsets`
#parameter mask: the expression for whether that element counts
#parameter to_bits: the expression that widens an element `x` to 64 bits
#parameter has_bounds: whether elements within a range are allowed. If not, every element that counts is bad.

${definitions}

fn kernel_main(group_id: u32, local_id: u32) {
  let first = (group_id * ${workgroup_size}u + local_id) * params.span;
  for (var task = first; task < min(first + params.span, params.tasks); task++) {
    let offsets = offsets_of(task);
    let x = ${element};
    let bits: uint64 = ${to_bits};
    var is_bad = ${mask};
    #if has_bounds
    // For an element below the range, the difference wraps around and is beyond the range's width too.
    let difference = add64(bits, uint64(params.shift_low, params.shift_high));
    is_bad &= less_uint64(uint64(params.width_low, params.width_high), difference);
    #end
    if (is_bad) {
      report(bits);
      return;
    }
  }
}
