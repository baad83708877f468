// Two matmuls through workgroup memory, for a tile of 64 rows by 64 columns of the scores. The invocations form 16
// groups of `lanes`. Each has the four rows of its group, and one column in every `lanes`.
//
// - A *product* makes the tile from the rows of two operands, a chunk of their length at a time.
// - A *sum* multiplies the tile by the rows of an operand, `step` of them at a time, and adds that to registers.
//
// Workgroup memory is an array of blocks of four vec4s that one invocation reads together, so that a compiler's bounds
// check serves four loads. A fifth pads each block, which puts neighbouring lanes in different banks. Arrays in
// registers have only constant subscripts, or compilers would move them to memory.

#include "families/attention/rows.wgsl"
#parameter lanes: the invocations that share four rows
#parameter columns: the columns of the tile that each of them has
#parameter blocks: the size of the workgroup memory
#parameter products: for each product, the operand with the tile's rows and the one with its columns
#parameter chunk: the vec4s of each row that a product holds in workgroup memory
#parameter chunk_loads: how many of those an invocation loads, of each operand
#parameter sums: for each sum, its name, its operand, and the vec4s that an invocation has of each row
#parameter step: the columns of the tile that a sum holds in workgroup memory
#parameter step_columns: how many of those are an invocation's
#parameter step_loads: how many of the operand's rows a group loads for them
#parameter later_columns: an invocation's columns after the first step, each with its place a step earlier

// A vec4 runs over the four rows.
alias Tile = array<vec4f, ${columns}>;

var<workgroup> blocks: array<array<vec4f, 5>, ${blocks}>;
var<private> invocation: u32;
var<private> lane: u32;
var<private> group: u32;

fn chunk_row(load: u32) -> u32 { return invocation / ${chunk}u + load * (64u / ${chunk_loads}u); }

fn own_rows() -> vec4u { return origin.row + 4u * group + vec4u(0u, 1u, 2u, 3u); }

fn own_column(first: u32, index: u32) -> u32 { return first + lane + index * ${lanes}u; }

fn start_task(group_id: u32, local_id: u32) {
  origin = offsets_of(group_id);
  origin.row += params.first_row;
  invocation = local_id;
  lane = local_id % ${lanes}u;
  group = local_id / ${lanes}u;
}

#if has_mask
fn biases_of(column: u32, end: u32) -> vec4f {
  let rows = own_rows();
  let starts = vec4u(mask_row(rows.x), mask_row(rows.y), mask_row(rows.z), mask_row(rows.w));
  return biases_at(starts + min(column, end - 1u) * params.mask_stride_column);
}

fn mask_shows_any(first: u32, end: u32) -> bool {
  var seen = vec4<bool>();
  // As a loop of unknown length, or a compiler would keep these loads in registers until the scores are there.
  for (var column = first + lane; column < min(first + 64u, end); column += 2u * ${lanes}u) {
    seen |= are_seen(biases_of(column, end)) | are_seen(biases_of(column + ${lanes}u, end));
  }
  return any(seen);
}
#end

// The tile whose columns start at `first`. Those from `end` on repeat the last.
#for a, b in products
fn ${a}_times_${b}(first: u32, end: u32) -> Tile {
  // For each vec4 along the rows there are 16 blocks of a, 16 of b, and one of padding.
  let own_blocks = invocation % ${chunk}u * 33u;
  var tile = Tile();
  for (var done = 0u; done < uniforms.${a}_size; done += 4u * ${chunk}u) {
    let along = min(done + 4u * (invocation % ${chunk}u), params.${a}_size - 4u);
    #for load in chunk_loads
    let a_${load} = ${a}_vec4(${a}_row(origin.row + chunk_row(${load}u)) + along);
    let b_${load} = ${b}_vec4(origin.${b} + min(first + chunk_row(${load}u), end - 1u) * params.${b}_stride_row + along);
    #end
    workgroupBarrier();
    #for load in chunk_loads
    blocks[own_blocks + chunk_row(${load}u) / 4u][chunk_row(${load}u) % 4u] = a_${load};
    blocks[own_blocks + 16u + chunk_row(${load}u) % 16u][chunk_row(${load}u) / 16u] = b_${load};
    #end
    workgroupBarrier();
    for (var i = 0u; i < min((params.${a}_size - done) / 4u, ${chunk}u); i++) {
    #for row in 4
      let row_${row} = blocks[33u * i + group][${row}];
    #end
    #for column in columns
      let column_${column} = blocks[33u * i + 16u + lane + ${column}u * ${lanes}u % 16u][${column}u * ${lanes}u / 16u];
      #for row in 4
      tile[${column}][${row}] = plus_dot(tile[${column}][${row}], row_${row}, column_${column});
      #end
    #end
    }
  }
  return tile;
}
#end

#for name, source, vec4s in sums
// For each of the four rows, the vec4s from `origin.column` on that are this lane's.
var<private> ${name}_sums: array<array<vec4f, ${vec4s}>, 4>;

fn add_to_${name}(weights: Tile, first: u32, end: u32) {
  // For every four columns there are 16 blocks of the tile, and then the operand's.
  const pitch = 16u + ${vec4s}u * ${lanes}u;
  var tile = weights;
  for (var start = first; start < min(first + 64u, end); start += ${step}u) {
  #for load in step_loads
    let row_${load} = start + group + 16u * ${load}u;
    let at_${load} = origin.${source} + min(row_${load}, end - 1u) * params.${source}_stride_row;
    #for vector in vec4s
    let loaded_${load}_${vector} =
      ${source}_vec4(at_${load} + min(origin.column + 4u * own_column(0u, ${vector}u), params.${source}_size - 4u));
    #end
  #end
    workgroupBarrier();
  #for column in step_columns
    blocks[own_column(0u, ${column}u) / 4u * pitch + group][lane % 4u] = tile[${column}];
  #end
  #for column, earlier in later_columns
    tile[${earlier}] = tile[${column}];
  #end
  #for load in step_loads
    #for vector in vec4s
    blocks[own_column((group / 4u + 4u * ${load}u) * pitch + 16u, ${vector}u)][group % 4u] =
      select(vec4f(), loaded_${load}_${vector}, row_${load} < end);
    #end
  #end
    workgroupBarrier();
    for (var i = 0u; i < min(end - start + 3u, ${step}u) / 4u; i++) {
  #for column in 4
      let weights_${column} = blocks[i * pitch + group][${column}];
    #for vector in vec4s
      let values_${column}_${vector} = blocks[own_column(i * pitch + 16u, ${vector}u)][${column}];
      #for row in 4
      ${name}_sums[${row}][${vector}] += weights_${column}[${row}] * values_${column}_${vector};
      #end
    #end
  #end
    }
  }
}
#end
