// A team of invocations, often of one, reduces one chunk of the last axis.

fn run(group: u32, member: u32) {
  #if teams
  let team = params.team;
  #else
  let team = 1u;
  #end
  let task = group * (${workgroup}u / team) + member / team;
  let rank = member % team;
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
  #if unrolled
  // Two quads a turn, and no branches: that wins back the time that compensation costs.
  for (var i = 4u * rank; i < lead + count; i += 8u * team) {
    let early = i - lead;
    let late = early + 4u * team;
    let early_quad = x_load4(place.x + early);
    let late_quad = x_load4(place.x + late);
    #for lane in lanes
    total_${lane} = combine(total_${lane}, element_if(early_quad[${lane}], early + ${lane}u < count));
    total_${lane} = combine(total_${lane}, element_if(late_quad[${lane}], late + ${lane}u < count));
    #end
  }
  #else
  for (var i = 4u * rank; i < lead + count; i += 4u * team) {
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
      #if finds
      let position = positions_load(place.positions + (first + ${lane}u) * params.positions_step);
      total_${lane} = combine(total_${lane}, Total(x, position));
      #else
      total_${lane} = combine(total_${lane}, element(x));
      #end
    }
    #end
  }
  #end
  var total = combine(combine(total_0, total_1), combine(total_2, total_3));
  #if teams
  if (uniforms.team > 1u) { total = across_team(total, member); }
  #end

  if (task < params.tasks && rank == 0u) {
    #if finds
    out_store(place.out, total.value);
    found_store(place.found, total.position);
    #else
    out_store(place.out, finished(total));
    #end
  }
}
