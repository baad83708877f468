// A few vectors times a matrix. Sixteen lanes share K for each output, and four such parts of a workgroup take
// neighbouring outputs. At each K step an invocation starts its loads of the matrix, 16 bytes each. While those are
// under way, the workgroup copies that stretch of the vectors to workgroup memory.

#include "families/linalg/output.wgsl"

#parameter along_k: whether a load of the matrix runs along K. If not, it runs along N.
#parameter vectors: the vectors that a workgroup takes
#parameter matrices: the name of each matrix. They have one format and shape.
#parameter chunks: the chunks of K that an invocation takes in each K step
#parameter chunk_vec4s: the length of a chunk, in vec4s
#parameter chunk_loads: the loads of each matrix in a chunk: one for each output, or else for each K index
#parameter accumulators: the vec4s of sums for each matrix and vector
#parameter outputs: the outputs that an invocation has sums for
#parameter staged: the vec4s of each vector that an invocation copies in a K step
#parameter loads_words: whether the matrices are loaded as words. If not, they are loaded by element, as float32.
#parameter per_word: the elements in a word
#parameter from_half: the expression that converts 16 `bits` to f32, if the elements are such floats
#parameter is_int8: whether they are signed bytes
#parameter is_uint4: whether they are 4 unsigned bits
#parameter blocks: the scales that one load needs, or 0 if the matrices have none
#parameter a_is_vectorized: whether the vectors are loaded as vec4s
#parameter prologue: WGSL that defines `run_prologue` and `prologue_vec4`, which compute the vector, or nothing

const LANES = 16u;
const PARTS = ${workgroup_size}u / LANES;
const TILE_N = PARTS * ${outputs}u;
const CHUNKS = LANES * ${chunks}u;
const STEP_VEC4S = CHUNKS * ${chunk_vec4s}u;
// Neighbouring lanes read neighbouring vec4s. The padding spreads the writes over the banks too.
const PITCH = CHUNKS + 1u;

var<workgroup> vector_tile: array<vec4f, ${vectors}u * ${chunk_vec4s}u * PITCH>;
var<workgroup> lane_sums: array<array<f32, ${products}>, ${vectors}u * TILE_N * (LANES + 1u)>;

${prologue}

struct Load {
  words: vec4u,
  is_inside: bool,
#for block in blocks
  scale_${block}: f32,
  offset_${block}: f32,
#end
}

#for name in matrices
// There is no branch, so that all the loads of a K step are under way at once. Past the end of N the elements are
// anything, and their results are never stored.
fn ${name}_fetch(offsets: Offsets, n: u32, k: u32, length_k: u32) -> Load {
  var load: Load;
  load.is_inside = k < length_k;
  #if along_k
  let row = min(n, params.size_n - 1u);
  let first = select(0u, k, load.is_inside);
  let last = length_k - 1u;
  #else
  let row = min(k, length_k - 1u);
  let first = select(0u, n, n < params.size_n);
  let last = params.size_n - 1u;
  #end
  let start = offsets.${name} + row * params.${name}_stride_row;
  #if loads_words
  let words = ${name}_load4(start + first / ${per_word}u);
  load.words = vec4u(words[0], words[1], words[2], words[3]);
  #else
    #for i in 4
  let element_${i} = ${name}_load(start + min(first + ${i}u, last) * params.${name}_stride_element);
  load.words[${i}] = select(0u, bitcast<u32>(element_${i}), first + ${i}u <= last);
    #end
  #end
  #for block in blocks
  let block_${block} = ((offsets.start + first) >> params.block_bits) + ${block}u;
  load.scale_${block} = ${name}_scales_load(
    row * params.${name}_scales_stride_row + block_${block} * params.${name}_scales_stride_element);
  load.offset_${block} = ${name}_offsets_load(
    row * params.${name}_offsets_stride_row + block_${block} * params.${name}_offsets_stride_element);
  #end
  return load;
}
#end

