// What the kernels that pass over whole rows share. A task is one row, which one invocation or one workgroup reads in
// vec4s. The including template defines `run_row`, and `combine` for accumulators of two floats.

#include "codegen/workgroup_reduce.wgsl"

#parameter invocations_per_task: 1, or the size of the workgroup
#parameter inputs: the names of the operands that get a function `NAME_vec4`
#parameter vectorized: whether all operands lie in aligned vec4s
#parameter kept_vec4s: the vec4s of x that workgroup memory has room for, or 0 if later passes load x again

struct Row {
  offsets: Offsets,
  local_id: u32,
  // This invocation's first element, and the row's length, which is 0 past the last row.
  first: u32,
  count: u32,
}

const STRIDE = 4u * ${invocations_per_task}u;

fn in_row(row: Row, i: u32) -> vec4<bool> { return i + vec4u(0u, 1u, 2u, 3u) < vec4u(row.count); }

#for name in inputs
// Lanes past the row's end repeat its last element.
fn ${name}_vec4(row: Row, i: u32) -> vec4f {
  #if vectorized
  let values = ${name}_load4(row.offsets.${name} + i);
  return vec4f(values[0], values[1], values[2], values[3]);
  #else
  return vec4f(
    #for lane in 4
    ${name}_load(row.offsets.${name} + min(i + ${lane}u, row.count - 1u) * params.${name}_stride),
    #end
  );
  #end
}
#end

#if kept_vec4s
// An invocation reads back only what it wrote itself, so this needs no barriers.
var<workgroup> kept_x: array<vec4f, ${kept_vec4s}>;
#end

// `x_vec4`, for a pass that is the first over the row or a later one.
fn x_in_pass(row: Row, i: u32, is_first: bool) -> vec4f {
  #if kept_vec4s
  if (!is_first) { return kept_x[i / 4u]; }
  let values = x_vec4(row, i);
  if (i < row.count) { kept_x[i / 4u] = values; }
  return values;
  #else
  return x_vec4(row, i);
  #end
}

fn store_vec4(row: Row, i: u32, y: vec4f) {
  #if vectorized
  out_store4(row.offsets.out + i, array(y.x, y.y, y.z, y.w));
  #else
    #for lane in 4
  if (i + ${lane}u < row.count) { out_store(row.offsets.out + (i + ${lane}u) * params.out_stride, y[${lane}]); }
    #end
  #end
}

fn sum_of(x: vec4f) -> f32 { return (x.x + x.y) + (x.z + x.w); }

fn opaque4(x: vec4f) -> vec4f { return vec4f(opaque(x.x), opaque(x.y), opaque(x.z), opaque(x.w)); }

alias Accumulator = vec2f;

#if has_subgroups
fn shuffle_xor(acc: Accumulator, distance: u32) -> Accumulator { return subgroupShuffleXor(acc, distance); }
#end

fn kernel_main(group_id: u32, local_id: u32) {
  let task = group_id * (${workgroup_size}u / ${invocations_per_task}u) + local_id / ${invocations_per_task}u;
  run_row(Row(
    offsets_of(task),
    local_id,
    4u * (local_id % ${invocations_per_task}u),
    select(0u, params.length, task < params.tasks)
  ));
}
