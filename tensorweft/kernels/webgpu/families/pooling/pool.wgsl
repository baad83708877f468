// Pooling: a task reduces one window.

#include "launch/steps.wgsl"
#include "families/reduction/accumulator.wgsl"

#parameter axes: the names of the window's three axes
#parameter averages: whether to divide by the number of taps that count

// The first tap that lies at 0 or beyond, and the first that lies at `length` or beyond.
fn taps_within(start: i32, length: u32, taps: u32, gap: u32) -> vec2u {
  let distances = vec2u(max(vec2i(0, i32(length)) - start, vec2i()));
  return min((distances + gap - 1u) / gap, vec2u(taps));
}

fn run_task(offsets: Offsets) {
  var count = 1u;
  #for a in axes
  let ${a}_first = ${a}_start_load(offsets.${a}_start);
  let ${a}_taps = taps_within(${a}_first, params.length_${a}, params.${a}_taps, params.${a}_gap);
  let ${a}_range = u32(${a}_first) + ${a}_taps * params.${a}_gap;
    #if averages
  let ${a}_padded = params.${a}_before + params.length_${a} + params.${a}_after;
  let ${a}_counted = taps_within(${a}_first + i32(params.${a}_before), ${a}_padded, params.${a}_taps, params.${a}_gap);
  count *= ${a}_counted.y - ${a}_counted.x;
    #end
  #end

  var acc = identity();
  for (var d = d_range.x; d != d_range.y; d += params.d_gap) {
    for (var h = h_range.x; h != h_range.y; h += params.h_gap) {
      let row = offsets.x + d * params.x_stride_d + h * params.x_stride_h;
      for (var w = w_range.x; w != w_range.y; w += params.w_gap) {
        let x = x_load(row + w * params.x_stride_w);
        #if with_position
        acc = combine(acc, Accumulator(x, i32((d * params.length_h + h) * params.length_w + w)));
        #else
        acc = combine(acc, from_element(x));
        #end
      }
    }
  }

  #if with_position
  out_store(offsets.out, min(acc.position, i32(params.length_d * params.length_h * params.length_w)));
  #else
    #if averages
  out_store(offsets.out, divide_f32(result_of(acc), f32(count)));
    #else
  out_store(offsets.out, result_of(acc));
    #end
  #end
}
