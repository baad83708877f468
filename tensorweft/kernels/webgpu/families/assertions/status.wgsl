// The first invocation to find an element at fault writes it to the status words.

fn report(bits: uint64) {
  if (status_atomicOr(0u, 1u) == 0u) {
    status_add(1u, params.number);
    status_add(2u, bits.x);
    status_add(3u, bits.y);
  }
}
