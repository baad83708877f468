// A matmul in which a workgroup computes a square of the output. At each K step it copies a tile of each operand to
// workgroup memory, and every invocation multiplies from there, in vec4s along M and N. An invocation's vec4s are
// interleaved with its neighbours', so that they read different banks.

#include "families/linalg/matmul.wgsl"

#parameter loaders: each operand's name, and whether its vec4s run along K
#parameter side: the invocations along each side of the square
#parameter vectors: the vec4s along each side of one invocation's tile
#parameter tile_k: the length of a K step
#parameter factor_type: the WGSL type in workgroup memory
#parameter updates: each accumulator, with its value after one more K index
#parameter in_f16: whether each K step is summed in f16
#parameter widenings: if so, each f32 accumulator, with the f16 sum that is added to it after the step

alias Vector = vec4<${factor_type}>;
alias Block = array<Vector, 4>;

const TILE_MN = ${side}u * ${rows}u;
const VECTORS_PER_K = TILE_MN / 4u;
const TILE_VECTORS = VECTORS_PER_K * ${tile_k}u;
// Half of the invocations load a, and half b. Each loads a block of 4 by 4.
const LOADERS = ${workgroup_size}u / 2u;

var<workgroup> shared_tiles: array<Vector, 2u * TILE_VECTORS>;

#for name, along_k in loaders
fn ${name}_block(base: u32, mn: u32, k: u32, length_k: u32) -> Block {
  #for i in 4
  var loaded_${i} = array<${type}, 4>();
    #if along_k
  if (k < length_k) { loaded_${i} = ${name}_vec4(base, mn + ${i}u, k, length_k); }
    #else
  if (k + ${i}u < length_k) { loaded_${i} = ${name}_vec4(base, mn, k + ${i}u, length_k); }
    #end
  #end
  return Block(
  #for i in 4
    #if along_k
    Vector(vec4(loaded_0[${i}], loaded_1[${i}], loaded_2[${i}], loaded_3[${i}])),
    #else
    Vector(vec4(loaded_${i}[0], loaded_${i}[1], loaded_${i}[2], loaded_${i}[3])),
    #end
  #end
  );
}
#end

fn block_of(task: Task, local_id: u32, vector: u32, k: u32) -> Block {
  if (local_id < LOADERS) { return a_block(task.offsets.a, task.row * TILE_MN + 4u * vector, k, task.length_k); }
  return b_block(task.offsets.b, task.column * TILE_MN + 4u * vector, k, task.length_k);
}

fn kernel_main(group_id: u32, local_id: u32) {
  let task = task_at(group_id);
  let row = local_id / ${side}u;
  let column = local_id % ${side}u;
  // Eight neighbours store side by side, and the next eight go on along K, so that loads coalesce in either layout.
  let eighth = local_id % LOADERS / 8u;
  let own_vector = eighth / (${tile_k}u / 4u) * 8u + local_id % 8u;
  let own_k = eighth % (${tile_k}u / 4u) * 4u;
  let own = local_id / LOADERS * TILE_VECTORS + own_k * VECTORS_PER_K + own_vector;
  #for row in rows
    #for column in columns
  var acc_${row}_${column} = ${type}();
    #end
  #end

  var block = block_of(task, local_id, own_vector, own_k);
  for (var first_k = 0u; first_k < min(uniforms.slice_k, uniforms.size_k); first_k += ${tile_k}u) {
    #for i in 4
    shared_tiles[own + ${i}u * VECTORS_PER_K] = block[${i}];
    #end
    workgroupBarrier();
    // The next tiles are loaded while these are multiplied.
    block = block_of(task, local_id, own_vector, first_k + ${tile_k}u + own_k);
    #if in_f16
      #for row in rows
        #for j in vectors
    var f16_acc_${row}_${j} = Vector();
        #end
      #end
    #end
    for (var k = 0u; k < ${tile_k}u; k++) {
      #for i in vectors
      let a_${i} = shared_tiles[k * VECTORS_PER_K + row + ${i}u * ${side}u];
      let b_${i} = shared_tiles[TILE_VECTORS + k * VECTORS_PER_K + column + ${i}u * ${side}u];
      #end
      #for acc, value in updates
      ${acc} = ${value};
      #end
    }
    #for acc, f16_acc in widenings
    ${acc} += f32(${f16_acc});
    #end
    workgroupBarrier();
  }

  store_tile(task.offsets, task.row * TILE_MN + 4u * row, task.column * TILE_MN + 4u * column, 4u * ${side}u, array(
    #for row in rows
      #for column in columns
    acc_${row}_${column},
      #end
    #end
  ));
}
