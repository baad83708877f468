// A workgroup computes a square of the output on the GPU's matrix units: four subgroups, a quarter each. The factors
// are exact in the units' type and the sums are f32. Slabs keep the order that their operands are loaded in.

alias Left = subgroup_matrix_left<${factor_type}, ${unit_depth}, ${unit_rows}>;
alias Right = subgroup_matrix_right<${factor_type}, ${unit_columns}, ${unit_depth}>;
alias Sums = subgroup_matrix_result<f32, ${unit_columns}, ${unit_rows}>;

const LINES = 64u;
const DEPTH = 32u;

var<workgroup> square: array<f32, LINES * LINES>;

#for name, along_depth, quads in panels
var<workgroup> ${name}_slab: array<${factor_type}, LINES * DEPTH>;

  #if along_depth
const ${name}_PITCH = DEPTH;
fn ${name}_in_slab(line: u32, k: u32) -> u32 { return line * DEPTH + k; }
fn ${name}_line_and_k(at: u32) -> vec2u { return vec2u(at / DEPTH, at % DEPTH); }
  #else
const ${name}_PITCH = LINES;
fn ${name}_in_slab(line: u32, k: u32) -> u32 { return k * LINES + line; }
fn ${name}_line_and_k(at: u32) -> vec2u { return vec2u(at % LINES, at / LINES); }
  #end

fn ${name}_stage(base: u32, first_line: u32, first_k: u32, depth: u32, member: u32) {
  for (var at = 4u * member; at < LINES * DEPTH; at += 4u * ${workgroup}u) {
    let spot = vec2u(first_line, first_k) + ${name}_line_and_k(at);
    var quad = array<f32, 4>();
    if (spot.y < depth) { quad = ${name}_quad(base, spot.x, spot.y, depth); }
  #for lane in lanes
    ${name}_slab[at + ${lane}u] = ${factor_type}(quad[${lane}]);
  #end
  }
}
#end

fn run(group: u32, member: u32) {
  let task = task_at(group);
  // A GPU that chose narrower subgroups than its widest has more than four.
  let multiplies = subgroup.number < 4u;
  let row = subgroup.number / 2u * (LINES / 2u);
  let column = subgroup.number % 2u * (LINES / 2u);
  #for i in units_down
    #for j in units_across
  var sums_${i}_${j} = Sums();
    #end
  #end

  for (var first_k = 0u; first_k < min(uniforms.part, uniforms.depth); first_k += DEPTH) {
    a_stage(task.place.a, task.row * LINES, first_k, task.depth, member);
    b_stage(task.place.b, task.column * LINES, first_k, task.depth, member);
    workgroupBarrier();
    for (var k = 0u; multiplies && k < DEPTH; k += ${unit_depth}u) {
      #for i in units_down
      let a_${i} = subgroupMatrixLoad<Left, ${a_order}>(&a_slab, a_in_slab(row + ${i}u * ${unit_rows}u, k), a_PITCH);
      #end
      #for j in units_across
      let b_at_${j} = b_in_slab(column + ${j}u * ${unit_columns}u, k);
      let b_${j} = subgroupMatrixLoad<Right, ${b_order}>(&b_slab, b_at_${j}, b_PITCH);
        #for i in units_down
      sums_${i}_${j} = subgroupMatrixMultiplyAccumulate(a_${i}, b_${j}, sums_${i}_${j});
        #end
      #end
    }
    workgroupBarrier();
  }

  if (multiplies) {
    #for i in units_down
      #for j in units_across
    let at_${i}_${j} = (row + ${i}u * ${unit_rows}u) * LINES + column + ${j}u * ${unit_columns}u;
    subgroupMatrixStore<row_major>(&square, at_${i}_${j}, sums_${i}_${j}, LINES);
      #end
    #end
  }
  workgroupBarrier();
  for (var tile = member; tile < LINES * LINES / 16u; tile += ${workgroup}u) {
    let corner = 4u * vec2u(tile / (LINES / 4u), tile % (LINES / 4u));
    finish(task.place, task.row * LINES + corner.x, task.column * LINES + corner.y, 4u, array(
      #for i in rows
        #for j in columns
      square[(corner.x + ${i}u) * LINES + corner.y + ${j}u],
        #end
      #end
    ));
  }
}
