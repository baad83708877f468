// From random bits to a normal sample, in integer arithmetic alone. kernels/_shared/random.py explains the table.

#parameter terms: the coefficients of each polynomial in the table
#parameter descending: their indices, from the highest
#parameter scale_bits: the fraction bits of the fixed-point result

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  let offsets = offsets_of(task);
  let bits = bits_load(offsets.bits);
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
  out_store(offsets.out, negate_if(size, bits >= 0x80000000u));
}
