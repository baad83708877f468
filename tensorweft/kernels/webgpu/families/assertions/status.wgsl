// `report` writes a bad element and the assertion's number to the status words, unless another invocation has already.
// The shader needs the operand `status` and the uniform `number`.

fn report(bits: uint64) {
  if (status_atomicOr(0u, 1u) == 0u) {
    status_add(1u, params.number);
    status_add(2u, bits.x);
    status_add(3u, bits.y);
  }
}
