// A pass of a radix sort. Each invocation counts the digits in one chunk of a row, or in a later dispatch moves the
// chunk's records to their positions. It goes through them in order, which makes the sort stable.
// The sixteen counters are vectors that are never indexed by a variable, so they stay in registers.

#include "families/sorting/keys.wgsl"

#parameter moves: whether this dispatch moves the records. If not, it stores the counts.

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  let count = min(params.chunk, params.length - offsets.start);
  // The vec4s are aligned in the buffer, so the first may begin `lead` elements before the chunk.
  let lead = x_misalignment(offsets.x);

  #for vector in 4
  let digits_${vector} = 4u * ${vector}u + vec4u(0u, 1u, 2u, 3u);
  let slots_${vector} = offsets.counts + digits_${vector} * params.digit_stride;
  var counters_${vector} = vec4u();
    #if moves
      #for lane in 4
  counters_${vector}[${lane}] = counts_load(slots_${vector}[${lane}]);
      #end
    #end
  #end
  #if moves
  let piece_start = positions_load(0u);
  #end

  for (var i = 0u; i < lead + count; i += 4u) {
    let values = x_load4(offsets.x + i - lead);
    #for lane in 4
    {
      let inside = i - lead + ${lane}u < count;
      let digit = vec4u(select(16u, digit_at(key_of(values[${lane}]), params.shift) & 15u, inside));
      var mine = vec4u();
      #for vector in 4
        #if moves
      mine = select(mine, counters_${vector}, digit == digits_${vector});
        #end
      counters_${vector} += vec4u(digit == digits_${vector});
      #end
      #if moves
      let destination = (mine.x | mine.y | mine.z | mine.w) - piece_start;
      if (inside & (destination < params.piece_length)) { out_store(offsets.out + destination, values[${lane}]); }
      #end
    }
    #end
  }

  #if not moves
    #for vector in 4
      #for lane in 4
  counts_store(slots_${vector}[${lane}], counters_${vector}[${lane}]);
      #end
    #end
  #end
}
