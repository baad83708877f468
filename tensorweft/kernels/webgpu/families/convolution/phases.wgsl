// A convolution of a spread input is a batch of matmuls, one for each phase, whose N and K differ. The uniforms describe
// the largest, and a task changes its own copy of them. The batch axes are the groups, the phases and the slices.

#include "families/convolution/taps.wgsl"

#parameter has_phases: whether the input is spread
#parameter bounded_axes: if windows may reach outside the input, each spatial axis, innermost first, with the axes of b
//   for its positions and its taps

// The length of a task's slice of K. It depends on `uniforms` alone, so it may bound a loop that has barriers.
fn uniform_length_k(number: u32) -> u32 {
  let batch = number / (uniforms.tiles_m * uniforms.tiles_n);
  #if has_phases
  var rest = batch / uniforms.slices;
  var size_k = uniforms.channels;
    #for i, position_axis, tap_axis in bounded_axes
  size_k *= taps_along_${i}(rest % uniforms.phases_${i}).count;
  rest /= uniforms.phases_${i};
    #end
  size_k = (size_k + 3u) / 4u * 4u;
  #else
  let size_k = uniforms.size_k;
  #end
  return min(uniforms.slice_k, size_k - min(size_k, batch % uniforms.slices * uniforms.slice_k));
}

#if has_phases
var<private> first_result: u32;

// Returns where the phase's filters lie in a.
fn enter_phase(batch: u32) -> u32 {
  var rest = batch / params.slices;
  var filters = 0u;
  params.positions = 1u;
  params.b_size_k = params.channels;
  #for i, position_axis, tap_axis in bounded_axes
  {
    let first = rest % params.phases_${i};
    rest /= params.phases_${i};
    let taps = taps_along_${i}(first);
    params.origin_${i} = taps.start;
    params.b_length_${tap_axis} = taps.count;
    params.b_size_k *= taps.count;
    params.b_length_${position_axis} = (params.results_${i} - first - 1u) / params.period_${i} + 1u;
    params.positions *= params.b_length_${position_axis};
    first_result += first * params.result_step_${i};
    filters += taps.first * params.a_first_tap_step_${i};
  }
  #end
  params.b_size_mn = params.images * params.positions;
  return filters;
}

// The position within its image, and the image.
fn column_and_image(column: u32) -> vec2u {
  var rest = column;
  var position = first_result;
  #for i, axis, tap_axis in bounded_axes
  position += rest % params.b_length_${axis} * (params.period_${i} * params.result_step_${i});
  rest /= params.b_length_${axis};
  #end
  return vec2u(position, rest);
}
#else
fn enter_phase(batch: u32) -> u32 { return 0u; }

fn column_and_image(column: u32) -> vec2u {
  let image = column / params.positions;
  return vec2u(column - image * params.positions, image);
}
#end
