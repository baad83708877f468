// Sorting a short row. Each invocation takes four records, and counts the records that belong before each.

#if wide
fn key_of(x: ${type}) -> vec2u { return (${key}) ^ vec2u(params.flip); }
fn less(a: vec2u, b: vec2u) -> bool { return less_uint64(a, b); }
#else
fn key_of(x: ${type}) -> u32 { return (${key}) ^ params.flip; }
fn less(a: u32, b: u32) -> bool { return a < b; }
#end

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  #for lane in lanes
  let record_${lane} = x_load(place.row + min(place.start + ${lane}u, params.length - 1u));
  let key_${lane} = key_of(record_${lane});
  var rank_${lane} = 0u;
  #end
  for (var i = 0u; i < params.length; i++) {
    let other = key_of(x_load(place.row + i));
    #for lane in lanes
    rank_${lane} += u32(less(other, key_${lane}) | (!less(key_${lane}, other) & (i < place.start + ${lane}u)));
    #end
  }
  #for lane in lanes
  if (place.start + ${lane}u < params.length) { out_store(place.out + rank_${lane}, record_${lane}); }
  #end
}
