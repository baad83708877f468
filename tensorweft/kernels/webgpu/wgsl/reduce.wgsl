// A team of invocations, often of one, reduces one chunk of the last axis.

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
#else
alias Total = ${type};

fn nothing() -> Total { return ${identity}; }

fn combine(a: Total, b: Total) -> Total { return ${combination}; }
#end

fn element(x: ${x_type}, place: Place, at: u32) -> Total {
  #if finds
  return Total(${conversion}, positions_load(place.positions + at * params.positions_step));
  #else
  return ${conversion};
  #end
}

#if halvings
var<workgroup> totals: array<Total, ${workgroup}>;
#end

fn run(group: u32, member: u32) {
  let task = group * (${workgroup}u / ${team}u) + member / ${team}u;
  let rank = member % ${team}u;
  let place = locate(task);
  let count = select(0u, min(params.chunk, params.length - place.start), task < params.tasks);
  #if quads
  // The quads are aligned in the buffer, so the first may begin before the chunk.
  let lead = select(0u, x_phase(place.x), count > 0u);
  #else
  let lead = 0u;
  #end

  #for lane in lanes
  var total_${lane} = nothing();
  #end
  for (var i = 4u * rank; i < lead + count; i += 4u * ${team}u) {
    let first = i - lead;
    #if quads
    let quad = x_load4(place.x + first);
    #end
    #for lane in lanes
    if (first + ${lane}u < count) {
      #if quads
      let x = quad[${lane}];
      #else
      let x = x_load(place.x + (first + ${lane}u) * params.x_step);
      #end
      total_${lane} = combine(total_${lane}, element(x, place, first + ${lane}u));
    }
    #end
  }
  var total = combine(combine(total_0, total_1), combine(total_2, total_3));

  #for distance in halvings
  totals[member] = total;
  workgroupBarrier();
  if (rank < ${distance}u) { total = combine(total, totals[member + ${distance}u]); }
  workgroupBarrier();
  #end

  if (task < params.tasks && rank == 0u) {
    #if finds
    out_store(place.out, total.value);
    found_store(place.found, total.position);
    #else
    out_store(place.out, total);
    #end
  }
}
