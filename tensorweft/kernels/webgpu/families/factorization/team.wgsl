// A *team* of `params.team` invocations works on one matrix, and a workgroup holds one team or several. The including
// template defines `run_team`, and `Accumulator` and `combine` for `team_reduce`.
//
// Loops count from a uniform start and add `lane` inside, since FXC refuses barriers after other loops.

#include "launch/numbers.wgsl"

#parameter capacity: the elements of workgroup memory that hold the matrices, or 0 to work in place in `panel`
#parameter is_cooperative: whether a team has several invocations

// An invocation's index in its team. In a team without a task it is past every row and column.
var<private> lane: u32;
var<private> own_id: u32;
var<private> matrix_start: u32;

#if capacity
var<workgroup> matrices: array<Number, ${capacity}>;
fn element(i: u32, j: u32) -> Number { return matrices[matrix_start + i * params.pitch + j]; }
fn set_element(i: u32, j: u32, x: Number) { matrices[matrix_start + i * params.pitch + j] = x; }
#else
fn address(i: u32, j: u32) -> u32 { return matrix_start + i * params.panel_stride_i + j * params.panel_stride_j; }
fn element(i: u32, j: u32) -> Number { return panel_load(address(i, j)); }
fn set_element(i: u32, j: u32, x: Number) { panel_store(address(i, j), x); }
#end

fn team_barrier() {
  #if is_cooperative
    #if not capacity
  storageBarrier();
    #end
  workgroupBarrier();
  #end
}

#if is_cooperative
var<workgroup> partials: array<Accumulator, ${workgroup_size}>;
#end

// Gives each invocation the result. A barrier must come before `partials` is written again.
fn team_reduce(own: Accumulator) -> Accumulator {
  var acc = own;
  #if is_cooperative
  partials[own_id] = acc;
  team_barrier();
  if (uniforms.team > 16u) {
    if (lane < 16u) {
      for (var i = 16u; i < params.team; i += 16u) { acc = combine(acc, partials[own_id + i]); }
      partials[own_id] = acc;
    }
    workgroupBarrier();
  }
  let first = own_id & ~(params.team - 1u);
  acc = partials[first];
  for (var i = 1u; i < min(params.team, 16u); i++) { acc = combine(acc, partials[first + i]); }
  #end
  return acc;
}

// The row and column of this invocation's element, of those from `first` on in a matrix with rows of `columns`.
fn position_of(first: u32, columns: u32) -> vec2u {
  let row = (first + lane) / columns;
  return vec2u(row, first + lane - row * columns);
}

fn kernel_main(group_id: u32, local_id: u32) {
  let slot = local_id / params.team;
  let task = group_id * (${workgroup_size}u / params.team) + slot;
  let offsets = offsets_of(min(task, params.tasks - 1u));
  lane = select(1u << 30u, local_id % params.team, task < params.tasks);
  own_id = local_id;
  #if capacity
  matrix_start = slot * params.matrix_elements;
  #else
  matrix_start = offsets.panel;
  #end
  run_team(offsets);
}
