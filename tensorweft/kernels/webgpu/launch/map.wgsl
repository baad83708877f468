// Each invocation computes a span of quads: four consecutive elements of the output, which are whole words of any dtype.
// Contiguous operands are loaded as quads too. Buffers are padded, so the last quad may run past the end.
// In a part of a buffer the quads are still the buffer's, so the first may begin before the output, at a `first` that
// has wrapped around.

fn apply(
  #for name, type, quads, shifted, single in inputs
  ${name}: ${type},
  #end
) -> ${out_type} {
  let value = ${expression};
  {
    let x = value;
    return ${conversion};
  }
}

#for name, type, quads, shifted, single in inputs
  #if shifted
fn ${name}_load_any4(i: u32) -> array<${type}, 4> {
  let phase = ${name}_phase(i);
  var quad = ${name}_load4(i - phase);
  if (phase != 0u) {
    let next = ${name}_load4(i - phase + 4u);
    let odd = (phase & 1u) == 1u;
    let far = phase >= 2u;
    let run = array(
      select(quad[0], quad[2], far),
      select(quad[1], quad[3], far),
      select(quad[2], next[0], far),
      select(quad[3], next[1], far),
      select(next[0], next[2], far),
    );
    #for lane in lanes
    quad[${lane}] = select(run[${lane}], run[${lane} + 1], odd);
    #end
  }
  return quad;
}
  #end
#end

fn compute_quad(first: u32) {
  #if walks
    #for lane in lanes
  let place_${lane} = locate(min(first + ${lane}u, params.tasks - 1u));
    #end
  #end
  #for name, type, quads, shifted, single in inputs
    #if quads
      #if shifted
  let ${name}_quad = ${name}_load_any4(first);
      #else
  let ${name}_quad = ${name}_load4(first);
      #end
    #else
      #if single
  let ${name}_value = ${name}_load(0u);
  let ${name}_quad = array(${name}_value, ${name}_value, ${name}_value, ${name}_value);
      #else
  let ${name}_quad = array(
        #for lane in lanes
    ${name}_load(place_${lane}.${name}),
        #end
  );
      #end
    #end
  #end
  #if rolled
  var results: array<${out_type}, 4>;
    #for name, type, quads, shifted, single in inputs
  var ${name}_lanes = ${name}_quad;
    #end
  // The bound is hidden, or the compiler would unroll the loop and compile a long expression four times.
  for (var lane = 0u; lane < 4u + params.zero; lane++) {
    results[lane] = apply(
    #for name, type, quads, shifted, single in inputs
      ${name}_lanes[lane],
    #end
    );
  }
  #else
  var results = array(
    #for lane in lanes
    apply(
      #for name, type, quads, shifted, single in inputs
      ${name}_quad[${lane}],
      #end
    ),
    #end
  );
  #end
  #if out_is_part
  if (max(first, first + 3u) >= params.tasks) {
    let neighbours = ${out}_load4(first);
    #for lane in lanes
    results[${lane}] = select(neighbours[${lane}], results[${lane}], first + ${lane}u < params.tasks);
    #end
  }
  #end
  #if out_quads
  ${out}_store4(first, results);
  #else
    #for lane in lanes
  if (first + ${lane}u < params.tasks) { ${out}_store(place_${lane}.${out}, results[${lane}]); }
    #end
  #end
}

fn run(group: u32, member: u32) {
  #if out_is_part
  let lead = ${out}_phase(0u);
  #else
  let lead = 0u;
  #end
  #if walks
  // A workgroup takes a span of each of several rows, so that what it reads of a transposed operand stays in the cache.
  let band = group / params.across;
  let row = band * ${workgroup}u + member;
  let column = (group - band * params.across) * params.span;
  if (row >= params.rows) { return; }
  var first = (row * params.width + column + 3u) & ~3u;
  let stop = min((row * params.width + min(column + params.span, params.width) + 3u) & ~3u, params.tasks + lead);
  #else
  var first = (group * ${workgroup}u + member) * params.span;
  let stop = min(first + params.span, params.tasks + lead);
  #end
  if (first >= stop) { return; }
  // On SwiftShader a small dispatch is a tenth faster with the test at the end than with `for`.
  loop {
    compute_quad(first - lead);
    continuing {
      first += 4u;
      break if first >= stop;
    }
  }
}
