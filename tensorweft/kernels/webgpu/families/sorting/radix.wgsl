// A pass of a radix sort. Each invocation counts the digits in one chunk of a row, or in a later dispatch moves the
// chunk's records to their places. It goes through them in order, which makes the sort stable.
// The sixteen counters are vectors that are never indexed by a variable, so they stay in registers.

fn digit_of(x: ${type}) -> u32 {
  #if wide
  let key = ${key};
  let word = select(key.x, key.y, params.shift >= 32u);
  #else
  let word = ${key};
  #end
  return ((word ^ params.flip) >> (params.shift % 32u)) & 15u;
}

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  let count = min(params.chunk, params.length - place.start);
  // The quads are aligned in the buffer, so the first may begin before the chunk.
  let lead = x_phase(place.x);

  #for four in lanes
  let digits_${four} = 4u * ${four}u + vec4u(0u, 1u, 2u, 3u);
  let slots_${four} = place.counts + digits_${four} * params.digit_step;
  var counters_${four} = vec4u();
    #if moves
      #for lane in lanes
  counters_${four}[${lane}] = counts_load(slots_${four}[${lane}]);
      #end
    #end
  #end
  #if moves
  let first_held = positions_load(0u);
  #end

  for (var i = 0u; i < lead + count; i += 4u) {
    let quad = x_load4(place.x + i - lead);
    #for lane in lanes
    {
      let inside = i - lead + ${lane}u < count;
      let digit = vec4u(select(16u, digit_of(quad[${lane}]), inside));
      var mine = vec4u();
      #for four in lanes
        #if moves
      mine = select(mine, counters_${four}, digit == digits_${four});
        #end
      counters_${four} += vec4u(digit == digits_${four});
      #end
      #if moves
      let held = (mine.x | mine.y | mine.z | mine.w) - first_held;
      if (inside & (held < params.held)) { out_store(place.out + held, quad[${lane}]); }
      #end
    }
    #end
  }

  #if counts
    #for four in lanes
      #for lane in lanes
  counts_store(slots_${four}[${lane}], counters_${four}[${lane}]);
      #end
    #end
  #end
}
