// An invocation reduces one chunk of the last axis for several outputs, whose elements lie side by side.

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  #for column in columns
  var total_${column} = nothing();
  #end
  for (var i = 0u; i < min(params.chunk, params.length - place.start); i++) {
    #for first, members in loads
    let loaded_${first} = x_load${loaded}(place.x + i * params.x_step + ${first}u);
      #for column in members
    total_${column} = combine(total_${column}, element(loaded_${first}[${column} - ${first}]));
      #end
    #end
  }
  #for column in columns
  out_store(place.out + ${column}u * params.out_step, finished(total_${column}));
  #end
}
