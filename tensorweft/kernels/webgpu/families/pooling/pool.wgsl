// Combine the elements of one window.

// The first tap that lies at 0 or beyond, and the first that lies at `length` or beyond.
fn taps_within(start: i32, length: u32, taps: u32, gap: u32) -> vec2u {
  let distances = vec2u(max(vec2i(0, i32(length)) - start, vec2i()));
  return min((distances + gap - 1u) / gap, vec2u(taps));
}

fn work_on(place: Place) {
  var count = 1u;
  #for a in axes
  let ${a}_first = ${a}_start_load(place.${a}_start);
  let ${a}_taps = taps_within(${a}_first, params.length_${a}, params.${a}_taps, params.${a}_gap);
  let ${a}_range = u32(${a}_first) + ${a}_taps * params.${a}_gap;
    #if averages
  let ${a}_padded = params.${a}_before + params.length_${a} + params.${a}_after;
  let ${a}_counted = taps_within(${a}_first + i32(params.${a}_before), ${a}_padded, params.${a}_taps, params.${a}_gap);
  count *= ${a}_counted.y - ${a}_counted.x;
    #end
  #end

  var total = nothing();
  for (var d = d_range.x; d != d_range.y; d += params.d_gap) {
    for (var h = h_range.x; h != h_range.y; h += params.h_gap) {
      let row = place.x + d * params.x_d + h * params.x_h;
      for (var w = w_range.x; w != w_range.y; w += params.w_gap) {
        let x = x_load(row + w * params.x_w);
        #if finds
        total = combine(total, Total(x, i32((d * params.length_h + h) * params.length_w + w)));
        #else
        total = combine(total, element(x));
        #end
      }
    }
  }

  #if finds
  out_store(place.out, min(total.position, i32(params.length_d * params.length_h * params.length_w)));
  #else
    #if averages
  out_store(place.out, divide_f32(finished(total), f32(count)));
    #else
  out_store(place.out, finished(total));
    #end
  #end
}
