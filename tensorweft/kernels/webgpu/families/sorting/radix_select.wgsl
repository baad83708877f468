// Radix select: finding the key that sorting would put at a place, a digit at a time from the highest. Each step counts
// the next digit of the keys that begin with the digits found so far.

#include "families/sorting/counting.wgsl"

struct Selection {
  // The digits found so far, and the bits that they take.
  key: Key,
  known: Key,
  // The place that is sought, among the keys that begin with those digits.
  place: u32,
  // Where the next digit lies.
  shift: u32,
}

var<private> selection: Selection;
var<workgroup> found: vec2u;

fn begin_selection(place: u32) { selection = Selection(Key(), Key(), place, 8u * (params.digits - 1u)); }

fn digit_of(x: ${type}) -> u32 {
  let key = key_of(x);
  return select(256u, digit_at(key, selection.shift), all((key & selection.known) == selection.key));
}

// Find the next digit. `count` is that of the digit `local_id`.
fn narrow_selection(count: u32, local_id: u32) {
  let before = scan_counts(count, local_id).before;
  if (selection.place - before < count) { found = vec2u(local_id, selection.place - before); }
  workgroupBarrier();
  selection.key |= from_digit(found.x, selection.shift);
  selection.known |= from_digit(255u, selection.shift);
  selection.place = found.y;
  selection.shift -= 8u;
}

// All the steps, on records that this workgroup has to itself.
fn select_among(first: u32, count: u32, local_id: u32) {
  for (var digit = 0u; digit < uniforms.digits; digit++) {
    narrow_selection(count_digits(first, count, local_id), local_id);
  }
}
