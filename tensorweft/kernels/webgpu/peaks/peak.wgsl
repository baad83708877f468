// Microkernels that do one thing, as fast as the adapter can.

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  #if computes
  // Chains that do not wait for each other, from numbers that the compiler cannot know.
  let factor = vec4f(x_load(0u) * 0.25);
  let term = vec4f(x_load(1u));
    #for chain in chains
  var total_${chain} = vec4f(0.0, 0.1, 0.2, 0.3) + x_load(task + ${chain}u);
    #end
  for (var turn = 0u; turn < params.turns; turn++) {
    #for repeat in repeats
      #for chain in chains
        #if multiplies
    total_${chain} = fma(total_${chain}, factor, term);
        #else
    total_${chain} = exp2(-total_${chain});
        #end
      #end
    #end
  }
  var total = vec4f();
    #for chain in chains
  total += total_${chain};
    #end
  out_store(task, dot(total, vec4f(1.0)));
  #else
  // A workgroup moves one block, in which its members either take turns or each take a run.
  var at = (group * ${workgroup}u * params.turns + member * params.member_step) * ${loaded}u;
  var total = vec4f();
  for (var turn = 0u; turn < params.turns; turn++) {
    let words = x_load${loaded}(at);
    #for first in quads
    let quad_${first} = vec4f(words[${first}], words[${first} + 1], words[${first} + 2], words[${first} + 3]);
      #if copies
    out_store4(at + ${first}u, array(quad_${first}.x, quad_${first}.y, quad_${first}.z, quad_${first}.w));
      #else
    total += quad_${first};
      #end
    #end
    at += params.turn_step * ${loaded}u;
  }
    #if copies
    #else
  out_store(task, dot(total, vec4f(1.0)));
    #end
  #end
}
