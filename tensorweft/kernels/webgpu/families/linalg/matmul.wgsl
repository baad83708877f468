// What the matmul variants share: finding a tile, loading operands, and the epilogue.

struct Task {
  place: Place,
  // Counted in tiles.
  row: u32,
  column: u32,
  // The length of this part of the contraction.
  depth: u32,
}

// Tiles are numbered row by row within bands of columns, so that a band of b stays in the cache.
const BAND = 8u / ${crew}u;

var<private> first_of_part: u32;

fn task_at(number: u32) -> Task {
  let tiles = params.down * params.across;
  let place = locate(number / tiles);
  let band = number % tiles / (BAND * params.down) * BAND;
  let width = min(BAND, params.across - band);
  let within = number % tiles - band * params.down;
  first_of_part = place.start;
  return Task(place, within / width, band + within % width, min(params.part, params.depth - place.start));
}

#for name, along_depth, quads, loader, width in plain_panels
  // A quad of ${name}. Lines past the edge hold anything, and their results are never stored.
  #if quads
// `k` is below `depth`, which is a multiple of 4.
fn ${name}_quad(base: u32, line: u32, k: u32, depth: u32) -> array<${type}, ${width}> {
    #if along_depth
  return ${name}_load${width}(base + min(line, params.${name}_lines - 1u) * params.${name}_line_step + k);
    #else
  let last = (params.${name}_lines - 1u) / ${width}u * ${width}u;
  return ${name}_load${width}(base + min(line, last) + k * params.${name}_depth_step);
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

// A column, and the image that it is in.
fn spot_of(column: u32) -> vec2u {
  #if windows
  let image = column / params.positions;
  return vec2u(column - image * params.positions, image);
  #else
  return vec2u(column, 0u);
  #end
}

#for name in results
fn ${name}_at(place: Place, row: u32, spot: vec2u) -> u32 {
  let within = place.${name} + row * params.${name}_row_step + spot.x * params.${name}_column_step;
  #if windows
  return within + spot.y * params.${name}_image_step;
  #else
  return within;
  #end
}
#end

// Store a tile whose quads of rows and columns lie `spacing` apart. Each turn stores the top row and moves the others
// up: indexing the tile by a variable, or unrolling all its stores, takes lavapipe many seconds to compile.
fn finish(place: Place, first_row: u32, first_column: u32, spacing: u32, totals: array<${type}, ${rows} * ${columns}>) {
  var tile = totals;
  #for i in columns
  let column_${i} = first_column + ${i}u / 4u * spacing + ${i}u % 4u;
  let spot_${i} = spot_of(column_${i});
  #end
  let last_row = min(first_row + (${rows}u - 1u) / 4u * spacing + (${rows}u - 1u) % 4u, params.a_lines - 1u);
  for (var row = first_row; row <= last_row; row += select(1u, spacing - 3u, row % 4u == 3u)) {
    #for i in columns
    if (column_${i} < params.b_lines) {
      #if has_epilogue
      let result = epilogue(
        tile[${i}],
        #for name in after
        ${name}_load(${name}_at(place, row, spot_${i})),
        #end
      );
      #else
      let result = tile[${i}];
      #end
      out_store(out_at(place, row, spot_${i}), result);
    }
    #end
    #for i in lower_elements
    tile[${i} - ${columns}] = tile[${i}];
    #end
  }
}
