// Each invocation computes a span of quads: four consecutive elements of the output, which are whole words of any dtype.
// Contiguous operands are loaded as quads too. Buffers are padded, so the last quad may run past the end.

fn apply(
  #for name, type, quads, single in inputs
  ${name}: ${type},
  #end
) -> ${out_type} {
  let value = ${expression};
  {
    let x = value;
    return ${conversion};
  }
}

fn compute_quad(first: u32) {
  #if walks
    #for lane in lanes
  let place_${lane} = locate(min(first + ${lane}u, params.tasks - 1u));
    #end
  #end
  #for name, type, quads, single in inputs
    #if quads
  let ${name}_quad = ${name}_load4(first);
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
  let results = array(
    #for lane in lanes
    apply(
      #for name, type, quads, single in inputs
      ${name}_quad[${lane}],
      #end
    ),
    #end
  );
  #if out_quads
  ${out}_store4(first, results);
  #else
    #for lane in lanes
  if (first + ${lane}u < params.tasks) { ${out}_store(place_${lane}.${out}, results[${lane}]); }
    #end
  #end
}

fn run(group: u32, member: u32) {
  var first = (group * ${workgroup}u + member) * params.span;
  let stop = min(first + params.span, params.tasks);
  if (first >= stop) { return; }
  // On SwiftShader a small dispatch is a tenth faster with the test at the end than with `for`.
  loop {
    compute_quad(first);
    continuing {
      first += 4u;
      break if first >= stop;
    }
  }
}
