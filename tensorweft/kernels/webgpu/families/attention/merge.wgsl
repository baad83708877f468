// Merge the slices of the keys, by rescaling their sums to one maximum. Each invocation takes a vec4 of a row, and
// loads several slices at a time, so that it waits for memory once for all of them.

#include "families/attention/results.wgsl"
#parameter at_once: those slices

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  origin = offsets_of(task);
  let row_at = partials_row(origin.row);
  var maximum = LOWEST;
  var total = 0.0;
  var sums = vec4f();
  for (var first = 0u; first < params.slices; first += ${at_once}u) {
    var raised = maximum;
    #for slice in at_once
    let at_${slice} = row_at + min(first + ${slice}u, params.slices - 1u) * params.partials_stride_slice;
    let sums_${slice} = partials_vec4(at_${slice} + origin.column);
    let statistics_${slice} = partials_vec4(at_${slice} + params.v_size);
    raised = max(raised, statistics_${slice}.x);
    #end
    let factor = weight_of(maximum - raised);
    maximum = raised;
    total *= factor;
    sums *= factor;
    #for slice in at_once
    let factor_${slice} = weight_of(statistics_${slice}.x - maximum);
    total += select(0.0, factor_${slice} * statistics_${slice}.y, first + ${slice}u < params.slices);
    sums += select(vec4f(), factor_${slice} * sums_${slice}, first + ${slice}u < params.slices);
    #end
  }
  store_sums(origin.row, origin.column, sums, maximum, total);
}
