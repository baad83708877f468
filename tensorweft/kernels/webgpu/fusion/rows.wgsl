// The passes of a fused loop over one row, a vec4 at a time. Each pass feeds some reductions, whose results the next
// may use. It also stores outputs that have a value for each element.

#parameter invocations: the invocations that share a row
#parameter spacing: the distance between those in the workgroup
#parameter reducers: for each kind of accumulator, the functions of row_reduce.wgsl, with a suffix on their names
#parameter addressed: the names of the operands that have addresses
#parameter row_axes: the axes of a row but the first, innermost first
#parameter varying: for each operand that varies along a row, its name, its WGSL type, and whether it is written, is
//   loaded as vec4s, and has one value in each vec4
#parameter variables: the name and type of each value that holds for the whole row, and of each accumulator
#parameter kept: the name and type of each array that keeps values from one pass to a later one
#parameter kept_length: their length
#parameter passes: for each pass, its number; the assignments before it; the operands that it loads; the assignments
//   for each element; the accumulator, suffix and operand of each reduction; the operands that it stores; and whether
//   `pass_over_row` runs it
#parameter last_assignments: the assignments after the passes
#parameter lanes: the lanes of a vec4, or one in a loop over them
#parameter rolled: whether there is such a loop, so that long expressions are compiled once
#parameter is_prologue: whether the last pass is the vector of matvec.wgsl, and assigns that to `vector_results`

const ROW_INVOCATIONS = ${invocations}u;
const ROW_SPACING = ${spacing}u;

#for reducer in reducers
${reducer}
#end

struct Addresses {
  #for name in addressed
  ${name}: u32,
  #end
}

var<private> row_origin: Addresses;
var<private> row_stop: u32;
#for variable, type in variables
var<private> ${variable}: ${type};
#end
// An invocation reads back only what it wrote itself, so these need no barriers.
#for variable, type in kept
var<workgroup> ${variable}: array<${type}, ${kept_length}>;
#end

// Past the end of the row, those of its last element.
fn addresses_of(index: u32) -> Addresses {
  var at = row_origin;
  var rest = min(index, row_stop - 1u);
  #for axis in row_axes
  {
    let outer = rest / params.row_length_${axis};
    let position = rest - outer * params.row_length_${axis};
    #for name, type, is_written, vectorized, is_constant in varying
    at.${name} += position * params.${name}_step_${axis};
    #end
    rest = outer;
  }
  #end
  #for name, type, is_written, vectorized, is_constant in varying
  at.${name} += rest * params.${name}_step_0;
  #end
  return at;
}

#for name, type, is_written, vectorized, is_constant in varying
fn ${name}_fetch(at: array<Addresses, 4>) -> array<${type}, 4> {
  #if vectorized
  return ${name}_load4(at[0].${name});
  #else
  return array(
    #for lane in 4
      #if is_constant
    ${name}_load(at[0].${name}),
      #else
    ${name}_load(at[${lane}].${name}),
      #end
    #end
  );
  #end
}

  #if is_written
var<private> ${name}_results: array<${type}, 4>;

fn ${name}_write(at: array<Addresses, 4>, index: u32) {
    #if vectorized
  ${name}_store4(at[0].${name}, ${name}_results);
    #else
      #for lane in 4
  if (index + ${lane}u < row_stop) { ${name}_store(at[${lane}].${name}, ${name}_results[${lane}]); }
      #end
    #end
}
  #end
#end

#for number, before, loads, assignments, reductions, stores, is_run in passes
// `first_slot` is where the values that are kept of the element `index` lie.
fn pass_${number}(index: u32, first_slot: u32) {
  let at = array(addresses_of(index), addresses_of(index + 1u), addresses_of(index + 2u), addresses_of(index + 3u));
  #for name in loads
  var ${name}_values = ${name}_fetch(at);
  #end
  #for position in lanes
    #if rolled
  // Adding `params.zero` hides the bound, or the compiler would unroll the loop.
  for (var lane = 0u; lane < 4u + params.zero; lane++) {
    #else
  {
    const lane = ${position}u;
    #end
    let slot = first_slot + lane * ${workgroup_size}u;
    #for left, right in assignments
    ${left} = ${right};
    #end
    #for acc, suffix, value in reductions
    if (index + lane < row_stop) { ${acc} = combine${suffix}(${acc}, from_element${suffix}(${value})); }
    #end
  }
  #end
  #for name in stores
  ${name}_write(at, index);
  #end
}
#end

// Run the passes over the elements from `start` up to `row_stop`. `id` numbers the invocations of the workgroup.
fn pass_over_row(start: u32, id: u32) {
  let first = start + 4u * (id / ROW_SPACING % ROW_INVOCATIONS);
  #for number, before, loads, assignments, reductions, stores, is_run in passes
    #for left, right in before
  ${left} = ${right};
    #end
    #if is_run
  {
    var slot = id;
    for (var index = first; index < row_stop; index += 4u * ROW_INVOCATIONS) {
      pass_${number}(index, slot);
      slot += 4u * ${workgroup_size}u;
    }
  }
    #end
  #end
  #for left, right in last_assignments
  ${left} = ${right};
  #end
}

#if is_prologue
var<private> vector_results: array<f32, 4>;

fn run_prologue(id: u32, length: u32) {
  row_stop = length;
  pass_over_row(0u, id);
}

fn prologue_vec4(index: u32) -> array<f32, 4> {
  #for number, before, loads, assignments, reductions, stores, is_run in passes
    #if not is_run
  pass_${number}(index, 0u);
    #end
  #end
  return vector_results;
}
#end
