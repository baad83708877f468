// An elementwise expression. Each invocation computes `params.span` consecutive elements of the output, a vec4 at a
// time: four elements are whole words of any dtype, so no two invocations share a word.
// Inputs that are contiguous, or whose rows are, are loaded as vec4s too. Buffers are padded, so the last vec4 may run
// past the end. The vec4s are aligned in the buffer, so in a slice the first may begin before the output, at an index
// that has wrapped around.

#include "launch/apply.wgsl"

#parameter inputs: for each, its name, its WGSL type, the address of its first lane, and whether it is loaded as vec4s,
//   may be misaligned with the output, and has one value in all four lanes
#parameter out: the name of the output, which is that of the first input if it is overwritten
#parameter out_address: the address of its first lane
#parameter out_is_vectorized: whether it is stored as vec4s
#parameter out_is_slice: whether its first and last vec4 may hold other elements, which must keep their values
#parameter strided: the operands that need `offsets_of`
#parameter within_rows: whether each vec4 lies in one row, so that the offsets of its first lane give the others
#parameter last_axis: the axis of the index space along a row
#parameter in_bands: whether a workgroup takes the same span of several rows

#for name, type, address, vectorized, may_be_misaligned, repeats in inputs
  #if may_be_misaligned
fn ${name}_load4_unaligned(i: u32) -> array<${type}, 4> {
  let misalignment = ${name}_misalignment(i);
  var values = ${name}_load4(i - misalignment);
  if (misalignment != 0u) {
    let next = ${name}_load4(i - misalignment + 4u);
    let odd = (misalignment & 1u) == 1u;
    let far = misalignment >= 2u;
    let window = array(
      select(values[0], values[2], far),
      select(values[1], values[3], far),
      select(values[2], next[0], far),
      select(values[3], next[1], far),
      select(next[0], next[2], far),
    );
    #for lane in 4
    values[${lane}] = select(window[${lane}], window[${lane} + 1], odd);
    #end
  }
  return values;
}
  #end
#end

fn compute_vec4(first: u32) {
  #if within_rows
  let offsets_0 = offsets_of(first);
    #for lane in 4
      #if lane
  var offsets_${lane} = offsets_0;
        #for name in strided
  offsets_${lane}.${name} += ${lane}u * params.${name}_stride_${last_axis};
        #end
      #end
    #end
  #else
    #if strided
      #for lane in 4
  let offsets_${lane} = offsets_of(min(first + ${lane}u, params.tasks - 1u));
      #end
    #end
  #end
  #for name, type, address, vectorized, may_be_misaligned, repeats in inputs
    #if vectorized
      #if may_be_misaligned
  let ${name}_vec4 = ${name}_load4_unaligned(${address});
      #else
  let ${name}_vec4 = ${name}_load4(${address});
      #end
    #else
      #if repeats
  let ${name}_value = ${name}_load(${address});
  let ${name}_vec4 = array(${name}_value, ${name}_value, ${name}_value, ${name}_value);
      #else
  let ${name}_vec4 = array(
        #for lane in 4
    ${name}_load(offsets_${lane}.${name}),
        #end
  );
      #end
    #end
  #end
  var results = apply4(
  #for name, type, address, vectorized, may_be_misaligned, repeats in inputs
    ${name}_vec4,
  #end
  );
  #if out_is_slice
  if (max(first, first + 3u) >= params.tasks) {
    let neighbours = ${out}_load4(first);
    #for lane in 4
    results[${lane}] = select(neighbours[${lane}], results[${lane}], first + ${lane}u < params.tasks);
    #end
  }
  #end
  #if out_is_vectorized
  ${out}_store4(${out_address}, results);
  #else
    #for lane in 4
  if (first + ${lane}u < params.tasks) { ${out}_store(offsets_${lane}.${out}, results[${lane}]); }
    #end
  #end
}

fn kernel_main(group_id: u32, local_id: u32) {
  #if out_is_slice
  let lead = ${out}_misalignment(0u);
  #else
  let lead = 0u;
  #end
  #if in_bands
  // What a workgroup reads of a transposed operand then stays in the cache.
  let band = group_id / params.spans_per_row;
  let row = band * ${workgroup_size}u + local_id;
  let column = (group_id - band * params.spans_per_row) * params.span;
  if (row >= params.rows) { return; }
  var first = (row * params.width + column + 3u) & ~3u;
  let stop = min((row * params.width + min(column + params.span, params.width) + 3u) & ~3u, params.tasks + lead);
  #else
  var first = (group_id * ${workgroup_size}u + local_id) * params.span;
  let stop = min(first + params.span, params.tasks + lead);
  #end
  if (first >= stop) { return; }
  // On SwiftShader a small dispatch is a tenth faster with the test at the end than with `for`.
  loop {
    compute_vec4(first - lead);
    continuing {
      first += 4u;
      break if first >= stop;
    }
  }
}
