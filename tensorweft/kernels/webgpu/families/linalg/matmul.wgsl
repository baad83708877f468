// What the matmul variants share: finding a task's tile, loading the operands, and storing the tile after the epilogue.
// `mn` is an index along M in a, or along N in b, so that the same code loads both.

#include "families/linalg/output.wgsl"

#parameter rows: the height of one invocation's tile of the output
#parameter columns: its width
#parameter column_groups: for each four of those columns, their numbers
#parameter lower_elements: the positions in that tile after its first row
#parameter lanes: the lanes of a subgroup that compute tiles side by side, or 1
#parameter plain_loaders: for each operand that is loaded here, its name, whether its vectors run along K, whether they
//   are loaded whole, and their width
#parameter b_loader: WGSL that defines `b_vec4` if b is not among those, and any other function that a product needs

${b_loader}

struct Task {
  offsets: Offsets,
  // Which tile of the output this is.
  row: u32,
  column: u32,
  // The length of this split-K slice. All but the last have `params.slice_k`.
  length_k: u32,
}

// Tiles are numbered row by row within bands of columns, so that a band of b stays in the cache.
const BAND = 8u / ${lanes}u;

var<private> slice_start: u32;

fn task_at(number: u32) -> Task {
  let tiles = params.tiles_m * params.tiles_n;
  var offsets = offsets_of(number / tiles);
  let band = number % tiles / (BAND * params.tiles_m) * BAND;
  let width = min(BAND, params.tiles_n - band);
  let within = number % tiles - band * params.tiles_m;
  slice_start = offsets.start;
  #if is_convolution
  offsets.a += enter_phase(number / tiles);
  let length_k = uniform_length_k(number);
  #else
  let length_k = min(params.slice_k, params.size_k - offsets.start);
  #end
  return Task(offsets, within / width, band + within % width, length_k);
}

#if not is_convolution
// At least a task's `length_k`. It depends on `uniforms` alone, so it may bound a loop that has barriers.
fn uniform_length_k(number: u32) -> u32 { return min(uniforms.slice_k, uniforms.size_k); }
#end

#for name, along_k, vectorized, width in plain_loaders
  // Load a vector of the operand. Past the edge of M or N it holds anything, and the results there are never stored.
  #if vectorized
// `k` is below `length_k`, which is a multiple of 4.
fn ${name}_address(base: u32, mn: u32, k: u32) -> u32 {
    #if along_k
  return base + min(mn, params.${name}_size_mn - 1u) * params.${name}_stride_mn + k;
    #else
  let last = (params.${name}_size_mn - 1u) / ${width}u * ${width}u;
  return base + min(mn, last) + k * params.${name}_stride_k;
    #end
}

fn ${name}_vec4(base: u32, mn: u32, k: u32, length_k: u32) -> array<${type}, ${width}> {
  return ${name}_load${width}(${name}_address(base, mn, k));
}
  #else
fn ${name}_element(base: u32, mn: u32, k: u32, length_k: u32) -> ${type} {
  let start = base + min(mn, params.${name}_size_mn - 1u) * params.${name}_stride_mn;
  return select(${type}(), ${name}_load(start + min(k, length_k - 1u) * params.${name}_stride_k), k < length_k);
}

fn ${name}_vec4(base: u32, mn: u32, k: u32, length_k: u32) -> array<${type}, 4> {
  return array(
    #for lane in 4
      #if along_k
    ${name}_element(base, mn, k + ${lane}u, length_k),
      #else
    ${name}_element(base, mn + ${lane}u, k, length_k),
      #end
    #end
  );
}
  #end
#end

// Store a tile whose groups of four rows, and of four columns, start `spacing` apart. Each iteration stores the top row
// and moves the others up: indexing the tile by a variable, or unrolling all its stores, takes lavapipe many seconds to
// compile.
fn store_tile(
  offsets: Offsets, first_row: u32, first_column: u32, spacing: u32, accumulators: array<${type}, ${rows} * ${columns}>
) {
  var tile = accumulators;
  #for i in columns
  let column_${i} = first_column + ${i}u / 4u * spacing + ${i}u % 4u;
  let position_${i} = column_and_image(column_${i});
  #end
  let last_row = min(first_row + (${rows}u - 1u) / 4u * spacing + (${rows}u - 1u) % 4u, params.a_size_mn - 1u);
  for (var row = first_row; row <= last_row; row += select(1u, spacing - 3u, row % 4u == 3u)) {
    #if vec4_results
      #for i, j, k, l in column_groups
    if (column_${i} < params.b_size_mn) {
      store_output4(offsets, row, position_${i}, array(tile[${i}], tile[${j}], tile[${k}], tile[${l}]));
    }
      #end
    #else
      #for i in columns
    if (column_${i} < params.b_size_mn) { store_output(offsets, row, position_${i}, array(tile[${i}])); }
      #end
    #end
    #for i in lower_elements
    tile[${i} - ${columns}] = tile[${i}];
    #end
  }
}
