// An invocation's way through consecutive elements: `begin_run` takes the accumulator of all that comes before them,
// and `advance` gives the result for each in turn.

#include "families/reduction/accumulator.wgsl"

#parameter step: the expression that takes a running result `a` past an element `b`
#parameter unscaled: the expression that converts an accumulator `acc` to an element
#parameter carries_last: whether the run is scanned by itself, and the carry combined with each result
#parameter keeps_first: whether the first element is copied, and not combined with the identity

fn step_on(a: ${x_type}, b: ${x_type}) -> ${x_type} { return ${step}; }

var<private> carry: ${x_type};
var<private> running: ${x_type};
#if keeps_first
// A complex product with 1 makes NaN of an infinity, and loses the sign of a zero.
var<private> is_first: bool;
#end

fn begin_run(acc: Accumulator, start: u32) {
  carry = ${unscaled};
  #if keeps_first
  is_first = (start == 0u) & all(acc == identity());  // a piece of a cut launch also starts at 0
  #end
  #if carries_last
  running = identity();
  #else
  running = carry;
  #end
}

fn advance(x: ${x_type}) -> ${x_type} {
  let before = running;
  running = step_on(running, x);
  #if keeps_first
  running = select(running, x, is_first);
  is_first = false;
  #end
  let result = select(running, before, params.exclusive != 0u);
  #if carries_last
  // The carry is added last, so that small terms are not rounded away against it.
  return step_on(carry, result);
  #else
  return result;
  #end
}
