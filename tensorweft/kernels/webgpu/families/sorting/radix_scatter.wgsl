// A workgroup moves one chunk of a row to its places, in tiles of 2048 records. It sorts a tile by digit in workgroup
// memory first, so that neighbouring invocations store neighbouring records.

#include "families/sorting/radix_digits.wgsl"

#parameter gives_positions: whether it stores where each record was, and not the record

// The tile's entries, each a digit above 16 bits of index. While they are in registers it holds counters. One word in
// 33 is unused, so that invocations whose words lie 8 apart use different banks.
var<workgroup> tile: array<u32, 2112>;
fn word(i: u32) -> u32 { return tile[i + i / 32u]; }
fn set_word(i: u32, value: u32) { tile[i + i / 32u] = value; }

// Where the next record of each digit goes.
var<workgroup> next_place: array<u32, 256>;

// Sort the entries by their four bits at `shift`, and keep the order of equal ones. An invocation takes eight entries.
fn sort_tile(shift: u32, local_id: u32) {
  // Its sixteen counters take four bits each.
  var counts = vec2u();
  #for j in 8
  let entry_${j} = word(8u * local_id + ${j}u);
  let low_${j} = (entry_${j} >> shift) & 7u;
  let is_high_${j} = ((entry_${j} >> shift) & 8u) != 0u;
  var place_${j} = (select(counts.x, counts.y, is_high_${j}) >> (4u * low_${j})) & 15u;
  counts += select(vec2u(), vec2u(1u << (4u * low_${j})), vec2(!is_high_${j}, is_high_${j}));
  #end
  workgroupBarrier();

  // Scan all invocations' counters, by value and then by invocation. Those of the values j and j + 8 share a word.
  #for j in 8
  let pair_${j} = (counts >> vec2u(4u * ${j}u)) & vec2u(15u);
  set_word(256u * ${j}u + local_id, pair_${j}.x | (pair_${j}.y << 16u));
  #end
  workgroupBarrier();
  var sum = 0u;
  #for j in 8
  let sum_before_${j} = sum;
  sum += word(8u * local_id + ${j}u);
  #end
  let scanned = scan_counts(sum, local_id);
  #for j in 8
  set_word(8u * local_id + ${j}u, scanned.before + (scanned.total << 16u) + sum_before_${j});
  #end
  workgroupBarrier();

  #for j in 8
  place_${j} += (word(256u * low_${j} + local_id) >> select(0u, 16u, is_high_${j})) & 0xffffu;
  #end
  workgroupBarrier();
  #for j in 8
  set_word(place_${j}, entry_${j});
  #end
  workgroupBarrier();
}

fn kernel_main(group_id: u32, local_id: u32) {
  let offsets = offsets_of(group_id);
  load_pivots(offsets);
  let count = min(params.chunk, params.length - offsets.start);
  let of_lower_digits = scan_counts(totals_load(offsets.totals + local_id), local_id).before;
  next_place[local_id] = of_lower_digits + counts_load(offsets.counts + local_id) - destinations_load(0u);

  for (var first = 0u; first < min(uniforms.chunk, uniforms.length); first += 2048u) {
    // Entries past the end get the last digit, and so stay there.
    #for j in 8
    let i_${j} = local_id + 256u * ${j}u;
    let record_${j} = x_load(offsets.x + min(first + i_${j}, count - 1u));
    #end
    #for j in 8
    set_word(i_${j}, (select(255u, digit_of(record_${j}), first + i_${j} < count) << 16u) | i_${j});
    #end
    workgroupBarrier();
    for (var shift = 0u; shift < uniforms.digit_bits; shift += 4u) { sort_tile(16u + shift, local_id); }

    // The first entry of a digit takes its own index off the digit's next place, and the last adds the following one.
    #for j in 8
    let entry_${j} = word(i_${j});
    let digit_${j} = entry_${j} >> 16u;
    let is_last_${j} = (i_${j} == 2047u) | ((word(min(i_${j} + 1u, 2047u)) >> 16u) != digit_${j});
    if ((word(max(i_${j}, 1u) - 1u) >> 16u) != digit_${j}) { next_place[digit_${j}] -= i_${j}; }
    #end
    workgroupBarrier();
    #for j in 8
    let source_${j} = min(first + (entry_${j} & 0xffffu), count - 1u);
      #if gives_positions
    let moved_${j} = sources_load(offsets.sources + source_${j});
      #else
    let moved_${j} = x_load(offsets.x + source_${j});
      #end
    #end
    #for j in 8
    let place_${j} = next_place[digit_${j}] + i_${j};
    if ((first + i_${j} < count) & (place_${j} < params.out_length)) { out_store(offsets.out + place_${j}, moved_${j}); }
    #end
    workgroupBarrier();
    #for j in 8
    if (is_last_${j}) { next_place[digit_${j}] += i_${j} + 1u; }
    #end
  }
}
