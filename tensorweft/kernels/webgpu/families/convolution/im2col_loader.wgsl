// The loader of a convolution. A line of b is a window, and the contraction runs over its channels and cells.

fn b_start(line: u32) -> u32 {
  var rest = min(line, params.b_lines - 1u);
  var start = 0u;
  #for axis in position_axes
  {
    let outer = rest / params.b_length_${axis};
    start += (rest - outer * params.b_length_${axis}) * params.b_step_${axis};
    rest = outer;
  }
  #end
  return start + rest * params.b_image_step;
}

// A place in the contraction. It moves like an odometer, since dividing at every step is slow on a CPU.
struct Cursor {
  k: u32,
  offset: u32,
  #for axis in cell_axes
  cell_${axis}: u32,
  #end
}

var<private> cursor: Cursor;

fn seek(k: u32) {
  cursor.k = k;
  cursor.offset = 0u;
  var rest = k;
  #for axis in cell_axes
  {
    let outer = rest / params.b_length_${axis};
    cursor.cell_${axis} = rest - outer * params.b_length_${axis};
    cursor.offset += cursor.cell_${axis} * params.b_step_${axis};
    rest = outer;
  }
  #end
  cursor.offset += rest * params.b_step_${first_cell_axis};
}

// Gives the offset that it leaves.
fn advance() -> u32 {
  let offset = cursor.offset;
  var carry = ${run}u;
  #for axis in cell_axes
  {
    let wraps = cursor.cell_${axis} + carry == params.b_length_${axis};
    let cell = select(cursor.cell_${axis} + carry, 0u, wraps);
    cursor.offset += (cell - cursor.cell_${axis}) * params.b_step_${axis};
    cursor.cell_${axis} = cell;
    carry = u32(wraps);
  }
  #end
  cursor.offset += carry * params.b_step_${first_cell_axis};
  cursor.k += ${run}u;
  return offset;
}

#if has_runs
// The next four cells of every window lie side by side.
fn next_cells() -> u32 { return advance(); }

fn b_cells(start: u32, cells: u32) -> array<${type}, 4> { return b_load4(start + cells); }

fn b_quad(base: u32, line: u32, k: u32, depth: u32) -> array<${type}, 4> {
  seek(first_of_part + k);
  return b_load4(base + b_start(line) + cursor.offset);
}
#else
// The next four cells of every window.
struct Cells { offsets: vec4u, present: vec4<bool> }

fn next_cells() -> Cells {
  let present = cursor.k + vec4u(0u, 1u, 2u, 3u) < vec4u(params.b_depth);
  var offsets: vec4u;
  #for lane in lanes
  offsets[${lane}] = advance();
  #end
  return Cells(offsets, present);
}

fn b_cells(start: u32, cells: Cells) -> array<${type}, 4> {
  return array(
    #for lane in lanes
    select(${type}(), b_load(start + cells.offsets[${lane}]), cells.present[${lane}]),
    #end
  );
}

// One cell of four windows.
fn b_quad(base: u32, line: u32, k: u32, depth: u32) -> array<${type}, 4> {
  seek(first_of_part + k);
  return array(
    #for lane in lanes
    select(${type}(), b_load(base + b_start(line + ${lane}u) + cursor.offset), cursor.k < params.b_depth),
    #end
  );
}
#end
