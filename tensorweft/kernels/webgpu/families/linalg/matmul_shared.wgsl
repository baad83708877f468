// A matmul in which a workgroup computes a block of the output. At each K step it copies a tile of each operand to
// workgroup memory, and every invocation multiplies from there, in vectors along M and N. An invocation's vectors are
// interleaved with its neighbours', so that they read different banks.

#include "families/linalg/matmul.wgsl"

#parameter side: the invocations along each side of the workgroup
#parameter tile_k: the length of a K step
#parameter tiles: each operand's name, the vectors of it that one invocation multiplies, and whether it is transposed
//   from vec4s along K
#parameter loaders: for each operand that is copied here, its name, whether its vec4s run along K, how many of them an
//   invocation loads in a K step, and whether each is two words of 16-bit elements. `b_loader` defines
//   `b_Fetched`, `b_fetch` and `b_stage` if b is not among them.
#parameter row_vectors: the vectors down one invocation's tile
#parameter column_vectors: those across it
#parameter factor_type: the WGSL type in workgroup memory
#parameter updates: each accumulator, with its value after one more K index
#parameter in_f16: whether each K step is summed in f16

const TILE_K = ${tile_k}u;

#for name, vectors, transposed in tiles
const ${name}_TILE_MN = 4u * ${side}u * ${vectors}u;

// The subscripts are a group of four K indices, one of those, and then the parts of an index along M or N. Only a
// variable subscript has its bounds checked, so a group's reads share their checks. A vector is an array because
// invocations may not write to parts of one vec4.
var<workgroup> ${name}_tile: array<array<array<array<array<${factor_type}, 4>, ${side}>, ${vectors}>, 4>, TILE_K / 4u>;

fn ${name}_swizzled(own: u32, group: u32) -> u32 {
  #if transposed
  // Each group orders its vectors differently, so that the transposing copy writes to different banks.
  return own ^ (group * (32u / TILE_K));
  #else
  return own;
  #end
}

fn ${name}_set(mn: u32, group: u32, k: u32, value: ${type}) {
  let own = ${name}_swizzled(mn / 4u % ${side}u, group);
  ${name}_tile[group][k][mn / (4u * ${side}u)][own][mn % 4u] = ${factor_type}(value);
}

fn ${name}_vector(group: u32, k: u32, vector: u32, own: u32) -> vec4<${factor_type}> {
  let values = ${name}_tile[group][k][vector][${name}_swizzled(own, group)];
  return vec4(values[0], values[1], values[2], values[3]);
}
#end

#for name, along_k, loads, in_halves in loaders
  #if in_halves
struct ${name}_Fetched { words: array<vec2u, ${loads}> }
  #else
struct ${name}_Fetched { values: array<array<${type}, 4>, ${loads}> }
  #end

// Where a load starts in the tile, along M or N and along K. Neighbouring invocations load neighbouring vec4s.
fn ${name}_place(load: u32, local_id: u32) -> vec2u {
  #if along_k
  return vec2u(load * (4u * ${workgroup_size}u / TILE_K) + local_id / (TILE_K / 4u), local_id % (TILE_K / 4u) * 4u);
  #else
  let across = ${name}_TILE_MN / 4u;
  return vec2u(local_id % across * 4u, load * (${workgroup_size}u / across) + local_id / across);
  #end
}

// Nothing here uses what it loads, even to decode it, since that would wait for the load.
fn ${name}_fetch(task: Task, first_mn: u32, first_k: u32, local_id: u32) -> ${name}_Fetched {
  #if along_k
  let last_k = (task.length_k - 1u) / 4u * 4u;
  #else
  let last_k = task.length_k - 1u;
  #end
  #for i in loads
  let at_${i} = vec2u(first_mn, first_k) + ${name}_place(${i}u, local_id);
  #end
  return ${name}_Fetched(array(
  #for i in loads
    #if in_halves
    ${name}_get((params.${name}_offset + ${name}_address(task.offsets.${name}, at_${i}.x, min(at_${i}.y, last_k))) / 4u),
    #else
    ${name}_vec4(task.offsets.${name}, at_${i}.x, min(at_${i}.y, last_k), task.length_k),
    #end
  #end
  ));
}

fn ${name}_stage(fetched: ${name}_Fetched, task: Task, first_k: u32, local_id: u32) {
  #for i in loads
  {
    let at = ${name}_place(${i}u, local_id);
    let exists = first_k + at.y < task.length_k;
    #if in_halves
    let bits = (fetched.words[${i}].xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu);
    let values = array(${name}_decode(bits.x), ${name}_decode(bits.y), ${name}_decode(bits.z), ${name}_decode(bits.w));
    #else
    let values = fetched.values[${i}];
    #end
    #if along_k
      #for lane in 4
    ${name}_set(at.x, at.y / 4u, ${lane}u, select(${type}(), values[${lane}], exists));
      #end
    #else
    ${name}_tile[at.y / 4u][at.y % 4u][at.x / (4u * ${side}u)][at.x / 4u % ${side}u] = array(
      #for lane in 4
      ${factor_type}(select(${type}(), values[${lane}], exists)),
      #end
    );
    #end
  }
  #end
}
#end

fn kernel_main(group_id: u32, local_id: u32) {
  let task = task_at(group_id);
  let row = local_id / ${side}u;
  let column = local_id % ${side}u;
  let first_row = task.row * a_TILE_MN;
  let first_column = task.column * b_TILE_MN;
  #for i in rows
    #for j in column_vectors
  var acc_${i}_${j} = vec4<${type}>();
    #end
  #end

  #if is_convolution
  b_prepare(task, first_column, local_id);
  #end
  let length_k = uniform_length_k(group_id);
  // Each iteration loads one K step while it multiplies the one before.
  for (var first_k = 0u; first_k < length_k + TILE_K; first_k += TILE_K) {
    var a_fetched = a_Fetched();
    var b_fetched = b_Fetched();
    // Without this branch, Mesa would move the loads down to their first use.
    if (first_k < task.length_k) {
      a_fetched = a_fetch(task, first_row, first_k, local_id);
      b_fetched = b_fetch(task, first_column, first_k, local_id);
    }
    #if in_f16
      #for i in rows
        #for j in column_vectors
    var f16_acc_${i}_${j} = vec4<f16>();
        #end
      #end
    #end
    for (var group = 0u; group < min(first_k, TILE_K) / 4u; group++) {
      #for k in 4
      {
        #for i in row_vectors
        let a_${i} = a_vector(group, ${k}u, ${i}u, row);
        #end
        #for j in column_vectors
        let b_${j} = b_vector(group, ${k}u, ${j}u, column);
        #end
        #for acc, value in updates
        ${acc} = ${value};
        #end
      }
      #end
    }
    #if in_f16
      #for i in rows
        #for j in column_vectors
    acc_${i}_${j} += vec4f(f16_acc_${i}_${j});
        #end
      #end
    #end
    workgroupBarrier();
    a_stage(a_fetched, task, first_k, local_id);
    b_stage(b_fetched, task, first_k, local_id);
    workgroupBarrier();
  }

  store_tile(task.offsets, first_row + 4u * row, first_column + 4u * column, 4u * ${side}u, array(
    #for i in rows
      #for j in column_vectors
    acc_${i}_${j}.x, acc_${i}_${j}.y, acc_${i}_${j}.z, acc_${i}_${j}.w,
      #end
    #end
  ));
}
