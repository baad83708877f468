// The functions of fused expressions. Each operation is a kernel's own scalar expression. Its result is rounded to its
// dtype and hidden from the optimiser, so that it is the same as if it had been stored.

#parameter kernels: for each operation, its name, parameter list, result type and expression, and the expression that
//   rounds and hides its `value`
#parameter expressions: for each fused expression, its name, parameter list and result type, the name and type of each
//   field if that is a struct, the variable and value of each step, and its result

#for name, parameters, type, expression, rounded in kernels
fn ${name}(${parameters}) -> ${type} {
  let value = ${expression};
  return ${rounded};
}

#end
#for name, parameters, type, fields, steps, result in expressions
  #if fields
struct ${type} {
    #for field, field_type in fields
  ${field}: ${field_type},
    #end
}

  #end
fn ${name}(${parameters}) -> ${type} {
  #for variable, call in steps
  let ${variable} = ${call};
  #end
  return ${result};
}

#end
