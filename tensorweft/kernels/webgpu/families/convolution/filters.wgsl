// Each invocation copies four elements of the filters to the matrix of their phase, or zeros past the end of its K.

#parameter type: the WGSL type of an element's bits
#parameter k_axes: the axes of the filters that make up K, innermost first, each with the period of its taps
#parameter last_axis: the innermost
#parameter in_runs: whether it has whole vec4s, so that the four elements differ only along it

// The address of an element, and whether it exists.
fn find(offsets: Offsets, lane: u32) -> vec2u {
  var first_taps = offsets.first_taps;
  var k = offsets.k + lane;
  var at = offsets.weight;
  #for axis, period in k_axes
  {
    let choices = min(${period}u, params.size_${axis});
    let first = select(first_taps % choices, 0u, ${period} == 1);
    first_taps = select(first_taps / choices, first_taps, ${period} == 1);
    let count = (params.size_${axis} - first - 1u) / ${period}u + 1u;
    at += (first + k % count * ${period}u) * params.step_${axis};
    k /= count;
  }
  #end
  return vec2u(at, u32(k == 0u));
}

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  #for lane in 4
    #if in_runs
  let found_${lane} = find(offsets, 0u) + vec2u(${lane}u * params.step_${last_axis}, 0u);
    #else
  let found_${lane} = find(offsets, ${lane}u);
    #end
  #end
  out_store4(offsets.out, array(
  #for lane in 4
    select(${type}(), weight_load(found_${lane}.x), found_${lane}.y != 0u),
  #end
  ));
}
