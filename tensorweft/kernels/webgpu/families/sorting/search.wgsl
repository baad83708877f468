// Each invocation bisects the table for one value. It adds the count that it finds, so the table may come in pieces.

fn key_of(x: ${type}) -> vec2u {
  #if wide
  return ${key};
  #else
  return vec2u(${key}, 0u);
  #end
}

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  let key = key_of(values_load(place.values));
  var low = 0u;
  var high = params.length;
  while (low < high) {
    let middle = (low + high) / 2u;
    let other = key_of(table_load(middle * params.table_step));
    let before = select(less_uint64(other, key), !less_uint64(key, other), params.right != 0u);
    low = select(low, middle + 1u, before);
    high = select(middle, high, before);
  }
  out_add(place.out, low);
}
