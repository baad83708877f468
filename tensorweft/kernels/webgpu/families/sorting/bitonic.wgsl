// A bitonic sort of entries in workgroup memory. Their indices differ and break ties, which makes it stable.

#include "families/sorting/keys.wgsl"

#parameter capacity: the most entries, a power of two from 128 on

struct Entry {
  key: Key,
  index: u32,
}

var<workgroup> keys: array<Key, ${capacity}>;
var<workgroup> indices: array<u32, ${capacity}>;

// Spreads the accesses of neighbouring invocations over the banks, whatever the distance in a step.
fn swizzled(i: u32) -> u32 { return i ^ ((((i >> 5u) & 3u) * 0x15u) & 31u); }

fn entry(i: u32) -> Entry {
  let at = swizzled(i);
  return Entry(keys[at], indices[at]);
}

fn set_entry(i: u32, given: Entry) {
  let at = swizzled(i);
  keys[at] = given.key;
  indices[at] = given.index;
}

// An entry that sorts after those of all elements, whose indices are lower.
fn padding(index: u32) -> Entry { return Entry(Key(0xffffffffu), index); }

fn exchange(first: ptr<function, Entry>, second: ptr<function, Entry>, is_reversed: bool) {
  let a = *first;
  let b = *second;
  let swaps = (less(b.key, a.key) | (all(a.key == b.key) & (b.index < a.index))) != is_reversed;
  *first = Entry(select(a.key, b.key, swaps), select(a.index, b.index, swaps));
  *second = Entry(select(b.key, a.key, swaps), select(b.index, a.index, swaps));
}

// Take four entries through the steps of the network at `distance` and at half of it.
fn exchange_four(task: u32, distance: u32, reversing: u32) {
  let step = max(distance / 2u, 1u);
  let first = 4u * (task & ~(step - 1u)) + (task & (step - 1u));
  #for i in 4
  var entry_${i} = entry(first + ${i}u * step);
  #end
  let is_reversed = (first & reversing) != 0u;
  if (distance > 1u) {
    exchange(&entry_0, &entry_2, is_reversed);
    exchange(&entry_1, &entry_3, is_reversed);
  }
  exchange(&entry_0, &entry_1, is_reversed);
  exchange(&entry_2, &entry_3, ((first + 2u * step) & reversing) != 0u);
  #for i in 4
  set_entry(first + ${i}u * step, entry_${i});
  #end
}

// Sort each run of `length` among the first `count` entries. `length` is uniform, and a power of two from 4 on.
// FXC may refuse a barrier after a loop that invocations leave at different times, so these sorts have no such loop.
fn sort_entries(count: u32, length: u32, local_id: u32) {
  workgroupBarrier();
  for (var size = 2u; size <= length; size *= 2u) {
    for (var distance = size / 2u; distance > 0u; distance /= 4u) {
      for (var first = 0u; first < count / 4u; first += ${workgroup_size}u) {
        if (first + local_id < count / 4u) { exchange_four(first + local_id, distance, size & (length - 1u)); }
      }
      workgroupBarrier();
    }
  }
}
