// An elementwise expression, applied to one element of each input and to four.

#parameter definitions: WGSL that the expression calls, or nothing
#parameter expression: the value, in terms of the inputs' names
#parameter conversion: the expression that converts that value, `x`, to the output's type
#parameter arguments: the name and WGSL type of each input
#parameter out_type: the WGSL type of the output
#parameter rolled: whether to loop over the four lanes, so that a long expression is compiled once

${definitions}

fn apply(
  #for name, type in arguments
  ${name}: ${type},
  #end
) -> ${out_type} {
  let value = ${expression};
  {
    let x = value;
    return ${conversion};
  }
}

fn apply4(
  #for name, type in arguments
  ${name}_vec4: array<${type}, 4>,
  #end
) -> array<${out_type}, 4> {
  #if rolled
  var results: array<${out_type}, 4>;
    #for name, type in arguments
  var ${name}_lanes = ${name}_vec4;
    #end
  // Adding `params.zero` hides the bound, or the compiler would unroll the loop and compile a long expression four
  // times. The lanes move down at each step, since an array with a variable index may not stay in registers.
  for (var lane = 0u; lane < 4u + params.zero; lane++) {
    let result = apply(
    #for name, type in arguments
      ${name}_lanes[0],
    #end
    );
    results = array(results[1], results[2], results[3], result);
    #for name, type in arguments
    ${name}_lanes = array(${name}_lanes[1], ${name}_lanes[2], ${name}_lanes[3], ${name}_lanes[3]);
    #end
  }
  return results;
  #else
  return array(
    #for lane in 4
    apply(
      #for name, type in arguments
      ${name}_vec4[${lane}],
      #end
    ),
    #end
  );
  #end
}
