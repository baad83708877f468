// Combining the Totals of a team, which is a whole workgroup. Each member gets the result.

#if teams
var<workgroup> shares: array<Total, ${workgroup}>;

fn across_team(share: Total, member: u32) -> Total {
  var total = share;
  workgroupBarrier();
  #if subgroups
  // A subgroup needs no barriers. One that is wider than the workgroup has idle lanes at its end.
  let width = min(subgroup.size, ${workgroup}u);
  for (var distance = width / 2u; distance > 0u; distance /= 2u) {
    total = combine(total, shuffled(total, distance));
  }
  if (subgroup.lane == 0u) { shares[subgroup.number] = total; }
  workgroupBarrier();
  total = shares[0];
  for (var i = 1u; i < subgroup.count; i++) { total = combine(total, shares[i]); }
  return total;
  #else
  shares[member] = total;
  for (var distance = ${workgroup}u / 2u; distance > 0u; distance /= 2u) {
    workgroupBarrier();
    if (member < distance) {
      total = combine(total, shares[member + distance]);
      shares[member] = total;
    }
  }
  workgroupBarrier();
  return shares[0];
  #end
}
#else
fn across_team(share: Total, member: u32) -> Total { return share; }
#end
