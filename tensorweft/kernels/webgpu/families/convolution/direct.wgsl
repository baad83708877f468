// A convolution in which a task computes a *strip* of results along one axis, for a few filters of one group. Each
// iteration takes several taps along that axis, so that an element of the input is loaded once for all the results that
// use it. Neighbouring invocations lie along the last axis: of the output, or of the window if they share a task.

#include "families/convolution/taps.wgsl"
#include "families/linalg/output.wgsl"
#include "codegen/workgroup_reduce.wgsl"

#parameter axes: each spatial axis, innermost first, and whether it is the strip's
#parameter strip_axis: that axis
#parameter strip: the results in a strip
#parameter filters: the filters of a task
#parameter taps: the taps along the strip's axis in an iteration
#parameter is_ragged: whether an iteration may have fewer
#parameter elements: the coordinates along that axis that it loads, counted from the first
#parameter updates: for each of its taps, the index of each accumulator and its next value
#parameter accumulators: their number
#parameter later_accumulators: the indices of those after the first filter's
#parameter add: the expression for the sum of `a` and `b`

struct Accumulator { sums: array<${type}, ${accumulators}> }

#if is_cooperative
fn add(a: ${type}, b: ${type}) -> ${type} { return ${add}; }

fn combine(a: Accumulator, b: Accumulator) -> Accumulator {
  return Accumulator(array(
  #for i in accumulators
    add(a.sums[${i}], b.sums[${i}]),
  #end
  ));
}
#end

fn kernel_main(group_id: u32, local_id: u32) {
  #if is_cooperative
  var rest = group_id;
  #else
  var rest = group_id * ${workgroup_size}u + local_id;
  #end
  var first_result = 0u;
  #for axis, is_strip in axes
  let index_${axis} = rest % params.tasks_${axis};
  rest /= params.tasks_${axis};
    #if is_strip
  let position_${axis} = index_${axis} + index_${axis} / params.period * params.period * (${strip}u - 1u);
    #else
  let position_${axis} = index_${axis};
    #end
  let taps_${axis} = taps_along_${axis}(position_${axis});
  first_result += position_${axis} * params.result_step_${axis};
  #end
  let first_filter = rest % params.filter_blocks * ${filters}u;
  rest /= params.filter_blocks;
  #if not is_cooperative
  if (rest >= params.tasks) { return; }
  #end
  let offsets = offsets_of(rest);
  #for f in filters
  let filter_${f} = offsets.a + min(first_filter + ${f}u, params.filters - 1u) * params.a_step_filter;
  #end

  // The iterations are counted like an odometer: along each axis, and then by channel.
  let end_tap = clamp(taps_${strip_axis}.count, offsets.start, offsets.start + params.slice_k);
  var is_empty = false;
  #if is_cooperative
  var own = vec2u(local_id, ${workgroup_size}u);
  #end
  #for axis, is_strip in axes
    #if is_strip
  let count_${axis} = (end_tap - offsets.start + ${taps}u - 1u) / ${taps}u;
    #else
  let count_${axis} = taps_${axis}.count;
    #end
  is_empty |= count_${axis} == 0u;
    #if is_cooperative
  var at_${axis} = own.x % count_${axis};
  let advance_${axis} = own.y % count_${axis};
  own /= count_${axis};
    #else
  var at_${axis} = 0u;
  let advance_${axis} = 0u;
    #end
  #end
  #if not is_cooperative
  let own = vec2u();
  #end
  var channel = select(own.x, params.channels, is_empty);

  var sums: array<${type}, ${accumulators}>;
  // FXC needs a uniform bound on a loop that comes before a barrier.
  for (var iteration = 0u; iteration < uniforms.iterations; iteration++) {
    if (channel < params.channels) {
      var a_start = channel * params.a_step_channel;
      var b_start = offsets.b + channel * params.b_step_channel;
      var is_inside = true;
  #for axis, is_strip in axes
    #if is_strip
      let tap_${axis} = offsets.start + at_${axis} * ${taps}u;
    #else
      let tap_${axis} = at_${axis};
    #end
      let coordinate_${axis} = taps_${axis}.start + tap_${axis} * params.gap_${axis};
      a_start += taps_${axis}.first * params.a_step_${axis} + tap_${axis} * params.a_tap_step_${axis};
      b_start += coordinate_${axis} * params.b_step_${axis};
    #if not is_strip
      is_inside &= coordinate_${axis} < params.input_length_${axis};
    #end
  #end
      let length = select(0u, params.input_length_${strip_axis}, is_inside);
  #for i in elements
      let b_${i} = select(
        ${type}(), b_load(b_start + ${i}u * params.b_step_${strip_axis}), coordinate_${strip_axis} + ${i}u < length
      );
  #end
  #for tap in taps
    #for f in filters
      let a_${f}_${tap} = a_load(filter_${f} + a_start + ${tap}u * params.a_tap_step_${strip_axis});
    #end
  #end
  #for tap, products in updates
    #if is_ragged
      if (tap_${strip_axis} + ${tap}u < end_tap)
    #end
      {
    #for i, value in products
        sums[${i}] = ${value};
    #end
      }
  #end
    }
  #if is_cooperative
    var carry = 0u;
  #else
    var carry = 1u;
  #end
  #for axis, is_strip in axes
    at_${axis} += advance_${axis} + carry;
    carry = u32(at_${axis} >= count_${axis});
    at_${axis} -= select(0u, count_${axis}, carry != 0u);
  #end
    channel += own.y + carry;
  }

  sums = workgroup_reduce(Accumulator(sums), local_id).sums;
  #if is_cooperative
  if (local_id != 0u) { return; }
  #end
  // Each iteration stores the first filter's strip and moves the others up, so the epilogue is compiled for one strip.
  for (var row = first_filter; row < min(first_filter + ${filters}u, params.filters); row++) {
  #for i in strip
    if (position_${strip_axis} + ${i}u * params.period < params.results_${strip_axis}) {
      let result = first_result + ${i}u * params.period * params.result_step_${strip_axis};
      store_output(offsets, row, vec2u(result, 0u), array(sums[${i}]));
    }
  #end
  #for i in later_accumulators
    sums[${i} - ${strip}] = sums[${i}];
  #end
  }
}
