// Two matmuls through workgroup memory, for a tile of 64 rows by 64 columns of the scores. The invocations form 16
// groups of `lanes`. Each has the four rows of its group, and one column in every `lanes`.
//
// - A *product* makes the tile from the rows of two operands, a chunk of their length at a time.
// - A *sum* multiplies the tile by the rows of an operand, `step` of them at a time, and adds that to registers.
//
// In workgroup memory, rows that neighbouring lanes use together are an odd number of vec4s apart, and so in different
// banks. Arrays in registers have only constant subscripts, or compilers would move them to memory.

#include "families/attention/rows.wgsl"
#parameter lanes: the invocations that share four rows
#parameter columns: the columns of the tile that each of them has
#parameter tile_vec4s: the size of the workgroup memory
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

var<workgroup> tiles: array<vec4f, ${tile_vec4s}>;
var<private> invocation: u32;
var<private> lane: u32;
var<private> group: u32;

#for a, b in products
var<private> ${a}_rows: array<u32, ${chunk_loads}>;
#end
#if has_mask
var<private> mask_rows: vec4u;
#end

fn chunk_row(load: u32) -> u32 { return invocation / ${chunk}u + load * (64u / ${chunk_loads}u); }

fn own_rows() -> vec4u { return origin.row + 4u * group + vec4u(0u, 1u, 2u, 3u); }

fn own_column(first: u32, index: u32) -> u32 { return first + lane + index * ${lanes}u; }

fn start_task(group_id: u32, local_id: u32) {
  origin = offsets_of(group_id);
  origin.row += params.first_row;
  invocation = local_id;
  lane = local_id % ${lanes}u;
  group = local_id / ${lanes}u;
  #for a, b in products
    #for load in chunk_loads
  ${a}_rows[${load}] = ${a}_row(origin.row + chunk_row(${load}u));
    #end
  #end
  #if has_mask
  let rows = own_rows();
  mask_rows = vec4u(mask_row(rows.x), mask_row(rows.y), mask_row(rows.z), mask_row(rows.w));
  #end
}

#if has_mask
fn biases_of(column: u32, end: u32) -> vec4f {
  return biases_at(mask_rows + min(column, end - 1u) * params.mask_stride_column);
}

fn mask_shows_any(first: u32, end: u32) -> bool {
  var seen = vec4<bool>();
  #for column in columns
  seen |= are_seen(biases_of(own_column(first, ${column}u), end));
  #end
  return any(seen);
}
#end

// The tile whose columns start at `first`. Those from `end` on repeat the last.
#for a, b in products
fn ${a}_times_${b}(first: u32, end: u32) -> Tile {
  const pitch = ${chunk}u + 1u;
  var tile = Tile();
  for (var done = 0u; done < uniforms.${a}_size; done += 4u * ${chunk}u) {
    let along = min(done + 4u * (invocation % ${chunk}u), params.${a}_size - 4u);
    #for load in chunk_loads
    let a_${load} = ${a}_vec4(${a}_rows[${load}] + along);
    let b_${load} = ${b}_vec4(origin.${b} + min(first + chunk_row(${load}u), end - 1u) * params.${b}_stride_row + along);
    #end
    workgroupBarrier();
    #for load in chunk_loads
    tiles[chunk_row(${load}u) * pitch + invocation % ${chunk}u] = a_${load};
    tiles[(64u + chunk_row(${load}u)) * pitch + invocation % ${chunk}u] = b_${load};
    #end
    workgroupBarrier();
    for (var i = 0u; i < min((params.${a}_size - done) / 4u, ${chunk}u); i++) {
    #for row in 4
      let row_${row} = tiles[(4u * group + ${row}u) * pitch + i];
    #end
    #for column in columns
      let column_${column} = tiles[own_column(64u, ${column}u) * pitch + i];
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
  const width = ${vec4s}u * ${lanes}u;
  const values = 17u * ${step}u;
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
    tiles[own_column(0u, ${column}u) * 17u + group] = tile[${column}];
  #end
  #for column, earlier in later_columns
    tile[${earlier}] = tile[${column}];
  #end
  #for load in step_loads
    #for vector in vec4s
    tiles[own_column(values + (group + 16u * ${load}u) * width, ${vector}u)] =
      select(vec4f(), loaded_${load}_${vector}, row_${load} < end);
    #end
  #end
    workgroupBarrier();
    for (var pair = 0u; pair < min(end - start, ${step}u); pair += 2u) {
  #for half in 2
      let weights_${half} = tiles[(pair + ${half}u) * 17u + group];
    #for vector in vec4s
      let values_${half}_${vector} = tiles[own_column(values + (pair + ${half}u) * width, ${vector}u)];
      #for row in 4
      ${name}_sums[${row}][${vector}] += weights_${half}[${row}] * values_${half}_${vector};
      #end
    #end
  #end
    }
  }
}
#end
