// How a convolution loads the matmul's operand b, as an implicit im2col: an N index is one window of the input, and K
// runs over that window's taps and channels. matmul.wgsl takes this as its `b_loader`.

#parameter type: the WGSL type of an element
#parameter position_axes: the axes of b that number the windows of an image, innermost first
#parameter first_k_axis: the outermost of the axes of b that make up K
#parameter k_axes: the others, innermost first
#parameter channels_last: whether K ends in contiguous channels, which are loaded as vec4s
#parameter advance_by: the elements of K in one load: 4 if so, else 1

fn b_start(mn: u32) -> u32 {
  var rest = min(mn, params.b_size_mn - 1u);
  var start = 0u;
  #for axis in position_axes
  {
    let outer = rest / params.b_length_${axis};
    start += (rest - outer * params.b_length_${axis}) * params.b_stride_${axis};
    rest = outer;
  }
  #end
  return start + rest * params.b_stride_image;
}

// A position along K. It advances like an odometer, since dividing at every step is slow on a CPU.
struct Cursor {
  k: u32,
  offset: u32,
  #for axis in k_axes
  index_${axis}: u32,
  #end
}

var<private> cursor: Cursor;

fn seek(k: u32) {
  cursor.k = k;
  cursor.offset = 0u;
  var rest = k;
  #for axis in k_axes
  {
    let outer = rest / params.b_length_${axis};
    cursor.index_${axis} = rest - outer * params.b_length_${axis};
    cursor.offset += cursor.index_${axis} * params.b_stride_${axis};
    rest = outer;
  }
  #end
  cursor.offset += rest * params.b_stride_${first_k_axis};
}

// Moves the cursor past one load, and returns the offset that it had.
fn advance() -> u32 {
  let offset = cursor.offset;
  var carry = ${advance_by}u;
  #for axis in k_axes
  {
    let wraps = cursor.index_${axis} + carry == params.b_length_${axis};
    let index = select(cursor.index_${axis} + carry, 0u, wraps);
    cursor.offset += (index - cursor.index_${axis}) * params.b_stride_${axis};
    cursor.index_${axis} = index;
    carry = u32(wraps);
  }
  #end
  cursor.offset += carry * params.b_stride_${first_k_axis};
  cursor.k += ${advance_by}u;
  return offset;
}

#if channels_last
// In every window, the next four elements along K are contiguous.
fn next_taps() -> u32 { return advance(); }

fn b_taps(start: u32, taps: u32) -> array<${type}, 4> { return b_load4(start + taps); }

fn b_vec4(base: u32, mn: u32, k: u32, length_k: u32) -> array<${type}, 4> {
  seek(slice_start + k);
  return b_load4(base + b_start(mn) + cursor.offset);
}
#else
// Where the next four elements along K lie in every window, and which of them exist.
struct Taps { offsets: vec4u, present: vec4<bool> }

fn next_taps() -> Taps {
  let present = cursor.k + vec4u(0u, 1u, 2u, 3u) < vec4u(params.b_size_k);
  var offsets: vec4u;
  #for lane in 4
  offsets[${lane}] = advance();
  #end
  return Taps(offsets, present);
}

fn b_taps(start: u32, taps: Taps) -> array<${type}, 4> {
  return array(
    #for lane in 4
    select(${type}(), b_load(start + taps.offsets[${lane}]), taps.present[${lane}]),
    #end
  );
}

// One element along K, of four windows.
fn b_vec4(base: u32, mn: u32, k: u32, length_k: u32) -> array<${type}, 4> {
  seek(slice_start + k);
  return array(
    #for lane in 4
    select(${type}(), b_load(base + b_start(mn + ${lane}u) + cursor.offset), cursor.k < params.b_size_k),
    #end
  );
}
#end
