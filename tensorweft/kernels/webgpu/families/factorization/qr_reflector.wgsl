// The reflector of one long column: its vector, and in `scalars` its tau and beta.

#include "launch/steps.wgsl"
#include "families/factorization/reflector.wgsl"

fn run_task(offsets: Offsets) {
  let reflector = reflector_of(head_load(offsets.head), as_pair(tail_load(offsets.tail)).x);
  for (var i = 0u; i < count_i(offsets); i++) {
    var element = vector_element(reflector, x_load(offsets.x + i * params.x_stride_i));
    if (row_index_load(offsets.row_index + i * params.row_index_stride_i) == 0u) {
      element = from_real(1.0);
      scalars_store(offsets.scalars, reflector.tau);
      scalars_store(offsets.scalars + params.scalars_stride_s, reflector.beta);
    }
    vector_store(offsets.vector + i * params.vector_stride_i, element);
  }
}
