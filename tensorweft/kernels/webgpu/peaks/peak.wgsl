// Microkernels that do one thing, as fast as the adapter can.

#parameter computes: whether to time arithmetic. If not, it times memory.
#parameter multiplies: whether the arithmetic is multiply-adds. If not, it is exponentials.
#parameter chains: the independent chains of arithmetic, each on a vec4
#parameter repeats: the operations on each chain in one iteration
#parameter copies: whether to store what is loaded. If not, it is summed.
#parameter load_width: the elements in a load, 4 or 8
#parameter vec4_starts: the first element of each vec4 in a load

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * ${workgroup_size}u + local_id;
  if (task >= params.tasks) { return; }
  #if computes
  // Chains that do not wait for each other, from numbers that the compiler cannot know.
  let factor = vec4f(x_load(0u) * 0.25);
  let term = vec4f(x_load(1u));
    #for chain in chains
  var total_${chain} = vec4f(0.0, 0.1, 0.2, 0.3) + x_load(task + ${chain}u);
    #end
  for (var iteration = 0u; iteration < params.iterations; iteration++) {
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
  // A workgroup moves one block. Its invocations' loads are either interleaved, or contiguous for each.
  var at = (group_id * ${workgroup_size}u * params.iterations + local_id * params.invocation_stride) * ${load_width}u;
  var total = vec4f();
  for (var iteration = 0u; iteration < params.iterations; iteration++) {
    let words = x_load${load_width}(at);
    #for first in vec4_starts
    let vec4_${first} = vec4f(words[${first}], words[${first} + 1], words[${first} + 2], words[${first} + 3]);
      #if copies
    out_store4(at + ${first}u, array(vec4_${first}.x, vec4_${first}.y, vec4_${first}.z, vec4_${first}.w));
      #else
    total += vec4_${first};
      #end
    #end
    at += params.iteration_stride * ${load_width}u;
  }
    #if not copies
  out_store(task, dot(total, vec4f(1.0)));
    #end
  #end
}
