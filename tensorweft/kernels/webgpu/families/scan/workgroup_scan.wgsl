// `workgroup_scan` scans one accumulator from each invocation. The including template defines `Accumulator`, `identity`
// and `combine`. It goes by local ids, whose mapping to subgroups WebGPU leaves open.

struct Scanned {
  before: Accumulator,
  total: Accumulator,
}

var<workgroup> scan_partials: array<Accumulator, 2 * ${workgroup_size}>;

// Each sequence has `lanes` invocations, whose ids lie `spacing` apart. `lanes` must be uniform. Each step joins four
// partial results, and the steps write the two halves of the array in turn.
fn workgroup_scan(own: Accumulator, local_id: u32, lane: u32, lanes: u32, spacing: u32) -> Scanned {
  var acc = own;
  var at = local_id;
  workgroupBarrier();
  scan_partials[at] = acc;
  workgroupBarrier();
  for (var distance = 1u; distance < lanes; distance *= 4u) {
    #for step in 3
    {
      let back = (${step}u + 1u) * distance;
      let other = scan_partials[at - select(0u, back, back <= lane) * spacing];
      // With fast math, a choice between `acc` and a sum would become the addition of +0, which loses the sign of -0.
      acc = combine(select(identity(), other, back <= lane), acc);
    }
    #end
    at ^= ${workgroup_size}u;
    scan_partials[at] = acc;
    workgroupBarrier();
  }
  let before = select(identity(), scan_partials[at - min(lane, 1u) * spacing], lane > 0u);
  return Scanned(before, scan_partials[at + (lanes - 1u - lane) * spacing]);
}
