// A matmul in which a workgroup computes a square of the output on the GPU's matrix units: four subgroups take a
// quarter each. The factors are exact in the units' type, and the sums are f32. In workgroup memory each operand's tile
// keeps the order that it is loaded in.

#include "families/linalg/matmul.wgsl"

#parameter loaders: each operand's name, and whether its vec4s run along K
#parameter factor_type: the WGSL type that the units multiply
#parameter unit_rows: M of one subgroup matrix product
#parameter unit_columns: its N
#parameter unit_k: its K
#parameter units_down: the products along M in a subgroup's quarter
#parameter units_across: those along N
#parameter a_order: `row_major` or `col_major`, for the tile of a
#parameter b_order: the same for b

alias Left = subgroup_matrix_left<${factor_type}, ${unit_k}, ${unit_rows}>;
alias Right = subgroup_matrix_right<${factor_type}, ${unit_columns}, ${unit_k}>;
alias Result = subgroup_matrix_result<f32, ${unit_columns}, ${unit_rows}>;

const TILE_MN = 64u;
const TILE_K = 32u;

var<workgroup> out_tile: array<f32, TILE_MN * TILE_MN>;

#for name, along_k in loaders
var<workgroup> ${name}_tile: array<${factor_type}, TILE_MN * TILE_K>;

  #if along_k
const ${name}_PITCH = TILE_K;
fn ${name}_in_tile(mn: u32, k: u32) -> u32 { return mn * TILE_K + k; }
fn ${name}_mn_and_k(at: u32) -> vec2u { return vec2u(at / TILE_K, at % TILE_K); }
  #else
const ${name}_PITCH = TILE_MN;
fn ${name}_in_tile(mn: u32, k: u32) -> u32 { return k * TILE_MN + mn; }
fn ${name}_mn_and_k(at: u32) -> vec2u { return vec2u(at % TILE_MN, at / TILE_MN); }
  #end

fn ${name}_stage(base: u32, first_mn: u32, first_k: u32, length_k: u32, local_id: u32) {
  for (var at = 4u * local_id; at < TILE_MN * TILE_K; at += 4u * ${workgroup_size}u) {
    let position = vec2u(first_mn, first_k) + ${name}_mn_and_k(at);
    var values = array<f32, 4>();
    if (position.y < length_k) { values = ${name}_vec4(base, position.x, position.y, length_k); }
  #for lane in 4
    ${name}_tile[at + ${lane}u] = ${factor_type}(values[${lane}]);
  #end
  }
}
#end

fn kernel_main(group_id: u32, local_id: u32) {
  let task = task_at(group_id);
  // A GPU that chose narrower subgroups than its widest has more than four.
  let multiplies = subgroup.index < 4u;
  let row = subgroup.index / 2u * (TILE_MN / 2u);
  let column = subgroup.index % 2u * (TILE_MN / 2u);
  #for i in units_down
    #for j in units_across
  var acc_${i}_${j} = Result();
    #end
  #end

  let longest_k = uniform_length_k(group_id);
  for (var first_k = 0u; first_k < longest_k; first_k += TILE_K) {
    a_stage(task.offsets.a, task.row * TILE_MN, first_k, task.length_k, local_id);
    b_stage(task.offsets.b, task.column * TILE_MN, first_k, task.length_k, local_id);
    workgroupBarrier();
    for (var k = 0u; multiplies && k < TILE_K; k += ${unit_k}u) {
      #for i in units_down
      let a_${i} = subgroupMatrixLoad<Left, ${a_order}>(&a_tile, a_in_tile(row + ${i}u * ${unit_rows}u, k), a_PITCH);
      #end
      #for j in units_across
      let b_at_${j} = b_in_tile(column + ${j}u * ${unit_columns}u, k);
      let b_${j} = subgroupMatrixLoad<Right, ${b_order}>(&b_tile, b_at_${j}, b_PITCH);
        #for i in units_down
      acc_${i}_${j} = subgroupMatrixMultiplyAccumulate(a_${i}, b_${j}, acc_${i}_${j});
        #end
      #end
    }
    workgroupBarrier();
  }

  if (multiplies) {
    #for i in units_down
      #for j in units_across
    let at_${i}_${j} = (row + ${i}u * ${unit_rows}u) * TILE_MN + column + ${j}u * ${unit_columns}u;
    subgroupMatrixStore<row_major>(&out_tile, at_${i}_${j}, acc_${i}_${j}, TILE_MN);
      #end
    #end
  }
  workgroupBarrier();
  for (var tile = local_id; tile < TILE_MN * TILE_MN / 16u; tile += ${workgroup_size}u) {
    let corner = 4u * vec2u(tile / (TILE_MN / 4u), tile % (TILE_MN / 4u));
    store_tile(task.offsets, task.row * TILE_MN + corner.x, task.column * TILE_MN + corner.y, 4u, array(
      #for i in rows
        #for j in columns
      out_tile[(corner.x + ${i}u) * TILE_MN + corner.y + ${j}u],
        #end
      #end
    ));
  }
}
