// A team of invocations, often of one, reduces a formula over one chunk of the last axis.

fn run(group: u32, member: u32) {
  let task = group * (${workgroup}u / ${team}u) + member / ${team}u;
  let rank = member % ${team}u;
  let place = locate(task);
  let count = select(0u, min(params.chunk, params.length - place.start), task < params.tasks);
  #for name, address in steady
  let ${name}_value = ${name}_load(${address});
  #end
  #for lane in lanes
  var total_${lane} = nothing();
  #end
  for (var i = 4u * rank; i < count; i += 4u * ${team}u) {
    #for name in in_quads
    let ${name}_quad = ${name}_load4(place.${name} + i);
    #end
    #if rolled
    // The bound is hidden, or the compiler would unroll the loop and compile a long formula four times.
    for (var lane = 0u; lane < min(4u + params.zero, count - i); lane++) {
      total_0 = combine(total_0, element(formula(${rolled_arguments})));
    }
    #else
      #for lane, arguments in calls
    if (i + ${lane}u < count) { total_${lane} = combine(total_${lane}, element(formula(${arguments}))); }
      #end
    #end
  }
  let total = across_team(combine(combine(total_0, total_1), combine(total_2, total_3)), member);
  if (task < params.tasks && rank == 0u) {
    out_store(place.out, epilogue(finished(total), ${after}));
  }
}
