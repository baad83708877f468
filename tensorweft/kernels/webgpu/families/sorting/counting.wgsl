// Counting digits and scanning counts, in a workgroup that has an invocation for each of the 256 digits. The including
// template defines `digit_of(record)`, which gives 256 for a record that is not to be counted.

#include "families/scan/workgroup_scan.wgsl"
#include "families/sorting/keys.wgsl"

alias Accumulator = u32;
fn identity() -> u32 { return 0u; }
fn combine(a: u32, b: u32) -> u32 { return a + b; }
fn scan_counts(count: u32, local_id: u32) -> Scanned { return workgroup_scan(count, local_id, local_id, 256u, 1u); }

// Each digit has four counters, since floats share few high digits and additions to one counter go in turn.
var<workgroup> counters: array<atomic<u32>, 1024>;

// How many of x's `count` records from `first` on have the digit `local_id`.
fn count_digits(first: u32, count: u32, local_id: u32) -> u32 {
  #for j in 4
  atomicStore(&counters[4u * local_id + ${j}u], 0u);
  #end
  workgroupBarrier();
  for (var done = 0u; done < count; done += 1024u) {
    let i = done + local_id;
    #for j in 4
    let record_${j} = x_load(first + min(i + 256u * ${j}u, count - 1u));
    #end
    #for j in 4
    let digit_${j} = digit_of(record_${j});
    if ((digit_${j} < 256u) & (i + 256u * ${j}u < count)) { atomicAdd(&counters[4u * digit_${j} + local_id % 4u], 1u); }
    #end
  }
  workgroupBarrier();
  var total = 0u;
  #for j in 4
  total += atomicLoad(&counters[4u * local_id + ${j}u]);
  #end
  return total;
}
