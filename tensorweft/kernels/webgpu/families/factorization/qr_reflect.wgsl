// Apply one reflector to a tile, in place. `sums` are the products of its vector with the columns.

#include "launch/steps.wgsl"

fn run_task(offsets: Offsets) {
  let given = tau_load(offsets.tau);
  let tau = select(given, conjugated(given), params.conjugate != 0u);
  let columns = count_j(offsets);
  #for j in 4
  let sum_${j} = sums_load(offsets.sums + min(${j}u, columns - 1u) * params.sums_stride_j);
  #end
  for (var i = 0u; i < count_i(offsets); i++) {
    let factor = times(vector_load(offsets.vector + i * params.vector_stride_i), tau);
    #for j in 4
    let at_${j} = offsets.out + i * params.out_stride_i + ${j}u * params.out_stride_j;
    if (${j}u < columns) { out_store(at_${j}, out_load(at_${j}) - times(factor, sum_${j})); }
    #end
  }
}
