// Each invocation totals one chunk of the last axis, or in a later dispatch scans it from its carry.
// With quads the chunks are aligned, and the last quad may run past the end of the padded buffers.

fn step_on(a: ${x_type}, b: ${x_type}) -> ${x_type} { return ${step}; }

fn total_chunk(place: Place, count: u32) {
  var total = nothing();
  #if quads
  for (var i = 0u; i < count; i += 4u) {
    let quad = x_load4(place.x + i);
    #for lane in lanes
    total = combine(total, element(quad[${lane}]));
    #end
  }
  #else
  for (var i = 0u; i < count; i++) { total = combine(total, element(x_load(place.x + i * params.x_step))); }
  #end
  carries_store(place.carries, total);
}

var<private> carry: ${x_type};
var<private> running: ${x_type};
#if keeps_first
// A complex product with 1 makes NaN of an infinity, and loses the sign of a zero.
var<private> is_first: bool;
#end

fn advance(x: ${x_type}) -> ${x_type} {
  let before = running;
  running = step_on(running, x);
  #if keeps_first
  running = select(running, x, is_first);
  is_first = false;
  #end
  let result = select(running, before, params.exclusive != 0u);
  #if carries_last
  // So that small terms are not lost in the carry.
  return step_on(carry, result);
  #else
  return result;
  #end
}

fn scan_chunk(place: Place, count: u32) {
  let total = select(nothing(), carries_load(place.carries), params.carried != 0u);
  carry = ${unscaled};
  #if keeps_first
  is_first = place.start == 0u;
  #end
  #if carries_last
  running = nothing();
  #else
  running = carry;
  #end
  #if quads
  for (var i = 0u; i < count; i += 4u) {
    var quad = x_load4(place.x + i);
    #for lane in lanes
    quad[${lane}] = advance(quad[${lane}]);
    #end
    out_store4(place.out + i, quad);
  }
  #else
  for (var i = 0u; i < count; i++) {
    out_store(place.out + i * params.out_step, advance(x_load(place.x + i * params.x_step)));
  }
  #end
}

fn run(group: u32, member: u32) {
  let task = group * ${workgroup}u + member;
  if (task >= params.tasks) { return; }
  let place = locate(task);
  let count = min(params.chunk, params.length - place.start);
  if (params.totals != 0u) { total_chunk(place, count); } else { scan_chunk(place, count); }
}
