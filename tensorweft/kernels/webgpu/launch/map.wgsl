// An elementwise expression. Each invocation computes `params.span` consecutive elements of the output, a vec4 at a
// time: four elements are whole words of any dtype, so no two invocations share a word.
// Contiguous inputs are loaded as vec4s too. Buffers are padded, so the last vec4 may run past the end. The vec4s are
// aligned in the buffer, so in a slice the first may begin before the output, at an index that has wrapped around.

#parameter definitions: WGSL that the expression calls, or nothing
#parameter expression: the value, in terms of the inputs' names
#parameter conversion: the expression that converts that value, `x`, to the output's type
#parameter inputs: for each, its name, its WGSL type, and whether it is loaded as vec4s, may be misaligned with the
//   output, and has one value throughout
#parameter out: the name of the output, which is that of the first input if it is overwritten
#parameter out_type: its WGSL type
#parameter out_is_vectorized: whether it is stored as vec4s
#parameter out_is_slice: whether its first and last vec4 may hold other elements, which must keep their values
#parameter is_strided: whether any operand needs `offsets_of`
#parameter rolled: whether to loop over the four lanes, so that a long expression is compiled once

${definitions}

fn apply(
  #for name, type, vectorized, may_be_misaligned, is_scalar in inputs
  ${name}: ${type},
  #end
) -> ${out_type} {
  let value = ${expression};
  {
    let x = value;
    return ${conversion};
  }
}

#for name, type, vectorized, may_be_misaligned, is_scalar in inputs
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
  #if is_strided
    #for lane in 4
  let offsets_${lane} = offsets_of(min(first + ${lane}u, params.tasks - 1u));
    #end
  #end
  #for name, type, vectorized, may_be_misaligned, is_scalar in inputs
    #if vectorized
      #if may_be_misaligned
  let ${name}_vec4 = ${name}_load4_unaligned(first);
      #else
  let ${name}_vec4 = ${name}_load4(first);
      #end
    #else
      #if is_scalar
  let ${name}_value = ${name}_load(0u);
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
  #if rolled
  var results: array<${out_type}, 4>;
    #for name, type, vectorized, may_be_misaligned, is_scalar in inputs
  var ${name}_lanes = ${name}_vec4;
    #end
  // Adding `params.zero` hides the bound, or the compiler would unroll the loop and compile a long expression four
  // times.
  for (var lane = 0u; lane < 4u + params.zero; lane++) {
    results[lane] = apply(
    #for name, type, vectorized, may_be_misaligned, is_scalar in inputs
      ${name}_lanes[lane],
    #end
    );
  }
  #else
  var results = array(
    #for lane in 4
    apply(
      #for name, type, vectorized, may_be_misaligned, is_scalar in inputs
      ${name}_vec4[${lane}],
      #end
    ),
    #end
  );
  #end
  #if out_is_slice
  if (max(first, first + 3u) >= params.tasks) {
    let neighbours = ${out}_load4(first);
    #for lane in 4
    results[${lane}] = select(neighbours[${lane}], results[${lane}], first + ${lane}u < params.tasks);
    #end
  }
  #end
  #if out_is_vectorized
  ${out}_store4(first, results);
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
  #if is_strided
  // A workgroup takes the same span of several rows, so that what it reads of a transposed operand stays in the cache.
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
