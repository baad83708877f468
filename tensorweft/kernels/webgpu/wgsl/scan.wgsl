// Each invocation scans one chunk of the last axis. The carry is added last, so that small terms are not lost in it.

fn add(a: ${type}, b: ${type}) -> ${type} { return ${addition}; }

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  let count = min(params.chunk, params.length - place.start);
  let carry = carries_load(place.carries);
  var total = ${zero};
  for (var i = 0u; i < count; i++) {
    let next = add(total, x_load(place.x + i * params.x_step));
    #if exclusive
    out_store(place.out + i * params.out_step, add(carry, total));
    #else
    out_store(place.out + i * params.out_step, add(carry, next));
    #end
    total = next;
  }
}
