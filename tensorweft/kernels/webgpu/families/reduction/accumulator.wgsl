// The running state of a reduction or a scan. `identity` and `from_element` make an Accumulator, `combine` joins two,
// and `result_of` gives the value to store. `Accumulator.parameters` in accumulators.py fills this in.

#parameter with_position: whether it is an extreme and its position. Exactly one of this and the next two is true.
#parameter compensated: whether it is a float sum and its rounding error
#parameter plain: whether it is just a value
#parameter type: the WGSL type of that value
#parameter x_type: the WGSL type of an element
#parameter conversion: the expression that converts an element `x` to `type`
#parameter identity: the expression for the result of no elements
#parameter combination: the expression that combines the values `a` and `b`
#parameter components: the suffix that selects each real component of a value
#parameter beats: the expression for whether `a` is more extreme than `b`
#parameter nan_test: the function that finds a NaN, if the type has any

fn operation(a: ${type}, b: ${type}) -> ${type} { return ${combination}; }

#if with_position
struct Accumulator {
  value: ${type},
  position: i32,
}

fn beats(a: ${type}, b: ${type}) -> bool {
  #if nan_test
  // NaN beats every number.
  return (${nan_test}(a) & !${nan_test}(b)) | (${beats});
  #else
  return ${beats};
  #end
}

fn identity() -> Accumulator { return Accumulator(${identity}, 2147483647); }

fn combine(a: Accumulator, b: Accumulator) -> Accumulator {
  let takes_b = beats(b.value, a.value) | (!beats(a.value, b.value) & (b.position < a.position));
  return Accumulator(select(a.value, b.value, takes_b), select(a.position, b.position, takes_b));
}
#end

#if compensated
// A sum, and the sum of the rounding errors of its additions.
struct Accumulator {
  value: ${type},
  compensation: ${type},
}

fn identity() -> Accumulator { return Accumulator(${identity}, ${type}()); }

fn from_element(x: ${x_type}) -> Accumulator { return Accumulator(${conversion}, ${type}()); }

fn from_element_if(x: ${x_type}, present: bool) -> Accumulator {
  return Accumulator(select(identity().value, from_element(x).value, present), ${type}());
}

fn combine(a: Accumulator, b: Accumulator) -> Accumulator {
  var acc: Accumulator;
  #for component in components
  {
    let sum = exact_sum(a.value${component}, b.value${component});
    acc.value${component} = sum.x;
    acc.compensation${component} = a.compensation${component} + b.compensation${component} + sum.y;
  }
  #end
  return acc;
}

fn result_of(acc: Accumulator) -> ${type} {
  var value = acc.value;
  #for component in components
  // The compensation of an infinite sum is NaN, and is left out.
  value${component} += select(0.0, acc.compensation${component}, is_finite(acc.compensation${component}));
  #end
  return value;
}
#end

#if plain
alias Accumulator = ${type};

fn identity() -> Accumulator { return ${identity}; }

fn from_element(x: ${x_type}) -> Accumulator { return ${conversion}; }

fn combine(a: Accumulator, b: Accumulator) -> Accumulator { return operation(a, b); }

fn result_of(acc: Accumulator) -> ${type} { return acc; }
#end

#if has_subgroups
// The accumulator of the lane whose index differs by the bits of `distance`.
fn shuffle_xor(acc: Accumulator, distance: u32) -> Accumulator {
  #if plain
  return subgroupShuffleXor(acc, distance);
  #end
  #if compensated
  return Accumulator(subgroupShuffleXor(acc.value, distance), subgroupShuffleXor(acc.compensation, distance));
  #end
  #if with_position
  return Accumulator(subgroupShuffleXor(acc.value, distance), subgroupShuffleXor(acc.position, distance));
  #end
}
#end