#if from_half
fn from_half(bits: u32) -> f32 { return ${from_half}; }
#end

// The elements of a load from `4 * j` on, which are zero past the end of K. `j` is a constant at every call.
fn unpacked(load: Load, j: u32) -> vec4f {
  #if blocks
  let words = load.words;
  #else
  let words = select(vec4u(), load.words, load.is_inside);
  #end
  var values = bitcast<vec4f>(words);
  #if from_half
  let low = words[2u * j];
  let high = words[2u * j + 1u];
  values = vec4f(from_half(low & 0xffffu), from_half(low >> 16u), from_half(high & 0xffffu), from_half(high >> 16u));
  #end
  #if is_int8
  values = vec4f(bitcast<vec4i>(vec4u(words[j]) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
  #end
  #if is_uint4
  // GPUs convert any byte of a word in one instruction, so the nibbles are first masked into bytes.
  let nibbles = vec2u(words[j / 2u], words[j / 2u] >> 4u) & vec2u(0x0f0f0f0fu);
  values = vec4f((nibbles.xyxy >> (vec4u(0u, 0u, 8u, 8u) + j % 2u * 16u)) & vec4u(0xffu));
  #end
  #for block in blocks
  if (j * ${blocks}u / ${chunk_vec4s}u == ${block}u) {
    let factors = select(vec2f(), vec2f(load.scale_${block}, load.offset_${block}), load.is_inside);
    values = values * factors.x + factors.y;
  }
  #end
  return values;
}

// Past the end of K the elements are anything.
fn vector_vec4(offsets: Offsets, m: u32, k: u32, length_k: u32) -> array<f32, 4> {
  let first = select(0u, k, k < length_k);
  #if prologue
  return prologue_vec4(first);
  #else
  let start = offsets.a + min(m, params.size_m - 1u) * params.a_stride_m;
    #if a_is_vectorized
  return a_load4(start + first);
    #else
  return array(
      #for i in 4
    a_load(start + min(first + ${i}u, length_k - 1u) * params.a_stride_k),
      #end
  );
    #end
  #end
}

// Put the vec4 `at` of a K step in workgroup memory. `left` elements of K remain from that step on.
fn stage(m: u32, at: u32, left: u32, values: array<f32, 4>) {
  let is_inside = 4u * at + vec4u(0u, 1u, 2u, 3u) < vec4u(left);
  let masked = select(vec4f(), vec4f(values[0], values[1], values[2], values[3]), is_inside);
  vector_tile[(m * ${chunk_vec4s}u + at % ${chunk_vec4s}u) * PITCH + at / ${chunk_vec4s}u] = masked;
}

// Add up the sums of the lanes that share a subgroup, which leaves one for every `lanes` of them.
fn within_subgroup(own: f32, lanes: u32, lane_step: u32) -> f32 {
  var sum = own;
  #if has_subgroups
    #for bit in 4
  if ((1u << ${bit}u) < lanes) { sum += subgroupShuffleXor(sum, lane_step << ${bit}u); }
    #end
  #end
  return sum;
}

fn kernel_main(group_id: u32, local_id: u32) {
  #if along_k
  const LANE_STEP = 1u;
  #else
  const LANE_STEP = PARTS;
  #end
  #if has_subgroups
  let id = subgroup.index * subgroup.size + subgroup.lane;
  let lanes_together = clamp(subgroup.size / LANE_STEP, 1u, LANES);
  #else
  let id = local_id;
  let lanes_together = 1u;
  #end
  let lane = id / LANE_STEP % LANES;
  let part = id / (LANES * LANE_STEP) + id % LANE_STEP;
  let first_m = group_id % params.tiles_m * ${vectors}u;
  let first_n = group_id / params.tiles_m % params.tiles_n * TILE_N;
  let offsets = offsets_of(group_id / (params.tiles_m * params.tiles_n));
  let length_k = min(params.slice_k, params.size_k - offsets.start);
  let n = first_n + part * ${outputs}u;
  #for name in matrices
    #for m in vectors
      #for i in accumulators
  var acc_${name}_${m}_${i} = vec4f();
      #end
    #end
  #end
  #if prologue
  run_prologue(id, length_k);
  #end

  for (var first_k = 0u; first_k < min(uniforms.slice_k, uniforms.size_k); first_k += 4u * STEP_VEC4S) {
    let left = length_k - min(first_k, length_k);
    #if not prologue
      #for m in vectors
        #for i in staged
    let x_${m}_${i} = vector_vec4(offsets, first_m + ${m}u, first_k + 4u * (id + ${i}u * ${workgroup_size}u), length_k);
        #end
      #end
    #end
    #for chunk in chunks
    let k_${chunk} = first_k + (${chunk}u * LANES + lane) * 4u * ${chunk_vec4s}u;
      #for name in matrices
        #for i in chunk_loads
          #if along_k
    let ${name}_${chunk}_${i} = ${name}_fetch(offsets, n + ${i}u, k_${chunk}, length_k);
          #else
    let ${name}_${chunk}_${i} = ${name}_fetch(offsets, n, k_${chunk} + ${i}u, length_k);
          #end
        #end
      #end
    #end
    workgroupBarrier();
    #for m in vectors
      #if prologue
    // A loop, so that the prologue is compiled once. What it loads is in the cache by now.
    for (var at = id; at < STEP_VEC4S; at += ${workgroup_size}u) {
      stage(0u, at, left, vector_vec4(offsets, 0u, first_k + 4u * at, length_k));
    }
      #else
        #for i in staged
    stage(${m}u, id + ${i}u * ${workgroup_size}u, left, x_${m}_${i});
        #end
      #end
    #end
    workgroupBarrier();
    #for chunk in chunks
      #for j in chunk_vec4s
    {
        #for m in vectors
      let x_${m} = vector_tile[(${m}u * ${chunk_vec4s}u + ${j}u) * PITCH + ${chunk}u * LANES + lane];
        #end
        #for name in matrices
          #for i in chunk_loads
            #if along_k
      let ${name}_values_${i} = unpacked(${name}_${chunk}_${i}, ${j}u);
              #for m in vectors
      acc_${name}_${m}_${i} += x_${m} * ${name}_values_${i};
              #end
            #else
              #for v in accumulators
      let ${name}_values_${i}_${v} = unpacked(${name}_${chunk}_${i}, ${v}u);
                #for m in vectors
      acc_${name}_${m}_${v} += x_${m}[${i}] * ${name}_values_${i}_${v};
                #end
              #end
            #end
          #end
        #end
    }
      #end
    #end
  }

  #for m in vectors
    #for i in outputs
  {
    let sums = array(
      #for name in matrices
        #if along_k
      within_subgroup(dot(acc_${name}_${m}_${i}, vec4f(1.0)), lanes_together, LANE_STEP),
        #else
      within_subgroup(array(
          #for v in accumulators
        acc_${name}_${m}_${v},
          #end
      )[${i} / 4][${i} % 4], lanes_together, LANE_STEP),
        #end
      #end
    );
    lane_sums[(${m}u * TILE_N + part * ${outputs}u + ${i}u) * (LANES + 1u) + lane] = sums;
  }
    #end
  #end
  workgroupBarrier();
  for (var output = id; output < ${vectors}u * TILE_N; output += ${workgroup_size}u) {
    var totals = array<f32, ${products}>();
    for (var other = 0u; other < LANES; other += lanes_together) {
      #for i in products
      totals[${i}] += lane_sums[output * (LANES + 1u) + other][${i}];
      #end
    }
    let at = vec2u(first_m + output / TILE_N, first_n + output % TILE_N);
    if (at.x < params.size_m && at.y < params.size_n) { store_output(offsets, at.x, column_and_image(at.y), totals); }
  }
}
