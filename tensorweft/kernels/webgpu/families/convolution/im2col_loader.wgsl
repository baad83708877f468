// How a convolution loads the matmul's operand b, as an implicit im2col: an N index is one window of the input, and K
// runs over that window's taps and channels. matmul.wgsl takes this as its `b_loader`. The axes of b here are those of a
// view of the windows: (images, groups, *positions, *K).

#include "families/convolution/phases.wgsl"

#parameter type: the WGSL type of an element
#parameter position_axes: the axes of b that number the windows of an image, innermost first
#parameter first_k_axis: the outermost of the axes of b that make up K
#parameter k_axes: the others, innermost first
#parameter last_k_axis: the innermost
#parameter channels_last: whether K ends in the channels, so that each vec4 is four channels of one tap
#parameter vectorized: whether those are one load
#parameter in_halves: whether to load the words of 16-bit elements, and decode them later
#parameter checked_lanes: the elements of a vec4 that have their own tap: 1 if the channels are last, else 4
#parameter tile_loads: the vec4s that an invocation copies to a shared tile in a K step, or 0 if there is no such tile
#parameter within_k: the expression for whether `tap` lies before the end of K
#parameter lanes_along_k: whether its neighbours copy the same window, rather than the same taps

struct Window {
  start: u32,
  // The coordinates of its first tap in the input. In the padding before the input they wrap around.
  #for i, position_axis, tap_axis in bounded_axes
  at_${position_axis}: u32,
  #end
}

fn window_of(base: u32, mn: u32) -> Window {
  var window: Window;
  var rest = min(mn, params.b_size_mn - 1u);
  #for axis in position_axes
  let index_${axis} = rest % params.b_length_${axis};
  rest /= params.b_length_${axis};
  window.start += index_${axis} * params.b_stride_${axis};
  #end
  window.start += base + rest * params.b_stride_image;
  #for i, axis, tap_axis in bounded_axes
  window.at_${axis} = index_${axis} * params.step_${i} + params.origin_${i};
  window.start += params.origin_${i} * params.input_stride_${i};
  #end
  return window;
}

// A position along K. It advances like an odometer, which is quicker than dividing. Along each axis it counts in
// `unit`s, which are coordinates in the input.
struct Cursor {
  k: u32,
  offset: u32,
  at_${first_k_axis}: u32,
  #for axis in k_axes
  at_${axis}: u32,
  #end
}

fn cursor_at(k: u32) -> Cursor {
  var cursor: Cursor;
  cursor.k = k;
  var rest = k;
  #for axis in k_axes
  {
    let outer = rest / params.b_length_${axis};
    let index = rest - outer * params.b_length_${axis};
    cursor.at_${axis} = index * params.unit_${axis};
    cursor.offset += index * params.b_stride_${axis};
    rest = outer;
  }
  #end
  cursor.at_${first_k_axis} = rest * params.unit_${first_k_axis};
  cursor.offset += rest * params.b_stride_${first_k_axis};
  return cursor;
}

fn advanced(start: Cursor, distance: Cursor) -> Cursor {
  var cursor = start;
  cursor.k += distance.k;
  cursor.offset += distance.offset;
  var carries = false;
  #for axis in k_axes
  {
    let end = params.b_length_${axis} * params.unit_${axis};
    cursor.at_${axis} += distance.at_${axis} + select(0u, params.unit_${axis}, carries);
    cursor.offset += select(0u, params.b_stride_${axis}, carries);
    carries = cursor.at_${axis} >= end;
    cursor.at_${axis} -= select(0u, end, carries);
    cursor.offset -= select(0u, params.b_length_${axis} * params.b_stride_${axis}, carries);
  }
  #end
  cursor.at_${first_k_axis} += distance.at_${first_k_axis} + select(0u, params.unit_${first_k_axis}, carries);
  cursor.offset += select(0u, params.b_stride_${first_k_axis}, carries);
  return cursor;
}

// Where the next four elements along K lie in every window. The cursor is moved past them.
fn next_taps(cursor: ptr<function, Cursor>) -> array<Cursor, ${checked_lanes}> {
  var step: Cursor;
  step.k = 4u / ${checked_lanes}u;
  step.offset = step.k * params.b_stride_${last_k_axis};
  step.at_${last_k_axis} = step.k * params.unit_${last_k_axis};
  var taps: array<Cursor, ${checked_lanes}>;
  #for lane in checked_lanes
  taps[${lane}] = *cursor;
  *cursor = advanced(*cursor, step);
  #end
  return taps;
}

