// Formulas. Each step is a kernel's own expression, rounded to its dtype and hidden from the optimiser as if stored.

#for name, parameters, type, expression, settled in kernels
fn ${name}(${parameters}) -> ${type} {
  let value = ${expression};
  return ${settled};
}

#end
#for name, parameters, type, steps, result in formulas
fn ${name}(${parameters}) -> ${type} {
  #for variable, call in steps
  let ${variable} = ${call};
  #end
  return ${result};
}

#end
