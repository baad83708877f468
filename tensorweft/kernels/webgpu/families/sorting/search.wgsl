// Each invocation bisects the table for one value. It adds the count that it finds to the output, so the launcher may
// pass the table in pieces.

#parameter type: the WGSL type of an element's bits
#parameter key: the expression that turns those bits, `x`, into an unsigned integer in the elements' order
#parameter wide: whether a key has two words

fn key_of(x: ${type}) -> vec2u {
  #if wide
  return ${key};
  #else
  return vec2u(${key}, 0u);
  #end
}

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  let key = key_of(values_load(offsets.values));
  var low = 0u;
  var high = params.length;
  while (low < high) {
    let middle = (low + high) / 2u;
    let other = key_of(table_load(middle * params.table_stride));
    let before = select(less_uint64(other, key), !less_uint64(key, other), params.right != 0u);
    low = select(low, middle + 1u, before);
    high = select(middle, high, before);
  }
  out_add(offsets.out, low);
}