fn is_inside(window: Window, tap: Cursor) -> bool {
  return (${within_k})
  #for i, position_axis, tap_axis in bounded_axes
    & (window.at_${position_axis} + tap.at_${tap_axis} < params.input_length_${i})
  #end
  ;
}

// Four elements as they were loaded. Masking or decoding them waits for the loads, so that is left to `values_of`.
struct Loaded {
  #if in_halves
  words: vec4u,
  are_high: vec4<bool>,
  #else
  values: array<${type}, 4>,
  #end
  are_inside: vec4<bool>,
}

fn load(window: Window, taps: array<Cursor, ${checked_lanes}>) -> Loaded {
  #if channels_last
  let are_inside = vec4(is_inside(window, taps[0]));
  let at = window.start + taps[0].offset + vec4u(0u, 1u, 2u, 3u) * params.b_stride_${last_k_axis};
  #else
  let are_inside = vec4(
    #for lane in 4
    is_inside(window, taps[${lane}]),
    #end
  );
  let at = window.start + vec4(taps[0].offset, taps[1].offset, taps[2].offset, taps[3].offset);
  #end
  #if in_halves
  let halves = params.b_offset + at;
    #if vectorized
  return Loaded(b_get(halves.x / 4u).xxyy, vec4(false, true, false, true), are_inside);
    #else
  let words = vec4(b_get(halves.x / 2u), b_get(halves.y / 2u), b_get(halves.z / 2u), b_get(halves.w / 2u));
  return Loaded(words, halves % 2u == vec4(1u), are_inside);
    #end
  #else
    #if vectorized
  return Loaded(b_load4(at.x), are_inside);
    #else
  return Loaded(array(b_load(at.x), b_load(at.y), b_load(at.z), b_load(at.w)), are_inside);
    #end
  #end
}

fn values_of(loaded: Loaded) -> array<${type}, 4> {
  #if in_halves
  let bits = select(loaded.words & vec4(0xffffu), loaded.words >> vec4(16u), loaded.are_high);
  let values = array(b_decode(bits.x), b_decode(bits.y), b_decode(bits.z), b_decode(bits.w));
  #else
  let values = loaded.values;
  #end
  return array(
  #for lane in 4
    select(${type}(), values[${lane}], loaded.are_inside[${lane}]),
  #end
  );
}

#if tile_loads
struct b_Fetched { loads: array<Loaded, ${tile_loads}> }

// Where a load starts in the tile, along N and along K.
fn b_place(index: u32, local_id: u32) -> vec2u {
  #if lanes_along_k
  return vec2u(index * (b_TILE_MN / ${tile_loads}u) + local_id / (TILE_K / 4u), local_id % (TILE_K / 4u) * 4u);
  #else
  return vec2u(local_id % b_TILE_MN, (local_id / b_TILE_MN * ${tile_loads}u + index) * 4u);
  #end
}

// Kept from one K step to the next, since compilers leave their divisions in the loop.
var<private> own_windows: array<Window, ${tile_loads}>;
var<private> own_cursor: Cursor;
var<private> k_step: Cursor;

fn b_prepare(task: Task, first_mn: u32, local_id: u32) {
  #for i in tile_loads
  own_windows[${i}] = window_of(task.offsets.b, first_mn + b_place(${i}u, local_id).x);
  #end
  own_cursor = cursor_at(slice_start + b_place(0u, local_id).y);
  k_step = cursor_at(TILE_K);
}

fn b_fetch(task: Task, first_mn: u32, first_k: u32, local_id: u32) -> b_Fetched {
  var cursor = own_cursor;
  var taps = next_taps(&cursor);
  var fetched: b_Fetched;
  #for i in tile_loads
  fetched.loads[${i}] = load(own_windows[${i}], taps);
    #if not lanes_along_k
  taps = next_taps(&cursor);
    #end
  #end
  return fetched;
}

fn b_stage(fetched: b_Fetched, task: Task, first_k: u32, local_id: u32) {
  // In `b_fetch`, this would have Mesa move the loaded registers, and so wait for them.
  own_cursor = advanced(own_cursor, k_step);
  #for i in tile_loads
  {
    let at = b_place(${i}u, local_id);
    let values = values_of(fetched.loads[${i}]);
    #for lane in 4
    b_set(at.x, at.y / 4u, ${lane}u, values[${lane}]);
    #end
  }
  #end
}
#else
fn b_vec4(base: u32, mn: u32, k: u32, length_k: u32) -> array<${type}, 4> {
  var cursor = cursor_at(slice_start + k);
  return values_of(load(window_of(base, mn), next_taps(&cursor)));
}
#end
