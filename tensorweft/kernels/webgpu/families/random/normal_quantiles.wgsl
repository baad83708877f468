// Random bits to a normal deviate, in integers alone. kernels/_shared/random.py explains the table.

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  let bits = bits_load(place.bits);
  let tail = (bits << 1u) | 1u;
  let zeros = countLeadingZeros(tail);
  let fraction = (tail << zeros) << 1u;
  var scaled = 0u;
  #for term in descending
  {
    let term = table_load(zeros * ${terms}u + ${term}u);
    scaled = term - min(term, widening_multiply(fraction, scaled).y);
  }
  #end
  // 24 bits convert exactly, whichever way the GPU rounds.
  let dropped = 8u - min(countLeadingZeros(scaled), 8u);
  let size = f32((scaled >> dropped) << dropped) * power_of_two(-${scale_bits});
  out_store(place.out, negate_if(size, bits >= 0x80000000u));
}
