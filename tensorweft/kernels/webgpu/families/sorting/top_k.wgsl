// A workgroup keeps the first `params.k` elements of one chunk of a row, in the order of their keys. It selects the key
// of the last of them, and collects the lesser keys and enough of the equal ones. Equal keys stay in their order, so
// the results of the chunks can be selected from again. With `params.sorted_length` it sorts them too.

#include "families/sorting/bitonic.wgsl"
#include "families/sorting/radix_select.wgsl"

// Two counts of 16 bits: that of lesser keys, and above it that of equal ones.
fn tally(key: Key) -> u32 { return select(u32(less(key, selection.key)), 0x10000u, all(key == selection.key)); }

fn kernel_main(group_id: u32, local_id: u32) {
  let offsets = offsets_of(group_id);
  let count = min(params.chunk, params.length - offsets.start);
  let kept = min(params.k, count);
  begin_selection(kept - 1u);
  select_among(offsets.x, count, local_id);

  // Each invocation collects from a run of elements.
  let run = (count + 255u) / 256u;
  var counts = 0u;
  for (var done = 0u; done < run; done++) {
    let i = local_id * run + done;
    counts += select(0u, tally(key_of(x_load(offsets.x + min(i, count - 1u)))), i < count);
  }
  let scanned = scan_counts(counts, local_id);
  // The equal keys go after all the lesser ones.
  var slots = scanned.before + (scanned.total << 16u);
  for (var done = 0u; done < run; done++) {
    if (counts != 0u) {
      let i = local_id * run + done;
      let key = key_of(x_load(offsets.x + i));
      let own = tally(key);
      let slot = select(slots >> 16u, slots & 0xffffu, own == 1u);
      if ((own != 0u) & (slot < kept)) { set_entry(slot, Entry(key, i)); }
      slots += own;
      counts -= own;
    }
  }

  for (var first = kept; first < params.sorted_length; first += 256u) {
    let i = first + local_id;
    if (i < params.sorted_length) { set_entry(i, padding(count + i)); }
  }
  sort_entries(params.sorted_length, uniforms.sorted_length, local_id);
  for (var i = local_id; i < kept; i += 256u) {
    let index = entry(i).index;
    values_store(offsets.values + i, x_load(offsets.x + index));
    positions_store(offsets.positions + i, sources_load(offsets.sources + index));
  }
}
