// What the matmul variants share: finding a tile, loading operands, and the epilogue.

struct Task {
  place: Place,
  // Counted in tiles.
  row: u32,
  column: u32,
  // The length of this part of the contraction.
  depth: u32,
}

fn task_at(number: u32) -> Task {
  let strip = number / params.across;
  let place = locate(strip / params.down);
  return Task(place, strip % params.down, number % params.across, min(params.part, params.depth - place.start));
}

#for name, along_depth, quads in panels
  // A quad of ${name}. Lines past the edge repeat earlier ones, and their results are never stored.
  #if quads
// `k` is below `depth`, which is a multiple of 4.
fn ${name}_quad(base: u32, line: u32, k: u32, depth: u32) -> array<${type}, 4> {
    #if along_depth
  return ${name}_load4(base + min(line, params.${name}_lines - 1u) * params.${name}_line_step + k);
    #else
  return ${name}_load4(base + min(line, params.${name}_lines - 4u) + k * params.${name}_depth_step);
    #end
}
  #else
fn ${name}_element(base: u32, line: u32, k: u32, depth: u32) -> ${type} {
  let start = base + min(line, params.${name}_lines - 1u) * params.${name}_line_step;
  return select(${type}(), ${name}_load(start + min(k, depth - 1u) * params.${name}_depth_step), k < depth);
}

fn ${name}_quad(base: u32, line: u32, k: u32, depth: u32) -> array<${type}, 4> {
  return array(
    #for lane in lanes
      #if along_depth
    ${name}_element(base, line, k + ${lane}u, depth),
      #else
    ${name}_element(base, line + ${lane}u, k, depth),
      #end
    #end
  );
}
  #end
#end

// Store a tile whose rows and columns lie `spacing` apart.
fn finish(base: u32, first_row: u32, first_column: u32, spacing: u32, totals: array<${type}, ${rows} * ${columns}>) {
  var tile = totals;
  for (var i = 0u; i < ${rows}u * ${columns}u; i++) {
    let row = first_row + i / ${columns}u * spacing;
    let column = first_column + i % ${columns}u * spacing;
    if (row < params.a_lines && column < params.b_lines) {
      out_store(base + row * params.out_row_step + column * params.out_column_step, tile[i]);
    }
  }
}
