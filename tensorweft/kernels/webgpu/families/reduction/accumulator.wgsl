// How a reduction or scan keeps a running Total: `nothing`, `element` and `combine` make one, and `finished` stores it.

fn operation(a: ${type}, b: ${type}) -> ${type} { return ${combination}; }

#if finds
struct Total {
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

fn nothing() -> Total { return Total(${identity}, 2147483647); }

fn combine(a: Total, b: Total) -> Total {
  let takes_b = beats(b.value, a.value) | (!beats(a.value, b.value) & (b.position < a.position));
  return Total(select(a.value, b.value, takes_b), select(a.position, b.position, takes_b));
}
#end

#if compensated
// A sum, and all that its additions have rounded away.
struct Total {
  value: ${type},
  lost: ${type},
}

fn nothing() -> Total { return Total(${identity}, ${type}()); }

fn element(x: ${x_type}) -> Total { return Total(${conversion}, ${type}()); }

fn element_if(x: ${x_type}, present: bool) -> Total {
  return Total(select(nothing().value, element(x).value, present), ${type}());
}

fn combine(a: Total, b: Total) -> Total {
  var total: Total;
  #for part in parts
  {
    let sum = exact_sum(a.value${part}, b.value${part});
    total.value${part} = sum.x;
    total.lost${part} = a.lost${part} + b.lost${part} + sum.y;
  }
  #end
  return total;
}

fn finished(total: Total) -> ${type} {
  var value = total.value;
  #for part in parts
  // What an infinite sum has lost is NaN.
  value${part} += select(0.0, total.lost${part}, is_finite(total.lost${part}));
  #end
  return value;
}
#end

#if plain
alias Total = ${type};

fn nothing() -> Total { return ${identity}; }

fn element(x: ${x_type}) -> Total { return ${conversion}; }

fn combine(a: Total, b: Total) -> Total { return operation(a, b); }

fn finished(total: Total) -> ${type} { return total; }
#end

#if subgroups
// The Total of another lane.
fn shuffled(total: Total, distance: u32) -> Total {
  #if plain
  return subgroupShuffleXor(total, distance);
  #end
  #if compensated
  return Total(subgroupShuffleXor(total.value, distance), subgroupShuffleXor(total.lost, distance));
  #end
  #if finds
  return Total(subgroupShuffleXor(total.value, distance), subgroupShuffleXor(total.position, distance));
  #end
}
#end
